"""Making spreads and intervals mean what they say, from runs that the members never saw."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from surrogate.arrays import Array, Floats, namespace

LEVEL = 0.95
_ENOUGH_REPEATS = 20
# Disagreement is blind to holes. Allowing it more leaves the rejections to distance, which is not.
_DISAGREEMENT_ALLOWED = 2.0


@dataclass(frozen=True)
class HeldOut:
    """What the networks said about held-out runs, in standardised units."""

    residual: Floats  # [n, k]
    disagreement: Floats  # [n, k] variance among the members
    log_noise: Floats  # [n, k] the noise heads' mean
    censored: Array  # [n, k] below detection, and predicted so: nothing to learn from
    log_density: Floats  # [n]


def half_width(dof: Array, level: Array = LEVEL) -> Array:
    """Half a central interval of Student's t, in standard deviations."""
    from scipy.special import stdtrit

    return stdtrit(dof, 0.5 + level / 2) * np.sqrt((dof - 2) / dof)


def calibrated_noise(log_noise: Array, weights: Mapping[str, Array]) -> Array:
    """Run-to-run variance `[n, k]` from the noise heads, which are not trusted to extrapolate."""
    xp = namespace(log_noise)
    bounded = xp.minimum(xp.maximum(log_noise, weights["noise_low"]), weights["noise_high"])
    return xp.exp(2 * (weights["noise_offset"] + weights["noise_slope"] * bounded))


def distance_variance(novelty: Array, edge: Array) -> Array:
    """The epistemic variance that distance from the runs adds: next to none until their edge."""
    return edge * 2 * novelty**2 / (1 + novelty)


def fit_variances(
    residual: Floats, disagreement: Floats, log_noise: Floats, fixed: Floats, gain: float | None
) -> tuple[float, float, float, float]:
    """The noise's offset and slope, the disagreement's gain, and the tails' degrees of freedom.

    They maximise a Student-t likelihood of one outcome's `[n]` residuals, with weak priors that
    hold when the runs are few. `fixed` is variance that is not to be rescaled.
    """
    from scipy.optimize import minimize
    from scipy.special import gammaln

    centre = float(log_noise.mean()) if len(residual) else 0.0
    typical = float(np.log(np.sqrt(np.mean(residual**2)) + 1e-4)) if len(residual) else 0.0

    def cost(guess: Floats) -> float:
        level, slope, log_gain, log_excess = guess
        dof = 2 + np.exp(log_excess)
        noise = np.exp(2 * (level + slope * (log_noise - centre)))
        scatter = (noise + np.exp(log_gain) * disagreement + fixed) * (dof - 2)
        each = 0.5 * np.log(scatter) + (dof + 1) / 2 * np.log1p(residual**2 / scatter)
        normaliser = len(residual) * (gammaln(dof / 2) - gammaln((dof + 1) / 2))
        away = (guess - (typical, 0.7, 0.7, 1.6)) / (1.5, 0.3, 0.5, 0.8)
        return float(each.sum() + normaliser + 0.5 * away @ away)

    gains = (-1.0, 3.0) if gain is None else (np.log(gain),) * 2
    bounds = [(-7.0, 2.0), (0.0, 1.5), gains, (0.4, 4.0)]
    level, slope, log_gain, log_excess = minimize(
        cost, [np.clip(typical, -7, 2), 0.7, np.clip(0, *gains), 1.6], bounds=bounds
    ).x
    return level - slope * centre, slope, float(np.exp(log_gain)), 2 + float(np.exp(log_excess))


def noise_share(values: Floats, groups: Array, noise_sd: Floats) -> float:
    """How much of the fitted noise variance the repeats of a setting really show.

    The rest is structure that the networks miss, which more runs could resolve. All arguments are
    `[n]`, for one outcome. With under `_ENOUGH_REPEATS` repeated settings the answer is one.
    """
    from scipy.special import digamma

    scatter = pd.Series(values / noise_sd).groupby(groups).agg(["var", "count"])
    scatter = scatter[scatter["var"] > 1e-8]
    if len(scatter) < _ENOUGH_REPEATS:
        return 1.0
    half = (scatter["count"] - 1) / 2
    unbiased = np.log(scatter["var"]) - digamma(half) + np.log(half)
    return min(float(np.exp(np.average(unbiased, weights=half))), 1.0)


def upper_quantile(values: Floats, share_above: float, log_density: Floats) -> float:
    """The value that a share of in-domain settings exceed at most, with 95% confidence.

    It holds both for settings drawn like the runs and for settings spread evenly over the region
    that they cover, so that a thinly sampled part of the domain does not take all the rejections.
    """
    density = np.exp(log_density.astype(np.float64))
    by_volume = density / (density**2 + 0.05**2)  # 1 / density, but nothing for stray runs
    bounds = []
    for weights in (np.ones(len(values)), by_volume):
        count = weights.sum() ** 2 / (weights**2).sum()
        level = 1 - share_above + 1.64 * np.sqrt(share_above * (1 - share_above) / count)
        bounds.append(np.quantile(values, min(level, 1), weights=weights, method="inverted_cdf"))
    return float(max(bounds))


def sparsest_density(log_density: Floats, rejected_share: float) -> float:
    """The log density below which a setting counts as outside the data."""
    return -upper_quantile(-log_density, 0.7 * rejected_share, log_density)


def gate_spread(
    disagreement: Array, noise: Array, novelty: Array, weights: Mapping[str, Array]
) -> Array:
    """The `[n]` spread that the gate judges: about 1 at the edge of what held-out runs show.

    Disagreement counts against the local noise, or the gate would shut wherever runs scatter most,
    which is where the cutoffs are highest.
    """
    return ((disagreement / (noise * weights["tolerance"])).mean(1) + novelty) ** 0.5


def calibrate(held: HeldOut, novelty: Floats, rejected_share: float) -> dict[str, Floats]:
    """The constants, one for each outcome, that turn the networks' outputs into variances."""
    columns = []
    for k in range(held.residual.shape[1]):
        kept = ~held.censored[:, k]
        sample = held.residual[kept, k], held.disagreement[kept, k], held.log_noise[kept, k]
        gain = fit_variances(*sample, np.zeros(kept.sum()), None)[2]
        edge = gain * np.quantile(held.disagreement[:, k], 0.95) + 1e-8
        # Where the runs end, the doubt is at least the model's typical error.
        edge = max(edge, 2.2 * np.median(held.residual[:, k] ** 2))
        offset, slope, _, dof = fit_variances(*sample, distance_variance(novelty[kept], edge), gain)
        low, high = np.quantile(held.log_noise[:, k], (0.005, 0.995))
        columns.append((offset, slope, low, high, gain, edge, dof))
    names = ("noise_offset", "noise_slope", "noise_low", "noise_high", "gain", "edge", "dof")
    weights = dict(zip(names, np.array(columns, np.float32).T.copy(), strict=True))
    noise = calibrated_noise(held.log_noise, weights)
    tolerance = [
        upper_quantile(ratio, 0.5 * rejected_share, held.log_density) + 1e-12
        for ratio in (held.disagreement / noise).T
    ]
    weights["tolerance"] = _DISAGREEMENT_ALLOWED * np.array(tolerance, np.float32)
    spread = gate_spread(held.disagreement, noise, novelty, weights)
    threshold = upper_quantile(spread, rejected_share, held.log_density)
    # A few stray held-out runs must not open the gate to settings far beyond the domain.
    weights["threshold"] = np.array([min(threshold, 1.8)], np.float32)
    return weights
