"""Training an ensemble on any table."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from surrogate.arrays import under_prefix, with_prefix
from surrogate.descent import find_device
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError, did_you_mean
from surrogate.examples import (
    CALIBRATION,
    TRAIN,
    Examples,
    Table,
    as_frame,
    choose_columns,
    read_examples,
    set_constants_aside,
    setting_groups,
    source_of,
)
from surrogate.features import InputMap, applicable_features
from surrogate.scalar_training import ENOUGH_CALIBRATION_ROWS, Effort, fit_scalars
from surrogate.scale import input_scale, log_scale, output_scale
from surrogate.storage import Card

logger = logging.getLogger(__name__)

EFFORTS = {"low": 0.3, "normal": 1.0, "high": 3.0}
MIN_SETTINGS = 12
MAX_ROWS, MAX_INPUTS, MAX_OUTPUTS = 200_000, 50, 16
_ROWS_FOR_ONE_HOLD_OUT = 1000

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done, and the steps in all."""


def train(
    table: Table,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    spectra: bool = True,
    seed: int = 0,
    effort: str | float = "normal",
    progress: Progress | None = None,
    *,
    start: Ensemble | None = None,
    device: str = "cpu",
    rejected_share: float = 0.05,
    physics_features: bool = True,
) -> Ensemble:
    """Train, calibrate and test an ensemble.

    A `split` column (train, calibration, test, repeat) is honoured. `effort` is low, normal, high
    or a multiple of the normal number of steps. `start` is a model whose weights to go on from.
    The gate rejects at most `rejected_share` of in-domain settings.
    """
    plan = _effort(effort, seed, device, progress)
    if not 0.001 <= rejected_share <= 0.5:
        raise InputError(f"The rejected share is {rejected_share}. Give one from 0.001 to 0.5.")
    frame = as_frame(table)
    source = source_of(frame)
    if start is not None:
        inputs, outputs = inputs or start.inputs, outputs or start.outputs
    examples = read_examples(frame, *choose_columns(frame, inputs, outputs))
    _check_size(examples, source)
    examples, constants = set_constants_aside(examples)
    learning = _assign_calibration(examples.where(examples.split <= CALIBRATION), plan.rng)
    card = _describe(learning, constants, physics_features, start)
    warm = start is not None and (start.inputs, start.outputs) == (card.inputs, card.outputs)

    input_map = InputMap(card.domain, card.scales, card.constants, card.features)
    earlier = start.arrays if start is not None and warm else {}
    arrays, _ = fit_scalars(learning, input_map, card.scales, rejected_share, plan, earlier)
    arrays |= {"runs.x": learning.x, "runs.y": learning.y, "runs.split": learning.split * 1.0}
    provenance: dict[str, Any] = {
        "tables": [PurePath(part).name for part in source.split(" + ")],
        "seed": seed,
        "effort": effort,
    }
    return Ensemble(card.model_copy(update={"provenance": provenance}), arrays)


def extend(
    ensemble: Ensemble,
    table: Table,
    seed: int = 0,
    effort: str | float = "low",
    progress: Progress | None = None,
) -> Ensemble:
    """The model retrained on its own runs and on further ones of the same kind.

    The domain and the gate grow to take in the new runs. The spectrum's shape is kept as it is.
    """
    new = read_examples(as_frame(table), ensemble.inputs, ensemble.outputs)
    new = new.where(new.split <= CALIBRATION)
    rows = pd.concat([ensemble.runs(), new.frame()], ignore_index=True)
    rows = rows.drop_duplicates([*ensemble.inputs, *ensemble.outputs])
    grown = train(rows, None, None, False, seed, effort, progress, start=ensemble)
    provenance = grown.card.provenance | {"tables": [], "extends": ensemble.hash}
    shape = with_prefix("spectrum", under_prefix("spectrum", ensemble.arrays))
    return Ensemble(grown.card.model_copy(update={"provenance": provenance}), grown.arrays | shape)


def _effort(effort: str | float, seed: int, device: str, progress: Progress | None) -> Effort:
    if isinstance(effort, str) and effort not in EFFORTS:
        raise InputError(f"There is no effort {effort!r}. {did_you_mean(effort, EFFORTS)}")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give one that is 0 or more.")
    return Effort(
        EFFORTS[effort] if isinstance(effort, str) else effort,
        np.random.default_rng(seed),
        find_device(device),
        progress or (lambda *_: None),
    )


def _check_size(examples: Examples, source: str) -> None:
    for count, limit, what in (
        (len(examples.x), MAX_ROWS, "rows"),
        (len(examples.inputs), MAX_INPUTS, "inputs"),
        (len(examples.outputs), MAX_OUTPUTS, "outputs"),
    ):
        if count > limit:
            raise InputError(f"{source} has {count} {what}. Choose at most {limit} to train on.")
    trained = examples.where(examples.split == TRAIN)
    for name, column in zip(examples.outputs, trained.y.T, strict=True):
        measured = np.isfinite(column)
        settings = setting_groups(trained.x[measured]).max() + 1 if measured.any() else 0
        if settings < MIN_SETTINGS:
            raise InputError(
                f"{source} has {name!r} at {settings} different training settings. Training needs "
                f"at least {MIN_SETTINGS}, and 50 to be of use. Add rows, or fine-tune a model."
            )
        if np.ptp(column[measured]) == 0:
            raise InputError(
                f"{source}: {name!r} is always {column[measured][0]:g}, so there is nothing to "
                "learn. Choose other outputs with --outputs."
            )


def _assign_calibration(examples: Examples, rng: np.random.Generator) -> Examples:
    """Keep the table's calibration rows if they suffice. Else hold some out, or use folds."""
    if (examples.split == CALIBRATION).sum() >= ENOUGH_CALIBRATION_ROWS:
        return examples
    groups = setting_groups(examples.x)
    split = np.full(len(groups), TRAIN)
    if groups.max() >= _ROWS_FOR_ONE_HOLD_OUT:
        split[rng.permutation(groups.max() + 1)[groups] < min(0.15 * groups.max(), 2000)] = (
            CALIBRATION
        )
    return replace(examples, split=split)


def _describe(
    examples: Examples, constants: dict[str, float], physics_features: bool, start: Ensemble | None
) -> Card:
    """The domain, scales and features of the model that these rows will make."""
    scales, domain = {}, {}
    for name, column in zip(examples.inputs, examples.x.T, strict=True):
        scales[name] = input_scale(name, column)
        domain[name] = float(column.min()), float(column.max())
    for name, column in zip(examples.outputs, examples.y.T, strict=True):
        scales[name] = output_scale(name, column[np.isfinite(column)])
    features = applicable_features(examples.inputs, constants) if physics_features else ()
    if start is not None and (start.inputs, start.outputs) == (examples.inputs, examples.outputs):
        # The weights fit the old scales. Only a floor may be new, for a first zero.
        columns = dict(zip(scales, [*examples.x.T, *examples.y.T], strict=True))
        for name, old in start.scales.items():
            lacks_floor = old.log and not old.floor and np.nanmin(columns[name]) <= 0
            scales[name] = log_scale(columns[name]) if lacks_floor else old
        constants, features = start.constants | constants, start.card.features
    return Card(
        inputs=examples.inputs,
        outputs=examples.outputs,
        domain=domain,
        constants=constants,
        scales=scales,
        features=features,
    )
