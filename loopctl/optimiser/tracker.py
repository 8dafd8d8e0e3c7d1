"""Keeps one outcome's posterior up to date at every candidate, for a few products a shot."""

import math

import numpy as np

from loopctl.optimiser.compiled import (
    Singles,
    add_feature,
    condition_candidates,
    condition_covariances,
    covariances_with,
    downdate,
    gain_and_variance,
    grown,
    knowledge_gradient,
)
from loopctl.optimiser.model import OutcomeModel
from loopctl.optimiser.space import Floats, Indices

_SPARE_ROWS = 16
_DRIFT_EVERY = 8  # results
_NEARBY = 0.02  # a readback this close to its setpoint needs no new pass of the ensemble


class Tracker:
    """The candidates' features, with their mean and variance in the model's own units.

    The *expected* covariance and variance also count the pending shots. They do not depend on
    what those shots will measure, so they are known already.
    """

    def __init__(
        self, model: OutcomeModel, points: Floats, linear_rows: Floats, dtype: type
    ) -> None:
        self.model, self.points = model, points
        self._places = model.places(points)
        rows = model.rows(linear_rows, self._places)
        self._features: np.ndarray = np.ascontiguousarray(rows.T, dtype)
        self.mean: Floats = rows @ model.mean
        self.variance = model.variance(rows)
        self.noise = model.noise(points)
        self.drift: Floats = linear_rows**2 @ model.drift_per_shot
        self._drifts = bool(model.drift_per_shot.any())
        self._results_since_drift = 0
        self._expected: tuple[Floats, Floats] | None = None
        # The last rivals' expected covariances. Updating them is far cheaper than their product.
        self._rivals: tuple[Indices, Singles] | None = None

    @property
    def expected_variance(self) -> Floats:
        return self._expected[1] if self._expected else self.variance

    def extend(self, other: "Tracker") -> None:
        """Take on more candidates of the same model. Pending shots must be told again."""
        self._features = np.concatenate(
            [self._features[: len(self.model.mean)], other._features], 1
        )
        for name in ("points", "_places", "mean", "variance", "noise", "drift"):
            setattr(self, name, np.concatenate([getattr(self, name), getattr(other, name)]))
        self.forget_pending()

    def _row(self, index: int) -> Floats:
        return self._features[: len(self.model.mean), index].astype(float)

    @property
    def _covariance(self) -> Floats:
        return self._expected[0] if self._expected else self.model.covariance

    def untested_prior(self) -> Floats:
        """The prior's mean at each candidate, times the deviation of the trust in it."""
        structure = self.model.structure
        if not structure.layout:
            return np.zeros(len(self.mean))
        doubt = math.sqrt(abs(self.model.covariance[structure.trust, structure.trust]))
        return np.asarray(doubt * self._features[structure.trust], float)

    def variance_from(self, index: int, with_pending: bool) -> Floats:
        """Of every candidate's difference from one."""
        covariance, variance = self.model.covariance, self.variance
        if with_pending and self._expected:
            covariance, variance = self._expected
        weights = covariance @ self._row(index)
        shared = np.asarray(
            weights.astype(self._features.dtype) @ self._features[: len(weights)], float
        )
        shared[index] = variance[index]
        difference: Floats = variance + variance[index] - 2 * shared
        return difference

    def kernel_with(self, indices: Indices) -> Singles:
        """`[k, n]`: the residual's prior covariance with some candidates. No shot changes it."""
        return self.model.kernel(self._places[indices], self._places).astype(np.float32)

    def knowledge_gradient(
        self, indices: Indices, kernel: Singles, values: Floats, hidden: Floats | float = 0.0
    ) -> Floats:
        """How far a shot at each candidate may raise the best of the `values` at `indices`.

        `hidden` is variance that `kernel` holds beyond the residual's.
        """
        if self._rivals and self._rivals[0] is indices:
            shared = self._rivals[1]
        else:
            linear = self.model.structure.size
            shared = covariances_with(self._features, linear, self._covariance, indices, kernel)
            self._rivals = (indices, shared) if self._expected else None
        return knowledge_gradient(shared, values, self.expected_variance + hidden, self.noise)

    def _anchored(self, row: Floats, place: Floats, noise: float) -> tuple[Floats, float]:
        """A shot's row and what it leaves unexplained, after adding an anchor if one is due."""
        model = self.model
        unexplained = float(model.unexplained(row))
        if not model.wants_anchor(unexplained, noise):
            return row, unexplained
        if len(row) == len(self._features):
            spare = np.zeros((_SPARE_ROWS, len(self.mean)), self._features.dtype)
            self._features = np.concatenate([self._features, spare])
        kernel = model.kernel(place[None], self._places)[0]
        add_feature(self._features, model.structure.size, row, kernel, math.sqrt(unexplained))
        if self._expected:
            self._expected = grown(self._expected[0], 1.0), self._expected[1]
        return model.add_anchor(row, place, unexplained), 0.0

    def expect(self, index: int) -> None:
        """Count a pending shot at a candidate."""
        noise = float(self.noise[index])
        row, unexplained = self._anchored(self._row(index), self._places[index], noise)
        if not self._expected:
            self._expected = self.model.covariance.copy(), self.variance.copy()
        self._shrink_expected(row, unexplained + noise)

    def _shrink_expected(self, row: Floats, noise: float) -> None:
        assert self._expected
        covariance, variance = self._expected
        gain, known = gain_and_variance(covariance, row)
        total = known + noise
        shared = condition_candidates(self._features, gain, total, 0.0, self.mean, variance)
        downdate(covariance, gain, total)
        if self._rivals:
            condition_covariances(self._rivals[1], self._rivals[0], shared, total)

    def forget_pending(self) -> None:
        self._expected = self._rivals = None

    def linear_row_near(self, index: int, point: Floats) -> Floats | None:
        """The linear features at a readback close to a candidate, by the prior's slopes."""
        structure, move = self.model.structure, point - self.points[index]
        if np.abs(move).max() > _NEARBY:
            return None
        row = self._row(index)[: structure.size]
        structure.fill_knob_columns(row[None], point[None])
        if structure.layout:
            row[structure.trust] += (
                row[structure.slopes] @ np.append(move, 0)[list(structure.layout.slopes)]
            )
        return row

    def observe_candidate(self, index: int, value: float, side: float, expected: bool) -> None:
        """Condition on a shot. `expected` says whether it was counted as pending."""
        noise = float(self.noise[index])
        self._observe(self._row(index), self._places[index], noise, value, side, expected)

    def observe_point(
        self, point: Floats, linear_row: Floats, value: float, side: float, expected: bool
    ) -> None:
        place = self.model.places(point[None])
        row, noise = self.model.rows(linear_row[None], place)[0], self.model.noise(point[None])[0]
        self._observe(row, place[0], float(noise), value, side, expected)

    def _observe(
        self, row: Floats, place: Floats, noise: float, value: float, side: float, expected: bool
    ) -> None:
        hyper = self.model.hyper
        row, unexplained = self._anchored(row, place, noise)
        value = (value - hyper.centre) / hyper.scale
        gain, total, surprise = self.model.condition(row, unexplained, noise, value, side)
        condition_candidates(self._features, gain, total, surprise, self.mean, self.variance)
        if self._expected and not expected:
            self._shrink_expected(row, unexplained + noise)

    def tick(self) -> None:
        """Let one result's worth of time pass: drift is process noise on the weights."""
        self._results_since_drift += 1
        if not self._drifts or self._results_since_drift < _DRIFT_EVERY:
            return
        self._results_since_drift, self._rivals = 0, None
        linear = np.arange(self.model.structure.size)
        beliefs = [(self.model.covariance, self.variance), self._expected]
        for covariance, variance in filter(None, beliefs):
            covariance[linear, linear] += _DRIFT_EVERY * self.model.drift_per_shot
            variance += _DRIFT_EVERY * self.drift
