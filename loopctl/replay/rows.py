"""Which rows of a log count as shots, and in which order they were fired."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from loopctl.problem import Problem
from loopctl.replay.levels import levels
from surrogate.errors import InputError
from surrogate.notices import Notices
from surrogate.tables import elapsed_seconds, find_columns, find_header, has_column, place
from surrogate.tables.headers import is_clock, is_shot_number, word
from surrogate.tables.status import report_rows, rows_set_aside

logger = Notices(__name__)

_SAME_CONSTANT, _WIDEST_SCATTER = 0.02, 0.2  # relative
_FEW_LEVELS = 12


def usable_rows(table: pd.DataFrame, settings: pd.DataFrame, problem: Problem) -> pd.Series:
    """`settings` are the knobs and context. The rows that are not usable are counted aloud."""
    source, usable = table.attrs["source"], pd.Series(True, table.index)
    for rows, reason in _set_aside(table, settings, problem):
        report_rows(table, rows & usable, f"{reason}, and are not used")
        usable &= ~rows
    unplaced = ~np.isfinite(settings).all(axis="columns") & usable
    if unplaced.sum() > usable.sum() / 2:
        raise InputError(
            f"{source}: {settings.isna().sum().idxmax()!r} or another knob is blank in "
            f"{unplaced.sum()} of {len(table)} rows, first at {place(table, unplaced.idxmax())}. "
            "If it is written only where it changes, fill it down. Otherwise leave it out."
        )
    report_rows(table, unplaced, "lack the value of a knob or of the context, and are not used")
    usable &= ~unplaced
    if not usable.any():
        raise InputError(f"{source} has no row that can be used. The notices above say why.")
    return usable


def _set_aside(
    table: pd.DataFrame, settings: pd.DataFrame, problem: Problem
) -> Iterator[tuple[pd.Series, str]]:
    yield from rows_set_aside(table, problem.setting_names, problem.outcomes)
    results = [
        find_header(table, n) for n in (*problem.outcomes, "spectrum") if has_column(table, n)
    ]
    unfired = settings.isna().all(axis="columns") & table[results].isna().all(axis="columns")
    yield unfired, "hold neither a setting nor an outcome"
    for name, constant in problem.constants.items():
        if has_column(table, name):
            values = find_columns(table, [name])[name]
            yield _set_otherwise(values, constant), f"have another {name} than {constant:g}"


def _set_otherwise(values: pd.Series, constant: float) -> pd.Series:
    """Where a column is set to another level. A reading scatters about the constant instead."""
    known = values[np.isfinite(values)]
    level = levels(known.to_numpy()) if len(known) else known.to_numpy()
    is_held = np.count_nonzero(np.diff(level)) < len(level) / 2
    is_few = 0 < len(np.unique(level)) <= min(_FEW_LEVELS, len(level) / 2)
    is_stepped = is_few and np.std(level) > _WIDEST_SCATTER * abs(constant)
    other = ~np.isclose(level, constant, rtol=_SAME_CONSTANT, atol=0) & (is_held or is_stepped)
    return pd.Series(other, known.index).reindex(values.index, fill_value=False)


def shot_numbers(table: pd.DataFrame) -> pd.Series | None:
    for header in filter(is_shot_number, table.columns):
        if table[header].dtype.kind in "iu" and table[header].is_unique:
            return table[header]
    return None


def counted_by(table: pd.DataFrame, numbers: pd.Series | None) -> str:
    """What a report calls its numbers: "row", if they could be mistaken for the log's own."""
    headers = [h for h in table.columns if is_shot_number(h) and "shot" in h.casefold()]
    if numbers is not None or not headers:
        return "shot"
    cells = table[headers[0]]
    slips = cells.isna() | cells.duplicated()
    logger.warning(
        "%s: %r %s, so shots are called by their row, counted from 1.",
        table.attrs["source"],
        headers[0],
        f"repeats a number or is blank, first at {place(table, slips.idxmax())}"
        if slips.any()
        else "does not hold whole numbers",
    )
    return "row"


def order_of_firing(table: pd.DataFrame, numbers: pd.Series | None) -> pd.Index:
    """A sheet that was sorted by something else goes back into the order of firing."""
    if numbers is not None and numbers.is_monotonic_increasing:
        return table.index
    times = _times(table)
    # Numbers that jump about while the clock runs on are labels, such as those of targets.
    is_timed = times is not None and times.is_monotonic_increasing and times.is_unique
    if (key := times if numbers is None or is_timed else numbers) is None:
        return table.index
    if key.is_monotonic_increasing:
        return table.index
    logger.info("%s: the rows are taken in the order of %r.", table.attrs["source"], key.name)
    step = -1 if key.is_monotonic_decreasing else 1  # newest first, also among equal times
    return table.index[::step][np.argsort(key.to_numpy()[::step], kind="stable")]


def _times(table: pd.DataFrame) -> "pd.Series[Any] | None":
    if not (headers := list(filter(is_clock, table.columns))):
        return None
    cells = table[headers[0]]
    if len(headers) == 2 and word(headers[0]).casefold() == "date":
        days = cells.astype(str).str.removesuffix(" 00:00:00")
        cells = (days + " " + table[headers[1]].astype(str)).rename(" and ".join(headers))
    try:
        seconds = pd.Series(elapsed_seconds(table, cells), name=cells.name)
    except InputError as error:
        logger.warning("%s The times are not used.", error)
        return None
    return seconds.ffill().bfill() if seconds.notna().any() else None
