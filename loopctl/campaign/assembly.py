"""Joining an adapter's reports into whole shots: results, later parts and corrections."""

import copy
import time
from collections import defaultdict
from typing import Any

from adapters.protocol import Report
from loopctl.campaign.observations import finite
from loopctl.record.entries import Result
from loopctl.record.writer import RecordWriter

_Key = tuple[str, int | str | None]


class Assembly:
    """Keeps the open shots, and the parts that arrived before the shot they belong to."""

    def __init__(self, record: RecordWriter) -> None:
        self._record = record
        self._next_id = record.next_shot_id()
        self.open = {
            intent.shot_id or 0: intent.body["setpoint"] for intent in record.open_intents()
        }
        self._early: dict[_Key, list[dict[str, Any]]] = defaultdict(list)
        for entry in record.entries("part"):
            if self._settled(entry.shot_id, entry.body.get("facility_shot")) is None:
                self._hold(entry.shot_id, entry.body)

    def skip_to(self, shot_id: int) -> None:
        """Pass over ids that the adapter has seen, as after a record is restored from a backup."""
        self._next_id = max(self._next_id, shot_id)

    def new_shot_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def join(self, report: Report) -> tuple[Result | None, Result] | None:
        """The shot before and after this report. None for a part whose shot is not yet known."""
        part = self._part(report)
        before = None
        if report.kind == "update":
            before = self._settled(report.shot_id, part.get("facility_shot"))
            if before is None:
                self._record.add("part", part, report.shot_id, None, report.id)
                self._hold(report.shot_id, part)
                return None
            result = copy.deepcopy(before)
        elif report.kind == "result":
            assert report.shot_id is not None
            result = Result(report.shot_id, report.status.value, self.open.pop(report.shot_id))
        else:
            result = Result(self.new_shot_id(), report.status.value, {}, asked=False)
        if before is None:
            result.time_s = time.time()
        _merge(result, part)
        for key in (("shot", result.shot_id), ("facility", result.facility_shot)):
            for early in self._early.pop(key, ()):
                _merge(result, early)
        if not result.asked:
            result.setpoint = finite(result.readback)
        return before, result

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

    def _settled(self, shot_id: int | None, facility_shot: str | None) -> Result | None:
        if shot_id is None:
            return self._record.facility_result(facility_shot or "")
        entry = self._record.last("result", shot_id)
        return Result(**entry.body) if entry else None

    def _hold(self, shot_id: int | None, part: dict[str, Any]) -> None:
        key = ("facility", part["facility_shot"]) if shot_id is None else ("shot", shot_id)
        self._early[key].append(part)


def _merge(result: Result, part: dict[str, Any]) -> None:
    """Later values replace earlier ones, name by name."""
    # One camera with no data does not undo the others, and a part cannot unfire a shot.
    if part["status"] in ("ok", "fault") and result.status in ("ok", "no_data", "fault", "lost"):
        result.status = part["status"]
    result.complete = part["complete"]
    for name in ("outcomes", "readback", "context", "details"):
        getattr(result, name).update(part[name])
    for name in ("saturated", "undetected"):
        kept = [outcome for outcome in getattr(result, name) if outcome not in part["outcomes"]]
        setattr(result, name, [*kept, *part[name]])
    for name in ("facility_shot", "spectrum", "energy_mev", "time_s", "message"):
        setattr(result, name, part.get(name) or getattr(result, name))
