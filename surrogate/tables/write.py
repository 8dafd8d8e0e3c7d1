"""The writer behind every command: whole files, every digit, and text that stays text."""

import logging
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from pydantic_core import to_json

from surrogate.errors import InputError
from surrogate.files import atomic_path
from surrogate.tables.cells import FORMULA_START, holds_arrays

logger = logging.getLogger(__name__)

_EXCEL_ROWS = 1_048_575


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write a table in the format that its suffix names, replacing any old file in one step.

    Parquet, HDF5 and JSON Lines keep array columns; CSV, TSV and Excel leave them out, and say so.
    """
    path = check_writable(path)
    writer, keeps = _FORMATS[path.suffix.lower()]
    if writer is _write_workbook and len(frame) > _EXCEL_ROWS:
        raise InputError(
            f"{path}: Excel holds {_EXCEL_ROWS:,} rows at most. Write .parquet or .csv."
        )
    arrays = [] if keeps else [name for name in frame.columns if holds_arrays(frame[name])]
    if arrays:
        logger.info(
            "%s leaves out %s. Write .parquet or .h5 to keep them.", path, ", ".join(arrays)
        )
    try:
        with atomic_path(path) as temporary:
            writer(frame.drop(columns=arrays), temporary)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror or error}). "
            "Close it in other programs, free some space, or choose another place."
        ) from error


def check_writable(path: str | Path) -> Path:
    """Refuse a name that `write_table` would refuse, before long work is spent on its content."""
    path = Path(path)
    if path.is_dir() or path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path} cannot be written. Name a file ending in: {' '.join(_FORMATS)}")
    return path


def keeps_arrays(path: str | Path) -> bool:
    """Whether a table of this name can hold array columns."""
    return _FORMATS[check_writable(path).suffix.lower()][1]


def _as_text(cell: Any) -> Any:
    """Spreadsheets show a cell as text when it begins with an apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA_START, cell) else cell


def _write_delimited(frame: pd.DataFrame, path: Path, separator: str) -> None:
    frame = frame.copy()
    for name in frame.columns:
        if frame[name].dtype.kind == "O":
            frame[name] = frame[name].astype(object).map(_as_text)
        elif frame[name].dtype == np.float32:
            frame[name] = frame[name].astype(float)
    frame.rename(columns=_as_text).to_csv(path, sep=separator, index=False, encoding="utf-8")


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")

    def cell(value: Any) -> Any:
        if isinstance(value, bool) or pd.isna(value):
            return value if isinstance(value, bool) else None
        # Left to itself, openpyxl keeps 16 digits of a float's 17, and takes "=" for a formula.
        written = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
        written.data_type = "n" if isinstance(value, int | float) and math.isfinite(value) else "s"
        return written

    sheet.append([cell(str(name)) for name in frame.columns])
    for row in frame.itertuples(index=False):
        sheet.append([cell(value) for value in row])
    book.save(path)


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    frame.attrs = {}
    frame.to_parquet(path, index=False, compression="zstd")


def _write_hdf5(frame: pd.DataFrame, path: Path) -> None:
    import h5py

    with h5py.File(path, "w", track_order=True) as file:
        for name, column in frame.infer_objects().items():
            key = quote(str(name), safe=" ()[]")  # a slash would start a group
            if holds_arrays(column):
                rows = [np.asarray(row if np.ndim(row) else [], dtype=float) for row in column]
                if len({len(row) for row in rows}) == 1:
                    file[key] = np.stack(rows)
                else:
                    ragged = np.fromiter(rows, dtype=h5py.vlen_dtype(float), count=len(rows))
                    file.create_dataset(key, data=ragged, dtype=h5py.vlen_dtype(float))
            elif pd.api.types.is_numeric_dtype(column):
                gaps = column.isna().any()
                file[key] = column.to_numpy(float, na_value=np.nan) if gaps else column.to_numpy()
            else:
                words = ["" if pd.isna(cell) else str(cell).replace("\0", " ") for cell in column]
                file.create_dataset(key, data=words, dtype=h5py.string_dtype())
            file[key].attrs["column"] = str(name)


def _write_json_lines(frame: pd.DataFrame, path: Path) -> None:
    names = [str(name) for name in frame.columns]
    with path.open("wb") as file:
        for row in frame.itertuples(index=False):
            cells = [None if cell is pd.NA or cell is pd.NaT else cell for cell in row]
            record = dict(zip(names, cells, strict=True))
            file.write(to_json(record, inf_nan_mode="null", fallback=lambda x: x.tolist()) + b"\n")


# Each suffix has its writer, and whether the format holds arrays.
_FORMATS: dict[str, tuple[Callable[[pd.DataFrame, Path], None], bool]] = {
    ".csv": (partial(_write_delimited, separator=","), False),
    ".tsv": (partial(_write_delimited, separator="\t"), False),
    ".xlsx": (_write_workbook, False),
    **dict.fromkeys([".parquet", ".pq"], (_write_parquet, True)),
    **dict.fromkeys([".h5", ".hdf5"], (_write_hdf5, True)),
    ".jsonl": (_write_json_lines, True),
}
