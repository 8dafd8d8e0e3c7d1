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
_SUCCESS_CODE = r"(0|1|200)(\.0)?"
_CLEAR_MAJORITY = 0.7
_NINES = [10**digits - last for digits in range(3, 10) for last in (1, 0.1, 0.01)]


def rows_set_aside(
    table: pd.DataFrame, settings: Collection[str], outcomes: Collection[str]
) -> Iterator[tuple[pd.Series, str]]:
    """Rows that are no shots, with the reason. A setting or outcome is never read as a flag."""
    modelled = [*settings, *outcomes]
    status = _words(table, "status", modelled)
    unused = status.str.fullmatch(_UNUSED)
    yield unused, f"have the status {' or '.join(status[unused].unique())}"
    usual = _usual_status(table, status, outcomes)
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


def _usual_status(table: pd.DataFrame, status: pd.Series, outcomes: Collection[str]) -> str:
    """0 is success to one program and failure to another, but most results are successes."""
    voting = status.str.fullmatch(_CODE)
    # Among words or blanks, a few numbers are more likely errors.
    if is_rare := voting.sum() < status.str.fullmatch(_MEASURED).sum():
        voting = status.str.fullmatch(_SUCCESS_CODE)
    if not voting.any():
        return "ok"
    cells = table.loc[voting, [find_header(table, n) for n in outcomes if has_column(table, n)]]
    filled = cells.notna().sum(axis=1)
    # Failed shots are often filled with zeros.
    informative = filled - cells.select_dtypes("number").eq(0).sum(axis=1)
    tallies = [
        status[voting][rows].value_counts(normalize=True)
        for rows in (filled >= min(filled.max(), 1), informative == informative.max())
    ]
    usual = {str(tally.index[0]) for tally in tallies if tally.iloc[0] >= _CLEAR_MAJORITY}
    if len(usual) != 1:
        raise InputError(
            f"{source_of(table)}: many rows have the status {tallies[0].index[0]}, and many "
            f"{tallies[0].index[1]}, so which were measured is not clear. Write ok and failed "
            "there, or rename the column."
        )
    (code,) = usual
    if is_rare:
        report_rows(table, status == code, f"have the status {code}, and count as measured")
    return code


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
