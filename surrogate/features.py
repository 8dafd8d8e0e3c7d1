"""From settings to what the networks see: scaled inputs, and features from plasma physics."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from surrogate import plasma
from surrogate.arrays import Array, Floats, Weights, namespace
from surrogate.scale import TINY, Scale

PHYSICS_INPUTS = ("a0", "tau_fs", "n0_nc", "thickness_um", "preplasma_um")
CUTOFF, FLUX, WAVELENGTH = "e_max_mev", "flux_per_m2", "wavelength_um"


def _saturated(ratio: Array, onset: float) -> Array:
    """A ratio that counts only once it nears `onset`. Its bare log would repeat the inputs'."""
    return 1 + ratio / onset


# Each feature is the logarithm of a positive quantity: its inputs, and its formula.
FEATURES: dict[str, tuple[tuple[str, ...], Callable[..., Array]]] = {
    "transparency": (
        ("a0", "n0_nc", "thickness_um"),
        lambda a0, n0, depth: _saturated(plasma.transparency_parameter(a0, n0, depth), 1.0),
    ),
    "gamma": (("a0",), plasma.quiver_gamma),
    "skin_depth_over_thickness": (
        ("a0", "n0_nc", "thickness_um", "preplasma_um"),
        lambda a0, n0, depth, ramp: _saturated(plasma.skin_depth_um(n0, a0) / (depth + ramp), 0.1),
    ),
    "wilks_temperature": (("a0",), lambda a0: _saturated(plasma.wilks_temperature_mev(a0), 0.01)),
    "areal_density": (("n0_nc", "thickness_um", "preplasma_um"), plasma.areal_density_nc_um),
    "relativistic_density": (
        ("a0", "n0_nc"),
        lambda a0, n0: _saturated(n0 / plasma.quiver_gamma(a0), 2.0),
    ),
    # Coupling changes fast as a surface goes from sharp to a few skin depths soft.
    "ramp": (("preplasma_um",), lambda ramp: _saturated(ramp, 0.01)),
}


def applicable_features(inputs: Sequence[str], constants: Mapping[str, float]) -> tuple[str, ...]:
    """The features whose inputs are all there, and not all constant."""
    known = {*inputs, *constants, "preplasma_um"}
    return tuple(
        name
        for name, (needs, _) in FEATURES.items()
        if known.issuperset(needs) and not set(inputs).isdisjoint(needs)
    )


class InputMap:
    """Places settings in the domain, and derives their features. Takes arrays and tensors."""

    def __init__(
        self,
        domain: Mapping[str, tuple[float, float]],
        scales: Mapping[str, Scale],
        constants: Mapping[str, float],
        features: Sequence[str],
    ) -> None:
        self.inputs = tuple(domain)
        self.features = tuple(features)
        self._constants = {"preplasma_um": 0.0, **constants}
        own = [scales[name] for name in self.inputs]
        ends = np.array([scales[name].forward(np.array(domain[name])) for name in self.inputs])
        self._weights = Weights(
            {
                "log": np.array([float(scale.log) for scale in own]),
                "floor": np.array([max(scale.floor, TINY) for scale in own]),
                "low": ends[:, 0],
                "range": ends[:, 1] - ends[:, 0],
            }
        )

    def _scaled(self, x: Array) -> Array:
        xp, w = namespace(x), self._weights.like(x)
        # The last term puts a negative value far outside the domain, and not on the floor.
        logged = xp.log(xp.maximum(x, w["floor"])) + 1e3 * xp.clip(xp.sign(x), None, 0.0)
        return xp.where(w["log"] > 0, logged, x)

    def to_unit(self, x: Array) -> Array:
        """`[n, d]` settings, with each input's domain from 0 to 1 on its own scale."""
        w = self._weights.like(x)
        return (self._scaled(x) - w["low"]) / w["range"]

    def from_unit(self, unit: Array) -> Array:
        """The inverse of `to_unit`."""
        xp, w = namespace(unit), self._weights.like(unit)
        scaled = w["low"] + unit * w["range"]
        return xp.where(w["log"] > 0, xp.exp(scaled * w["log"]), scaled)

    def expand(self, x: Array) -> Array:
        """`[n, d]` settings to `[n, d + f]`: the scaled inputs, then the features."""
        xp = namespace(x)
        if not self.features:
            return self._scaled(x)
        physical = xp.clip(x, 1e-6, 1e6)
        values = self._constants | {name: physical[:, i] for i, name in enumerate(self.inputs)}
        derived = [
            formula(*[values[need] for need in needs])
            for needs, formula in map(FEATURES.__getitem__, self.features)
        ]
        return xp.concatenate([self._scaled(x), xp.log(xp.stack(derived, 1) + TINY)], 1)


def standardisation(expanded: Floats) -> dict[str, Floats]:
    """The centre and width of each column of `InputMap.expand`."""
    width = expanded.std(0)
    return {"centre": expanded.mean(0), "width": np.where(width > 0, width, 1.0)}


def standardise(expanded: Array, weights: Mapping[str, Array]) -> Array:
    """What a network takes. The bound keeps absurd settings from overflowing it."""
    return namespace(expanded).clip((expanded - weights["centre"]) / weights["width"], -20.0, 20.0)
