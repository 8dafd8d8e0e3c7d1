"""Which rows of a table were measured, by their own account."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surrogate.errors import InputError
from surrogate.notices import Notices
from surrogate.tables.columns import find_columns, find_header, has_column, place, source_of
from surrogate.tables.units import key

logger = Notices(__name__)

_MEASURED = r"ok(ay)?|good|fine|valid|done|fired|complete(d)?|success(ful)?|pass(ed)?|true|yes"
_FAILED = (
    r"fail(ed|ure)?|fault|error|no.?(data|beam|signal)|bad|invalid|misfire|dead|time.?out|false|no"
    r"|crashed|hung|unreadable"
)
_UNUSED = (
    r"pending|withdrawn|refused|lost|interlock|out.of.targets|not evaluated|ignored?|cancell?ed"
    r"|running|candidate|staged|abandoned|stale|aborted|skip(ped)?|discard(ed)?|excluded?"
    r"|not.run"
)
_NO = r"false|no?|0(\.0)?"
_CODE = r"-?[\d.]+"
_CLEAR_MAJORITY = 0.7
_NINES = [10**digits - last for digits in range(3, 10) for last in (1, 0.1, 0.01)]


def rows_set_aside(
    table: pd.DataFrame, modelled: Collection[str]
) -> Iterator[tuple[pd.Series, str]]:
    """Rows that are no shots, with the reason. A `modelled` column is never read as a flag."""
    status = _words(table, "status", modelled)
    unused = status.str.fullmatch(_UNUSED)
    yield unused, f"have the status {' or '.join(status[unused].unique())}"
    if usual := _usual_code(table, status, modelled):
        other = status.str.fullmatch(_CODE) & (status != usual)
        yield other, f"have another status than {usual}, the usual one"
    for flag in ("valid", "ok"):
        yield _words(table, flag, modelled).str.fullmatch(_NO), f"are marked as not {flag}"


def failed_rows(table: pd.DataFrame, modelled: Collection[str]) -> pd.Series:
    """Of the rows not set aside, the shots whose status says that they gave nothing."""
    status = _words(table, "status", modelled)
    failed = status.str.fullmatch(_FAILED)
    unknown = ~(failed | status.str.fullmatch(_MEASURED) | status.str.fullmatch(_CODE))
    words = " or ".join(status[unknown].unique()[:5])
    report_rows(table, unknown, f"have the unknown status {words}, and count as measured")
    return failed


def _usual_code(table: pd.DataFrame, status: pd.Series, modelled: Collection[str]) -> str:
    """0 is success to one program and failure to another, but most whole rows are successes."""
    is_code = status.str.fullmatch(_CODE)
    if not is_code.any():
        return ""
    headers = [find_header(table, name) for name in modelled if has_column(table, name)]
    filled = table[headers].notna().sum(axis=1)[is_code]
    codes = status[is_code][filled == filled.max()].value_counts(normalize=True)
    if codes.iloc[0] < _CLEAR_MAJORITY:
        raise InputError(
            f"{source_of(table)}: many rows have the status {codes.index[0]}, and many "
            f"{codes.index[1]}, so which were measured is not clear. Write ok and failed there, "
            "or rename the column."
        )
    return str(codes.index[0])


def _words(table: pd.DataFrame, name: str, modelled: Collection[str]) -> pd.Series:
    if not has_column(table, name) or name in map(key, modelled):
        return pd.Series("ok", table.index, dtype="category")
    words = table[find_header(table, name)].astype("string").fillna("ok")
    return words.str.strip().str.lower().astype("category")


def placeholders(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Where a program wrote nines, such as -9999, that are nothing like its measurements."""
    nines = np.isin(np.abs(values), _NINES)
    others = values[~nines & np.isfinite(values)]
    if not len(others):
        return np.zeros(len(values), bool)
    far = np.abs(values) > 10 * np.abs(others).max()
    return np.asarray(nines & (far | ((values < 0) & (others.min() >= 0))))


def measured_values(table: pd.DataFrame, name: str) -> NDArray[np.float64]:
    """An outcome's column, with NaN wherever it holds no measurement."""
    values = find_columns(table, [name])[name].to_numpy()
    if (blank := placeholders(values)).any():
        finding = f"have {name} = {values[blank][0]:.12g}, which is read as not measured"
        report_rows(table, pd.Series(blank, table.index), finding)
    return np.where(blank | np.isinf(values), np.nan, values)


def report_rows(table: pd.DataFrame, rows: "pd.Series[Any]", finding: str) -> None:
    if rows.any():
        logger.warning(
            "%s: %d of %d rows %s. The first is %s.",
            *(source_of(table), rows.sum(), len(rows), finding, place(table, rows.idxmax())),
        )
