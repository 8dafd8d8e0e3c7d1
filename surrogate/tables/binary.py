"""Parquet and HDF5, which hold spectra as arrays."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from surrogate.errors import InputError
from surrogate.notices import Notices
from surrogate.tables.cells import array_column
from surrogate.tables.limits import check_shape

logger = Notices(__name__)


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        layout = file.metadata
        groups = [layout.row_group(index) for index in range(layout.num_row_groups)]
        values = sum(g.column(i).num_values for g in groups for i in range(layout.num_columns))
        check_shape(path, layout.num_rows, values)
        frame = file.read().to_pandas()
    frame.attrs = {}
    return frame.reset_index(drop=not any(frame.index.names))


def read_hdf5(path: Path, group: str | None = None) -> pd.DataFrame:
    """A dataset for each column, one dataset of records, or a frame that pandas stored."""
    import h5py

    with h5py.File(path, "r") as file:
        top = file[group] if group else file
        found = _datasets(top) if isinstance(top, h5py.Group) else {top.name: top}
        if not found:
            raise InputError(f"{path} holds no arrays. Store one dataset for each column.")
        rows = Counter(len(dataset) for dataset in found.values()).most_common(1)[0][0]
        check_shape(path, rows, sum(dataset.size for dataset in found.values()))
        if any(name.endswith("block0_values") for name in found):
            return _pandas_blocks(found, path)
        records = [name for name, dataset in found.items() if dataset.dtype.names]
        if len(records) > 1:
            raise InputError(
                f"{path} has several tables: {', '.join(records)}. "
                f"Name one after the file, as in '{path}#{records[0]}'."
            )
        if records:
            table = found.pop(records[0])[()]
            return _frame({name: table[name] for name in table.dtype.names} | _arrays(found), path)
        return _frame(_arrays(found), path)


def _datasets(group: Any) -> dict[str, Any]:
    import h5py

    found = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape:
            found[name] = item

    group.visititems(visit)
    order = {name: position for position, name in enumerate(group)}
    return dict(sorted(found.items(), key=lambda pair: order[pair[0].partition("/")[0]]))


def _arrays(datasets: dict[str, Any]) -> dict[str, Any]:
    leaves = Counter(name.rpartition("/")[2] for name in datasets)
    return {
        dataset.attrs.get("column", leaf if leaves[leaf] == 1 else name): dataset[()]
        for name, dataset in datasets.items()
        for leaf in [name.rpartition("/")[2]]
    }


def _frame(arrays: dict[str, Any], path: Path) -> pd.DataFrame:
    if all(values.ndim == 2 and len(values) == 1 for values in arrays.values()):
        arrays = {name: values[0] for name, values in arrays.items()}  # as MATLAB stores columns
    widths = {values.shape[1] for values in arrays.values() if values.ndim == 2}
    axes = [
        name
        for name, values in arrays.items()
        if name.casefold() == "energy_mev" and values.ndim == 1 and len(values) in widths
    ]
    rows = Counter(len(v) for name, v in arrays.items() if name not in axes).most_common(1)[0][0]
    columns: dict[str, Any] = {}
    for name, values in arrays.items():
        if name in axes and values.dtype != object:
            columns[name] = array_column([values] * rows)
        elif len(values) != rows or values.ndim > 2:
            logger.warning(
                "%s: %r is left out: its shape is %s, and the table has %d rows.",
                *(path, name, values.shape, rows),
            )
        else:
            columns[name] = column_from_array(values)
    return pd.DataFrame(columns)


def column_from_array(values: Any) -> Any:
    """A column from a NumPy array of numbers, bytes or rows."""
    if values.ndim == 2:
        return column_from_array(values[:, 0]) if values.shape[1] == 1 else array_column(values)
    if values.dtype.kind not in "OS":
        return values.astype(values.dtype.newbyteorder("="))
    if len(values) and isinstance(values[0], np.ndarray):
        return array_column([row if row.size else None for row in values])
    return pd.Series([cell.decode() or None for cell in values])


def _pandas_blocks(datasets: dict[str, Any], path: Path) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name, block in datasets.items():
        if not name.endswith("_values"):
            continue
        headers = [cell.decode() for cell in datasets[name.removesuffix("values") + "items"][()]]
        if block.ndim != 2:
            logger.warning("%s: %s are pickled, and so are left out.", path, ", ".join(headers))
        elif set(headers) & set(columns):
            raise InputError(f"{path} has several tables. Name one, as in '{path}#KEY'.")
        else:
            columns |= dict(zip(headers, block[()].T, strict=True))
    return pd.DataFrame(columns)
