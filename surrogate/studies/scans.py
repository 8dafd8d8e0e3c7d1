"""A model's predictions over grids of settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from surrogate.arrays import Floats
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError, did_you_mean
from surrogate.features import PHYSICS_INPUTS

MAX_POINTS = 4_000_000
_MAX_LEVELS = 8
_CAUTION_SD = 2.0


@dataclass(frozen=True)
class Scan:
    """Predictions, in the user's units, at every combination of some inputs' values."""

    axes: dict[str, Floats]
    fixed: dict[str, float]
    outcomes: dict[str, Floats]  # each with a dimension for each axis
    admitted: Any
    lower_bounds: dict[str, Floats]  # of the outcomes' means, on the model's scale

    def frame(self) -> pd.DataFrame:
        """A row for each point."""
        grids = np.meshgrid(*self.axes.values(), indexing="ij", copy=False)
        columns = dict(zip(self.axes, grids, strict=True)) | self.outcomes
        flat = {name: values.ravel() for name, values in columns.items()}
        return pd.DataFrame({**self.fixed, **flat, "in_distribution": self.admitted.ravel()})

    def best(self, output: str, cautious: bool = True) -> dict[str, float] | None:
        """The admitted setting with the highest `output`, and its outcomes.

        If `cautious`, it goes by a lower bound, so that a guess far from the runs does not win.
        """
        if not self.admitted.any():
            return None
        merit = self.lower_bounds if cautious else self.outcomes
        values = np.where(self.admitted, merit[output], -np.inf)
        at = np.unravel_index(values.argmax(), values.shape)
        setting = {
            name: float(axis[i]) for (name, axis), i in zip(self.axes.items(), at, strict=True)
        }
        return self.fixed | setting | {name: float(v[at]) for name, v in self.outcomes.items()}


def check_names(names: Sequence[str], known: Sequence[str], kind: str) -> None:
    """Refuse a name that the model lacks."""
    for name in names:
        if name not in known:
            raise InputError(f"The model has no {kind} {name!r}. {did_you_mean(name, known)}")


def above_every_run(ensemble: Ensemble, output: str, value: float) -> list[str]:
    """A caution if a prediction exceeds all that the model has seen; else nothing."""
    is_tuned = output in ensemble.card.provenance.get("tuned_outputs", ())
    seen = ensemble.arrays.get("tuned_to" if is_tuned else "runs.y")
    if seen is None or value <= (highest := np.nanmax(seen[:, ensemble.outputs.index(output)])):
        return []
    return [f"That is above all that the model learned from (at most {highest:.4g}): test it."]


def levels(ensemble: Ensemble, name: str) -> Floats | None:
    """The values of an input that looks like a switch or a code, with nothing between them."""
    values = np.unique(ensemble.arrays["runs.x"][:, ensemble.inputs.index(name)])
    if name in PHYSICS_INPUTS or len(values) > _MAX_LEVELS or (values % 1).any():
        return None
    steps = np.diff(values)
    is_even_scan = len(steps) > 1 and np.ptp(steps) == 0 and steps[0] > 1
    return None if is_even_scan else values


def axis(ensemble: Ensemble, name: str, points: int) -> Floats:
    """Values across the domain of one input, even on its own scale, or else its `levels`."""
    if (few := levels(ensemble, name)) is not None:
        return few
    scale, ends = ensemble.scales[name], ensemble.domain[name]
    low, high = scale.forward(np.array(ends))
    values = scale.inverse(np.linspace(low, high, points))
    return np.asarray(np.clip(values, *ends))


def typical_setting(ensemble: Ensemble) -> dict[str, float]:
    """The median of each input among the model's runs."""
    medians = np.quantile(ensemble.arrays["runs.x"], 0.5, axis=0, method="nearest")
    return dict(zip(ensemble.inputs, medians.tolist(), strict=True))


def scan(
    ensemble: Ensemble,
    axes: Mapping[str, Any] | Sequence[str] | None = None,
    fixed: Mapping[str, float] | None = None,
    points: int = 100_000,
) -> Scan:
    """Predict on a grid, and ask the gate about each point.

    `axes` gives each varied input's values, or only the inputs' names, whose domains then share
    about `points` points. By default all vary that are not `fixed`. Any left over is at its median.
    """
    fixed = dict(fixed or {})
    axes = axes or [name for name in ensemble.inputs if name not in fixed]
    for name, value in ensemble.constants.items():
        if name in axes or not np.isclose(fixed.pop(name, value), value, atol=0):
            raise InputError(
                f"{name} was always {value:g} in training, so the model cannot map another value. "
                "Leave it out."
            )
    check_names([*axes, *fixed], ensemble.inputs, "input")
    if not axes or set(axes) & set(fixed):
        raise InputError("Vary at least one input, and do not both vary and fix an input.")
    if isinstance(axes, Mapping):
        sizes = [np.size(values) for values in axes.values()]
    else:
        few = [len(each) for name in axes if (each := levels(ensemble, name)) is not None]
        free = len(axes) - len(few)
        side = max(round((max(points, 1) / math.prod(few)) ** (1 / max(free, 1))), 2)
        sizes = few + [side] * free
    if math.prod(sizes) > MAX_POINTS:
        cure = (
            "Ask for fewer points."
            if max(sizes) > _MAX_LEVELS or points > MAX_POINTS
            else "Name fewer inputs with --vary."
        )
        raise InputError(
            f"That grid of {len(axes)} inputs has {math.prod(sizes)} points, and the most is "
            f"{MAX_POINTS}. {cure}"
        )
    if not isinstance(axes, Mapping):
        axes = {name: axis(ensemble, name, side) for name in axes}
    values = {name: np.asarray(each, float).ravel() for name, each in axes.items()}
    fixed = {k: v for k, v in (typical_setting(ensemble) | fixed).items() if k not in values}
    ensemble.settings(fixed | {name: each.min() for name, each in values.items()})

    grids = np.meshgrid(*values.values(), indexing="ij", sparse=True)
    columns = {**fixed, **dict(zip(values, grids, strict=True))}
    x = np.stack(np.broadcast_arrays(*(columns[name] for name in ensemble.inputs)), -1)
    belief = ensemble.belief(x.reshape(-1, len(ensemble.inputs)))
    means, bounds = (
        dict(zip(ensemble.outputs, each.T.reshape(-1, *x.shape[:-1]), strict=True))
        for each in (
            ensemble.in_units(belief.mean),
            belief.mean - _CAUTION_SD * belief.epistemic_sd,
        )
    )
    admitted = (belief.spread <= ensemble.gate.threshold).reshape(x.shape[:-1])
    return Scan(values, fixed, means, admitted, bounds)
