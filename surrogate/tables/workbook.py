"""Excel workbooks, as rows of cells."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from surrogate.errors import InputError, did_you_mean
from surrogate.tables.cells import AMBIGUOUS, is_number
from surrogate.tables.limits import check_bytes
from surrogate.tables.sheet import SAMPLE_ROWS, SUMMARY, Row, table_from_rows


def read_workbook(path: Path, sheet: str | None = None) -> pd.DataFrame:
    """The named sheet, or else the only visible one that holds numbers."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()), 1000)
        has_formulas = _mentions(archive, "xl/worksheets/", rb"[/:]f>")
        asks_to_be_calculated = _mentions(archive, "xl/workbook.xml", rb'fullCalcOnLoad="[1t]')
    book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    try:
        if sheet is None:
            sheet = _only_table(book, path)
        if sheet not in book.sheetnames:
            raise InputError(
                f"{path} has no sheet {sheet!r}. {did_you_mean(sheet, book.sheetnames)}"
            )
        if has_formulas:
            _require_calculated(book[sheet], path, asks_to_be_calculated)
        return table_from_rows(_sheet_rows(book[sheet]), path)
    finally:
        book.close()


def _only_table(book: Any, path: Path) -> str:
    tables: list[str] = [
        sheet.title
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and any(
            sum(map(is_number, cells)) > 1 for _, cells in islice(_sheet_rows(sheet), SAMPLE_ROWS)
        )
    ]
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on several sheets: {', '.join(tables)}. "
            f"Name one after the file, as in '{path}#{tables[0]}'."
        )
    return tables[0] if tables else str(book.worksheets[0].title)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state a size smaller than the sheet's
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        yield line, [_as_text(value) for value in values]


def _as_text(value: object) -> str:
    """The number 1.234 is written 1.2340, so that its point cannot pass for parting thousands."""
    text = "" if value is None else str(value)
    return f"{text}0" if isinstance(value, float) and re.match(AMBIGUOUS, text) else text


def _mentions(archive: zipfile.ZipFile, prefix: str, pattern: bytes) -> bool:
    """A look at the raw XML, which spares most workbooks a second parse."""
    for name in archive.namelist():
        if name.startswith(prefix):
            with archive.open(name) as member:
                tail = b""
                while block := member.read(2**20):
                    if re.search(pattern, tail + block):
                        return True
                    tail = block[-len(pattern) :]
    return False


def _require_calculated(sheet: Any, path: Path, asks_to_be_calculated: bool) -> None:
    """Scripts save a formula with no value (openpyxl), or with 0 in place of each (XlsxWriter)."""
    first_zero, all_zero = None, asks_to_be_calculated
    for cell in _formula_results(sheet, path):
        if cell.value is None and cell.data_type != "str":  # which is a calculated ""
            raise _never_calculated(path, cell)
        first_zero, all_zero = first_zero or cell, all_zero and cell.value == 0
    if first_zero and all_zero:
        raise _never_calculated(path, first_zero)


def _formula_results(sheet: Any, path: Path) -> Iterator[Any]:
    """The cells that hold formulas, but for those in rows of totals, which are never read."""
    import openpyxl

    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        formulas = book[sheet.title]
        sheet.reset_dimensions()
        formulas.reset_dimensions()
        for results, written in zip(sheet.iter_rows(), formulas.iter_rows(), strict=True):
            label = next((str(cell.value) for cell in written if cell.value is not None), "")
            if not SUMMARY.fullmatch(label.strip()):
                yield from (r for r, w in zip(results, written, strict=True) if w.data_type == "f")


def _never_calculated(path: Path, cell: Any) -> InputError:
    return InputError(
        f"{path}, sheet {cell.parent.title!r}, cell {cell.coordinate}: the formula has no "
        "calculated value, as when a script saved the file. Open it in Excel, recalculate and "
        "save it, or have the script write numbers."
    )
