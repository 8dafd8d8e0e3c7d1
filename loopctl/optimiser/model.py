"""One outcome's model: a feature map, and a Gaussian over its weights."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from loopctl.optimiser.compiled import (
    downdate,
    gain_and_variance,
    grown,
    squared_exponential,
    whitener_with,
)
from loopctl.optimiser.hyper import (
    Hyper,
    Structure,
    as_of_now,
    blur_covariance,
    pool_noise,
    shot_noise,
    travel_rows,
    weight_prior,
)
from loopctl.optimiser.noise import OUTLIER_SIGMAS, weigh
from loopctl.optimiser.pools import Pools
from loopctl.optimiser.space import Floats

MAX_ANCHORS = 256
_PLANNED_ANCHORS = 208  # the rest are for the shots that follow
_RECENT_SHOTS = 40
_ZERO = np.zeros(1)
_CHEAP_ANCHORS = 64


def _negligible(anchors: int) -> float:
    """The share of a shot's noise variance that is not worth one more anchor."""
    return 0.001 if anchors <= _CHEAP_ANCHORS else 0.05


class Weighed(NamedTuple):
    """Pools as the model takes them: after outliers and bounds, in its own units."""

    value: Floats
    extra_noise: Floats


class OutcomeModel:
    """Weights on the linear features, then on the residual's features.

    The residual is a Gaussian process, and its features are the rows of a Cholesky factor at the
    *anchors*. A shot that the anchors do not explain becomes one, so the model is the exact
    process until `MAX_ANCHORS`, in any dimension. What they leave over counts as noise.
    """

    def __init__(self, structure: Structure, hyper: Hyper, terms: dict[str, Floats]) -> None:
        self.structure, self.hyper = structure, hyper
        self.values = hyper.arrays()
        self.prior = weight_prior(self.values, terms)
        self.drift_per_shot: Floats = self.prior.drift / hyper.drift_span
        self.amplitude = math.exp(self.values["log_amplitude"][0])
        self._lengths = np.exp(self.values["log_length"])[structure.space.owners]
        self._anchors = np.empty((0, len(self._lengths)))
        self._whitener = np.empty((0, 0))
        self.mean: Floats = self.prior.mean.copy()
        self.covariance: Floats = np.diag(self.prior.variance)
        self.recent_surprise = 1.0  # the mean square of the latest shots' errors, in sigmas

    def places(self, points: Floats) -> Floats:
        places: Floats = (self.structure.space.coordinates(points) - 0.5) / self._lengths
        return places

    def kernel(self, left: Floats, right: Floats) -> Floats:
        """The residual's prior covariance between places."""
        return squared_exponential(left, right, self.amplitude**2)

    def rows(self, linear_rows: Floats, places: Floats) -> Floats:
        """`[n, features]`."""
        residual = self.kernel(places, self._anchors) @ self._whitener.T
        return np.concatenate([linear_rows, residual], 1)

    def unexplained(self, rows: Floats) -> Floats:
        """The residual's variance that the features leave out."""
        residual = rows[..., self.structure.size :]
        unexplained: Floats = self.amplitude**2 - np.vecdot(residual, residual)
        return np.maximum(unexplained, 0)

    def variance(self, rows: Floats) -> Floats:
        known = np.einsum("ij,ij->i", rows @ self.covariance, rows)
        variance: Floats = np.maximum(known, 0) + self.unexplained(rows)
        return variance

    def noise(self, points: Floats) -> Floats:
        noise: Floats = shot_noise(self.values, self.structure.noise_rows(points))
        return noise

    @property
    def widening(self) -> float:
        """The factor on one shot's interval while the machine scatters more than it used to."""
        return math.sqrt(max(self.recent_surprise, 1))

    def standardise(self, values: Floats) -> Floats:
        return (values - self.hyper.centre) / self.hyper.scale

    def condition_on_pools(
        self, pools: Pools, linear_rows: Floats, now: int, *, outliers: bool = True
    ) -> Weighed:
        """Set the belief at result number `now`. Each pool is weighed against all the others."""
        value = self.standardise(pools.value)
        if not len(pools):
            return Weighed(value, value)
        noise = pool_noise(self.values, self.noise(pools.points), pools.count, pools.width)
        travelled = travel_rows((now - pools.clock) / self.hyper.drift_span)
        coordinates = self.structure.space.coordinates(pools.points)
        places = (as_of_now(self.values, coordinates, travelled) - 0.5) / self._lengths
        self._choose_anchors(places, noise)
        rows = self.rows(linear_rows, places)
        mean = np.pad(self.prior.mean, (0, len(self._anchors)))
        variance = np.pad(self.prior.variance, (0, len(self._anchors)), constant_values=1)
        shared = (rows * variance) @ rows.T + np.diag(self.unexplained(rows))
        shared += blur_covariance(pools.width)
        # Seen from now, the weights wander off into the past.
        for when, rate in (
            (now - pools.clock, self.drift_per_shot),
            (pools.earlier, self.prior.between_campaigns),
        ):
            if rate.any() and when.any():
                shared += np.minimum.outer(when, when) * ((linear_rows * rate) @ linear_rows.T)
        taken, taken_noise = value, noise
        for rounds_left in range(3, -1, -1):
            factor = cholesky(shared + np.diag(taken_noise), lower=True, check_finite=False)
            inverse = lapack.dtrtri(factor, lower=1)[0]
            whitened = inverse @ (taken - rows @ mean)
            if not rounds_left:
                break
            precision = np.einsum("ij,ij->j", inverse, inverse)
            others_mean = taken - (whitened @ inverse) / precision
            others_variance = np.maximum(1 / precision - taken_noise, 0)
            # If most shots surprise, the noise level is wrong and they are no outliers.
            sigmas = np.abs(value - others_mean) / np.sqrt(others_variance + noise)
            tolerance = max(1.48 * float(np.median(sigmas)), 1)
            if not outliers or self.structure.is_success:
                tolerance = math.inf
            new = weigh(value, pools.side, others_mean, others_variance, noise, tolerance)
            if not pools.side.any() and np.allclose(new[1], taken_noise, rtol=0.2, atol=0):
                break
            taken, taken_noise = new
        projection = inverse @ (rows * variance)
        self.mean = mean + whitened @ projection
        self.covariance = np.diag(variance) - projection.T @ projection
        return Weighed(taken, np.maximum(taken_noise - noise, 0))

    def _choose_anchors(self, places: Floats, noise: Floats) -> None:
        """A pivoted Cholesky factorisation: next is the pool that is worst explained."""
        kernel = self.kernel(places, places)
        left = np.full(len(places), self.amplitude**2)
        stake = 1 / np.maximum(noise, 1e-5 * self.amplitude**2)
        factor = np.zeros((min(len(places), _PLANNED_ANCHORS), len(places)))
        chosen: list[int] = []
        for count in range(len(factor)):
            worst = int((left * stake).argmax())
            if left[worst] * stake[worst] < _negligible(count):
                break
            column = kernel[worst] - factor[:count, worst] @ factor[:count]
            factor[count] = column / math.sqrt(left[worst])
            left -= factor[count] ** 2
            chosen.append(worst)
        self._anchors = places[chosen]
        lower = np.tril(factor[: len(chosen), chosen].T)
        inverse = lapack.dtrtri(lower, lower=1)[0] if chosen else lower
        self._whitener = np.ascontiguousarray(inverse)

    def wants_anchor(self, unexplained: float, noise: float) -> bool:
        enough = max(_negligible(len(self._anchors)) * noise, 1e-5 * self.amplitude**2)
        return unexplained > enough and len(self._anchors) < MAX_ANCHORS

    def add_anchor(self, row: Floats, place: Floats, unexplained: float) -> Floats:
        """Add a feature for what is unexplained at a place, and return the place's new row."""
        root = math.sqrt(unexplained)
        self._whitener = whitener_with(self._whitener, row[self.structure.size :], root)
        self._anchors = np.concatenate([self._anchors, place[None]])
        self.mean, self.covariance = np.concatenate([self.mean, _ZERO]), grown(self.covariance, 1.0)
        return np.concatenate([row, [root]])

    def condition(
        self, row: Floats, unexplained: float, noise: float, value: float, side: float
    ) -> tuple[Floats, float, float]:
        """The rank-one update for one shot. Returns the gain, its divisor and the surprise."""
        gain, variance = gain_and_variance(self.covariance, row)
        mean, variance = float(row @ self.mean), variance + unexplained
        surprise = (value - mean) ** 2 / (variance + noise)
        surprising = surprise > OUTLIER_SIGMAS**2
        if not side:
            change = min(surprise, OUTLIER_SIGMAS**2) - self.recent_surprise
            self.recent_surprise += change / _RECENT_SHOTS
        if side or (surprising and not self.structure.is_success):
            shot = np.array([value, side, mean, variance, noise])
            value, noise = map(float, weigh(shot[0], shot[1], shot[2], shot[3], shot[4]))
        total = variance + noise
        self.mean += gain * ((value - mean) / total)
        downdate(self.covariance, gain, total)
        return gain, total, value - mean
