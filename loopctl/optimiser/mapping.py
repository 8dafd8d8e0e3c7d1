"""Which of the ensemble's inputs and outputs answer to which of a campaign's names."""

from typing import TYPE_CHECKING

import numpy as np

from loopctl.expressions import Expression
from loopctl.optimiser.space import Floats, Space
from loopctl.problem import Problem
from surrogate.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from surrogate.ensemble import Ensemble


class PriorMapping:
    """The expressions on either side of the ensemble, checked against it."""

    def __init__(self, problem: Problem, space: Space, ensemble: "Ensemble") -> None:
        assert problem.prior
        self._space = space
        written = problem.prior.inputs
        for name in written:
            if name not in (*ensemble.inputs, *ensemble.constants):
                hint = did_you_mean(name, ensemble.inputs)
                raise InputError(f"prior.inputs.{name}: the model has no such input. {hint}")
        self.inputs: dict[str, Expression] = {}
        for name in ensemble.inputs:
            text = written.get(name) or _same_name(name, problem.setting_names)
            if text is None:
                raise InputError(
                    f"prior.inputs.{name}: is missing, and the model needs it. "
                    "Give it as a number, or as an expression of the knobs."
                )
            self.inputs[name] = problem.expression(text)
        self.spectrum_factor = problem.expression(problem.prior.spectrum_factor)
        self.outputs: dict[str, Expression] = {}
        for name, outcome in problem.outcomes.items():
            text = outcome.prior or _same_name(name, ensemble.outputs)
            if outcome.spectrum == "cutoff":
                text = _same_name("e_max_mev", ensemble.outputs)
            elif outcome.spectrum:
                continue
            try:
                if text:
                    known = (*problem.setting_names, *ensemble.outputs)
                    self.outputs[name] = Expression(text, known)
            except InputError as error:
                raise InputError(f"outcomes.{name}.prior: {error}") from None

    def physics_inputs(self, settings: Floats) -> Floats:
        """`[n, size]` settings to the ensemble's `[n, d]` inputs."""
        columns = self._space.columns(settings)
        inputs = np.empty((len(settings), len(self.inputs)))
        for index, expression in enumerate(self.inputs.values()):
            inputs[:, index] = expression.evaluate(columns)
        return inputs


def _same_name(name: str, others: tuple[str, ...]) -> str | None:
    if name in others:
        return name
    return next((other for other in others if other.casefold() == name.casefold()), None)
