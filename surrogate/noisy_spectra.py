"""The noise of a measured spectrum, and where its signal ends. Energy rises along every array."""

import numpy as np
from numpy.typing import NDArray

from surrogate.arrays import Floats

_SURE, _FAINT = 6.0, 2.0  # signal levels, in standard deviations of the noise
_FAINT_AREA = 20.0  # in deviations times bins: more than a blur of noise gathers by chance
_BINS_IN_A_ROW, _FEW_BINS = 3, 30


def noise_sd(values: Floats) -> float:
    """The detector's noise. Only noise goes below zero, so the negative bins show its size."""
    negative = values[values < 0]
    return float(np.sqrt(np.mean(negative**2))) if len(negative) else _clipped_noise_sd(values)


def _clipped_noise_sd(values: Floats) -> float:
    """Noise whose negative half was set to zero flickers on and off up to the end of the axis."""
    if values.all():
        return 0.0
    tail = values[min(int(values.argmax()), len(values) // 2) :]
    tail = tail[tail.argmin() :]
    lit = tail > 0
    starts = np.flatnonzero(lit[1:] > lit[:-1])
    # The sparse tail of a histogram flickers too, but thins out, and holds no part of a particle.
    if len(starts) < 2 or lit[starts[-10:][0] :].mean() < 0.3:
        return 0.0
    size = float(np.median(np.maximum.reduceat(tail, starts)))
    are_lines = len(starts) < 5 and size > 0.05 * values.max()
    return 0.0 if are_lines or tail[lit].min() > 0.45 * size else size


def end_of_last_stretch(lit: NDArray[np.bool_]) -> int:
    """The last bin of the last stretch of lit ones, or -1. A hot pixel or two is no stretch."""
    length = _BINS_IN_A_ROW if len(lit) > _FEW_BINS else 1
    in_a_row = np.convolve(np.append(lit, 0.0), np.ones(length))
    return int(np.flatnonzero(in_a_row >= length).max(initial=-1))


def last_signal_bin(values: Floats, noise: float) -> int:
    """Where the signal ends, or -1 if there is none. `noise` is `noise_sd`, and above zero.

    Past the last stretch that is surely signal, faint bins count only if they outweigh the dark
    ones before them, or are too many for chance. So a bump in the noise is passed over.
    """
    doubt = 1 + 4 / np.count_nonzero(values <= 0)  # a few dark bins may understate the noise
    sure = end_of_last_stretch(values > _SURE * doubt * noise)
    excess = np.clip(values[sure + 1 :] / noise, 0, 2 * _FAINT) - _FAINT
    gathered = np.cumsum(np.append(0.0, excess))
    gathered -= np.minimum(np.minimum.accumulate(gathered) + _FAINT_AREA, 0)
    gathered[0] = 2 * _FAINT * (sure < 0)  # a dead shot's first bin or two make no signal
    return sure + int(gathered.argmax())
