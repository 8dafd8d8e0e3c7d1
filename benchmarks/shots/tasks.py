"""What the tools are asked to optimise. A seed fixes the hidden offsets and every shot's noise."""

import functools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, stats

from adapters.laser.settings import TruthName
from adapters.laser.truth import Array
from adapters.laser.virtual import VirtualLaser

GOAL = "goal"


def prior_model() -> str | None:
    """The folder of a model to try in place of the shipped one."""
    return os.environ.get("LOOPCTL_BENCHMARK_MODEL")


class Reading(NamedTuple):
    """One noisy shot: the goal's value, and the spectrum if the value was taken from one."""

    value: float
    spectrum: Array | None = None
    energy_mev: Array | None = None


class Task(ABC):
    """A value to maximise. Points lie in the unit cube, on a log scale where a knob has one."""

    knobs: dict[str, dict[str, Any]]  # these three are tables of a campaign file
    outcome: dict[str, Any]
    prior: dict[str, Any] | None = None

    def __init__(self, seed: int) -> None:
        self.seed = seed

    @abstractmethod
    def true_values(self, points: Array) -> Array:
        """Noise-free values [n] at points [n, knobs]."""

    @abstractmethod
    def fire(self, point: Array, shot: int) -> Reading: ...

    @property
    def width(self) -> int:
        return len(self.knobs)

    @functools.cached_property
    def optimum(self) -> float:
        """The best true value in the region.

        Many points climb at once, because the PIC truth has two peaks of almost the same height.
        """
        random = np.random.default_rng(0)
        points = random.random((256, self.width))
        values = self.true_values(points)
        for step in np.geomspace(0.5, 0.01, 60):
            tried = np.clip(points + random.normal(0, step, points.shape), 0, 1)
            found = self.true_values(tried)
            points[found > values] = tried[found > values]
            values = np.maximum(found, values)
        unit = values.max()
        polished = (
            optimize.minimize(
                lambda point: -self.true_values(point[None])[0] / unit,
                start,
                bounds=[(0, 1)] * self.width,
            )
            for start in points[np.argsort(-values)[:8]]
        )
        return float(-min(result.fun for result in polished) * unit)

    def share(self, point: Array) -> float:
        """The score of a recommendation: its true value over the optimum."""
        return float(self.true_values(point[None])[0]) / self.optimum

    def modelled(self, reading: Reading) -> float:
        """A reading on the scale that the campaign file declares, which peers get too."""
        if self.outcome.get("log"):
            return math.log(max(reading.value, self.outcome.get("floor", 0.0)))
        return reading.value

    def settings(self, points: Array) -> dict[str, Array]:
        """Knob values at points [..., knobs]."""
        return {
            name: knob["min"] * (knob["max"] / knob["min"]) ** points[..., axis]
            if knob.get("log")
            else knob["min"] + (knob["max"] - knob["min"]) * points[..., axis]
            for axis, (name, knob) in enumerate(self.knobs.items())
        }

    def setting(self, point: Array) -> dict[str, float]:
        return {name: float(value) for name, value in self.settings(point).items()}

    def point(self, setting: dict[str, float]) -> Array:
        """The inverse of `setting`."""
        spans = [
            (np.log if knob.get("log") else np.array)([knob["min"], setting[name], knob["max"]])
            for name, knob in self.knobs.items()
        ]
        return np.array([(value - low) / (high - low) for low, value, high in spans])

    def _normal(self, shot: int) -> float:
        return float(np.random.default_rng([self.seed, 1, shot]).normal())


def _unit_knobs(count: int) -> dict[str, dict[str, Any]]:
    return {f"x{axis}": {"min": 0.0, "max": 1.0} for axis in range(count)}


class Hartmann(Task):
    """The six-dimensional Hartmann function, which peaks at 3.32, with noise of 0.1."""

    def __init__(self, seed: int) -> None:
        from botorch.test_functions import Hartmann as Function

        super().__init__(seed)
        self.knobs, self.outcome = _unit_knobs(6), {}
        self._function = Function(dim=6)

    def true_values(self, points: Array) -> Array:
        import torch

        return -np.asarray(self._function.evaluate_true(torch.as_tensor(points).clamp(0, 1)))

    def fire(self, point: Array, shot: int) -> Reading:
        return Reading(float(self.true_values(point[None])[0]) + 0.1 * self._normal(shot))


class Alignment(Task):
    """Twelve coupled knobs and one Lorentzian peak, placed and turned by the seed; 5% scatter."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.knobs, self.outcome = _unit_knobs(12), {"log": True}
        random = np.random.default_rng([seed, 0])
        self._peak = random.uniform(0.2, 0.8, 12)
        self._modes = stats.ortho_group.rvs(12, random_state=random) * np.geomspace(3, 0.3, 12)

    def true_values(self, points: Array) -> Array:
        return np.asarray(1 / (1 + (((points - self._peak) @ self._modes) ** 2).sum(axis=1)))

    def fire(self, point: Array, shot: int) -> Reading:
        gain = math.exp(0.05 * self._normal(shot))
        return Reading(float(self.true_values(point[None])[0]) * gain)


class Cutoff(Task):
    """The virtual laser's cutoff energy, with 15% scatter."""

    def __init__(self, truth: TruthName, seed: int, spectrum_bins: int = 0) -> None:
        super().__init__(seed)
        # The machine's limits, cut to where the nominal physics inputs stay in the core box.
        self.knobs = {
            "energy_j": {"min": 0.2, "max": 4.0, "log": True},
            "focus_um": {"min": -100.0, "max": 100.0},
            "gdd_fs2": {"min": -500.0, "max": 500.0},
            "thickness_um": {"min": 0.1, "max": 3.5, "log": True},
            "preplasma_um": {"min": 0.0, "max": 0.5},
        }
        self.outcome = {"log": True, "floor": 0.2, "prior": "e_max_mev"}
        self.prior = {
            "inputs": {
                "a0": "a0(energy_j, duration_fs(28, gdd_fs2), spot_um(4, focus_um))",
                "tau_fs": "duration_fs(28, gdd_fs2)",
                "n0_nc": "30",
            }
        }
        # No dead shots: the peers' Gaussian likelihoods have no defence against them.
        self._laser = VirtualLaser(truth, seed, dead_share=0.0, spectrum_bins=spectrum_bins)

    def true_values(self, points: Array) -> Array:
        return self._laser.true_outcomes(self.settings(points))["e_max_mev"]

    def fire(self, point: Array, shot: int) -> Reading:
        return Reading(self._laser.fire(self.setting(point), shot)["e_max_mev"])


class Window(Cutoff):
    """The protons that the virtual laser's spectrometer counts in an energy window."""

    WINDOW_MEV = (3.0, 5.0)

    def __init__(self, seed: int) -> None:
        super().__init__("pic", seed, spectrum_bins=400)
        assert self.prior
        self.prior["spectrum_factor"] = "spot_area_m2(spot_um(4, focus_um))"
        self.outcome = {
            "spectrum": "count",
            "window_mev": self.WINDOW_MEV,
            "log": True,
            "floor": 1e9,
        }
        energy_mev = self._laser.energy_mev
        edges_mev = np.r_[energy_mev[0], (energy_mev[1:] + energy_mev[:-1]) / 2, energy_mev[-1]]
        self._widths_mev = np.diff(np.clip(edges_mev, *self.WINDOW_MEV))

    def true_values(self, points: Array) -> Array:
        spectra = self._laser.true_outcomes(self.settings(points))["spectrum"]
        return np.asarray(spectra @ self._widths_mev)

    def fire(self, point: Array, shot: int) -> Reading:
        spectrum = self._laser.fire(self.setting(point), shot)["spectrum"]
        return Reading(float(spectrum @ self._widths_mev), spectrum, self._laser.energy_mev)


TASKS: dict[str, Callable[[int], Task]] = {
    "pic": functools.partial(Cutoff, "pic"),
    "analytic": functools.partial(Cutoff, "analytic"),
    "window": Window,
    "hartmann6": Hartmann,
    "knobs12": Alignment,
}
