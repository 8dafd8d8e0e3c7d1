"""Joining an adapter's reports into whole shots: results, later parts and corrections."""

import copy
import time
from collections import deque
from typing import Any

from adapters.protocol import Report
from loopctl.campaign.observations import finite
from loopctl.record.entries import Entry, Result
from loopctl.record.writer import RecordWriter

Versions = tuple[Result | None, Result]  # a shot before and after a report
_LAST_PART_WITHIN_S = 5.0
_RECENT_S = 60.0  # within which a facility is taken not to use a number twice


class Assembly:
    """Keeps the open shots, and finds each part's shot.

    A facility's numbers may start again. So a part that names an old shot waits until the shots
    that were open when it came are settled: one of them may turn out to bear that number.
    """

    def __init__(self, record: RecordWriter) -> None:
        self._record = record
        self._next_id = self._first_id = record.next_shot_id()
        intents = record.open_intents()
        self.open = {intent.shot_id or 0: intent.body["setpoint"] for intent in intents}
        self._in_doubt: deque[tuple[Entry, set[int]]] = deque()  # and the shots that each awaits
        if intents:
            for part in record.entries("part", after=min(intent.seq for intent in intents)):
                if part.shot_id is None:
                    earlier = {i.shot_id or 0 for i in intents if i.seq < part.seq}
                    self._in_doubt.append((part, earlier))
        self._keeps_parts = record.holds("part")  # if not, no shot need look for any
        self._incomplete: set[int] = set()
        self._incomplete_until_s = 0.0

    @property
    def awaits_parts(self) -> bool:
        """Whether one of the latest shots has parts to come."""
        return bool(self._incomplete) and time.monotonic() < self._incomplete_until_s

    def skip_to(self, shot_id: int) -> None:
        """Pass over ids that the adapter has seen, as after a record is restored from a backup."""
        self._next_id = max(self._next_id, shot_id)

    def new_shot_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def join(self, report: Report) -> Versions | None:
        """The shot before and after this report. None for a part whose shot is not yet known."""
        part = self._part(report)
        if report.kind == "update":
            before = self._shot_updated(report, part)
            return None if before is None else self._joined(before, copy.deepcopy(before), part)
        if report.kind == "result":
            assert report.shot_id is not None
            result = Result(report.shot_id, report.status.value, self.open.pop(report.shot_id))
        else:
            result = Result(self.new_shot_id(), report.status.value, {}, asked=False)
        result.time_s, result.complete = time.time(), False
        return self._joined(None, result, part)

    def next_correction(self) -> Versions | None:
        """An old shot, joined with a part that no open shot can claim any more."""
        while self._in_doubt and self.open.keys().isdisjoint(self._in_doubt[0][1]):
            part, _ = self._in_doubt.popleft()
            before = self._record.facility_result(part.body["facility_shot"])
            if before and self._record.entries_of("result", before.shot_id)[0].seq < part.seq:
                return self._joined(before, copy.deepcopy(before), part.body)
        return None

    def _shot_updated(self, report: Report, part: dict[str, Any]) -> Result | None:
        """The shot that an update names. Failing that, the update waits in the record."""
        number = part.get("facility_shot")
        if report.shot_id is not None:
            if entry := self._record.last("result", report.shot_id):
                return Result(**entry.body)
            self._keep(part, report, None)
            return None
        shot = self._record.facility_result(number or "")
        if shot and (not self.open or self._is_recent(shot)):
            return shot
        seq = self._keep(part, report, number)
        if shot:
            self._in_doubt.append((Entry(seq, time.time(), "part", None, part), set(self.open)))
        return None

    def _keep(self, part: dict[str, Any], report: Report, number: str | None) -> int:
        self._keeps_parts = True
        return self._record.add("part", part, report.shot_id, number, report.id)

    def _is_recent(self, shot: Result) -> bool:
        if shot.shot_id < self._first_id:
            return False
        return self._record.entries_of("result", shot.shot_id)[0].time_s > time.time() - _RECENT_S

    def _joined(self, before: Result | None, result: Result, part: dict[str, Any]) -> Versions:
        _merge(result, part)
        for early in self._early_parts(before, result) if self._keeps_parts else ():
            _merge(result, early.body)
        if not result.asked:
            result.setpoint = finite(result.readback)
        if result.complete:
            self._incomplete.discard(result.shot_id)
        elif before is None and result.asked:
            if not self.awaits_parts:
                self._incomplete.clear()
            self._incomplete.add(result.shot_id)
            self._incomplete_until_s = time.monotonic() + _LAST_PART_WITHIN_S
        return before, result

    def _early_parts(self, before: Result | None, result: Result) -> list[Entry]:
        """The parts that waited for this shot or its number. None can be older than its order."""
        parts = [] if before else self._record.entries_of("part", result.shot_id)
        if result.facility_shot and not (before and before.facility_shot):
            parts += self._record.facility_parts(result.facility_shot)
        if parts and (intent := self._record.last("intent", result.shot_id)):
            return sorted(part for part in parts if part.seq > intent.seq)
        return sorted(part for part in parts if part.time_s > time.time() - _RECENT_S)

    def _part(self, report: Report) -> dict[str, Any]:
        part: dict[str, Any] = {
            "status": report.status.value,
            "complete": report.complete,
            "outcomes": report.outcomes,
            "readback": report.readback,
            "context": report.context,
            "details": report.details,
            "saturated": report.saturated,
            "undetected": report.undetected,
            "message": report.message,
            "time_s": None if report.kind == "update" else report.time_s,
        }
        if report.facility_shot is not None:
            part["facility_shot"] = str(report.facility_shot)
        return part | self._record.add_spectrum(report.spectrum, report.energy_mev)


def _merge(result: Result, part: dict[str, Any]) -> None:
    """Later values replace earlier ones, name by name."""
    # One camera with no data does not undo the others, one with data does not undo a fault, and
    # no part can unfire a shot.
    if part["status"] in ("ok", "fault") and result.status in ("ok", "no_data", "lost"):
        result.status = part["status"]
    result.complete |= part["complete"]
    for name in ("outcomes", "readback", "context", "details"):
        getattr(result, name).update(part[name])
    for name in ("saturated", "undetected"):
        kept = [outcome for outcome in getattr(result, name) if outcome not in part["outcomes"]]
        setattr(result, name, [*kept, *part[name]])
    for name in ("facility_shot", "spectrum", "energy_mev", "time_s", "message"):
        setattr(result, name, part.get(name) or getattr(result, name))
