"""Delimited text, as rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from surrogate.errors import InputError
from surrogate.tables.cells import is_number
from surrogate.tables.sheet import SAMPLE_ROWS, Row, table_from_rows

csv.field_size_limit(max(csv.field_size_limit(), 2**22))  # a cell may hold a spectrum
_HASH_BEFORE_WORDS = re.compile(r"^#\s+(?![\s\d.+-])")  # NumPy's header, not a row struck out
_SPACE_BEFORE_UNIT = re.compile(r"(?<!\S)([^\W\d][^\s()\[\]]*) +(?=[(\[]\S*[)\]])")


def read_delimited(path: Path, needs_header: bool = True) -> pd.DataFrame:
    """Text separated by tabs, semicolons, commas, bars or spaces."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = list(islice(file, SAMPLE_ROWS))
        if head and (declared := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):  # Excel's hint
            separator, head[0] = declared[1], "\n"
        else:
            separator = max("\t;,| ", key=lambda candidate: _fit(head, candidate))
        rows = _rows(chain(head, file), separator, path)
        return table_from_rows(rows, path, needs_header, blanks_vanish=separator == " ")


def _with_spaces_between_cells(line: str) -> str:
    line = _HASH_BEFORE_WORDS.sub("", line.strip()).replace("\t", " ")
    return _SPACE_BEFORE_UNIT.sub(r"\1", line) if "(" in line or "[" in line else line


def _split(lines: Iterable[str], separator: str, strict: bool) -> Any:
    if separator == " ":
        lines = map(_with_spaces_between_cells, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _fit(lines: list[str], separator: str) -> float:
    """The right separator gives rows of one width, and cells that are numbers."""
    rows = [row for row in _split(lines, separator, strict=False) if row]
    if not rows:
        return 0
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0]
    if width == 1:
        return 0.1 if separator == ";" else 0  # one column, perhaps with decimal commas
    cells = [cell for row in rows[-20:] for cell in row[:50] if cell]
    fit = count / len(rows) + sum(map(is_number, cells)) / max(1, len(cells))
    return fit / 10 if separator == " " else fit  # spaces also part words, dates and units


def _swallows_a_row(cells: list[str], separator: str) -> bool:
    """Whether a further line of a quoted cell is a row like the first, and no remark or list."""
    text = separator.join("" if cell.startswith("[") else cell for cell in cells)
    first, *others = (line.split(separator) for line in text.split("\n"))
    return any(
        is_number(above) and is_number(below)
        for other in others
        if len(other) >= len(cells)
        for above, below in zip(first, other, strict=False)
    )


def _rows(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    reader, line = _split(lines, separator, strict=True), 1
    try:
        for cells in reader:
            if reader.line_num > line and _swallows_a_row(cells, separator):
                raise InputError(
                    f"{path}, line {line}: a quotation mark joins the rows down to line "
                    f"{reader.line_num} into one cell. Close it, or if it is a ditto mark, write "
                    "out what it stands for."
                )
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quotation mark is out of place or never closed ({error}). "
            'Close it, and write a quotation mark inside quoted text twice ("").'
        ) from error
