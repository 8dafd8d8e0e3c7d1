"""Finding columns by name, whatever the header's letter case, spacing or units."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from surrogate.errors import InputError, did_you_mean
from surrogate.tables.cells import AMBIGUOUS, is_missing, is_number, typed_columns
from surrogate.tables.units import key, name_and_unit, unit_in_name, units_disagree


def _alias(header: str) -> str:
    """What the user called a GEECS variable. Any other header stays as it is."""
    return header.partition(" Alias:")[2] or header


def plain_name(header: str) -> str:
    """A header less its unit and its device: `z (um)` is `z`."""
    return name_and_unit(_alias(header))[0]


def _matching(frame: pd.DataFrame, name: str) -> list[Any]:
    """The headers that match by the strictest rule that any of them meets."""
    headers = [header for header in frame.columns if isinstance(header, str)]
    twins = [header for header in headers if header.startswith(f"{name} [column ")]
    if name in headers:
        return [name, *twins]
    wanted = key(name)
    return (
        [h for h in headers if wanted == key(re.sub(r" \[column \d+]$", "", h))]
        or [h for h in headers if wanted == key("".join(name_and_unit(h)))]
        or [h for h in headers if wanted == key(name_and_unit(h)[0])]
        or [h for h in headers if wanted == key(_alias(h))]
        or [h for h in headers if wanted == key(plain_name(h))]
    )


def has_column(frame: pd.DataFrame, name: str) -> bool:
    """Whether some header answers to this name."""
    return bool(_matching(frame, name))


def find_header(frame: pd.DataFrame, name: str, source: object = None) -> str:
    """The one header that answers to a name. `source` names the table in messages."""
    source = source or source_of(frame)
    headers = _matching(frame, name)
    if not headers:
        hint = did_you_mean(name, (_alias(str(header)) for header in frame.columns))
        raise InputError(f"{source} has no column {name!r}. {hint} Or add that column.")
    if len(headers) > 1:
        raise InputError(
            f"{source}: {' and '.join(map(repr, headers))} could each be {name!r}. "
            "Rename or remove one of them."
        )
    _require_unit(headers[0], unit_in_name(name, name_and_unit(headers[0])[1]), name, source)
    return str(headers[0])


def check_units(frame: pd.DataFrame, units: Mapping[str, str], whose: str) -> None:
    """Refuse a header that states another unit than `units` has for its name."""
    for name, unit in units.items():
        for header in _matching(frame, name)[:1]:
            _require_unit(header, unit, f"{whose} {name}", source_of(frame))


def _require_unit(header: str, unit: str, name: str, source: object) -> None:
    if units_disagree(stated := name_and_unit(header)[1], unit):
        raise InputError(
            f"{source}: column {header!r} is in {stated}, but {name} is in {unit}. "
            f"Convert it to {unit}, and correct the header."
        )


def with_shared_headers(frames: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """The tables, with each column under the header that the first to hold it gave it."""
    spellings: dict[str, str] = {}
    units: dict[str, tuple[str, str]] = {}
    renamed = []
    for frame in frames:
        shared: dict[str, str] = {}
        for header in (header for header in frame.columns if isinstance(header, str)):
            keys = key(_alias(header)), key(plain_name(header))
            first = next((spellings[each] for each in keys if each in spellings), header)
            if first in frame or first in shared.values():
                first = header
            elif first != header:  # the header is about to go, and with it any unit at fault
                find_header(frame[[header]], plain_name(header))
            shared[header] = first
            if stated := name_and_unit(header)[1]:
                unit, whose = units.setdefault(first, (stated, source_of(frame)))
                _require_unit(header, unit, f"that of {whose}", source_of(frame))
        for header, first in shared.items():
            spellings = {key(_alias(header)): first, key(plain_name(header)): first} | spellings
        renamed.append(frame.rename(columns=shared))
    return renamed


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
    typed = typed_columns({header: pa.chunked_array([cells], pa.string())}, source).get(header)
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
