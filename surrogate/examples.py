"""From a user's table to the rows that a model learns from, or is judged on."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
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
    check_units,
    find_columns,
    find_header,
    has_column,
    place,
    read_table,
    source_of,
)
from surrogate.tables.columns import with_shared_headers
from surrogate.tables.headers import (
    is_bookkeeping,
    is_named_as_outcome,
    numeric_headers,
    possible_settings,
    short_names,
)
from surrogate.tables.status import failed_rows, measured_values, report_rows, rows_set_aside
from surrogate.tables.units import name_and_unit

logger = logging.getLogger(__name__)

Table: TypeAlias = Any
"""A file, a DataFrame, a mapping of columns, a list of rows, or a list of files or frames."""

SPLITS = ("train", "calibration", "test", "repeat")
TRAIN, CALIBRATION, TEST, REPEAT = range(4)
_SPLIT_WORDS = {word: code for code, word in enumerate(SPLITS)} | {"validation": CALIBRATION}
# What loopctl itself writes beside a run or a shot, and nobody would miss in a model.
_OWN_COLUMNS = {
    *("transmission", "cost_s", "cell_nm", "particles", "refinement"),
    *("spread", "threshold", "rejected"),
}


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


def as_frame(table: Table, spectrum_files: bool = True) -> pd.DataFrame:
    """One DataFrame, with a unique index, from any form of `Table`."""
    if isinstance(table, str | PathLike):
        return read_table(Path(table), spectrum_files)
    if tables_of(table)[0] is not table:
        frames = [as_frame(part, spectrum_files) for part in table]
        return frames[0] if len(frames) == 1 else _joined(with_shared_headers(frames))
    if isinstance(table, dict):
        table = [table] if all(np.ndim(column) == 0 for column in table.values()) else table
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
    return frame if frame.index.is_unique else frame.reset_index(drop=True)


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    if any(WAVELENGTH in frame for frame in frames):
        frames = [_with_wavelength(frame) for frame in frames]
    joined = pd.concat(frames, ignore_index=True)
    first = frames[0].attrs
    joined.attrs = {
        name: first[name]
        for name in ("knobs", "context", "goals")
        if name in first and all(frame.attrs.get(name) == first[name] for frame in frames)
    }
    joined.attrs["source"] = " + ".join(source_of(frame) for frame in frames)
    ends = np.cumsum([0, *map(len, frames)]).tolist()
    joined.attrs["parts"] = list(zip(map(source_of, frames), ends, ends[1:], strict=False))
    return joined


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
    """A table's name and size, a hash of its numbers, and the solvers and units that it names."""
    numbers = np.ascontiguousarray(frame.select_dtypes("number").to_numpy(float, na_value=np.nan))
    digest = hashlib.sha256(numbers.tobytes()).hexdigest()[:16]
    described = {"name": table_name(frame), "rows": len(frame), "sha256": digest}
    if "solver" in frame:
        described["solvers"] = sorted(map(str, frame["solver"].dropna().unique()))[:10]
    units = {str(header): name_and_unit(str(header))[1] for header in frame.columns}
    if stated := {header: unit for header, unit in units.items() if unit}:
        described["units"] = stated
    return described


def check_model_units(
    frame: pd.DataFrame, names: Sequence[str], provenance: Mapping[str, Any]
) -> None:
    """Refuse a header among `names` whose unit is not that in the tables behind a model."""
    for table in [*provenance.get("tables", ()), provenance.get("tuned_on", {})]:
        if units := table.get("units"):
            known = pd.DataFrame(columns=list(units))
            stated = {n: units[find_header(known, n)] for n in names if has_column(known, n)}
            check_units(frame, stated, "the model's")


def _free_columns(frame: pd.DataFrame, used: Sequence[str]) -> dict[str, str]:
    """The names, by header, of the other columns that could be inputs or outcomes."""
    wanted = {*numeric_headers(frame), *frame.select_dtypes("bool")}
    wanted -= {find_header(frame, name) for name in used if has_column(frame, name)}
    stated = frame.attrs.get("knobs", ())
    headers = [h for h in frame if h in wanted and (h in stated or not is_bookkeeping(h))]
    return short_names(frame, headers)


def name_unused_columns(frame: pd.DataFrame, used: Sequence[str]) -> None:
    """Say which columns vary, and yet are none of a model's inputs and outputs."""
    free = _free_columns(frame, used).items()
    if names := [name for h, name in free if h not in _OWN_COLUMNS and frame[h].nunique() > 1]:
        logger.info("Not used, though they vary: %s.", ", ".join(names))


def choose_columns(
    frame: pd.DataFrame, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The inputs and outputs: those given, or else those that the headers suggest."""
    inputs, outputs = ([names] if isinstance(names, str) else names for names in (inputs, outputs))
    given = [find_header(frame, name) for name in [*(inputs or ()), *(outputs or ())]]
    if twice := next((header for header in given if given.count(header) > 1), None):
        raise InputError(f"{source_of(frame)}: {twice!r} is named twice. Name each column once.")
    outputs = outputs or _suggested_outputs(frame, inputs or ())
    return tuple(inputs or _suggested_inputs(frame, outputs)), tuple(outputs)


def _suggested_outputs(frame: pd.DataFrame, inputs: Sequence[str]) -> list[str]:
    free = _free_columns(frame, inputs)
    given = [find_header(frame, name) for name in inputs]
    usual = [n for n in frame.attrs.get("goals") or (CUTOFF, FLUX) if has_column(frame, n)]
    outputs = [name for name in usual if find_header(frame, name) not in given]
    outputs = outputs or [name for name in free.values() if OUTCOME_WORDS.search(name)]
    if not outputs:
        raise InputError(
            f"{source_of(frame)}: no column looks like an outcome. "
            f"Name it with --outputs, from: {', '.join(free.values()) or '(no numeric column)'}."
        )
    varying = [name for name in outputs if frame[find_header(frame, name)].nunique() > 1] or outputs
    for name in outputs:
        if name not in varying:
            logger.info("%s never varies, so it is set aside: there is nothing to learn.", name)
    logger.info("Outputs: %s. Choose others with --outputs.", ", ".join(varying))
    return varying


def _suggested_inputs(frame: pd.DataFrame, outputs: Sequence[str]) -> list[str]:
    taken = {find_header(frame, name) for name in outputs}
    inputs = [name for name in PHYSICS_INPUTS if has_column(frame, name)]
    inputs = [name for name in inputs if find_header(frame, name) not in taken]
    free = _free_columns(frame, [*inputs, *outputs])
    settings = possible_settings(frame, list(free))
    if frame.attrs.get("knobs"):
        inputs += [free[header] for header in settings]
    elif len(inputs) == len(PHYSICS_INPUTS):  # then the other columns describe the solver
        inputs += [WAVELENGTH] if has_column(frame, WAVELENGTH) else []
    else:
        inputs += [free[header] for header in settings if not is_named_as_outcome(free[header])]
    if not inputs:
        raise InputError(
            f"{source_of(frame)} has no numeric column left to be an input. Name it with --inputs."
        )
    logger.info("Inputs: %s. Choose others with --inputs.", ", ".join(inputs))
    name_unused_columns(frame, [*inputs, *outputs])
    texts = [str(h) for h in frame if h not in free and _is_category(frame[h])]
    if words := [header for header in texts if not is_bookkeeping(header)]:
        logger.info("Not used, as they hold text: %s.", ", ".join(words))
    return inputs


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
    """The measured rows that have every input and some outcome. Notices count the others."""
    _require_each_table(frame, inputs, outputs)
    frame = _measured_rows(frame, inputs, outputs)
    x = find_columns(frame, inputs).to_numpy()
    y = np.array([measured_values(frame, name) for name in outputs]).T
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


def _require_each_table(frame: pd.DataFrame, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Of several tables, none may drop out for want of a column."""
    for source, start, stop in frame.attrs.get("parts", ()):
        part = frame[frame.index.isin(range(start, stop))]
        for needed in [*([name] for name in inputs), outputs]:
            if len(part) and find_columns(part, needed).isna().all(axis=None):
                raise InputError(
                    f"{source} has no values of {' or '.join(map(repr, needed))}, so none of its "
                    "rows can be used. Add or rename that column, choose others with --inputs "
                    "and --outputs, or leave the table out."
                )


def _measured_rows(
    frame: pd.DataFrame, inputs: Sequence[str], outputs: Sequence[str]
) -> pd.DataFrame:
    kept = pd.Series(True, frame.index)
    for rows, reason in rows_set_aside(frame, inputs, outputs):
        report_rows(frame, rows & kept, f"{reason}, and are left out")
        kept &= ~rows
    failed = failed_rows(frame[kept], [*inputs, *outputs]).reindex(frame.index, fill_value=False)
    report_rows(frame, failed, "have the status of a failed shot, and are left out")
    return frame[kept & ~failed]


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
