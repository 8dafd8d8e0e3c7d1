"""JSON Lines, and tables inside JSON and YAML documents."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from surrogate.errors import InputError
from surrogate.tables.cells import array_column, holds_arrays
from surrogate.tables.limits import MAX_COLUMNS, check_shape


def read_json_lines(path: Path) -> pd.DataFrame:
    """One object a line."""
    blocks, rows, names = [], 0, set[str]()
    with path.open(encoding="utf-8-sig") as file:
        records = _objects(file, path)
        while block := list(islice(records, 2000)):
            blocks.append(frame_from_records(block, path))
            rows += len(block)
            names.update(blocks[-1].columns)
            check_shape(path, rows, rows * len(names))
    return pd.concat(blocks, ignore_index=True).infer_objects() if blocks else pd.DataFrame()


def _objects(lines: Iterator[str], path: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {number} is not JSON ({error.msg}). Mend or remove the line."
            ) from error
        if not isinstance(record, dict):
            raise InputError(f'{path}, line {number} is no object. Write {{"name": value, ...}}.')
        yield record


def frame_from_records(records: list[dict[str, Any]], path: Path) -> pd.DataFrame:
    """A row for each record. Objects one level down, such as `knobs`, give their own columns."""
    rows = [_flat(record) for record in records]
    if len({name for row in rows for name in row}) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns. Keep those that you need.")
    frame = pd.DataFrame(rows)
    for name in frame.columns:
        if holds_arrays(frame[name]):
            cells = frame[name].tolist()
            if all(_is_numeric_list(cell) for cell in cells if isinstance(cell, list)):
                frame[name] = array_column(cells)
            else:
                frame[name] = "(list)"
    return frame


def _is_numeric_list(cell: list[Any]) -> bool:
    return set(map(type, cell)) <= {int, float, type(None)}


def _flat(record: Mapping[str, Any]) -> dict[str, Any]:
    flat = {str(name): value for name, value in record.items() if not isinstance(value, dict)}
    if len(flat) < len(record):
        for name, inner in record.items():
            for key, value in inner.items() if isinstance(inner, dict) else ():
                if not isinstance(value, dict):
                    flat[f"{name}.{key}" if key in flat else str(key)] = value
    return flat


def records_from_columns(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Rows from {column: list} or {column: {row number: value}}, in the order of their numbers."""
    rows: dict[int, dict[str, Any]] = {}
    for name, cells in columns.items():
        for number, value in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows.setdefault(int(number), {})[name] = value
    return [rows[number] for number in sorted(rows)]
