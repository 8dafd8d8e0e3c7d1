"""Spectra in a table: two array columns, or one file for each shot."""

import re
from itertools import takewhile
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surrogate.errors import InputError
from surrogate.notices import Notices
from surrogate.tables.cells import array_column, holds_arrays, is_missing
from surrogate.tables.columns import find_columns, find_header, has_column, place
from surrogate.tables.limits import check_bytes, check_shape
from surrogate.tables.reading import reading
from surrogate.tables.text import read_delimited

logger = Notices(__name__)

_FILE_COLUMNS = ("spectrum", "spectrum_file", "spectrum_path")
_IMAGE = r"(?i)\.(?:tiff?|png|jpe?g|bmp|pgm|sif|spe|fits?|img|raw)$"
_INDEX = re.compile(r"column 1|unnamed.*|i|index|idx|row|bin|channel|pixel", re.I)
_MEV_PER_UNIT = {"ev": 1e-6, "kev": 1e-3, "mev": 1.0, "gev": 1e3}
_ENERGY_UNIT = r"((?:[kMG]|(?<![a-z]))eV)(?![a-z])"
_PER_UNIT = (
    rf"(?:(?<!\bE)(?<!energy)/|per)[ _]?\(?(?:m?sr[ *])?{_ENERGY_UNIT}"
    rf"|{_ENERGY_UNIT}(?:\^?\{{?-1|⁻¹)"
)
# Neither "filter for 500 keV" nor "resolution (keV): 50" says anything of the axis.
_THEN_NUMBER = r"(?:[)\]]?[ \t]*[:=][ \t]*| )[-+.]?\d(?![:)/])"
_AMOUNT = rf"\d ?{_ENERGY_UNIT}|(?<!# energy in )(?<!# E/){_ENERGY_UNIT}{_THEN_NUMBER}"
# "energy (keV): 1000" may begin the axis's range, or be the energy of something else.
_AXIS_OR_AMOUNT = (
    r"(?<!cutoff )(?<!max )(?<!mean )(?<!peak )"
    rf"\b(?:E|energy|energies|axis|range)(?: in)?[ (\[/]*{_ENERGY_UNIT}{_THEN_NUMBER}"
)


def read_spectrum(path: str | Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Energies in MeV, rising, and dN/dE, from the first two columns of a text file."""
    path = Path(path)
    with reading(path):
        check_bytes(path, path.stat().st_size, 50)
        frame = read_delimited(path, needs_header=False)
        with path.open(encoding="utf-8-sig") as file:
            title = "".join(takewhile(lambda line: not re.match(r"\s*[-+.]?\d", line), file))
    if _begins_with_index(frame):
        frame = frame.iloc[:, 1:]
    if len(frame.columns) < 2:
        raise InputError(f"{path} has one column. A spectrum needs two: energy in MeV, and signal.")
    energy_header, signal_header = frame.columns[:2]
    energy = find_columns(frame, [energy_header], path, complete=True).to_numpy()[:, 0]
    signal = find_columns(frame, [signal_header], path).to_numpy()[:, 0]
    notes = re.sub(f"{_PER_UNIT}|{_AMOUNT}", "", title, flags=re.I)
    axis = _units(_ENERGY_UNIT, energy_header) or _units(_ENERGY_UNIT, notes)
    per = _units(_PER_UNIT, signal_header) or _units(_PER_UNIT, title.replace(energy_header, ""))
    hinted = per | _units(_AXIS_OR_AMOUNT, title)
    if len(axis) > 1 or len(per) > 1 or (not axis and hinted - {1.0}):
        raise InputError(
            f"{path}: the unit of the energies or of dN/dE is not clear. "
            "Head the columns like 'E (keV),dN/dE (1/MeV)'."
        )
    order = np.argsort(energy, kind="stable")
    return energy[order] * max(axis, default=1.0), signal[order] / max(per or axis, default=1.0)


def _begins_with_index(frame: pd.DataFrame) -> bool:
    """Whether row numbers, as pandas writes them, stand before the energies."""
    if len(frame.columns) < 3 or frame.columns[1] == "column 2":
        return False
    return bool(_INDEX.fullmatch(frame.columns[0])) and frame.dtypes.iloc[0].kind == "i"


def _units(pattern: str, text: str) -> set[float]:
    """The units of energy that a text names, each in MeV."""
    found = re.finditer(pattern, text, re.I)
    return {_MEV_PER_UNIT["".join(match.groups("")).casefold()] for match in found}


def with_spectra(frame: pd.DataFrame, path: Path, from_files: bool) -> pd.DataFrame:
    """The table with its spectra, if any, in the array columns `spectrum` and `energy_mev`."""
    for name in _FILE_COLUMNS:
        if not has_column(frame, name):
            continue
        header = find_header(frame, name, path)
        if holds_arrays(frame[header]):
            return _with_axis(frame.rename(columns={header: "spectrum"}), path)
        names = frame[header].dropna().astype(str)
        if from_files and names.str.contains(_IMAGE).any():
            logger.info("%s: %r names images, which are not read as spectra.", path, header)
        elif from_files and names.str.contains(r"\.[A-Za-z]{3}$").any():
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
