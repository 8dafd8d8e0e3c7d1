"""Finding columns by name, whatever the header's letter case, spacing or units."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from surrogate.errors import InputError, did_you_mean
from surrogate.tables.cells import AMBIGUOUS, UNIT, is_missing, is_number, typed_columns

_UNIT_IN_HEADER = re.compile(rf"(.+?)\s*(?:[(\[]([^()\[\]]*)[)\]]|(?:/|,| in)\s*({UNIT}))\s*")


def _name_and_unit(header: str) -> tuple[str, str]:
    found = _UNIT_IN_HEADER.fullmatch(header)
    return (found[1], found[2] or found[3] or "") if found else (header, "")


def plain_name(header: str) -> str:
    """A header less its unit: `z (um)` is `z`."""
    return _name_and_unit(header)[0]


def _key(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold().replace("μ", "u")
    return re.sub(r"[\W_]", "", re.sub("microns?", "um", folded)) or folded


def _matching(frame: pd.DataFrame, name: str) -> list[Any]:
    """The headers that match by the strictest rule that any of them meets."""
    headers = [header for header in frame.columns if isinstance(header, str)]
    twins = [header for header in headers if header.startswith(f"{name} [column ")]
    if name in headers:
        return [name, *twins]
    wanted = _key(name)
    return (
        [h for h in headers if wanted == _key(re.sub(r" \[column \d+]$", "", h))]
        or [h for h in headers if wanted == _key("".join(_name_and_unit(h)))]
        or [h for h in headers if wanted == _key(plain_name(h))]
        or [h for h in headers if wanted == _key(h.partition(" Alias:")[2] or "?")]  # GEECS
    )


def has_column(frame: pd.DataFrame, name: str) -> bool:
    """Whether some header answers to this name."""
    return bool(_matching(frame, name))


def find_header(frame: pd.DataFrame, name: str, source: object = None) -> str:
    """The one header that answers to a name. `source` names the table in messages."""
    source = source or source_of(frame)
    headers = _matching(frame, name)
    if not headers:
        hint = did_you_mean(name, frame.columns)
        raise InputError(f"{source} has no column {name!r}. {hint} Or add that column.")
    if len(headers) > 1:
        raise InputError(
            f"{source}: {' and '.join(map(repr, headers))} could each be {name!r}. "
            "Rename or remove one of them."
        )
    stated, implied = _name_and_unit(headers[0])[1], name.rpartition("_")[2]
    both_units = "_" in name and re.fullmatch(UNIT, stated) and re.fullmatch(UNIT, implied, re.I)
    if both_units and _key(stated) != _key(implied) and _key(stated)[-1:] == _key(implied)[-1:]:
        raise InputError(
            f"{source}: column {headers[0]!r} is in {stated}, but {name} is in {implied}. "
            f"Convert it to {implied}, and correct the header."
        )
    return str(headers[0])


def source_of(frame: pd.DataFrame) -> str:
    """What messages call the table."""
    return str(frame.attrs.get("source", "The table"))


def place(frame: pd.DataFrame, label: Any) -> str:
    """Where the row with this index label stands in its file: `line 12`, or else `row 11`."""
    if not isinstance(label, int | np.integer):
        return f"row {label}"
    gaps = frame.attrs.get("lines")
    if not gaps:
        return f"row {label + 1}"
    row, line = gaps[bisect_right(gaps, label, key=lambda gap: gap[0]) - 1]
    return f"line {line + label - row}"


def find_columns(
    frame: pd.DataFrame, names: Iterable[str], source: object = None, *, complete: bool = False
) -> pd.DataFrame:
    """The named columns as floats, under exactly those names, with every row.

    A blank cell is NaN, or, with `complete`, an error, as is an infinite one.
    """
    source = source or source_of(frame)
    columns = {}
    for name in names:
        header = find_header(frame, name, source)
        columns[name] = values = _numbers(frame, header, source)
        if complete and not np.isfinite(values).all():
            where = place(frame, frame.index[np.argmin(np.isfinite(values))])
            raise InputError(
                f"{source}, {where}: {header!r} is blank or not finite. "
                "Fill it in, or remove the row."
            )
    return pd.DataFrame(columns, index=frame.index)


def _numbers(frame: pd.DataFrame, header: str, source: object) -> Any:
    column = frame[header]
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    cells = ["" if blank else str(cell) for cell, blank in zip(column, column.isna(), strict=True)]
    typed = typed_columns({header: pa.chunked_array([cells], pa.string())}).get(header)
    # In a sheet, other columns may already have cast doubt on this one's decimal mark.
    if pd.api.types.is_numeric_dtype(typed) and "lines" not in frame.attrs:
        return np.asarray(typed, dtype=float)
    for label, cell in zip(frame.index, cells, strict=True):
        if not is_missing(cell) and not is_number(cell):
            raise InputError(
                f"{source}, {place(frame, label)}: {cell[:60]!r} in column {header!r} is not a "
                "number. Write a plain number, or leave the cell blank if there is none."
            )
    for label, cell in zip(frame.index, cells, strict=True):
        if re.match(AMBIGUOUS, cell):
            raise InputError(
                f"{source}, {place(frame, label)}: in {cell!r} of column {header!r}, the mark "
                "could part decimals or thousands. Use decimal points throughout, and nothing "
                "between thousands."
            )
    return np.asarray(typed, dtype=float)
