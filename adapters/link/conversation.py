"""The loop's side of the protocol as a pure state machine: no socket, thread or clock."""

import math
from collections import deque
from collections.abc import Iterable, Mapping

from adapters.link.memory import MAX_UNSTORED_REPORTS
from adapters.link.stream import Sender, unseen
from adapters.protocol import (
    HEARTBEAT_S,
    MAX_BATCH,
    MAX_REQUEST_BYTES,
    VERSION,
    Command,
    Declaration,
    Hello,
    Order,
    Query,
    Refusal,
    Reply,
    Report,
    Request,
    Resume,
    Status,
    ToAdapter,
    ToLoop,
    Welcome,
)
from surrogate.errors import InputError

ASK_EVERY_S = 2.0
_CLOCK_DRIFT = 1e-3  # far more than two computers' clocks differ in rate
_MEASURED = (Status.OK, Status.NO_DATA)


class LinkError(InputError):
    """The adapter cannot be reached, or will not serve this campaign."""


def _size_bytes(command: Command) -> int:
    return 128 + (800 * len(command.setpoint) if command.do == "fire" else 0)


class Conversation:
    """Gives each open shot exactly one result, across any loss of messages and any restart.

    An order goes to one session only. When that session is gone, the next one is asked about it.
    """

    def __init__(self, hello: Hello) -> None:
        self.hello = hello
        self.declaration: Declaration | None = None
        self.open: dict[int, Mapping[str, float] | None] = {}  # with setpoints, where known
        self.context: dict[str, float] = {}
        self.halted = ""
        self.next_shot_id = 0
        self.objection = ""  # why the adapter turned the last hello down
        self.session: str | None = None
        self.caught_up = False  # with the reports that waited for this session: one may be a halt
        self._ready: list[Report] = []
        self._position: dict[str, float] = {}
        self._has_largest_move = False
        self._draining = False
        self._withdrawing: set[int] = set()
        self._known: dict[str | None, None] = {}  # ids of recent unasked shots and updates
        self._unacknowledged: deque[int | None] = deque()  # each report's number in this session
        self._commands = Sender(_size_bytes, MAX_REQUEST_BYTES)
        self._received = self._told_stored = self._asked_up_to = 0
        self._offset_s = self._offset_at_s = 0.0
        self._clock_s = self._spoke_s = self._asked_s = -math.inf
        self._open_when_asked: set[int] = set()

    @property
    def free(self) -> int:
        if self.session is None or self.declaration is None or self.halted or not self.caught_up:
            return 0
        if self._draining and self.open:
            return 0
        return max(self.declaration.window - len(self.open), 0)

    @property
    def position(self) -> Mapping[str, float]:
        return next(reversed(self.open.values()), None) or self._position

    @property
    def due_s(self) -> float:
        """When `outgoing` next has something to send, if nothing happens before."""
        return self._spoke_s + HEARTBEAT_S

    def recall(self, open_shots: Iterable[int], known_reports: Iterable[str]) -> None:
        """Take over from an earlier run of the campaign, before the first message."""
        self.open.update(dict.fromkeys(sorted(open_shots)))
        self._known.update(dict.fromkeys(known_reports))

    def send(
        self, shot_id: int, setpoint: Mapping[str, float], ttl_s: float | None, now_s: float
    ) -> None:
        expires_s = None if ttl_s is None else now_s + self._offset_s + ttl_s
        order = Order(shot_id=shot_id, setpoint=dict(setpoint), expires_s=expires_s)
        if self.session is None or self.halted:
            reason = f"halted: {self.halted}" if self.halted else "the adapter was not connected"
            self._deliver(Report(shot_id=shot_id, status=Status.WITHDRAWN, message=reason), None)
            return
        if shot_id < self.next_shot_id:  # an old result with this id must not pass for this shot's
            used = Report(shot_id=shot_id, status=Status.REFUSED, message="shot ids must ascend")
            self._deliver(used, None)
            return
        self.next_shot_id = shot_id + 1
        self._draining &= bool(self.open)
        self.open[shot_id] = order.setpoint
        self._commands.add(order)

    def withdraw(self, shot_ids: Iterable[int]) -> None:
        # Last first: should the commands be split, no shot fires without those before it.
        for shot_id in sorted((self.open.keys() & shot_ids) - self._withdrawing, reverse=True):
            self._withdrawing.add(shot_id)
            self._draining |= self._has_largest_move
            self._commands.add(Query(do="withdraw", shot_id=shot_id))

    def resume(self) -> None:
        if self.halted:
            self.halted = ""
            self._commands.add(Resume())

    def acknowledge(self, count: int) -> None:
        if count > len(self._unacknowledged) - len(self._ready):
            raise ValueError("More reports were acknowledged than were polled.")
        for _ in range(count):
            self._unacknowledged.popleft()

    def take_reports(self) -> list[Report]:
        reports, self._ready = self._ready, []
        return reports

    def outgoing(self, now_s: float, goodbye: bool = False) -> list[ToAdapter]:
        if self.session is None:
            if goodbye or now_s < self.due_s:
                return []
            self._spoke_s = now_s
            return [self.hello]
        if now_s > self._asked_s + ASK_EVERY_S:  # in case the adapter has mislaid a shot
            self._ask(self._open_when_asked & self.open.keys(), now_s)
        stored = next((n for n in self._unacknowledged if n is not None), self._received)
        requests: list[ToAdapter] = []
        urgent = goodbye or stored > self._told_stored or now_s >= self.due_s
        while self._commands.has_unsent or (urgent and not requests):
            first, commands = self._commands.take(now_s)
            request = Request(
                session=self.session,
                clock_s=now_s + self._offset_s,
                received=self._received,
                stored=stored,
                first=first,
                commands=commands,
                goodbye=goodbye,
            )
            requests.append(request)
            self._spoke_s, self._told_stored = now_s, stored
        return requests

    def _ask(self, shot_ids: Iterable[int], now_s: float) -> None:
        self._asked_s, self._open_when_asked = now_s, set(self.open)
        if self._commands.received >= self._asked_up_to:  # or questions would pile up
            for shot_id in sorted(shot_ids):
                withdraw = shot_id in self._withdrawing
                self._commands.add(Query(do="withdraw" if withdraw else "ask", shot_id=shot_id))
                self._asked_up_to = self._commands.added

    def hear(self, message: ToLoop, now_s: float) -> bool:
        """Take in a message, and say whether it belongs to the present session."""
        if message.type == "refusal":
            self._refused(message)
            return False
        if message.type == "welcome":
            if self.session is None and message.link == self.hello.link:
                self._welcomed(message, now_s)
        elif message.session == self.session:
            self._replied(message, now_s)
        return message.session == self.session

    def _refused(self, refusal: Refusal) -> None:
        if refusal.code == "no_session":
            if refusal.to == self.session:
                self.session, self._spoke_s = None, -math.inf
                # The next session repeats these, and must hear of nothing stored before they are.
                self._unacknowledged = deque([0] * len(self._unacknowledged))
        elif self.session is None and refusal.to == self.hello.link:
            self.objection = refusal.message[:300] or refusal.code
            if refusal.code != "busy":
                raise LinkError(f"The adapter refused this campaign: {self.objection}.")

    def _welcomed(self, welcome: Welcome, now_s: float) -> None:
        if welcome.protocol != VERSION:
            raise LinkError(f"The adapter speaks protocol {welcome.protocol}, not {VERSION}.")
        new, old = welcome.declaration, self.declaration
        if old is not None and _terms(old) != _terms(new):
            raise LinkError(
                "The adapter came back with other knobs, limits or outcomes. "
                "Run the campaign again, so that it is checked against them."
            )
        self.declaration, self.session, self.objection = new, welcome.session, ""
        self.next_shot_id = max(self.next_shot_id, welcome.next_shot_id)
        self._has_largest_move = any(knob.max_move for knob in new.knobs.values())
        self._position, self.context = welcome.position, welcome.context
        self._clock_s, self._offset_s = welcome.clock_s, welcome.clock_s - now_s
        self._offset_at_s = now_s
        self._commands = Sender(_size_bytes, MAX_REQUEST_BYTES)
        self._received = self._told_stored = self._asked_up_to = 0
        self._spoke_s, self.caught_up = -math.inf, False
        self._draining = not new.repeatable  # an open shot may have halted the adapter
        self._ask(self.open, now_s)

    def _replied(self, reply: Reply, now_s: float) -> None:
        if reply.clock_s >= self._clock_s:
            # The least delayed message reads the far clock best.
            faded_s = self._offset_s - _CLOCK_DRIFT * (now_s - self._offset_at_s)
            self._offset_s, self._offset_at_s = max(reply.clock_s - now_s, faded_s), now_s
            self._clock_s = reply.clock_s
            self._position = reply.position or self._position
            self.context = reply.context or self.context
        self._commands.confirm(reply.received, now_s)
        self.caught_up |= reply.first <= self._received and len(reply.reports) < MAX_BATCH
        for report in unseen(reply.first, reply.reports, self._received):
            if self._is_news(report):
                self._deliver(report, self._received)
            self._received += 1

    def _is_news(self, report: Report) -> bool:
        if report.kind != "result":
            if report.id in self._known:
                return False
            self._known[report.id] = None
            if len(self._known) > 4 * MAX_UNSTORED_REPORTS:
                self._known = dict.fromkeys(list(self._known)[-2 * MAX_UNSTORED_REPORTS :])
            return True
        if report.shot_id is None or report.shot_id not in self.open:
            return False
        del self.open[report.shot_id]
        self._withdrawing.discard(report.shot_id)
        if report.status not in _MEASURED:  # the moves behind it were planned from its setpoint
            self._draining |= self._has_largest_move
        return True

    def _deliver(self, report: Report, number: int | None) -> None:
        if report.spectrum is not None:
            self._give_axis(report)
        if not report.halt and report.status in (Status.INTERLOCK, Status.OUT_OF_TARGETS):
            report.halt = report.message[:200] or report.status.value
        self.halted = self.halted or report.halt
        self._unacknowledged.append(number)
        self._ready.append(report)

    def _give_axis(self, report: Report) -> None:
        assert self.declaration is not None and report.spectrum is not None
        if report.energy_mev is None:
            report.energy_mev = self.declaration.energy_mev
        if report.energy_mev is None or report.energy_mev.size != report.spectrum.size:
            report.details["spectrum_without_axis"] = [
                value if math.isfinite(value) else None for value in report.spectrum.tolist()
            ]
            report.message += " The spectrum has no energy axis of its length, and is not used."
            report.spectrum = report.energy_mev = None


def _terms(declaration: Declaration) -> object:
    """What a campaign was checked against. The window and the rate may change freely."""
    return declaration.knobs, declaration.outcomes, declaration.context
