"""The shot loop: results in, decisions out, and both on disk before anyone hears of them."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from adapters.link.client import Link
from adapters.protocol import Declaration, Report
from loopctl.campaign import control
from loopctl.campaign.assembly import Assembly
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.guards import Alert, Guards
from loopctl.campaign.observations import finite
from loopctl.campaign.progress import Progress
from loopctl.campaign.search import Search
from loopctl.campaign.supervisor import Supervisor
from loopctl.problem import ClosedNow
from loopctl.record.entries import Result
from loopctl.record.writer import RecordWriter

logger = logging.getLogger(__name__)

Watcher = Callable[[dict[str, Any]], None]
_TICK_S = 0.05  # the longest that a request or a finished plan waits
_REFRESH_S = 0.25
_MAX_BATCH_S = 0.015  # of deciding, before the decisions are committed and sent
_LOST = "The adapter does not answer. The campaign goes on when it is back."
_PAUSED = "Paused. %s `loopctl resume` goes on."
_AWAIT_CONTEXT = "The adapter must report another context, which it can read between shots."
_WARN_EVERY_S = 10.0
_MAX_REASON = 2000  # characters
_SPENT = ("ok", "no_data", "fault", "lost")
# An unpaced machine gets one more shot in flight for so many results, so that few fly blind.
_RESULTS_PER_SHOT_IN_FLIGHT = 16


class ShotLoop:
    """One run of a campaign, from a connected adapter to a stop."""

    def __init__(
        self,
        file: CampaignFile,
        progress: Progress,
        record: RecordWriter,
        assembly: Assembly,
        search: Search,
        link: Link,
        adapter: Declaration,
        supervisor: Supervisor | None,
        watchers: Sequence[Watcher],
    ) -> None:
        self._file, self._progress, self._record, self._assembly = file, progress, record, assembly
        self._search, self._link, self._adapter = search, link, adapter
        self._supervisor, self._watchers = supervisor, watchers
        self._guards = Guards(file, adapter)
        self._constants = file.constants_set_on(adapter)
        self._expected_position: dict[str, float] = {}
        self._alive = True
        self._ending = ""  # the state in which the run ends, once its open shots are settled
        self._interrupts = 0
        self._shots_before = progress.shots
        self._first_order_s = math.inf
        self._causes: set[str] = set()  # the wordings of the present pause
        self._warned_s: dict[str, float] = {}  # until when each kind of warning is only recorded
        self._refreshed_s = time.monotonic()
        self._ticked_s = self._refreshed_s - _TICK_S  # requests are read before the first shot
        self._stale = True

    def interrupt(self) -> None:
        """Stop cleanly; the second time, without waiting for results. Safe in a signal handler."""
        self._interrupts += 1

    def run(self) -> None:
        if self._progress.paused:
            logger.warning(_PAUSED, self._progress.paused)
        self._refresh()
        while not self._ending:
            while not self._is_over():
                self._turn()
            self._conclude()
        self._progress.state = self._ending
        self._record.add_event(self._ending, self._progress.reason)
        self._commit()

    def _conclude(self) -> None:
        """The last results, or the last fit, may take back a reached value or convergence."""
        if self._ending == "finished":
            self._search.finish()
        self._refresh()
        if self._ending == "finished":
            self._progress.reason = self._progress.reason_to_finish(self._file)
            self._ending = "finished" if self._progress.reason else ""

    def _turn(self) -> None:
        reports = self._link.poll(0 if self._room() > 0 else _TICK_S)
        for report in reports:
            self._receive(report)
        self._note_health()
        self._search.step()
        refreshing = time.monotonic() > self._refreshed_s + _REFRESH_S
        if refreshing:
            self._refresh()
        self._attend()  # last, since the search may have taken seconds
        if not self._ending and (reason := self._progress.reason_to_finish(self._file)):
            self._end("finished", reason)
        orders = self._decide()
        if self._record.unsaved or refreshing:
            self._commit()
        self._link.acknowledge(len(reports))
        for shot_id in orders:
            self._link.send(shot_id, self._assembly.open[shot_id])
        self._link.flush()

    def _receive(self, report: Report) -> None:
        joined = self._assembly.join(report)
        alerts = self._take(*joined, report) if joined else []
        if report.halt:
            alerts.append(Alert("halted", f"The adapter halted: {report.halt}.", True))
        self._heed(alerts)
        self._correct_old_shots()

    def _correct_old_shots(self) -> None:
        while joined := self._assembly.next_correction():
            self._heed(self._take(*joined, None))

    def _take(self, before: Result | None, result: Result, report: Report | None) -> list[Alert]:
        self._apply(result, before, report.id if report else None)
        broken = self._guards.critical(result)
        self._note_safety(result, safe=not broken and not (report and report.halt))
        known = self._guards.critical(before) if before else []
        alerts = [alert for alert in broken if alert not in known]
        return alerts + list(self._guards.machine(before, result) if result.asked else ())

    def _apply(self, result: Result, before: Result | None, report_id: str | None = None) -> None:
        progress = self._progress
        self._search.apply(result, report_id)
        self._stale = True
        progress.count(result.status)
        if before is not None:
            progress.count(before.status, -1)
        elif result.asked and result.status in _SPENT:
            progress.shots += 1
            progress.core_hours += finite(result.outcomes).get("cost_s", 0) / 3600
            if (running_s := time.monotonic() - self._first_order_s) > 0:
                progress.shots_per_s = (progress.shots - self._shots_before) / running_s

    def _note_safety(self, result: Result, safe: bool) -> None:
        progress = self._progress
        if not safe and result.status == "ok":
            if progress.last_safe == result.setpoint:
                progress.last_safe = None
        elif result.status == "ok" and result.complete and result.asked and not progress.paused:
            progress.last_safe = result.setpoint

    def _heed(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            if alert.wording not in self._causes:
                self._record.add_event(alert.name, alert.message)
            now_s = time.monotonic()
            if not alert.pauses and now_s > self._warned_s.get(alert.name, -math.inf):
                self._warned_s[alert.name] = now_s + _WARN_EVERY_S
                logger.warning("%s", alert.message)
        if causes := [alert for alert in alerts if alert.pauses]:
            self._pause(causes)

    def _note_health(self) -> None:
        if self._link.alive != self._alive:
            self._alive = self._link.alive
            name = "adapter_back" if self._alive else "adapter_lost"
            message = "The adapter answers again." if self._alive else _LOST
            self._record.add_event(name, message)
            logger.warning(message)

    def _attend(self) -> None:
        """Look after the clock and people's requests."""
        now_s = time.monotonic()
        if self._interrupts and self._ending != "stopped":
            self._end("stopped", "it was interrupted")
        if now_s < self._ticked_s + _TICK_S:
            return
        if not self._progress.paused:
            self._progress.elapsed_s += now_s - self._ticked_s
        self._ticked_s = now_s
        for action, pauses_seen in control.take_requests(self._record.folder):
            if action == "pause":
                self._pause([Alert("person", "A person paused it.", True)])
            elif action == "stop":
                self._end("stopped", "a person stopped it")
            elif action == "resume" and pauses_seen == str(self._progress.pauses):
                self._resume()
            self._commit()

    def _pause(self, causes: list[Alert]) -> None:
        """Every cause counts as a pause, so that a resume clears only what a person saw.

        Each is said once, for a free-running laser may repeat it a thousand times a second.
        """
        progress = self._progress
        progress.pauses += 1
        new = [cause.message for cause in causes if cause.wording not in self._causes]
        self._causes.update(cause.wording for cause in causes)
        if reason := " ".join(text for text in new if text not in progress.paused):
            progress.paused = f"{progress.paused} {reason}".lstrip()[:_MAX_REASON]
            self._record.add_event("paused", reason, last_safe=progress.last_safe)
            logger.warning(_PAUSED, reason)
        self._withdraw()

    def _resume(self) -> None:
        self._progress.paused = ""
        self._causes.clear()
        self._record.add_event("resumed", "A person resumed it.")
        self._guards.reset()
        self._link.resume()

    def _end(self, state: str, reason: str) -> None:
        self._ending, self._progress.reason = state, reason
        self._withdraw()

    def _withdraw(self) -> None:
        self._link.withdraw()
        self._link.flush()
        if self._supervisor and (held := self._supervisor.release()) is not None:
            self._settle_unsent(held, declined=False)

    def _settle_unsent(self, shot_id: int, declined: bool) -> None:
        setpoint = self._assembly.open.pop(shot_id)
        self._apply(Result(shot_id, "withdrawn", setpoint, declined=declined), None)
        self._correct_old_shots()

    def _is_over(self) -> bool:
        if not self._ending:
            return False
        # A simulation may take hours, and its result waits at the queue for the next run.
        impatient = self._adapter.repeatable and self._ending == "stopped"
        settled = not self._assembly.open and not self._assembly.awaits_parts
        return settled or not self._alive or impatient or self._interrupts > 1

    def _room(self) -> int:
        """How many shots may be ordered now."""
        progress, adapter, in_flight = self._progress, self._adapter, len(self._assembly.open)
        if self._ending or progress.paused:
            return 0
        room = self._link.free
        if self._supervisor:
            room = 0 if in_flight or self._supervisor.busy else min(room, 1)
        elif adapter.rate_hz is None and not adapter.repeatable:
            depth = adapter.slots + progress.shots // _RESULTS_PER_SHOT_IN_FLIGHT
            room = min(room, depth - in_flight)
        if self._file.stop.shots:
            room = min(room, self._file.stop.shots - progress.shots - in_flight)
        return room

    def _decide(self) -> list[int]:
        """The shots to send once their intents are on disk."""
        if answer := self._operators_answer():
            shot_id, allowed = answer
            if allowed:
                return [shot_id]
            self._settle_unsent(shot_id, declined=True)
        room = self._room()
        if room <= 0:
            return []
        self._locate()
        reported = finite(self._link.context)
        context = {name: reported[name] for name in self._file.context if name in reported}
        started_s = time.monotonic()
        self._first_order_s = min(self._first_order_s, started_s)
        orders: list[int] = []
        for _ in range(room):
            shot_id = self._assembly.new_shot_id()
            try:
                decision, setpoint = self._search.propose(shot_id, context, self._constants)
            except ClosedNow as closed:
                if not orders:  # else they are sent first, and the next turn pauses
                    self._heed([Alert("closed", f"{closed} {_AWAIT_CONTEXT}", True)])
                break
            self._assembly.open[shot_id] = self._expected_position = setpoint
            self._progress.rejected += len(decision.rejections)
            if self._supervisor is None or self._supervisor.lets_pass(shot_id, decision):
                orders.append(shot_id)
            if time.monotonic() > started_s + _MAX_BATCH_S:
                break
        return orders

    def _operators_answer(self) -> tuple[int, bool] | None:
        try:
            return self._supervisor.answer() if self._supervisor else None
        except EOFError:
            self._end("stopped", "the operator's input ended")
            return None
        except BaseException:
            self._withdraw()
            self._commit()  # or the next run could not tell that the held shot was never sent
            raise

    def _locate(self) -> None:
        """Plan the next move from where the machine really is."""
        position = dict(self._link.position)
        if position and position != self._expected_position:
            self._search.move_to(position)
            if self._supervisor:
                self._supervisor.moved()

    def _refresh(self) -> None:
        if self._stale or self._ending:
            vars(self._progress).update(self._search.findings())
        self._stale, self._refreshed_s = False, time.monotonic()
        for watcher in self._watchers:
            watcher(self._summary())

    def _summary(self) -> dict[str, Any]:
        progress = self._progress
        progress.pending = len(self._assembly.open)
        if progress.state not in control.ENDED:
            states = {"stopping": self._ending, "paused": progress.paused}
            steady = "running" if self._alive else "adapter lost"
            progress.state = next((state for state, holds in states.items() if holds), steady)
        return vars(progress)

    def _commit(self) -> None:
        self._record.commit(self._summary())
