"""Times of shots, however their dates are spelt."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surrogate.errors import InputError
from surrogate.tables.columns import place, source_of

_DAY_S = 86_400


def elapsed_seconds(frame: pd.DataFrame, cells: pd.Series) -> NDArray[np.float64]:
    """Seconds since the earliest of a column of times; NaN where it is blank.

    Numbers keep their own unit. 01/02/2024 is read both ways, and accepted when the intervals
    come out the same, or only one reading fits every row or keeps the rows in order.
    """
    if pd.api.types.is_numeric_dtype(cells):
        return np.asarray(cells.astype(float) - cells.min(), dtype=float)
    if pd.api.types.is_timedelta64_dtype(cells):
        return np.asarray((cells - cells.min()).dt.total_seconds(), dtype=float)
    source = source_of(frame)
    if pd.api.types.is_string_dtype(cells):  # as in file names: 20240305_001200
        cells = cells.str.replace(r"^(\d{8})[_-](\d{6})", r"\1T\2", regex=True)
    readings = [_read(cells, day_first) for day_first in _orders(cells)]
    unread = [np.isnan(seconds) & cells.notna().to_numpy() for seconds in readings]
    whole = [seconds for seconds, bad in zip(readings, unread, strict=True) if not bad.any()]
    if not whole:
        row = int(np.argmax(min(unread, key=np.sum)))
        raise InputError(
            f"{source}, {place(frame, cells.index[row])}: {cells.iloc[row]!r} in column "
            f"{cells.name!r} is not a time. Write it like 2024-03-28 14:05:09."
        )
    if np.array_equal(whole[0], whole[-1], equal_nan=True):
        return _past_midnight(whole[0], cells)
    ordered = [seconds for seconds in whole if not (np.diff(seconds) < 0).any()]
    if len(ordered) == 1:
        return ordered[0]
    raise InputError(
        f"{source}: in column {cells.name!r}, {cells.dropna().iloc[0]!r} could have the day or the "
        "month first. Write dates like 2024-03-28."
    )


def _orders(cells: pd.Series) -> list[bool]:
    """Whether the day may come first. With dots, it always does."""
    first = cells.dropna().iloc[:1].astype(str)
    if first.str.match(r"\d\d?\.\d\d?\.").any():
        return [True]
    return [False, True] if first.str.match(r"\d\d?[/-]\d").any() else [False]


def _read(cells: pd.Series, day_first: bool) -> NDArray[np.float64]:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        times = pd.to_datetime(cells, dayfirst=day_first, utc=True, errors="coerce")
        if (times.isna() & cells.notna()).any() and _orders(cells) == [False]:
            times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce").fillna(times)
            odd = times.isna() & cells.notna()
            times[odd] = pd.to_datetime(cells[odd], format="mixed", utc=True, errors="coerce")
    return np.asarray((times - times.min()).dt.total_seconds(), dtype=float)


def _past_midnight(seconds: NDArray[np.float64], cells: pd.Series) -> NDArray[np.float64]:
    """A clock with no date falls back by most of a day at midnight."""
    if not cells.dropna().iloc[:1].astype(str).str.match(r"\d\d?:").any():
        return seconds
    known = ~np.isnan(seconds)
    seconds = seconds.copy()
    seconds[known] = np.unwrap(seconds[known], period=_DAY_S)
    return np.asarray(seconds - np.nanmin(seconds))
