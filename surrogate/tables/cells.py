"""From cells of text, as people type and spreadsheets save them, to typed columns."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from surrogate.errors import InputError
from surrogate.tables.units import UNIT, name_and_unit, units_disagree

_MISSING_WORDS = "- -- --- \u2013 \u2014 ? n/a n.a. na nan -nan none null <na> nat"
_SPREADSHEET_ERRORS = "#n/a #nv #div/0! #value! #num! #ref!"
MISSING = frozenset(["", *_MISSING_WORDS.split(), *_SPREADSHEET_ERRORS.split()])
FORMULA_START = r"\s*[=+\-@]|[\t\r\n]"
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is a thousand and more, or little over one

_EXPONENT = r"(?:[eEdD][+-]?\d+)?"
_WITH_POINT = rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}"
_WITH_COMMA = rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?|,\d+){_EXPONENT}"
_ANY_NUMBER = rf"{_WITH_POINT}|{_WITH_COMMA}|[+-]?(?i:inf|infinity)"
_GROUPING = "(\\d)[ '\u2019\u00a0\u202f\u2009](\\d{3})"
_NUMBER = re.compile(_ANY_NUMBER)
_NUMBER_AND_UNIT = re.compile(rf".*\d\s*?({UNIT})")


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    plain = re.sub(_GROUPING, r"\1\2", cell.strip().replace("\u2212", "-"))
    return _NUMBER.fullmatch(plain) is not None


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING


def typed_columns(cells: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Turn Arrow columns of text into numbers, truth values or arrays, where all their cells agree.

    A column with a cell that is not certainly a number stays text, so that only whoever needs that
    column is stopped by it. A unit that every cell repeats moves to the header.
    """
    texts = {name: _blanks_as_null(column) for name, column in cells.items()}
    numbers = {name: _cast(text) for name, text in texts.items()}
    spelt = {
        name: found
        for name, text in texts.items()
        if numbers[name] is None and (found := _spelt_numbers(text)) is not None
    }
    marks: set[str] = set()
    grouped = [name for name in texts if numbers[name] is not None and _looks_grouped(texts[name])]
    if spelt or grouped:
        plain = {name: (texts[name], "") for name in texts if numbers[name] is not None}
        marks = marks.union(*(_decimal_marks(text) for text, _ in (plain | spelt).values()))
        if "," in marks:  # then 80.000 may be eighty thousand
            spelt |= plain
        if not marks:
            numbers |= dict.fromkeys(grouped)
    columns = {}
    for name, text in texts.items():
        values, unit = numbers[name], ""
        if name in spelt:
            digits, unit = spelt[name]
            values = _read_numbers(digits, _decimal_marks(digits) or marks)
        if unit and units_disagree(unit, stated := name_and_unit(name)[1]):
            raise InputError(
                f"{source}: the header {name!r} says {stated}, but its cells are in {unit}. "
                "Correct one of them."
            )
        if values is None:
            columns[name] = _not_numbers(text, cells[name])
        elif unit == "%":
            columns[name] = values / 100
        else:
            columns[f"{name} ({unit})" if unit and not name.endswith((")", "]")) else name] = values
    return columns


def _blanks_as_null(column: Any) -> Any:
    text = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(sorted(MISSING))), None, text)


def _cast(text: Any) -> Any:
    """Plain numbers, correctly rounded, or None."""
    try:
        floats = pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    try:
        return floats if text.null_count else pc.cast(text, pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return floats


def _matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def _looks_grouped(text: Any) -> bool:
    """Whether 980 stands beside 1.250: no one way of printing decimals gives both."""
    return all(
        pc.any(_matches(text, pattern)).as_py()
        for pattern in (r"[+-]?[1-9]\d{0,2}\.\d\d0", r"[+-]?\d{1,3}")
    )


def _spelt_numbers(text: Any) -> tuple[Any, str] | None:
    """Numbers in another spelling, less their spaces and their common unit; None for other text."""
    first = pc.drop_null(text)[0].as_py()
    if len(first) > 60 or not any(character.isdigit() for character in first):
        return None
    unit = found[1] if (found := _NUMBER_AND_UNIT.fullmatch(first)) else ""
    if unit:
        if not pc.all(pc.ends_with(text, unit)).as_py():
            return None
        text = pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(text, 0, -len(unit)))
    text = pc.replace_substring(text, "\u2212", "-")
    for _ in range(2):  # neighbouring groups share a digit, so one pass takes every other one
        text = pc.replace_substring_regex(text, _GROUPING, r"\1\2")
    return (text, unit) if pc.all(_matches(text, _ANY_NUMBER)).as_py() else None


def _decimal_marks(text: Any) -> set[str]:
    """The decimal marks that some cell proves: 1,5 can only be one and a half."""
    point, comma = _matches(text, _WITH_POINT), _matches(text, _WITH_COMMA)
    proofs = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    return {mark for mark, proof in proofs.items() if pc.any(proof).as_py()}


def _read_numbers(text: Any, marks: set[str]) -> Any:
    """Read each cell by the one mark that fits it, else by the mark that its neighbours prove."""
    undecided = pc.filter(text, pc.match_substring_regex(text, AMBIGUOUS))
    has_commas = pc.any(pc.match_substring(undecided, ",")).as_py()
    if (len(marks) == 2 and len(undecided)) or (not marks and has_commas):
        return None
    by_comma = _matches(text, _WITH_COMMA)
    if marks != {","}:
        by_comma = pc.and_not(by_comma, _matches(text, _WITH_POINT))
    plain = pc.if_else(
        by_comma,
        pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."),
        pc.replace_substring(text, ",", ""),
    )
    return _cast(pc.replace_substring_regex(plain, "[dD]", "e"))


def _not_numbers(text: Any, as_written: Any) -> Any:
    lower = pc.utf8_lower(text)
    if pc.all(pc.is_in(pc.drop_null(lower), pa.array(["true", "false"]))).as_py():
        return pc.equal(lower, "true").to_pandas()
    if pc.all(_matches(text, r"(?s)\[.*\]")).as_py():
        try:
            return array_column([cell and json.loads(cell) for cell in text.to_pylist()])
        except (ValueError, TypeError):
            pass  # remarks in square brackets
    words = pc.utf8_trim_whitespace(as_written)
    words = pc.replace_substring_regex(words, f"^'({FORMULA_START})", r"\1")  # the writer's guard
    return pc.if_else(pc.equal(words, ""), None, words).to_pandas()


def array_column(rows: Any) -> pd.Series:
    """A column that holds one array of floats in each row, or None."""
    column = np.empty(len(rows), dtype=object)
    for index, row in enumerate(rows):
        if isinstance(row, list | tuple | np.ndarray):
            column[index] = np.asarray(row, dtype=float)
    return pd.Series(column, dtype=object)


def holds_arrays(column: pd.Series) -> bool:
    if column.dtype != object:
        return False
    return any(isinstance(cell, list | tuple | np.ndarray) for cell in column.dropna().iloc[:1])
