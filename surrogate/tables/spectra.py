"""Spectra in a table: two array columns, or one file for each shot."""

from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surrogate.errors import InputError
from surrogate.tables.cells import array_column, holds_arrays, is_missing
from surrogate.tables.columns import find_columns, find_header, has_column, place
from surrogate.tables.limits import check_bytes, check_shape
from surrogate.tables.reading import reading
from surrogate.tables.text import read_delimited

_FILE_COLUMNS = ("spectrum", "spectrum_file", "spectrum_path")
_MEV_PER_UNIT = {"kev": 1e-3, "gev": 1e3}


def read_spectrum(path: str | Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Energies in MeV, rising, and dN/dE, from the first two columns of a text file."""
    path = Path(path)
    with reading(path):
        check_bytes(path, path.stat().st_size, 50)
        frame = read_delimited(path, needs_header=False)
    if len(frame.columns) < 2:
        raise InputError(f"{path} has one column. A spectrum needs two: energy in MeV, and signal.")
    energy_header, signal_header = frame.columns[:2]
    energy = find_columns(frame, [energy_header], path, complete=True).to_numpy()[:, 0]
    signal = find_columns(frame, [signal_header], path).to_numpy()[:, 0]
    units = (size for unit, size in _MEV_PER_UNIT.items() if unit in energy_header.casefold())
    mev_per_unit, order = next(units, 1.0), np.argsort(energy, kind="stable")
    return energy[order] * mev_per_unit, signal[order] / mev_per_unit


def with_spectra(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The table with its spectra, if any, in the array columns `spectrum` and `energy_mev`."""
    for name in _FILE_COLUMNS:
        if not has_column(frame, name):
            continue
        header = find_header(frame, name, path)
        if holds_arrays(frame[header]):
            return _with_axis(frame.rename(columns={header: "spectrum"}), path)
        if frame[header].dropna().astype(str).str.contains(r"\.[A-Za-z]{3}$").any():
            return _from_files(frame.rename(columns={header: "spectrum_file"}), path)
    return frame


def _with_axis(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    if not has_column(frame, "energy_mev"):
        return frame
    frame = frame.rename(columns={find_header(frame, "energy_mev", path): "energy_mev"})
    for label, spectrum, axis in zip(frame.index, frame.spectrum, frame.energy_mev, strict=True):
        if np.ndim(spectrum) and np.shape(axis) != np.shape(spectrum):
            raise InputError(
                f"{path}, {place(frame, label)}: the spectrum has {np.size(spectrum)} values, but "
                f"energy_mev has {np.size(axis)}. Give one energy, the bin's centre, for each."
            )
    return frame


def _from_files(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    axes, spectra, values = [], [], 0
    for label, name in frame["spectrum_file"].fillna("").astype(str).items():
        axis = spectrum = None
        if not is_missing(name):
            try:
                axis, spectrum = read_spectrum(path.parent / PureWindowsPath(name).as_posix())
            except InputError as error:
                raise InputError(f"{path}, {place(frame, label)}: {error}") from error
            values += 2 * len(axis)
            check_shape(path, len(frame), values)
        axes.append(axis)
        spectra.append(spectrum)
    if "energy_mev" in frame and not holds_arrays(frame["energy_mev"]):
        raise InputError(
            f"{path}: 'energy_mev' is the name of the spectra's axis. Rename the column."
        )
    return frame.assign(energy_mev=array_column(axes), spectrum=array_column(spectra))
