"""The outcomes that are modelled: their scales, their bounds, and reading them off shots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from loopctl.optimiser.compiled import on_model_scale
from loopctl.optimiser.space import Floats
from loopctl.optimiser.spectra import MeasuredSpectrum
from loopctl.problem import Observation, Outcome, Problem
from surrogate.errors import InputError

SPECTRUM_CUTOFF = "spectrum_cutoff_mev"
"""Read off every spectrum when no outcome is the cutoff, since it gives the energy scale."""
SPECTRUM_SATURATED = "spectrum_saturated"
"""1 for a spectrum that runs off the diagnostic's range, whose cutoff is thus only a bound."""


@dataclass(frozen=True)
class Response:
    """One outcome, on the scale on which it is modelled."""

    name: str
    outcome: Outcome
    log: bool
    window_mev: tuple[float, float]

    def forward(self, values: Floats) -> Floats:
        if not self.log:
            return values
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0))

    def inverse(self, values: Floats) -> Floats:
        return np.exp(np.minimum(values, 700)) if self.log else values

    @property
    def limits(self) -> tuple[float, float]:
        """The values at or beyond which a shot gives only a bound."""
        low, high = self.outcome.floor, self.outcome.ceiling
        if low is None and self.outcome.spectrum == "cutoff" and self.window_mev[0] > 0:
            low = self.window_mev[0]
        return -math.inf if low is None else low, math.inf if high is None else high


def outcomes_in_use(problem: Problem) -> list[str]:
    """The outcomes that goals and constraints use, those of the first goal first."""
    texts = [goal.text for goal in problem.goals] + [c.keep for c in problem.constraints]
    return list(dict.fromkeys(name for text in texts for name in problem.outcomes_in(text)))


class Reader:
    """Turns observations into values and sides on the responses' scales."""

    def __init__(self, problem: Problem, responses: Sequence[Response]) -> None:
        self._diagnostic = problem.diagnostic
        self._cutoffs = [r.name for r in responses if r.outcome.spectrum == "cutoff"]
        self._names = [response.name for response in responses]
        outcomes = problem.outcomes | {r.name: r.outcome for r in responses}
        self._spectral = {n: (o, problem.window_mev(o)) for n, o in outcomes.items() if o.spectrum}
        self._low, self._high = np.array([r.limits for r in responses], float).T.copy()
        self._logs = np.array([response.log for response in responses])
        self._weakest = np.full(len(responses), np.nan)

    def measure(self, observation: Observation) -> dict[str, float]:
        """The outcomes that the shot's spectrum gives."""
        if observation.spectrum is None or not self._spectral:
            return {}
        spectrum = MeasuredSpectrum(observation.energy_mev, observation.spectrum, self._diagnostic)
        outcomes = {name: spectrum.read(*how) for name, how in self._spectral.items()}
        return outcomes | {SPECTRUM_SATURATED: float(spectrum.saturated)}

    def read(self, observations: Sequence[Observation]) -> tuple[Floats, Floats, Floats]:
        """Values in the user's units, values on the model's scale, and sides: each `[n, k]`."""
        table = []
        flagged = []
        for row, observation in enumerate(observations):
            outcomes = {} if observation.failed else observation.outcomes
            if observation.spectrum is not None and not observation.failed:
                outcomes = {**outcomes, **self.measure(observation)}
            saturated = observation.saturated
            if outcomes.get(SPECTRUM_SATURATED):
                saturated = (*saturated, *self._cutoffs)
            if (saturated or observation.undetected) and not observation.failed:
                flagged += [(row, name, 1) for name in saturated]
                flagged += [(row, name, -1) for name in observation.undetected]
            table.append([outcomes.get(name) for name in self._names])
        try:
            measured = np.array(table, float).reshape(len(table), len(self._names))
        except (TypeError, ValueError):
            raise InputError(f"Give one number, or None, for each of {self._names}.") from None
        sides = np.zeros(measured.shape)
        for row, name, side in flagged:
            if name in self._names:
                sides[row, column := self._names.index(name)] = side
                limit = (self._high if side > 0 else self._low)[column]
                if not np.isfinite(measured[row, column]):
                    measured[row, column] = (
                        limit if np.isfinite(limit) else np.nan if side > 0 else 0
                    )
        values = on_model_scale(measured, sides, self._low, self._high, self._logs, self._weakest)
        # A shot that was not detected may have been as strong as the detector's threshold.
        for row, name, side in flagged:
            if side < 0 and name in self._names:
                column = self._names.index(name)
                if not measured[row, column] and self._low[column] == -math.inf:
                    measured[row, column] = np.nan_to_num(self._weakest[column])
        return np.maximum(measured, self._low), values, sides
