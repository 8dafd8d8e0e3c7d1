"""The reader behind every command."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from surrogate.errors import InputError
from surrogate.tables.binary import read_hdf5, read_parquet
from surrogate.tables.histories import latest_history, read_document, read_libensemble
from surrogate.tables.limits import check_bytes
from surrogate.tables.reading import reading
from surrogate.tables.records import read_json_lines
from surrogate.tables.spectra import with_spectra
from surrogate.tables.text import read_delimited
from surrogate.tables.workbook import read_workbook

# Each suffix has its reader, and the largest file in MB that it takes.
_FORMATS: dict[str, tuple[Callable[..., pd.DataFrame], int]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat", ".tab", ""], (read_delimited, 1000)),
    **dict.fromkeys([".xlsx", ".xlsm"], (read_workbook, 200)),
    **dict.fromkeys([".parquet", ".pq"], (read_parquet, 2000)),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], (read_hdf5, 2000)),
    **dict.fromkeys([".jsonl", ".ndjson"], (read_json_lines, 1000)),
    **dict.fromkeys([".yaml", ".yml"], (read_document, 20)),
    ".json": (read_document, 200),
    ".npy": (read_libensemble, 2000),
}


def read_table(path: str | Path, spectrum_files: bool = True) -> pd.DataFrame:
    """Read a table, or another optimiser's history, in the format that its suffix names.

    `book.xlsx#Sheet` and `file.h5#group` pick one table of several. Headers stay as written:
    `find_columns` matches them to names. Spectra arrive as the array columns `spectrum` and
    `energy_mev`. Without `spectrum_files`, the files that a column names are left unopened.
    """
    path, part = _file_and_part(latest_history(Path(path)) or Path(path))
    with reading(path):
        if path.suffix.lower() not in _FORMATS:
            raise InputError(
                f"{path}: {path.suffix} files cannot be read. "
                f"Save it as one of: {' '.join(filter(None, _FORMATS))}"
            )
        reader, limit_mb = _FORMATS[path.suffix.lower()]
        check_bytes(path, path.stat().st_size, limit_mb)
        frame = reader(path, part) if part else reader(path)
    if frame.empty:
        raise InputError(f"{path} has no rows of data. Add a row for each shot or case.")
    frame.attrs["source"] = str(path)
    return with_spectra(frame, path, spectrum_files)


def _file_and_part(path: Path) -> tuple[Path, str | None]:
    file, _, part = str(path).rpartition("#")
    reader, _ = _FORMATS.get(Path(file).suffix.lower(), (None, 0))
    if reader in (read_workbook, read_hdf5) and not path.exists():
        return Path(file), part
    return path, None
