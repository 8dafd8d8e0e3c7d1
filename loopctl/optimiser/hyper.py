"""An outcome's hyperparameters: what is expected of them, and what they mean for the weights.

An outcome is modelled as `centre + scale * (linear features @ weights + residual)`. The linear
features are: 1, a tilt and four bends for each ordered knob, and, with a prior: its mean, the
gate's doubt, the mean times the doubt, the members' deviations, and the mean's slopes.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from loopctl.optimiser.prior import Alignment, Layout
from loopctl.optimiser.space import Floats, Indices, Space
from surrogate.arrays import Array, namespace

_VARYING_NOISE_NEEDS_SHOTS = 30
# Together the bends are a smooth random curve along a knob, with a lengthscale of 0.3.
_BEND_FREQUENCIES = np.arange(1, 5) * np.pi / 1.5
_BEND_SDS = np.exp(-((0.3 * _BEND_FREQUENCIES) ** 2) / 4)
_CURVATURE = 3.0
_SHIFT_SD = 0.1  # of a knob's range


class Hyper(BaseModel):
    """Units that make an outcome of order one, and the fitted values in those units."""

    centre: float = 0.0
    scale: float = 1.0
    prior_centre: float = 0.0
    prior_gain: float = 1.0
    drift_span: float = 1.0  # the drift is given as the wander over this many shots
    values: dict[str, tuple[float, ...]] = {}

    def arrays(self) -> dict[str, Floats]:
        return {name: np.array(value) for name, value in self.values.items()}


class Expectation(NamedTuple):
    """The heavy-tailed prior of a hyperparameter, and its limits."""

    centre: Floats
    width: Floats
    low: Floats
    high: Floats


class WeightPrior(NamedTuple):
    """The linear weights before any shot. Each is `[features]`."""

    mean: Array
    variance: Array
    drift: Array  # variance gained over `drift_span` shots
    between_campaigns: Array  # variance between an earlier campaign and this one


class Structure:
    """Which linear features an outcome has."""

    def __init__(self, space: Space, layout: Layout | None, *, is_success: bool = False) -> None:
        self.space, self.layout, self.is_success = space, layout, is_success
        self.tilts = slice(1, 1 + len(space.ordered))
        self.bends = slice(self.tilts.stop, self.tilts.stop + len(_BEND_SDS) * len(space.ordered))
        self.size = self.trust = self.bends.stop
        self.members = self.slopes = slice(self.size, self.size)
        if layout:
            self.members = slice(self.trust + 3, self.trust + 3 + layout.members)
            self.slopes = slice(self.members.stop, self.members.stop + len(layout.slopes))
            self.size = self.slopes.stop

    @property
    def _drifting(self) -> Indices:
        return np.asarray(np.r_[self.tilts, self.slopes], np.intp)

    def _vector(self, *entries: tuple[int | slice, float | Floats]) -> Floats:
        vector = np.zeros(self.size)
        for place, value in entries:
            vector[place] = value
        return vector

    def linear_rows(self, hyper: Hyper, points: Floats, prior_rows: Floats | None) -> Floats:
        """`[n, size]`."""
        rows = np.empty((len(points), self.size))
        rows[:, 0] = 1
        self.fill_knob_columns(rows, points)
        if prior_rows is not None:
            gain = hyper.prior_gain / hyper.scale
            rows[:, self.trust] = mean = (prior_rows[:, 0] - hyper.prior_centre) * gain
            rows[:, self.trust + 1] = doubt = prior_rows[:, 1]
            rows[:, self.trust + 2] = doubt * mean
            rows[:, self.members.start :] = prior_rows[:, 2:] * gain
        return rows

    def fill_knob_columns(self, rows: Floats, points: Floats) -> None:
        """The tilts and bends. Each depends on one knob, so every shot teaches all of them."""
        knobs = points[:, self.space.ordered]
        rows[:, self.tilts] = knobs - 0.5
        phases = np.clip(knobs + 0.25, 0, 1.5)[:, :, None] * _BEND_FREQUENCIES
        rows[:, self.bends] = (np.sin(phases) * _BEND_SDS).reshape(rows[:, self.bends].shape)

    def noise_rows(self, points: Floats) -> Floats:
        """The features in which the log of the noise is linear."""
        centred = np.clip(2 * points[:, self.space.ordered] - 1, -1, 1)
        return np.concatenate([centred, centred**2 - 1 / 3], 1)

    def expectations(
        self, shots: float, drifts: bool, swept: Collection[int] = ()
    ) -> dict[str, Expectation]:
        """Varying noise is held at zero until enough shots could show it.

        Nothing drifts along a knob in `swept`.
        """

        def expect(size: int, *numbers: float | Floats) -> Expectation:
            return Expectation(*(np.zeros(size) + number for number in numbers))

        def expect_log(size: int, median: float, width: float, *limits: float) -> Expectation:
            return expect(size, math.log(median), width, *map(math.log, limits))

        size = self.space.size
        reach = 1.5 * (shots >= _VARYING_NOISE_NEEDS_SHOTS and not self.is_success)
        movers = len(self._drifting)
        space = self.space
        movable = [
            i in space.ordered and i < space.knob_count and i not in swept for i in space.owners
        ]
        travels = 2.0 * drifts * np.tile(movable, 2)
        most_shares = np.full(movers, 4.0 * drifts)
        most_shares[np.flatnonzero([i in swept for i in space.ordered])] *= -1  # held at the least
        expected = {
            "log_length": expect_log(size, 0.22 * math.sqrt(size), 0.7, 0.03, 30),
            "log_amplitude": expect_log(1, 1.0, 0.5, 0.01, 20),
            "log_bends": expect_log(len(space.ordered), 0.2, 0.7, 0.003, 10),
            "log_noise": expect_log(1, 0.15, 1.2, 0.002, 5),
            "log_blur": expect_log(1, 1.0, 1.0, 0.01, 100),
            "noise_slopes": expect(2 * len(self.space.ordered), 0, 0.12, -reach, reach),
            "drift": expect(1, 0, 0.05, 0, 5 * drifts),
            "travel": expect(2 * len(self.space.owners), 0, 0.06, -travels, travels),
            # Drift shows first in the level. Its cause is then looked for along every knob.
            "log_drift_shares": expect(movers, 0, 0.8, -4 * drifts, most_shares),
        }
        if self.is_success:
            expected["log_amplitude"] = expect_log(1, 0.5, 1.0, 0.02, 2)
            expected["log_bends"] = expect_log(len(space.ordered), 0.01, 1, 0.01, 0.01)
            expected["log_noise"] = expect_log(1, 0.3, 0.7, 0.15, 2)
        if self.layout:
            expected |= {
                "log_length": expect_log(size, 0.32 * math.sqrt(size), 0.7, 0.03, 30),
                "log_amplitude": expect_log(1, 0.22, 0.6, 0.01, 20),
                "log_bends": expect_log(len(space.ordered), 0.25, 0.6, 0.003, 10),
                "log_noise": expect_log(1, 0.12, 0.8, 0.002, 5),
                "trust": expect(1, 1, 0.25, 0, 3),
                "log_members": expect_log(1, 1.0, 0.4, 0.1, 10),
                "log_shift": expect_log(1, 1.0, 0.4, 0.1, 5),
            }
        return expected

    def expected_values(self) -> dict[str, tuple[float, ...]]:
        """The hyperparameters before any fit."""
        return {key: tuple(each.centre) for key, each in self.expectations(0, drifts=False).items()}

    def weight_terms(self, alignment: Alignment, without: frozenset[str]) -> dict[str, Floats]:
        """The constants that `weight_prior` combines with the hyperparameters."""
        fixed = self._vector((0, 1.0), (self.tilts, 0.03**2))
        direction, slopes = self._vector(), self._vector()
        if self.layout and "mean" not in without:
            fixed[self.trust : self.members.start] = 0.25**2, 0.3**2, 0.5**2
            direction[self.trust] = 1
            # The prior is read at the shifted point, so "no shift" lies that far back.
            direction[self.slopes] = -np.array(alignment.shift)[list(self.layout.slopes)]
            slopes[self.slopes] = _SHIFT_SD**2
        bends = np.zeros((len(self.space.ordered), self.size))
        bends[:, self.bends] = np.repeat(np.eye(len(bends)), len(_BEND_SDS), axis=1)
        return {
            "fixed": fixed,
            "bends": bends,
            "direction": direction,
            "members": self._vector((self.members, "members" not in without)),
            "slopes": slopes,
            "shares": np.eye(self.size)[self._drifting],
            "trust": self._vector((slice(self.trust, self.trust + 1), "mean" not in without)),
            "wander": self._vector(
                (0, 1.0), (self.tilts, 1 if self.layout else 3), (self.slopes, 1.0)
            ),
            "between": self._vector((0, 1.0), (self.tilts, 0.05**2), (self.slopes, 0.05**2)),
        }


def weight_prior(values: Mapping[str, Array], terms: Mapping[str, Array]) -> WeightPrior:
    """On arrays for the shot loop, and on tensors for the fit."""
    mean, variance = terms["direction"], terms["fixed"]
    exp = namespace(mean).exp
    variance = variance + exp(2 * values["log_bends"]) @ terms["bends"]
    if "trust" in values:
        # The more the prior misses, the less sure is the trust in it.
        variance = variance + exp(2 * values["log_amplitude"]) * terms["trust"]
        mean = values["trust"] * mean
        variance = variance + values["trust"] ** 2 * (
            exp(2 * values["log_members"]) * terms["members"]
            + exp(2 * values["log_shift"]) * terms["slopes"]
        )
    drift = values["drift"] * terms["wander"] * exp(values["log_drift_shares"] @ terms["shares"])
    return WeightPrior(mean, variance, drift**2, terms["between"])


def travel_rows(age: Floats) -> Floats:
    """`[n, 2]`: how much of a steady move, and of a recent one, came after shots of these ages."""
    return np.column_stack([age, 1 - np.exp(-4 * age)])


def as_of_now(values: Mapping[str, Array], coordinates: Array, travelled: Array) -> Array:
    """Drift carries the residual along the knobs, so an old shot now speaks for another place."""
    return coordinates + travelled @ values["travel"].reshape(2, -1)


def shot_noise(values: Mapping[str, Array], noise_rows: Array) -> Array:
    """One shot's noise variance at `[n]` points."""
    log_sd = values["log_noise"] + noise_rows @ values["noise_slopes"]
    return namespace(log_sd).exp(2 * log_sd) + 1e-6


def blur_covariance(width: Floats) -> Floats:
    """Around a peak, every wide pool's mean lies below the value at its centroid."""
    return np.outer(_CURVATURE * width, _CURVATURE * width)


def pool_noise(values: Mapping[str, Array], noise: Array, count: Array, width: Array) -> Array:
    """A pool's mean has less scatter than a shot, but it blurs the settings that it merges."""
    return noise / count + (namespace(noise).exp(values["log_blur"]) * width) ** 2 + 1e-8
