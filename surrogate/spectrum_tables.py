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
from surrogate.tables import find_header, has_column, place, source_of

logger = logging.getLogger(__name__)

_FLOOR_QUANTILE = 0.005


@dataclass(frozen=True)
class Spectrum:
    """dN/dE on an ascending axis, with noise below zero left in."""

    energy_mev: Floats
    values: Floats

    @property
    def noise(self) -> float:
        """The detector's noise, as the negative values show it."""
        negative = self.values[self.values < 0]
        return float(np.sqrt(np.mean(negative**2))) if len(negative) else 0.0

    def cutoff_mev(self) -> float:
        """Where the signal ends: the last energy at which it stands clear of the noise."""
        padded = np.pad(self.values, 2, mode="edge")
        smooth = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5), axis=1)
        clear = np.flatnonzero(smooth > 2.5 * self.noise)
        return float(self.energy_mev[clear[-1]]) if len(clear) else 0.0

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


def with_cutoffs(frame: pd.DataFrame, spectra: "pd.Series") -> pd.DataFrame:
    """The table, with cutoffs read off the spectra if it has no column of them."""
    if has_column(frame, CUTOFF):
        return frame
    logger.info("%s is read off each spectrum, where its signal ends.", CUTOFF)
    return frame.assign(**{CUTOFF: [np.nan if s is None else s.cutoff_mev() for s in spectra]})


def has_shape(examples: Examples, spectra: "pd.Series") -> Any:
    """The mask of the rows with a cutoff, and a spectrum that has signal below it."""
    cutoffs = examples.y[:, examples.outputs.index(CUTOFF)]
    return np.array(
        [
            spectrum is not None and bool((spectrum.values[spectrum.energy_mev <= end] > 0).any())
            for spectrum, end in zip(spectra.loc[examples.labels], cutoffs, strict=True)
        ]
    )
