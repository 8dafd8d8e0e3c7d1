"""A trained ensemble's view of the search space: which of its candidates is worth running next."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr

from loopctl.learning.reduction import VarianceReduction
from loopctl.optimiser.space import Floats, Mask, Space, squared_distances
from loopctl.problem import Estimate, LearnGoal, Recommendation
from surrogate.covariance import EpistemicCovariance
from surrogate.ensemble import Ensemble

FEATURES = 256
ELBOW_ROOM = 2.0  # times the median squared gap to a run: where a candidate keeps half its worth
UNDETECTED_IMPORTANCE = 0.1
TOP_SHARE = 0.1
TOP_IMPORTANCE = 10.0  # of a setting that is surely in the top share, over the others
# A model of few runs is worst at its highest values, which lie at the edges. There they count more.
FEW_RUNS, LARGEST_EARLY_BOOST = 64, 5.0


@dataclass(frozen=True)
class Tried:
    """The runs so far: `[n, d]` settings, whether each gave a result, and its core-seconds."""

    settings: Floats
    succeeded: Mask
    cost_s: Floats


class Survey:
    """Scores `[m, d]` candidates, which also stand for the space over which variance is summed."""

    def __init__(
        self,
        ensemble: Ensemble,
        goal: LearnGoal,
        outputs: tuple[str, ...],
        space: Space,
        candidates: Floats,
        tried: Tried,
    ) -> None:
        self.ensemble = ensemble
        self.candidates = candidates
        self._space = space
        self._columns = {name: ensemble.outputs.index(name) for name in outputs}
        self._belief = ensemble.belief(self._inputs(candidates))
        self._shot_ends = [ensemble.in_units(end) for end in ensemble.interval(self._belief)]
        self._means = ensemble.in_units(self._belief.mean)
        # The noise head also holds what the networks cannot fit yet. Taken point by point, it would
        # keep runs away from just those places.
        self._usual_noise = np.median(self._belief.noise_sd, 0)
        self._favoured = goal.favour_high or outputs[0]

        points, tried_points = space.to_points(candidates), space.to_points(tried.settings)
        chance = _chance_of_success(points, tried_points, tried.succeeded)
        importance = chance.copy()
        if goal.favour_high:
            boost = min(1 + (FEW_RUNS / len(ensemble.runs())) ** 2, LARGEST_EARLY_BOOST)
            importance *= 1 + boost * TOP_IMPORTANCE * self._chance_of_top(goal.favour_high)
        self._worth = chance
        if goal.per_cost:
            self._worth = chance / _expected_cost(points, tried_points, tried.cost_s)

        self._covariances = [EpistemicCovariance(ensemble, name, FEATURES) for name in outputs]
        self._reductions = [
            VarianceReduction(features, noise_sd, importance * self._detection_weight(name))
            for name, (features, noise_sd) in zip(outputs, self._describe(candidates), strict=True)
        ]
        self._open = np.ones(len(candidates), bool)

        unit = ensemble.input_map.to_unit(self._inputs(candidates))
        self._sides = np.where(np.ptp(unit, axis=0) > 0, np.ptp(unit, axis=0), 1.0)
        self._places = unit / self._sides
        trained = ensemble.runs()[list(ensemble.inputs)].to_numpy()
        self._gaps_to_trained = self._squared_gaps(trained)
        self._gaps = self._gaps_to_trained
        self._usual_gap = ELBOW_ROOM * np.median(self._gaps) + 1e-12
        self._counted: list[Floats] = []

    def _squared_gaps(self, x: Floats) -> Floats:
        """`[m]`: from each candidate to the nearest of these `[n, inputs]` runs."""
        places = self.ensemble.input_map.to_unit(x) / self._sides
        gaps: Floats = KDTree(places).query(self._places)[0] ** 2
        return gaps

    def _inputs(self, settings: Floats) -> Floats:
        columns = self._space.columns(settings)
        inputs = [np.broadcast_to(columns[name], len(settings)) for name in self.ensemble.inputs]
        return np.column_stack(inputs)

    def _describe(self, settings: Floats) -> list[tuple[Floats, Floats]]:
        """The features and the noise of each output at `settings`."""
        x = self._inputs(settings)
        return [
            (covariance.features(x).astype(np.float64), np.full(len(x), self._usual_noise[column]))
            for covariance, column in zip(self._covariances, self._columns.values(), strict=True)
        ]

    def _detection_weight(self, name: str) -> Floats:
        """Below its floor, doubt about an outcome matters only if it might be above after all."""
        undetected = self.ensemble.scales[name].log & (self._means[:, self._columns[name]] == 0)
        return np.where(undetected, UNDETECTED_IMPORTANCE, 1.0)

    def _chance_of_top(self, name: str) -> Floats:
        column = self.ensemble.outputs.index(name)
        mean = self._belief.mean[:, column]
        doubt = self._belief.total_sd[:, column]
        chance: Floats = ndtr((mean - np.quantile(mean, 1 - TOP_SHARE)) / doubt)
        return chance

    @property
    def open_share(self) -> float:
        """The share of the candidates that have not been taken."""
        return float(self._open.mean())

    def take(self) -> int:
        """The most useful open candidate, which from now on counts as run."""
        # What the networks fail to fit looks like noise to them, but a second run nearby repeats
        # it. Without this factor the runs pile up on a few points of high leverage.
        room = self._gaps / (self._gaps + self._usual_gap)
        score = self._worth * room * sum(reduction.gains() for reduction in self._reductions)
        # Once a small set of settings is used up, repeats with new seeds are what is left.
        index = int(np.argmax(np.where(self._open | ~self._open.any(), score, -1.0)))
        self._open[index] = False
        self._counted.append(self.candidates[index])
        self._gaps = np.minimum(
            self._gaps, squared_distances(self._places[[index]], self._places)[0]
        )
        for reduction in self._reductions:
            reduction.take(index)
        return index

    def add(self, settings: Floats) -> None:
        """Count runs at `[n, d]` settings that the ensemble was not trained on."""
        if len(settings):
            self.close(settings)
            self._counted.extend(settings)
            self._gaps = np.minimum(self._gaps, self._squared_gaps(self._inputs(settings)))
            for reduction, run in zip(self._reductions, self._describe(settings), strict=True):
                reduction.add(*run)

    def remove(self, setting: Floats) -> None:
        """Take back a run that was counted."""
        settings = setting[None]
        self._open |= self._matches(settings)
        del self._counted[int(np.argmax((np.array(self._counted) == setting).all(1)))]
        self._gaps = self._gaps_to_trained
        if self._counted:
            others = self._inputs(np.array(self._counted))
            self._gaps = np.minimum(self._gaps, self._squared_gaps(others))
        for reduction, run in zip(self._reductions, self._describe(settings), strict=True):
            reduction.remove(*run)

    def close(self, settings: Floats) -> None:
        """Never offer the candidates that equal one of these settings."""
        self._open &= ~self._matches(settings)

    def _matches(self, settings: Floats) -> Mask:
        rows = {row.tobytes() for row in settings}
        return np.array([candidate.tobytes() in rows for candidate in self.candidates])

    def spread(self, index: int) -> float:
        return float(self._belief.spread[index])

    def prediction(self, index: int) -> dict[str, Estimate]:
        """For one run at a candidate."""
        values = [self._means[index], *(end[index] for end in self._shot_ends)]
        return {
            name: Estimate(*(float(value[column]) for value in values))
            for name, column in self._columns.items()
        }

    def best(self) -> Recommendation:
        """The candidate with the highest favoured outcome, among those that the gate admits."""
        belief = self._belief
        admitted = belief.spread <= max(self.ensemble.gate.threshold, belief.spread.min())
        height = belief.mean[:, self._columns[self._favoured]]
        index = int(np.argmax(np.where(admitted, height, -np.inf)))
        ends = self.ensemble.interval(belief._replace(noise_sd=0.0))
        values = [self._means[index], *(self.ensemble.in_units(end[index]) for end in ends)]
        outcomes = {
            name: Estimate(*(float(value[column]) for value in values))
            for name, column in self._columns.items()
        }
        setting = self._space.setpoint(self.candidates[index])
        return Recommendation(setting, {self._favoured: outcomes[self._favoured]}, outcomes)


def _chance_of_success(points: Floats, tried: Floats, succeeded: Mask) -> Floats:
    """Falls off where the nearest failed run is nearer than the nearest good one."""
    if succeeded.all() or not succeeded.any():
        return np.ones(len(points))
    to_good, to_failed = (
        KDTree(tried[which]).query(points)[0] for which in (succeeded, ~succeeded)
    )
    chance: Floats = 1 / (1 + (to_good / (to_failed + 1e-6)) ** 8)
    return chance


def _expected_cost(points: Floats, tried: Floats, cost_s: Floats) -> Floats:
    """A ridge fit of log cost, quadratic in each knob. Only ratios of the result matter."""
    known = cost_s > 0
    if not known.any():
        return np.ones(len(points))
    terms, wanted = (np.hstack([p - 0.5, (p - 0.5) ** 2]) for p in (tried[known], points))
    centre = terms.mean(0)
    terms, log_cost = terms - centre, np.log(cost_s[known])
    slopes = np.linalg.solve(terms.T @ terms + 0.05 * np.eye(terms.shape[1]), terms.T @ log_cost)
    cost: Floats = np.exp((wanted - centre) @ slopes)
    return cost
