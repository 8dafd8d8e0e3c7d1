"""The figures by which predictions are judged. Each is defined here, once."""

import numpy as np

from surrogate.arrays import Floats
from surrogate.calibration import half_width

NOMINAL_LEVELS = np.linspace(0.05, 0.95, 19)


def r_squared(truth: Floats, predicted: Floats) -> float:
    """The share of the truth's variance that the prediction explains."""
    if not len(truth) or np.ptp(truth) == 0:  # the variance would be rounding dust
        return np.nan
    return float(1 - np.mean((truth - predicted) ** 2) / np.var(truth))


def row_r_squared(truth: Floats, predicted: Floats, counted: Floats) -> Floats:
    """R2 of each of `[n, e]` curves, over the points that the mask `counted` picks."""
    count = np.maximum(counted.sum(1, keepdims=True), 1)
    mean = (truth * counted).sum(1, keepdims=True) / count
    variance = ((truth - mean) ** 2 * counted).sum(1)
    error = ((truth - predicted) ** 2 * counted).sum(1)
    return np.asarray(1 - error / np.where(variance > 0, variance, np.nan))


def median_relative_error(truth: Floats, predicted: Floats) -> float:
    """Over the rows whose truth is not zero."""
    kept = truth != 0
    return float(np.median(np.abs(predicted[kept] / truth[kept] - 1))) if kept.any() else np.nan


def wasserstein_mev(energy_mev: Floats, first: Floats, second: Floats) -> Floats:
    """The earth mover's distance between `[n, e]` spectra, each normalised to one proton."""
    step = np.gradient(energy_mev)
    shares = [np.cumsum(spectrum * step, 1) for spectrum in (first, second)]
    below, other = (share / np.maximum(share[:, -1:], 1e-300) for share in shares)
    return np.asarray(np.abs(below - other) @ step)


def coverages(scores: Floats, dof: float) -> Floats:
    """The share of errors, given in standard deviations, inside each of `NOMINAL_LEVELS`."""
    inside = np.searchsorted(np.sort(np.abs(scores)), half_width(dof, NOMINAL_LEVELS), "right")
    return np.asarray(inside / len(scores) if len(scores) else inside * np.nan)


def calibration_error(scores: Floats, dof: float) -> float:
    """The mean gap between the stated and the observed coverage."""
    return float(np.abs(coverages(scores, dof) - NOMINAL_LEVELS).mean())


def binomial_interval(count: int, chance: float) -> tuple[float, float]:
    """The range that holds the observed share 95% of the time, if `chance` is the true one."""
    from scipy.stats import binom

    low, high = binom.interval(0.95, count, chance)
    return float(low / count), float(high / count)
