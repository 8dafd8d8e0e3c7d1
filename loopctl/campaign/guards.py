"""Signs in the results that a person should look at the machine."""

import re
from collections import Counter
from collections.abc import Container, Iterator
from typing import NamedTuple

from adapters.protocol import NEVER_FIRED, Declaration
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.observations import finite
from loopctl.record.entries import Result
from surrogate.errors import did_you_mean

_TOLERANCE_OF_RANGE = 0.1  # where the adapter declares none
_UNREADABLE_RUNS = 3  # before any good one: then the queue file is at fault, not the case


class Alert(NamedTuple):
    name: str
    message: str
    pauses: bool

    @property
    def wording(self) -> str:
        """What stays the same when it is found again."""
        return without_figures(self.message)


def without_figures(text: str) -> str:
    return re.sub(r"[-+.,\d]+", "", text)


class Guards:
    """Critical constraints, stages that do not arrive, and shots that keep failing."""

    def __init__(self, file: CampaignFile, adapter: Declaration) -> None:
        self._file = file
        self._tolerance = {}
        for name, knob in adapter.knobs.items():
            low, high = file.knobs[name].bounds if name in file.knobs else (knob.low, knob.high)
            if knob.tolerance is not None:
                self._tolerance[name] = knob.tolerance
            elif low < high:
                self._tolerance[name] = _TOLERANCE_OF_RANGE * (high - low)
        self._never_reported = set(file.reported_outcomes)
        self._misses: Counter[str] = Counter()
        self._window = adapter.window
        self._failures = self._withdrawals = 0
        self._has_succeeded = False

    def reset(self) -> None:
        """A person has looked."""
        self._misses.clear()
        self._failures = self._withdrawals = 0

    def critical(self, result: Result) -> list[Alert]:
        if result.status in NEVER_FIRED:
            return []
        readings = {**result.readback, **result.context, **result.outcomes, **result.derived}
        # An infinite reading breaks a limit; only an absent one is unknown.
        known = {name: value for name, value in readings.items() if value is not None}
        return [
            Alert("critical", f"Shot {result.shot_id} broke the critical limit {rule}.", True)
            for rule in self._file.tripped(result.setpoint | known)
        ]

    def machine(self, before: Result | None, result: Result) -> Iterator[Alert]:
        """Judge what is new about a shot that was ordered."""
        allowed = self._file.safety.failures_in_a_row
        if before is None:
            self._withdrawals = (self._withdrawals + 1) * (result.status == "withdrawn")
            if self._withdrawals == allowed + self._window:  # any hiccup withdraws one window
                yield _failed(self._withdrawals, result)
        if result.status == "withdrawn":
            return
        yield from self._readbacks(result, judged=finite(before.readback) if before else {})
        if self._never_reported and result.complete and result.outcomes and before is None:
            for name in sorted(self._never_reported - result.outcomes.keys()):
                hint = did_you_mean(name, result.outcomes)
                yield Alert("outcome", f"Shot {result.shot_id} has no {name!r}. {hint}", False)
            self._never_reported.clear()
        if result.status == "ok":
            self._failures, self._has_succeeded = 0, True
        elif result.complete and not (before and before.complete):
            self._failures += 1
            if self._failures == allowed:
                yield _failed(self._failures, result)
            elif self._is_misread(result):
                cause = result.message.partition("\n")[0]
                cure = "Mend the queue file, and start the queue again."
                yield Alert("failures", f"No run has given a result. {cause} {cure}", True)

    def _is_misread(self, result: Result) -> bool:
        is_unreadable = result.details.get("fault") == "unreadable"
        return is_unreadable and not self._has_succeeded and self._failures >= _UNREADABLE_RUNS

    def _readbacks(self, result: Result, judged: Container[str]) -> Iterator[Alert]:
        for name, reads in finite(result.readback).items():
            if name in judged or name not in self._tolerance or name not in result.setpoint:
                continue
            told = result.setpoint[name]
            self._misses[name] = (self._misses[name] + 1) * (
                abs(reads - told) > self._tolerance[name]
            )
            if self._misses[name]:
                message = f"Shot {result.shot_id}: {name} was told {told:g} and reads {reads:g}."
                repeated = self._misses[name] >= self._file.safety.readback_misses_in_a_row
                yield Alert("readback", message, repeated)


def _failed(count: int, last: Result) -> Alert:
    cause = f"{last.status}: {last.message[-300:]}".rstrip(": ")
    return Alert("failures", f"{count} shots in a row failed ({cause}).", True)
