"""From a user's table to the rows that a model learns from, or is judged on."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surrogate.arrays import Floats
from surrogate.errors import InputError
from surrogate.features import CUTOFF, FLUX, PHYSICS_INPUTS, WAVELENGTH
from surrogate.plasma import STANDARD_WAVELENGTH_UM
from surrogate.scale import OUTCOME_WORDS
from surrogate.tables import (
    find_columns,
    find_header,
    has_column,
    place,
    plain_name,
    read_table,
    source_of,
)

logger = logging.getLogger(__name__)

Table: TypeAlias = Any
"""A file, a DataFrame, a mapping of columns, a list of rows, or a list of files or frames."""

SPLITS = ("train", "calibration", "test", "repeat")
TRAIN, CALIBRATION, TEST, REPEAT = range(4)
_SPLIT_WORDS = {word: code for code, word in enumerate(SPLITS)} | {"validation": CALIBRATION}
_BOOKKEEPING = re.compile(
    r"case|seed|split|index|unnamed.*|(shot|run)_?(id|no|number)?|id|time(stamp|_s)?|date|status"
    r"|cost_s|wall_s|transmission|solver_.*|spectrum|energy_mev|",
    re.I,
)


@dataclass(frozen=True)
class Examples:
    """Settings and their outcomes, in the user's units. An outcome not measured is NaN."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    x: Floats  # [n, d]
    y: Floats  # [n, k]
    split: NDArray[Any]  # [n], indices into SPLITS
    labels: NDArray[Any]  # [n], each row's index in its table

    def where(self, chosen: NDArray[Any]) -> "Examples":
        """The rows that a mask or an index picks."""
        picked = {name: getattr(self, name)[chosen] for name in ("x", "y", "split", "labels")}
        return replace(self, **picked)

    def frame(self) -> pd.DataFrame:
        """The rows as a table."""
        values = np.concatenate([self.x, self.y], 1)
        frame = pd.DataFrame(values, self.labels, [*self.inputs, *self.outputs])
        return frame.assign(split=np.array(SPLITS)[self.split])


def tables_of(table: Table) -> list[Table]:
    """The tables in a list of files or frames, or else the one table."""
    is_several = isinstance(table, list | tuple) and table and not isinstance(table[0], dict)
    return list(table) if is_several else [table]


def as_frame(table: Table) -> pd.DataFrame:
    """One DataFrame, with a unique index, from any form of `Table`."""
    if isinstance(table, str | PathLike):
        return read_table(Path(table))
    if tables_of(table)[0] is not table:
        frames = [as_frame(part) for part in table]
        if len(frames) == 1:
            return frames[0]
        if any(WAVELENGTH in frame for frame in frames):
            frames = [_with_wavelength(frame) for frame in frames]
        joined = pd.concat(frames, ignore_index=True)
        joined.attrs = {"source": " + ".join(source_of(frame) for frame in frames)}
        return joined
    if isinstance(table, dict):
        table = [table] if all(np.ndim(column) == 0 for column in table.values()) else table
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
    return frame if frame.index.is_unique else frame.reset_index(drop=True)


def _with_wavelength(frame: pd.DataFrame) -> pd.DataFrame:
    """Runs of the standard case that name no wavelength have the standard one."""
    is_silent = WAVELENGTH not in frame and all(name in frame for name in PHYSICS_INPUTS)
    return frame.assign(**{WAVELENGTH: STANDARD_WAVELENGTH_UM}) if is_silent else frame


def table_name(frame: pd.DataFrame) -> str:
    """The table's file name, without the folders: what a model says about its origin."""
    return Path(frame.attrs.get("source", "table")).name


def table_names(frames: Sequence[pd.DataFrame]) -> list[str]:
    """`table_name` of each, numbered where two would be the same."""
    names = [table_name(frame) for frame in frames]
    return [name if names.count(name) == 1 else f"{name} ({i})" for i, name in enumerate(names, 1)]


def describe_table(frame: pd.DataFrame) -> dict[str, Any]:
    """A table's name and size, a hash of its numbers, and the solvers that it names."""
    numbers = np.ascontiguousarray(frame.select_dtypes("number").to_numpy(float, na_value=np.nan))
    digest = hashlib.sha256(numbers.tobytes()).hexdigest()[:16]
    described = {"name": table_name(frame), "rows": len(frame), "sha256": digest}
    if "solver" in frame:
        described["solvers"] = sorted(map(str, frame["solver"].dropna().unique()))[:10]
    return described


def _numeric_names(frame: pd.DataFrame) -> list[str]:
    """The columns that could be inputs or outcomes, less their units where that is unambiguous."""
    headers = [str(h) for h in frame.select_dtypes(["number", "bool"]).dropna(axis=1, how="all")]
    plain = [plain_name(header) for header in headers]
    names = [p if plain.count(p) == 1 else h for p, h in zip(plain, headers, strict=True)]
    return [name for name in names if not _BOOKKEEPING.fullmatch(name.replace(" ", "_"))]


def choose_columns(
    frame: pd.DataFrame, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The inputs and outputs: those given, or else those that the headers suggest."""
    inputs, outputs = ([names] if isinstance(names, str) else names for names in (inputs, outputs))
    given = [find_header(frame, name) for name in [*(inputs or ()), *(outputs or ())]]
    if twice := next((header for header in given if given.count(header) > 1), None):
        raise InputError(f"{source_of(frame)}: {twice!r} is named twice. Name each column once.")
    free = [name for name in _numeric_names(frame) if find_header(frame, name) not in given]
    if not outputs:
        standard = [name for name in (CUTOFF, FLUX) if has_column(frame, name)]
        outputs = [name for name in standard if find_header(frame, name) not in given]
        outputs = outputs or [name for name in free if OUTCOME_WORDS.search(name)]
        if not outputs:
            raise InputError(
                f"{source_of(frame)}: no column looks like an outcome. "
                f"Name it with --outputs, from: {', '.join(free) or '(no numeric column)'}."
            )
        logger.info("Outputs: %s. Choose others with --outputs.", ", ".join(outputs))
    if not inputs:
        taken = {find_header(frame, name) for name in outputs}
        physics = [name for name in PHYSICS_INPUTS if has_column(frame, name)]
        physics = [name for name in physics if find_header(frame, name) not in taken]
        taken |= {find_header(frame, n) for n in [*physics, CUTOFF, FLUX] if has_column(frame, n)}
        others = [name for name in free if find_header(frame, name) not in taken]
        if len(physics) == len(PHYSICS_INPUTS):  # then the other columns describe the solver
            others = [WAVELENGTH] if has_column(frame, WAVELENGTH) else []
        inputs = physics + others
        if not inputs:
            raise InputError(f"{source_of(frame)} has no numeric column left to be an input.")
        logger.info("Inputs: %s. Choose others with --inputs.", ", ".join(inputs))
        if words := [str(h) for h in frame if _is_category(frame[h]) and str(h) != "split"]:
            logger.info("Not used, as they hold text: %s.", ", ".join(words))
    return tuple(inputs), tuple(outputs)


def _is_category(column: pd.Series) -> bool:
    return bool(pd.api.types.is_string_dtype(column) and column.nunique() > 1)


def read_split(frame: pd.DataFrame) -> NDArray[Any]:
    """Each row's place in `SPLITS`. Without a `split` column, or a word in it, a row trains."""
    if not has_column(frame, "split"):
        return np.full(len(frame), TRAIN)
    words = frame[find_header(frame, "split")].astype("string").fillna("").str.strip().str.lower()
    codes = words.replace("", "train").map(_SPLIT_WORDS)
    if codes.isna().any():
        label = codes.index[codes.isna()][0]
        raise InputError(
            f"{source_of(frame)}, {place(frame, label)}: the split {words[label]!r} is not one of "
            f"{', '.join(SPLITS)}. Correct it, or rename the column."
        )
    return np.asarray(codes, dtype=int)


def with_blank_outcomes(frame: pd.DataFrame, outputs: Sequence[str]) -> pd.DataFrame:
    """The table, with a blank column for each output that it lacks, unless it lacks them all."""
    absent = [name for name in outputs if not has_column(frame, name)]
    return frame.assign(**dict.fromkeys(absent, np.nan)) if len(absent) < len(outputs) else frame


def read_examples(frame: pd.DataFrame, inputs: Sequence[str], outputs: Sequence[str]) -> Examples:
    """The rows that have every input and some outcome. A notice counts the others."""
    x = find_columns(frame, inputs).to_numpy()
    y = find_columns(frame, outputs).to_numpy()
    y = np.where(np.isfinite(y), y, np.nan)
    usable = np.isfinite(x).all(1) & np.isfinite(y).any(1)
    if not usable.all():
        logger.warning(
            "%s: %d of %d rows lack an input or an outcome, and are left out (the first: %s).",
            source_of(frame),
            (~usable).sum(),
            len(frame),
            place(frame, frame.index[np.argmin(usable)]),
        )
    everything = Examples(
        tuple(inputs), tuple(outputs), x, y, read_split(frame), frame.index.to_numpy()
    )
    return everything.where(usable)


def set_constants_aside(examples: Examples) -> tuple[Examples, dict[str, float]]:
    """Remove the inputs that do not vary in the training rows, beyond rounding dust."""
    x = examples.x[examples.split == TRAIN]
    varies = np.ptp(x, axis=0) > 1e-7 * np.abs(x).max(0)
    constants = {name: float(x[0, i]) for i, name in enumerate(examples.inputs) if not varies[i]}
    for name, value in constants.items():
        logger.info("%s is always %g, so it is set aside: the model cannot learn it.", name, value)
    inputs = tuple(name for name in examples.inputs if name not in constants)
    return replace(examples, inputs=inputs, x=examples.x[:, varies]), constants


def setting_groups(x: Floats) -> NDArray[np.intp]:
    """A number for each row, shared by the repeats of one setting."""
    size = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1.0)
    return np.unique(np.round((x - x.min(0)) / size, 5), axis=0, return_inverse=True)[1].ravel()
