"""From weighted protons to a smooth spectrum whose axis ends at the cutoff, and to a flux."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

FLUX_THRESHOLD_MEV = 1.0
FLUX_FLOOR_PER_M2 = 1e17
"""Stands in for zero flux on a log scale: about one of the solver's lightest particles."""

SPECTRUM_POINTS = 160
_SPEED = np.linspace(0.03, 1.0, SPECTRUM_POINTS)
_SPEED_STEP = float(_SPEED[1] - _SPEED[0])
CUTOFF_FRACTIONS = _SPEED**2
"""Every spectrum's axis as fractions of its cutoff: even in speed, from 0.0009 to 1."""

_SMOOTHING_POINTS = 2.0


def smooth_spectrum(
    energy_mev: ArrayLike, weight_per_m2: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The axis (MeV) and dN/dE (per MeV per m2), each `SPECTRUM_POINTS` long.

    Each proton is spread over a Gaussian in speed, as wide as the gaps to its neighbours where
    they are sparse, and mirrored at the cutoff: no proton is lost there and the cutoff stays put.
    """
    energy = np.asarray(energy_mev, dtype=np.float64)
    cutoff = float(energy.max(initial=0.0))
    if cutoff == 0.0:
        return np.zeros(SPECTRUM_POINTS), np.zeros(SPECTRUM_POINTS)
    bins_below_cutoff = np.rint((1 - np.sqrt(energy / cutoff)) / _SPEED_STEP).astype(np.intp)
    counts = np.bincount(bins_below_cutoff, np.asarray(weight_per_m2, dtype=np.float64))
    filled = np.flatnonzero(counts)
    gaps = np.gradient(filled) if len(filled) > 1 else np.ones(len(filled))
    width = np.maximum(gaps, _SMOOTHING_POINTS)
    point = np.arange(SPECTRUM_POINTS)[::-1, np.newaxis]
    kernel = sum(np.exp(-0.5 * ((point + side * filled) / width) ** 2) for side in (-1, 1))
    per_speed = kernel @ (counts[filled] / (width * np.sqrt(2 * np.pi) * _SPEED_STEP))
    return cutoff * CUTOFF_FRACTIONS, per_speed / (2 * cutoff * _SPEED)


def flux_per_m2(energy_mev: ArrayLike, weight_per_m2: ArrayLike) -> float:
    """Protons above `FLUX_THRESHOLD_MEV`. Zero when the cutoff lies below it."""
    counted = np.asarray(energy_mev) > FLUX_THRESHOLD_MEV
    return float(np.asarray(weight_per_m2, dtype=np.float64)[counted].sum())


def log10_flux(flux: ArrayLike) -> NDArray[np.float64]:
    """log10 of a flux per m2, held at `FLUX_FLOOR_PER_M2` from below."""
    return np.log10(np.maximum(np.asarray(flux, dtype=np.float64), FLUX_FLOOR_PER_M2))
