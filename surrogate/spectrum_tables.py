"""Spectra as tables hold them, cleaned, with their noise, cutoffs and floor."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from surrogate.arrays import Floats
from surrogate.errors import InputError
from surrogate.examples import Examples
from surrogate.features import CUTOFF
from surrogate.noisy_spectra import last_signal_bin, noise_sd
from surrogate.tables import find_columns, find_header, has_column, place, source_of

logger = logging.getLogger(__name__)

_FLOOR_QUANTILE = 0.005


@dataclass(frozen=True)
class Spectrum:
    """dN/dE on an ascending axis, with noise below zero left in."""

    energy_mev: Floats
    values: Floats

    @property
    def noise(self) -> float:
        """The detector's noise, or zero if the spectrum shows none."""
        return noise_sd(self.values)

    def cutoff_mev(self) -> float:
        """Where the signal ends, or zero if there is none."""
        if noise := self.noise:
            last = last_signal_bin(self.values, noise)
        else:
            # The last bin counts alone, as a histogram's axis may end at its fastest proton.
            lit = np.pad(self.values > 0, 2, mode="edge")
            last = np.flatnonzero(np.convolve(lit, np.ones(5), "valid") > 2).max(initial=-1)
        return float(self.energy_mev[last]) if last >= 0 else 0.0

    def log_at(self, energy_mev: Floats, cutoff_mev: float, floor: float) -> Floats:
        """ln(dN/dE) of the part below the cutoff, held at its ends and at the floor."""
        kept = max(int(np.searchsorted(self.energy_mev, cutoff_mev * (1 + 1e-4), "right")), 1)
        logged = np.log(np.maximum(self.values[:kept], max(floor, self.noise)))
        return np.interp(energy_mev, self.energy_mev[:kept], logged)


def has_spectra(frame: pd.DataFrame) -> bool:
    """Whether the table has a column of spectra."""
    return has_column(frame, "spectrum") and any(
        np.ndim(cell) for cell in frame[find_header(frame, "spectrum")]
    )


def read_spectra(frame: pd.DataFrame) -> "pd.Series":
    """Each row's `Spectrum`, or None where it has none."""
    columns = [frame[find_header(frame, name)] for name in ("energy_mev", "spectrum")]
    spectra: list[Spectrum | None] = []
    for label, axis, cell in zip(frame.index, *columns, strict=True):
        if np.ndim(cell) == 0 or len(cell) == 0:
            spectra.append(None)
            continue
        try:
            energy, values = np.array([axis, cell], np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{source_of(frame)}, {place(frame, label)}: 'spectrum' has {len(cell)} values and "
                f"'energy_mev' has {np.size(axis)}. Give one energy for each value, all numbers."
            ) from error
        usable = np.isfinite(values) & np.isfinite(energy) & (energy > 0)
        axis, position = np.unique(energy[usable], return_inverse=True)
        merged = np.bincount(position, values[usable]) / np.bincount(position)
        spectra.append(Spectrum(axis, merged) if len(axis) > 1 else None)
    return pd.Series(spectra, frame.index, dtype=object)


def spectrum_floor(spectra: list[Spectrum], cutoffs_mev: Floats) -> float:
    """The dN/dE that stands for nothing: less than nearly all signal below the cutoffs."""
    signal = [s.values[s.energy_mev <= end] for s, end in zip(spectra, cutoffs_mev, strict=True)]
    # Smoothed spectra fall to absurdly small values in their gaps, which are no signal.
    clear = [values[values > 1e-7 * values.max(initial=0.0)] for values in signal]
    return float(np.quantile(np.concatenate(clear), _FLOOR_QUANTILE)) / 2


def with_cutoffs(frame: pd.DataFrame) -> pd.DataFrame:
    """The table, with a cutoff read off the spectrum in each row that states none."""
    header = find_header(frame, CUTOFF) if has_column(frame, CUTOFF) else CUTOFF
    blank = frame[frame[header].isna()] if header in frame else frame
    if not has_spectra(blank):
        return frame
    found = read_spectra(blank).dropna().map(Spectrum.cutoff_mev).astype(float)
    logger.info("%s is read off %d spectra, where their signal ends.", CUTOFF, len(found))
    if header in frame:
        found = find_columns(frame, [CUTOFF])[CUTOFF].fillna(found)
    return frame.assign(**{header: found})


def has_shape(examples: Examples, spectra: "pd.Series") -> Any:
    """The mask of the rows with a cutoff, and a spectrum that has signal below it."""
    cutoffs = examples.y[:, examples.outputs.index(CUTOFF)]
    return np.array(
        [
            spectrum is not None and bool((spectrum.values[spectrum.energy_mev <= end] > 0).any())
            for spectrum, end in zip(spectra.loc[examples.labels], cutoffs, strict=True)
        ]
    )
