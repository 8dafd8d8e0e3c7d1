"""Which rows of a log count as shots, and in which order they were fired."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from loopctl.problem import Problem
from loopctl.replay.levels import levels
from loopctl.replay.roles import is_clock, is_shot_number, word
from surrogate.errors import InputError
from surrogate.notices import Notices
from surrogate.tables import elapsed_seconds, find_columns, find_header, has_column, place

logger = Notices(__name__)

_MEASURED = r"ok(ay)?|good|fine|valid|done|fired|complete(d)?|success(ful)?|pass(ed)?|[\d.]+|true"
_FAILED = r"fail(ed|ure)?|fault|error|no.?(data|beam|signal)|bad|invalid|misfire|dead|time.?out"
_UNUSED = (
    r"pending|withdrawn|refused|lost|interlock|out.of.targets|not evaluated|ignored?|cancell?ed"
    r"|running|candidate|staged|abandoned|stale|aborted|skip(ped)?|discard(ed)?|excluded?"
)
_NO = r"false|no?|0(\.0)?"
_SAME_CONSTANT, _WIDEST_SCATTER = 0.02, 0.2  # relative
_FEW_LEVELS = 12


def usable_rows(table: pd.DataFrame, settings: pd.DataFrame, problem: Problem) -> pd.Series:
    """`settings` are the knobs and context. The rows that are not usable are counted aloud."""
    source, usable = table.attrs["source"], pd.Series(True, table.index)
    for rows, reason in _set_aside(table, problem):
        _report(table, rows & usable, f"{reason}, and are not used")
        usable &= ~rows
    unplaced = ~np.isfinite(settings).all(axis="columns") & usable
    if unplaced.sum() > usable.sum() / 2:
        raise InputError(
            f"{source}: {settings.isna().sum().idxmax()!r} or another knob is blank in "
            f"{unplaced.sum()} of {len(table)} rows, first at {place(table, unplaced.idxmax())}. "
            "If it is written only where it changes, fill it down. Otherwise leave it out."
        )
    _report(table, unplaced, "lack the value of a knob or of the context, and are not used")
    usable &= ~unplaced
    if not usable.any():
        raise InputError(f"{source} has no row that can be used. The notices above say why.")
    return usable


def failed_rows(table: pd.DataFrame) -> pd.Series:
    """The shots whose status says that they gave nothing."""
    status = _words(table, "status")
    failed = status.str.fullmatch(_FAILED)
    unknown = ~(failed | status.str.fullmatch(_MEASURED))
    words = " or ".join(status[unknown].unique()[:5])
    _report(table, unknown, f"have the unknown status {words}, and count as measured")
    return failed


def _set_aside(table: pd.DataFrame, problem: Problem) -> Iterator[tuple[pd.Series, str]]:
    status = _words(table, "status")
    unused = status.str.fullmatch(_UNUSED)
    yield unused, f"have the status {' or '.join(status[unused].unique())}"
    if "valid" not in (*problem.setting_names, *problem.outcomes):
        yield _words(table, "valid").str.fullmatch(_NO), "are marked as not valid"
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


def _words(table: pd.DataFrame, name: str) -> pd.Series:
    if not has_column(table, name):
        return pd.Series("ok", table.index, dtype="category")
    words = table[find_header(table, name)].astype("string").fillna("ok")
    return words.str.strip().str.lower().astype("category")


def _report(table: pd.DataFrame, rows: pd.Series, finding: str) -> None:
    if rows.any():
        logger.warning(
            "%s: %d of %d rows %s. The first is %s.",
            *(table.attrs["source"], rows.sum(), len(rows), finding, place(table, rows.idxmax())),
        )


def shot_numbers(table: pd.DataFrame) -> pd.Series | None:
    for header in filter(is_shot_number, table.columns):
        if table[header].dtype.kind in "iu" and table[header].is_unique:
            return table[header]
    return None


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
