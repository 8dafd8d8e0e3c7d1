"""Settings with their cached posterior and their standing with the gate."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from loopctl.optimiser.history import SUCCESS
from loopctl.optimiser.model import OutcomeModel
from loopctl.optimiser.pools import Pools
from loopctl.optimiser.prior import Alignment
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats, Mask, squared_distances
from loopctl.optimiser.tracker import Tracker

_EARLY_BOLDNESS, _LATE_BOLDNESS = 2.0, 1.0
_BOLD_SHOTS = 200
SUPPORT_RADIUS = 0.05  # distance between points


@dataclass
class Knowledge:
    """The models of all outcomes, and where the shots behind them were fired."""

    models: dict[str, OutcomeModel]
    alignment: Alignment
    measured: Pools  # of the first goal's outcome
    suspects: Floats  # points whose one shot is too surprising to be believed
    reads_jitter: bool

    @cached_property
    def boldness(self) -> float:
        """The factor on the uncertainty when weighing a shot's worth.

        Early shots are for finding the optimum, and a fitted model is too sure of itself. Later
        ones are the product.
        """
        return _LATE_BOLDNESS + (_EARLY_BOLDNESS - _LATE_BOLDNESS) / (
            1 + float(self.measured.count.sum() / _BOLD_SHOTS) ** 2
        )

    def linear_rows(self, scene: Scene, points: Floats) -> dict[str, Floats]:
        prior_rows = scene.prior_rows(points, self.alignment)
        return {
            name: model.structure.linear_rows(model.hyper, points, prior_rows.get(name))
            for name, model in self.models.items()
        }


class Outlook:
    """The posterior at `[n, size]` settings, on each outcome's scale."""

    def __init__(
        self, scene: Scene, knowledge: Knowledge, settings: Floats, dtype: type = np.float64
    ) -> None:
        self.settings = settings
        self.boldness = knowledge.boldness
        self.points = scene.space.to_points(settings)
        self.trackers = {
            name: Tracker(knowledge.models[name], self.points, rows, dtype)
            for name, rows in knowledge.linear_rows(scene, self.points).items()
        }
        self._outcomes = {n: tracker for n, tracker in self.trackers.items() if n != SUCCESS}
        self._jitter = self._effect_of_jitter(scene, knowledge)
        # Jitter that no readback shows is part of the learnt noise, as far as that reaches.
        self._with_jitter = np.add if knowledge.reads_jitter else np.maximum

    def _effect_of_jitter(self, scene: Scene, knowledge: Knowledge) -> dict[str, Floats]:
        """For each outcome, `[2, n]`: the change in its mean, and the variance added."""
        effects: dict[str, Floats] = {}
        for index, knob in enumerate(scene.space.knobs):
            if not knob.jitter:
                continue
            # Three-point Gauss-Hermite quadrature along each knob.
            probes = np.tile(self.settings, (2, 1, 1))
            probes[:, :, index] += math.sqrt(3) * knob.jitter * np.array([[1], [-1]])
            points = scene.space.to_points(probes.reshape(-1, scene.space.size))
            linear_rows = knowledge.linear_rows(scene, points)
            for name, tracker in self._outcomes.items():
                model = tracker.model
                means = model.rows(linear_rows[name], model.places(points)) @ model.mean
                change = means.reshape(2, -1) - tracker.mean
                shift = change.sum(0) / 6
                effect = np.array([shift, (change**2).sum(0) / 6 - shift**2])
                effects[name] = effects.get(name, 0) + effect
        return effects

    def extend(self, other: "Outlook") -> None:
        self.settings = np.concatenate([self.settings, other.settings])
        self.points = np.concatenate([self.points, other.points])
        for name, tracker in self.trackers.items():
            tracker.extend(other.trackers[name])
        self._jitter = {n: np.hstack([own, other._jitter[n]]) for n, own in self._jitter.items()}

    def means(self) -> dict[str, Floats]:
        return {
            name: t.model.hyper.centre
            + t.model.hyper.scale * (t.mean + self._jitter[name][0] if self._jitter else t.mean)
            for name, t in self._outcomes.items()
        }

    def deviations(self, with_pending: bool = True) -> dict[str, Floats]:
        """Of the true value, once the pending shots are in."""
        return {
            name: _root(t, t.expected_variance if with_pending else t.variance)
            for name, t in self._outcomes.items()
        }

    def scatters(self) -> dict[str, Floats]:
        """From shot to shot."""
        return {
            name: _root(
                t, self._with_jitter(t.noise, self._jitter[name][1]) if self._jitter else t.noise
            )
            for name, t in self._outcomes.items()
        }

    def deviations_from(self, index: int, with_pending: bool = True) -> dict[str, Floats]:
        """Of the difference from one candidate. What all settings share drops out."""
        return {
            name: _root(t, t.variance_from(index, with_pending))
            for name, t in self._outcomes.items()
        }

    def success(self) -> Floats | None:
        """The chance that a shot gives a result, where that depends on the setting."""
        if (tracker := self.trackers.get(SUCCESS)) is None:
            return None
        mean = tracker.mean + tracker.model.hyper.centre
        chance: Floats = ndtr(mean / np.sqrt(np.abs(tracker.variance) + 0.2))
        return chance

    def at(self, name: str, index: int) -> tuple[float, float, float]:
        """One candidate's mean, its deviation, and the scatter, with no thought of jitter."""
        tracker = self.trackers[name]
        hyper = tracker.model.hyper
        return (
            hyper.centre + hyper.scale * tracker.mean.item(index),
            hyper.scale * math.sqrt(max(tracker.variance.item(index), 0)),
            hyper.scale * math.sqrt(tracker.noise.item(index)),
        )


def _root(tracker: Tracker, variance: Floats) -> Floats:
    root: Floats = tracker.model.hyper.scale * np.sqrt(np.maximum(variance, 0))
    return root


class Admission:
    """Which of `n` settings may be fired."""

    def __init__(self, scene: Scene, measured: Pools, settings: Floats) -> None:
        gate = scene.setup.problem.gate
        self.allowed = scene.space.allowed(settings)
        self.spread = np.zeros(len(settings))
        self.supported = np.zeros(len(settings), bool)
        self.admitted = np.ones(len(settings), bool)
        if scene.prior:
            self.spread = scene.prior.spread(settings)
            unknown = self.spread > scene.prior.threshold
            points = scene.space.to_points(settings[unknown])
            distances = squared_distances(*map(scene.space.coordinates, (points, measured.points)))
            nearby = (distances + measured.width <= SUPPORT_RADIUS**2) @ measured.count
            self.supported[unknown] = nearby > gate.support_shots - 0.5
            self.admitted = ~unknown | self.supported
        self.open: Mask = self.allowed & (self.admitted | (gate.mode == "advise"))

    def extend(self, other: "Admission") -> None:
        for name, own in vars(self).items():
            setattr(self, name, np.concatenate([own, getattr(other, name)]))


class Candidates:
    """The settings among which the shot loop chooses."""

    def __init__(self, scene: Scene, knowledge: Knowledge, settings: Floats, tried: Mask) -> None:
        self.outlook = Outlook(scene, knowledge, settings, np.float32)
        self.verdicts = Admission(scene, knowledge.measured, settings)
        self.tried = tried  # measured, or about to be

    def __len__(self) -> int:
        return len(self.tried)

    @property
    def settings(self) -> Floats:
        return self.outlook.settings

    def extend(self, other: "Candidates") -> None:
        self.outlook.extend(other.outlook)
        self.verdicts.extend(other.verdicts)
        self.tried = np.concatenate([self.tried, other.tried])
