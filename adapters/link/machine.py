"""The adapter's side of the protocol as a pure state machine: no socket, thread, clock or file."""

import logging
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from adapters.link.device import Shot
from adapters.link.memory import Entry, Ledger, Memory, size_bytes
from adapters.link.stream import Sender, unseen
from adapters.protocol import (
    HEARTBEAT_S,
    VERSION,
    Declaration,
    Hello,
    Knob,
    Measurement,
    Order,
    Query,
    Refusal,
    Reply,
    Report,
    Request,
    Status,
    Welcome,
)

logger = logging.getLogger(__name__)
_HALTING = {Status.INTERLOCK: "interlock", Status.OUT_OF_TARGETS: "out of targets"}


@dataclass
class _Session:
    """One owner's turn. Its orders die with it, so no restart can fire one of them again."""

    token: str
    hello: Hello
    ledger: Ledger
    heard_s: float
    reports: Sender[Report] = field(default_factory=lambda: Sender(size_bytes))
    queue: deque[Shot] = field(default_factory=deque)
    received: int = 0
    stored: int = 0
    spoke_s: float = -math.inf
    halt: str = ""

    def silent(self, now_s: float) -> bool:
        return now_s - self.heard_s > self.hello.timeout_s


class Machine:
    """Decides what fires and what is said. `persist` gets each change to `memory` as it is made.

    `name` must be new for each machine: sessions and reports are named after it.
    """

    def __init__(
        self, declaration: Declaration, memory: Memory, persist: Callable[[Entry], None], name: str
    ) -> None:
        self.declaration = declaration
        self.memory = memory
        self.running: dict[tuple[str, int], Shot] = {}
        self._persist = persist
        self._name = name
        self._serial = 0
        self._session: _Session | None = None
        self._again: deque[Shot] = deque()  # repeatable shots that a restart cut short
        self._context: dict[str, float] = {}
        self._slack = {name: _slack(knob) for name, knob in declaration.knobs.items()}
        if not declaration.repeatable:
            for ledger in memory.ledgers.values():
                ledger.unfinished.clear()

    @property
    def waiting(self) -> int:
        """How many shots could begin."""
        return len(self._again) + (len(self._session.queue) if self._session else 0)

    def greet(self, hello: Hello, now_s: float) -> Welcome | Refusal:
        session = self._session
        if session is None or session.hello != hello:
            if refusal := self._objection(hello, now_s):
                return refusal
            session = self._start_session(hello, now_s)
        return Welcome(
            link=hello.link,
            session=session.token,
            clock_s=now_s,
            declaration=self.declaration,
            position=self.memory.position,
            context=self._context,
            next_shot_id=session.ledger.highest + 1,
        )

    def _objection(self, hello: Hello, now_s: float) -> Refusal | None:
        if hello.protocol != VERSION:
            text = f"it speaks protocol {VERSION}, not {hello.protocol}"
            return Refusal(code="version", to=hello.link, message=text)
        known = self.memory.ledgers.get(hello.campaign)
        if known and hello.epoch <= known.epoch and hello.link != known.link:
            text = "another run of this campaign, or of a copy of its folder, has taken over"
            return Refusal(code="superseded", to=hello.link, message=text)
        owner = self._session
        if owner and owner.hello.campaign != hello.campaign and not owner.silent(now_s):
            text = f"campaign {owner.hello.campaign} owns it"
            return Refusal(code="busy", to=hello.link, message=text)
        return None

    def _start_session(self, hello: Hello, now_s: float) -> _Session:
        self.end_session("another run took over")
        known = self.memory.ledgers.get(hello.campaign) or Ledger()
        # In an epoch that this adapter did not see, another may have fired the campaign's shots.
        last_begun = known.last_begun if hello.epoch <= known.epoch + 1 else None
        self._change(
            Entry(
                kind="claimed",
                campaign=hello.campaign,
                epoch=hello.epoch,
                link=hello.link,
                highest=known.highest,
                shot_id=last_begun,
            )
        )
        ledger = self.memory.ledgers[hello.campaign]
        self._session = _Session(self._new_name(), hello, ledger, now_s)
        for report in ledger.unstored:
            self._session.reports.add(report)
        logger.debug("Campaign %r connected.", hello.campaign)
        return self._session

    def end_session(self, reason: str) -> None:
        self.stand_down(reason)
        self._session = None

    def stand_down(self, reason: str) -> None:
        """Empty the queue, and tell a laser in mid-move to hold fire. A simulation runs on."""
        if session := self._session:
            while session.queue:
                self._settle(session, session.queue.popleft().shot_id, Status.WITHDRAWN, reason)
        if not self.declaration.repeatable:
            for shot in self.running.values():
                shot.withdrawn = True

    def obey(self, request: Request, now_s: float) -> Refusal | None:
        session = self._session
        if session is None or request.session != session.token:
            return Refusal(code="no_session", to=request.session)
        self._watch(now_s)
        # A request counts from when it was sent, so one that was held up shows no sign of life.
        session.heard_s = max(session.heard_s, min(request.clock_s, now_s))
        session.reports.confirm(request.received, now_s)
        if (count := min(request.stored, session.reports.received) - session.stored) > 0:
            session.stored += count
            self._change(Entry(kind="stored", campaign=session.hello.campaign, count=count))
        for command in unseen(request.first, request.commands, session.received):
            if session.ledger.full:
                self.stand_down("too many reports wait to be stored")
                break
            session.received += 1
            if command.do == "fire":
                self._admit(session, command, now_s)
            elif command.do == "resume":
                session.halt = ""
            else:
                self._answer(session, command)
        if request.goodbye:
            self.end_session("the campaign left")
        return None

    def _admit(self, session: _Session, order: Order, now_s: float) -> None:
        ledger, shot_id = session.ledger, order.shot_id
        if shot_id <= ledger.highest:
            if not self._owes_result(session, shot_id):
                self._settle(session, shot_id, Status.REFUSED, "shot ids must ascend")
            return
        ledger.highest = shot_id
        if session.halt:
            self._settle(session, shot_id, Status.WITHDRAWN, f"halted: {session.halt}")
        elif len(session.queue) + len(ledger.unfinished) >= self.declaration.window:
            self._settle(session, shot_id, Status.REFUSED, "the window is full")
        else:
            campaign, setpoint = session.hello.campaign, order.setpoint
            session.queue.append(Shot(campaign, shot_id, setpoint, False, now_s, order.expires_s))

    def _owes_result(self, session: _Session, shot_id: int) -> bool:
        """Whether the shot's result is on its way, or will be without further asking."""
        key = (session.hello.campaign, shot_id)
        return (
            key in self.running
            or shot_id in session.ledger.unstored_results
            or any((s.campaign, s.shot_id) == key for s in chain(session.queue, self._again))
        )

    def _answer(self, session: _Session, query: Query) -> None:
        campaign, ledger, shot_id = session.hello.campaign, session.ledger, query.shot_id
        if query.do == "withdraw":
            if shot := self.running.get((campaign, shot_id)):
                shot.withdrawn = True
            for shot in session.queue:
                if shot.shot_id == shot_id:
                    session.queue.remove(shot)
                    self._settle(session, shot_id, Status.WITHDRAWN, "taken back")
                    break
        if self._owes_result(session, shot_id):
            return
        if shot_id in ledger.unfinished and self.declaration.repeatable:
            withdrawn = query.do == "withdraw"
            self._again.append(Shot(campaign, shot_id, ledger.unfinished[shot_id], withdrawn))
        elif ledger.last_begun is not None and shot_id > ledger.last_begun:
            self._settle(session, shot_id, Status.WITHDRAWN, "it had not begun before a restart")
        else:
            self._settle(session, shot_id, Status.LOST, "the adapter cannot tell whether it fired")

    def _watch(self, now_s: float) -> None:
        if self._session and self._session.silent(now_s):
            self.stand_down("the loop fell silent")

    def begin(self, now_s: float) -> Shot | None:
        """The shot to fire now, if there is one. It has been persisted as begun."""
        self._watch(now_s)
        if len(self.running) >= self.declaration.slots:
            return None
        shot = self._again.popleft() if self._again else self._next_legal_shot(now_s)
        if shot:
            self.running[shot.campaign, shot.shot_id] = shot
        return shot

    def _next_legal_shot(self, now_s: float) -> Shot | None:
        session = self._session
        while session and session.queue:
            shot = session.queue.popleft()
            shot_id, setpoint, campaign = shot.shot_id, shot.setpoint, shot.campaign
            if shot.expires_s is not None and now_s > shot.expires_s:
                self._settle(session, shot_id, Status.WITHDRAWN, "it expired")
            # Judged only now, because the shots before it may never have moved the knobs.
            elif objection := self.declaration.objection(setpoint, self.memory.position):
                self._settle(session, shot_id, Status.REFUSED, objection)
            else:
                self._change(
                    Entry(kind="begun", campaign=campaign, shot_id=shot_id, setpoint=setpoint)
                )
                return shot
        return None

    def finish(self, shot: Shot, measurement: Measurement) -> None:
        del self.running[shot.campaign, shot.shot_id]
        self.locate(measurement)
        self._measured(shot.campaign, measurement, "result", shot.shot_id)

    def volunteer(self, kind: Literal["unasked", "update"], measurement: Measurement) -> None:
        """Take a report that answers no order. Without an owner, unasked shots are nobody's."""
        if kind == "unasked":
            self.locate(measurement)
        campaign = next(reversed(self.memory.ledgers), None)
        if campaign is None or (kind == "unasked" and self._session is None):
            return
        if not self.memory.ledgers[campaign].full:
            self._measured(campaign, measurement, kind, None)
            if self.memory.ledgers[campaign].full:
                logger.warning("The loop stores nothing: further unasked reports are dropped.")
                self.stand_down("too many reports wait to be stored")

    def locate(self, measurement: Measurement) -> None:
        """Between shots, follow knobs that are not where they were sent."""
        self._context.update(measurement.context)
        if self.running:
            return
        position = self.memory.position
        for name, value in measurement.readback.items():
            known = name in self._slack and math.isfinite(value)
            if known and abs(value - position.get(name, math.inf)) > self._slack[name]:
                position[name] = value

    def _measured(
        self, campaign: str, measurement: Measurement, kind: str, shot_id: int | None
    ) -> None:
        session = self._session
        if session and session.hello.campaign != campaign:
            session = None
        halt = self._halt_reason(measurement, session.hello if session else None)
        name = None if kind == "result" else self._new_name()
        fields = {**measurement.__dict__, "kind": kind, "shot_id": shot_id, "id": name}
        self._report(campaign, Report.model_validate(fields | {"halt": halt}))
        if halt and session:
            session.halt = halt
        if halt:
            self.stand_down(f"halted: {halt}")

    def _halt_reason(self, measurement: Measurement, hello: Hello | None) -> str:
        if cause := _HALTING.get(measurement.status):
            return f"{cause}: {measurement.message[:200]}".removesuffix(": ")
        for limits in (self.declaration.critical, hello.critical if hello else {}):
            for name, limit in limits.items():
                value = _reading(name, measurement.outcomes, measurement.context)
                if limit.broken_by(value):
                    return f"{name} = {value:g} is past its critical limit"
        return ""

    def replies(self, now_s: float) -> list[Reply]:
        """What the owner should be told now: new reports, or else a heartbeat when one is due."""
        self._watch(now_s)
        session = self._session
        replies: list[Reply] = []
        while session and (session.reports.has_unsent or now_s >= session.spoke_s + HEARTBEAT_S):
            session.spoke_s = now_s
            first, reports = session.reports.take(now_s)
            reply = Reply(
                session=session.token,
                clock_s=now_s,
                received=session.received,
                first=first,
                reports=reports,
                position=self.memory.position,
                context=self._context or None,
            )
            replies.append(reply)
        return replies

    def _settle(self, session: _Session, shot_id: int, status: Status, reason: str) -> None:
        self._report(session.hello.campaign, Report(shot_id=shot_id, status=status, message=reason))

    def _report(self, campaign: str, report: Report) -> None:
        self._change(Entry(kind="reported", campaign=campaign, report=report))
        if self._session and self._session.hello.campaign == campaign:
            self._session.reports.add(report)

    def _change(self, entry: Entry) -> None:
        self.memory.apply(entry)
        self._persist(entry)

    def _new_name(self) -> str:
        self._serial += 1
        return f"{self._name}-{self._serial}"


def _slack(knob: Knob) -> float:
    if knob.tolerance is not None:
        return knob.tolerance
    return (knob.max_move or knob.high - knob.low) / 10


def _reading(name: str, outcomes: Mapping[str, float], context: Mapping[str, float]) -> float:
    return outcomes.get(name, context.get(name, math.nan))
