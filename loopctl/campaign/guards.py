"""Signs in the results that a person should look at the machine."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from adapters.protocol import Declaration
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.observations import finite
from loopctl.record.entries import Result
from surrogate.errors import did_you_mean

_TOLERANCE_OF_RANGE = 0.1  # where the adapter declares none


class Finding(NamedTuple):
    name: str
    message: str
    pauses: bool


class Guards:
    """Critical constraints, stages that do not arrive, and shots that keep failing."""

    def __init__(self, file: CampaignFile, adapter: Declaration) -> None:
        self._file = file
        self._tolerance = {}
        for name, knob in file.knobs.items():
            declared, (low, high) = adapter.knobs[name].tolerance, knob.bounds
            default = _TOLERANCE_OF_RANGE * (high - low)
            self._tolerance[name] = default if declared is None else declared
        self._never_reported = set(file.reported_outcomes)
        self._misses: Counter[str] = Counter()
        self._failures = 0

    def reset(self) -> None:
        """A person has looked."""
        self._misses.clear()
        self._failures = 0

    def critical(self, result: Result) -> list[Finding]:
        if result.status in ("withdrawn", "refused"):
            return []
        readings = {**result.readback, **result.context, **result.outcomes, **result.derived}
        # An infinite reading breaks a limit; only an absent one is unknown.
        known = {name: value for name, value in readings.items() if value is not None}
        return [
            Finding("critical", f"Shot {result.shot_id} broke the critical limit {rule}.", True)
            for rule in self._file.tripped(result.setpoint | known)
        ]

    def machine(self, result: Result) -> Iterator[Finding]:
        """Judge the first result of a shot that was ordered."""
        if result.status == "withdrawn":
            return
        yield from self._readbacks(result)
        if self._never_reported and result.complete and result.outcomes:
            for name in sorted(self._never_reported - result.outcomes.keys()):
                hint = did_you_mean(name, result.outcomes)
                yield Finding("outcome", f"Shot {result.shot_id} has no {name!r}. {hint}", False)
            self._never_reported.clear()
        self._failures = 0 if result.status == "ok" or not result.complete else self._failures + 1
        if self._failures == self._file.safety.failures_in_a_row:
            last = f"{result.status}: {result.message[-300:]}".rstrip(": ")
            yield Finding("failures", f"{self._failures} shots in a row failed ({last}).", True)

    def _readbacks(self, result: Result) -> Iterator[Finding]:
        for name, reads in finite(result.readback).items():
            if name not in self._tolerance or name not in result.setpoint:
                continue
            told = result.setpoint[name]
            self._misses[name] = (self._misses[name] + 1) * (
                abs(reads - told) > self._tolerance[name]
            )
            if self._misses[name]:
                message = f"Shot {result.shot_id}: {name} was told {told:g} and reads {reads:g}."
                repeated = self._misses[name] >= self._file.safety.readback_misses_in_a_row
                yield Finding("readback", message, repeated)
