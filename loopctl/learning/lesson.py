"""One retraining of a learning campaign. It holds all that it needs, so any process can do it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from loopctl.learning.survey import TOP_SHARE, Survey, Tried
from loopctl.optimiser.space import Floats, Space
from loopctl.problem import Problem
from surrogate.ensemble import Ensemble
from surrogate.training import extend, train


@dataclass(frozen=True)
class Lesson:
    """`runs` has a row for each run with a result. `base` is the model to extend, if any."""

    problem: Problem
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    runs: pd.DataFrame
    base: Ensemble | None
    candidates: Floats
    tried: Tried
    shots: frozenset[int]  # the keys of the tried runs
    seed: int

    def train(self, final: bool = False) -> Ensemble:
        """While the campaign runs, only the scalar branches are needed."""
        if self.base is not None:
            if self.runs.empty:
                return self.base
            unmeasured = {name: np.nan for name in self.base.outputs if name not in self.runs}
            runs = self.runs.assign(**unmeasured)
            return extend(self.base, runs, self.seed, "normal" if final else "low", spectra=final)
        return train(self.runs, self.inputs, self.outputs, final, self.seed)

    def survey(self, ensemble: Ensemble) -> Survey:
        assert self.problem.learn
        space = Space(self.problem)
        survey = Survey(
            ensemble, self.problem.learn, self.outputs, space, self.candidates, self.tried
        )
        survey.close(self.tried.settings)
        return survey

    def study(self) -> Survey:
        return self.survey(self.train())


def held_out_errors(
    ensemble: Ensemble, runs: pd.DataFrame, outputs: tuple[str, ...]
) -> dict[str, dict[str, Any]]:
    """The RMS error of each output, over all `runs` and over the tenth where it is highest.

    On a log scale it is the error of the natural logarithm: about the relative error.
    """
    predicted = ensemble.mean(runs[list(ensemble.inputs)].to_numpy(float))
    errors = {}
    for name in outputs:
        scale = ensemble.scales[name]
        truth = scale.forward(runs[name].to_numpy(float))
        measured = np.isfinite(truth)
        if measured.any():
            truth = truth[measured]
            squares = (predicted[measured, ensemble.outputs.index(name)] - truth) ** 2
            top = truth >= np.quantile(truth, 1 - TOP_SHARE)
            errors[name] = {
                "rms": float(np.sqrt(squares.mean())),
                "top_tenth_rms": float(np.sqrt(squares[top].mean())),
                "relative": scale.log,
                "runs": len(truth),
            }
    return errors
