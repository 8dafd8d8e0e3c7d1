"""Everything about a search that stays the same from shot to shot."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from loopctl.optimiser.goals import Goals
from loopctl.optimiser.mapping import PriorMapping
from loopctl.optimiser.responses import SPECTRUM_CUTOFF, Response, outcomes_in_use
from loopctl.optimiser.space import Floats, Space
from loopctl.problem import Outcome, Problem
from surrogate.errors import InputError

if TYPE_CHECKING:
    from surrogate.ensemble import Ensemble

Part = Literal["mean", "members", "seeding"]
"""A use of the ensemble that a benchmark can switch off."""


@dataclass(frozen=True)
class Setup:
    """A problem, ready for arithmetic."""

    problem: Problem
    seed: int
    space: Space
    responses: dict[str, Response]  # the outcomes that are modelled
    cutoff: Response | None  # the one that gives the energy scale, if any is needed
    without: frozenset[Part] = frozenset()
    choices: Floats | None = None  # [n, knobs]: the only settings that may be proposed

    @cached_property
    def goals(self) -> Goals:
        return Goals(self.problem, self.space, self.responses)

    @property
    def recorded(self) -> dict[str, Response]:
        """The outcomes that the history holds."""
        return self.responses | ({self.cutoff.name: self.cutoff} if self.cutoff else {})

    @property
    def usual_context(self) -> Floats:
        return np.array([(each.min + each.max) / 2 for each in self.problem.context.values()])

    @property
    def cover_shots(self) -> int:
        """How many space-filling shots start a search that has no prior."""
        return max(self.space.knob_count + 1, 5)

    def random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, *keys])


def prepare(
    problem: Problem, seed: int, ensemble: "Ensemble | None", without: frozenset[Part]
) -> Setup:
    if not problem.goals:
        raise InputError("goals: is missing. A [learn] campaign is run by Learner, not Optimiser.")
    space = Space(problem)
    mapping = PriorMapping(problem, space, ensemble) if ensemble else None

    def respond(name: str, outcome: Outcome) -> Response:
        log = outcome.log
        if log is None and outcome.spectrum:
            log = outcome.spectrum != "mismatch"
        elif log is None and ensemble and mapping and name in mapping.outputs:
            # Logarithmic if it is made of the model's logarithmic outputs, and keeps their sign.
            expression = mapping.outputs[name]
            used = [output for output in ensemble.outputs if output in expression.names]
            middle = space.columns(space.to_settings(np.full((1, space.size), 0.6)))
            log = bool(np.all(expression.evaluate(middle | dict.fromkeys(used, 1.0)) > 0))
            log = log and all(ensemble.scales[output].log for output in used)
        return Response(name, outcome, bool(log), problem.window_mev(outcome))

    responses = {name: respond(name, problem.outcomes[name]) for name in outcomes_in_use(problem)}
    cutoff = None
    if ensemble and any(r.outcome.spectrum not in (None, "cutoff") for r in responses.values()):
        declared = (r for r in responses.values() if r.outcome.spectrum == "cutoff" and r.log)
        cutoff = next(declared, respond(SPECTRUM_CUTOFF, Outcome(spectrum="cutoff")))
    return Setup(problem, seed, space, responses, cutoff, without)
