"""Find the table in a sheet: below its title, among blank rows and notes, above its totals."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice, pairwise
from pathlib import Path

import pandas as pd
import pyarrow as pa

from surrogate.errors import InputError
from surrogate.notices import Notices
from surrogate.tables.cells import FORMULA_START, is_missing, is_number, typed_columns
from surrogate.tables.limits import MAX_COLUMNS, check_shape
from surrogate.tables.units import UNIT

logger = Notices(__name__)

Row = tuple[int, list[str]]  # the line in the file, and its cells
SAMPLE_ROWS = 200
_CELLS_PER_BLOCK = 50_000
_MAX_GAPS = 500
_UNITS_CELL = re.compile(rf"[(\[].*[)\]]|(?:1|{UNIT})?(?:[/ ]?{UNIT}){{1,3}}")
_COMMENT = re.compile(r"\s*#(?![A-Z]+[!?]$|#+$)")  # unlike a spreadsheet's #NAME? or ####
SUMMARY = re.compile(
    r"(?:grand |sub)?(?:totals?|sum|mean|average|avg|median|std|(?:min|max)(?:imum)?"
    r"|(?:std?|standard)[. ]*dev(?:iation)?)\.?\s*:?",
    re.IGNORECASE,
)


def table_from_rows(
    rows: Iterable[Row], path: Path, needs_header: bool = True, blanks_vanish: bool = False
) -> pd.DataFrame:
    """The table in these rows. Every row that holds something and is left out is reported.

    Where `blanks_vanish`, as between spaces, a short row does not show which cell it lacks.
    """
    filled = (row for row in rows if "".join(row[1]).strip())
    sample = list(islice(filled, SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{path} is empty. It needs a header, and a row for each shot or case.")
    start = _header_position(sample)
    numbered = _header_with_numbers(sample)
    if numbered is not None and (
        start is None or len(_filled(sample[start][1])) < len(_filled(sample[numbered][1]))
    ):
        start = numbered
    if start is None and needs_header:
        raise InputError(
            f"{path}, line {sample[0][0]}: there is no header above the numbers. "
            "Add a row that names the columns."
        )
    if start is None or (not needs_header and len(sample[start][1]) == 1):  # which is a title
        untitled = (_is_data(row) and not row[0].lstrip("#% ")[:1].isalpha() for _, row in sample)
        start = next(compress(range(len(sample)), untitled), 0)
        sample.insert(start, (0, [""] * len(sample[start][1])))
    header, body = sample[start][1], sample[start + 1 :]
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns. Keep those that you need.")
    names = [" ".join(cell.split()) for cell in header]
    names[0] = re.sub(r"^[#%]\s+|^#(?=\w)", "", names[0])
    if len(body) > 1 and _is_units(body[0][1]):
        units = [cell.strip(" ()[]-") for cell in body.pop(0)[1]] + [""] * len(names)
        names = [f"{n} ({unit})" if unit else n for n, unit in zip(names, units, strict=False)]
    left_out = sample[:start]
    data = [cells for _, cells in body if _is_data(cells)]
    numeric = (position for cells in data for position, c in enumerate(cells, 1) if is_number(c))
    least = max(numeric, default=0) if blanks_vanish else 0
    kept = _data_rows(chain(body, filled), header, data, least, left_out, path)
    frame = _collect(kept, names, path)
    if left_out and needs_header:
        shown = "; ".join(f"{line} ({_filled(cells)[0][:40]!r})" for line, cells in left_out[:8])
        more = f" and {len(left_out) - 8} more" if len(left_out) > 8 else ""
        logger.log(
            logging.WARNING if len(left_out) > start else logging.INFO,  # titles alone are no news
            "%s: read as titles, notes or totals, not as data: line %s%s.",
            *(path, shown, more),
        )
    return frame


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _is_data(cells: list[str]) -> bool:
    filled = _filled(cells)
    numeric = sum(cell.lstrip("+-")[:1].isdigit() for cell in filled)  # also dates, and "5 um"
    return any(map(is_number, filled)) or numeric > len(filled) / 2


def _is_units(cells: list[str]) -> bool:
    named = [cell for cell in _filled(cells) if cell != "-"]
    units = sum(bool(_UNITS_CELL.fullmatch(cell)) for cell in named)
    return units >= len(named) / 2 and not any(is_number(cell) and cell != "1" for cell in named)


def _header_position(sample: list[Row]) -> int | None:
    """The fullest row of words, and among equals the last one before the numbers begin."""
    data = [_is_data(cells) for _, cells in sample]
    counts = [sum(not is_missing(cell) for cell in cells) for _, cells in sample]
    words = [index for index in range(len(sample)) if not data[index]]
    if not words:
        return None
    fullest = max(counts[index] for index in words)
    header = next(index for index in words if counts[index] == fullest)
    if not any(data):
        return header
    width = max(len(cells) for _, cells in compress(sample, data))
    for index in range(header + 1, len(sample)):
        if data[index]:
            break
        cells = sample[index][1]
        # A title with commas in it may have more cells than the table has columns.
        fits_better = counts[index] == len(cells) == width != len(sample[header][1])
        is_full = counts[index] == fullest or fits_better
        if is_full and not _is_units(cells) and not cells[0].startswith("#"):
            header = index
    # A title such as "Run,12,Energy,3.0" has numbers too, but not where the data have theirs.
    numeric = {at for _, cells in sample[header:] for at in _number_positions(cells)}
    numbers = (len(numeric & _number_positions(cells)) for _, cells in sample[:header])
    data_above = any(count >= max(2, fullest / 2 + 0.5) for count in numbers)
    return None if data_above or not any(data[header:]) else header


def _number_positions(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if is_number(cell)}


def _header_with_numbers(sample: list[Row]) -> int | None:
    """A row such as `shot,z,800`, which passes for data, but has words above the first numbers."""
    for index, ((_, cells), (_, below)) in enumerate(pairwise(sample)):
        if _is_data(cells) and _is_data(below):
            words = {at for at, cell in enumerate(cells) if cell.strip("#% ")[:1].isalpha()}
            named = {at for at in words & _number_positions(below) if not is_missing(cells[at])}
            is_header = len(cells) == len(below) and 0 in words and len(named) > 1
            return index if is_header else None
    return None


def _data_rows(
    rows: Iterable[Row],
    header: list[str],
    sample: list[list[str]],
    least_cells: int,
    left_out: list[Row],
    path: Path,
) -> Iterator[Row]:
    """The rows that are data, as `sample` is, as wide as the header. Others join `left_out`."""
    width = len(header)
    # In a column of labels, "#3" is one more label. Before a number or a date it strikes a row out.
    hash_is_comment = any(_is_data(cells[:1]) for cells in sample)
    # No total stands twice in a row, but an operator called Max does.
    labels = {cells[0] for cells, below in pairwise(sample) if cells[0] == below[0] != ""}
    for line, cells in rows:
        if len(cells) == width and cells[0].lstrip("-")[:1].isdigit() and any(cells[1:]):
            yield line, cells
            continue
        filled = _filled(cells)
        is_note = width > 1 and (len(filled) == 1 or filled[0].startswith("#"))
        is_total = SUMMARY.fullmatch(filled[0]) and all(map(is_number, filled[1:]))
        is_comment = hash_is_comment and _COMMENT.match(cells[0]) and not is_missing(cells[0])
        is_aside = (
            (is_total and cells[0] not in labels) or is_comment or (is_note and not _is_data(cells))
        )
        if cells == header or (sample and is_aside):
            left_out.append((line, cells))
        elif _filled(cells[width:]):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {width}. "
                "Name every column, and put quotes around cells that hold the separator."
            )
        elif len(cells) < min(least_cells, width):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {width}, and "
                "spaces do not show which is blank. Write nan there."
            )
        else:
            yield line, cells[:width] + [""] * (width - len(cells))


def _collect(rows: Iterator[Row], names: list[str], path: Path) -> pd.DataFrame:
    """Gather rows in blocks of Arrow text, which take a tenth of the memory of Python's."""
    blocks: list[list[pa.Array]] = [[] for _ in names]
    gaps: list[list[int]] = []  # [row, line] wherever the lines do not simply count on
    count, previous = 0, -2
    while block := list(islice(rows, max(1, _CELLS_PER_BLOCK // len(names)))):
        for line, _ in block:
            if line != previous + 1 and len(gaps) <= _MAX_GAPS:
                gaps.append([count, line])
            count, previous = count + 1, line
        check_shape(path, count, count * len(names))
        columns = zip(*(cells for _, cells in block), strict=True)
        for column, cells in zip(blocks, columns, strict=True):
            column.append(pa.array(cells, pa.string()))
    texts: dict[str, pa.ChunkedArray] = {}
    for position, (name, column) in enumerate(zip(names, blocks, strict=True), start=1):
        text = pa.chunked_array(column, pa.string())
        name = re.sub(f"^'({FORMULA_START})", r"\1", name)
        if name in texts and not text.equals(texts[name]):
            name = f"{name} [column {position}]"  # asking for it by name is then ambiguous
        if name or any(cell.strip() for cell in text.unique().to_pylist()):
            texts[name or f"column {position}"] = text
    frame = pd.DataFrame(typed_columns(texts, path))
    frame.attrs["lines"] = gaps if len(gaps) <= _MAX_GAPS else []
    return frame
