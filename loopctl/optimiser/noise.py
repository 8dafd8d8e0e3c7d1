"""How much each shot is believed: outliers, bounds and dead shots."""

import numpy as np
from scipy.special import log_ndtr

from loopctl.optimiser.space import Floats, Mask, squared_distances

OUTLIER_SIGMAS = 3.0
DEAD_SHARE = 0.15  # of the usual value at that setting
# A distance between points, and the share of shots within it that may be dim. At one setting any
# number may be. Farther out, many dim shots are a cliff.
_NEIGHBOURHOODS = ((0.03, 1.0), (0.12, 0.2))
_LIVE_WITNESSES = 3
NEIGHBOURS_IN_TIME = 512


def noise_inflation(sigmas: Floats) -> Floats:
    """The factor on a shot's noise variance: 1 unless it surprises by over three sigmas.

    Only the noise grows, so a surprise where the model was unsure is still believed.
    """
    return np.clip(np.abs(sigmas) / OUTLIER_SIGMAS, 1, 1e3) ** 4


def weigh(
    value: Floats,
    side: Floats,
    mean: Floats,
    variance: Floats,
    noise: Floats,
    tolerance: float = 1.0,
) -> tuple[Floats, Floats]:
    """The value and noise variance with which to condition on each shot.

    `mean` and `variance` are the belief without that shot. `side` is +1 where the true value is
    at least `value`, -1 where it is at most that, else 0. A bound becomes the Gaussian shot that
    moves the belief's mean and variance as the bound does (expectation propagation).
    """
    sigmas = (value - mean) / np.sqrt(variance + noise)
    surprise = np.where(side == 0, sigmas, np.maximum(side * sigmas, 0))
    noise = noise * noise_inflation(surprise / tolerance)
    total = variance + noise
    margin = np.clip(side * (mean - value) / np.sqrt(total), -30, 6)
    hazard = np.exp(-0.5 * margin**2 - log_ndtr(margin)) / np.sqrt(2 * np.pi)
    shrinkage = np.clip(hazard * (hazard + margin), 1e-6, 1)
    bound_value = mean + side * np.sqrt(total) / (hazard + margin)
    return np.where(side == 0, value, bound_value), np.where(
        side == 0, noise, total / shrinkage - variance
    )


def find_dead_shots(coordinates: Floats, values: Floats, first: int) -> Mask:
    """Shots near zero at a setting that otherwise gives a steady, much higher value.

    This needs no model, so it serves logs and resumed campaigns. `values` are in the user's units.
    Rows before `first` are only witnesses.
    """
    dead = np.zeros(len(values), bool)
    for start in range(first, len(values), NEIGHBOURS_IN_TIME):
        around = slice(max(start - NEIGHBOURS_IN_TIME, 0), start + 2 * NEIGHBOURS_IN_TIME)
        nearby = np.nan_to_num(values[around])
        block = values[start : start + NEIGHBOURS_IN_TIME]
        suspects = start + np.flatnonzero(np.abs(block) < DEAD_SHARE * nearby.max())
        if not len(suspects):
            continue
        distances = squared_distances(coordinates[suspects], coordinates[around])
        for radius, most_dim in _NEIGHBOURHOODS:
            dead[suspects] |= _dim_among_bright(
                values[suspects], nearby, distances < radius**2, most_dim
            )
    return dead[first:]


def _dim_among_bright(values: Floats, others: Floats, near: Mask, most_dim: float) -> Mask:
    brighter = near & (DEAD_SHARE * others > np.abs(values[:, None]))
    witnesses = brighter.sum(1)
    usual = (brighter @ others / np.maximum(witnesses, 1))[:, None]
    # A wide, unbroken scatter down to zero is noise.
    between = near & (others > DEAD_SHARE * usual) & (others < 0.4 * usual)
    dead: Mask = (witnesses >= _LIVE_WITNESSES) & (between.sum(1) <= 0.1 * witnesses)
    dead &= near.sum(1) - witnesses <= most_dim * near.sum(1)
    return dead
