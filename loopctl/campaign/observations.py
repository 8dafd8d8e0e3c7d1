"""What the search is told of a recorded shot: the same in a live run, a resume and a replay."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from loopctl.problem import Observation, Problem
from loopctl.record.entries import Result
from loopctl.record.reader import Record

_READBACK_TOLERANCE = 0.02  # relative, within which an unasked shot was taken at a constant


def finite(readings: Mapping[str, float | None]) -> dict[str, float]:
    return {name: v for name, v in readings.items() if v is not None and math.isfinite(v)}


def observation(result: Result, problem: Problem) -> Observation | None:
    """None for a shot that says nothing about any setting of this problem."""
    awaited = result.status == "no_data" and not result.complete
    if awaited or result.status not in ("ok", "no_data", "fault"):
        return None
    if not problem.knobs.keys() <= result.setpoint.keys():
        return None
    tolerance = 0 if result.asked else _READBACK_TOLERANCE
    for name, value in problem.constants.items():
        if not math.isclose(result.setpoint.get(name, value), value, rel_tol=tolerance):
            return None
    measured = result.status == "ok"
    return Observation(
        result.shot_id,
        result.setpoint,
        {**result.outcomes, **result.derived} if measured else {},
        finite(result.readback),
        finite(result.context),
        failed=not measured,
        saturated=tuple(result.saturated),
        undetected=tuple(result.undetected),
    )


def with_spectrum(seen: Observation, result: Result, record: Record) -> Observation:
    if result.spectrum is None or seen.failed:
        return seen
    spectrum, energy_mev = record.array(result.spectrum), record.array(result.energy_mev)
    return replace(seen, outcomes=result.outcomes, spectrum=spectrum, energy_mev=energy_mev)


def observations_before(
    record: Record, seq: int, problem: Problem, spectra: bool
) -> Iterator[Observation]:
    """All that a run which starts at `seq` knows. `spectra` reads those too, one at a time."""
    for entry in record.entries("earlier"):
        if entry.seq < seq and (seen := observation(result := Result(**entry.body), problem)):
            yield replace(with_spectrum(seen, result, record) if spectra else seen, earlier=True)
    for result in record.results(before=seq):
        if seen := observation(result, problem):
            yield with_spectrum(seen, result, record) if spectra else seen
