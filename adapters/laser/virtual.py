"""A laser, a target and a spectrometer, with the flaws of real ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adapters.laser.settings import TruthName
from adapters.laser.truth import CUTOFF_FRACTIONS, Array, truth_named
from surrogate import optics

SHORTEST_FS = 28.0
FOCAL_SPOT_UM = 4.0
RAYLEIGH_UM = float(optics.rayleigh_um(FOCAL_SPOT_UM))
DENSITY_NC = 30.0  # about that of a cryogenic hydrogen sheet
DETECTOR_FLOOR_MEV = 0.2
SPECTROMETER_MAX_MEV = 200.0

Settings = Mapping[str, ArrayLike]


class Stage(NamedTuple):
    """A knob's hard limits."""

    low: float
    high: float
    unit: str


KNOBS = {
    "energy_j": Stage(0.2, 4.0, "J"),
    "focus_um": Stage(-100.0, 100.0, "um"),
    "gdd_fs2": Stage(-1000.0, 1000.0, "fs2"),
    "thickness_um": Stage(0.04, 5.0, "um"),
    "preplasma_um": Stage(0.0, 0.8, "um"),
}


@dataclass(frozen=True)
class Offsets:
    """How the machine differs from its data sheet. A campaign is never told."""

    focus_um: float
    gdd_fs2: float
    throughput: float
    energy_scale: float  # measured energies over 1D ones

    @classmethod
    def draw(cls, seed: int) -> "Offsets":
        """Up to 0.6 Rayleigh lengths of defocus, and a pulse up to 23% longer."""
        uniform = np.random.default_rng([seed, 0]).uniform
        return cls(
            uniform(-0.6, 0.6) * RAYLEIGH_UM,
            uniform(-200, 200),
            uniform(0.7, 1),
            uniform(0.1, 0.85),
        )


class VirtualLaser:
    """Settings in, outcomes out. The seed fixes the hidden offsets and every shot's noise.

    `scatter` is the relative shot-to-shot noise, `dead_share` the share of shots that give almost
    nothing without saying so, and `drift_um_per_shot` how fast the focus wanders off. With
    `spectrum_bins`, each shot also returns its spectrum, in protons per MeV.
    """

    def __init__(
        self,
        truth: TruthName = "pic",
        seed: int = 0,
        scatter: float = 0.15,
        dead_share: float = 0.01,
        drift_um_per_shot: float = 0.0,
        spectrum_bins: int = 0,
    ) -> None:
        self.offsets = Offsets.draw(seed)
        self.energy_mev = np.geomspace(DETECTOR_FLOOR_MEV, SPECTROMETER_MAX_MEV, spectrum_bins)
        self._truth = truth_named(truth)
        self._seed = seed
        self._scatter = scatter
        self._dead_share = dead_share
        self._drift_um_per_shot = drift_um_per_shot

    def physics_inputs(self, settings: Settings, shot: int = 0) -> dict[str, Array]:
        """What the target really sees at n settings, each input of shape [n]."""
        return self._on_target(settings, shot)[0]

    def true_outcomes(self, settings: Settings, shot: int = 0) -> dict[str, Array]:
        """Noise-free `e_max_mev` [n], `n_protons` [n] and `spectrum` [n, bins], for scoring."""
        return self._outcomes(settings, shot, self.offsets.energy_scale, 1.0)

    def fire(self, setpoint: Mapping[str, float], shot: int) -> dict[str, Any]:
        """What the diagnostics show for shot number `shot`."""
        random = np.random.default_rng([self._seed, 1, shot])
        # Log-normal with a mean of one, so that the truth is the mean of many shots.
        log_sd = np.sqrt(np.log1p(self._scatter**2))
        energy_gain, yield_gain = random.lognormal(-(log_sd**2) / 2, log_sd, 2)
        if random.random() < self._dead_share:
            energy_gain, yield_gain = energy_gain * 0.01, yield_gain * 1e-4
        seen = self._outcomes(setpoint, shot, self.offsets.energy_scale * energy_gain, yield_gain)
        measured: dict[str, Any] = {
            "e_max_mev": max(float(seen["e_max_mev"][0]), DETECTOR_FLOOR_MEV),
            "n_protons": float(seen["n_protons"][0]),
        }
        if self.energy_mev.size:
            measured["spectrum"] = seen["spectrum"][0]
        return measured

    def _on_target(self, settings: Settings, shot: int) -> tuple[dict[str, Array], Any]:
        energy_j, focus_um, gdd_fs2, thickness_um, preplasma_um = np.broadcast_arrays(
            *(np.array(settings[name], float, ndmin=1) for name in KNOBS)
        )
        best_focus_um = self.offsets.focus_um + self._drift_um_per_shot * shot
        spot_um = optics.spot_um(FOCAL_SPOT_UM, focus_um - best_focus_um)
        tau_fs = optics.duration_fs(SHORTEST_FS, gdd_fs2 - self.offsets.gdd_fs2)
        inputs = {
            "a0": np.asarray(optics.a0(energy_j * self.offsets.throughput, tau_fs, spot_um)),
            "tau_fs": np.asarray(tau_fs),
            "n0_nc": np.full(energy_j.shape, DENSITY_NC),
            "thickness_um": thickness_um,
            "preplasma_um": preplasma_um,
        }
        return inputs, optics.spot_area_m2(spot_um)

    def _outcomes(
        self, settings: Settings, shot: int, energy_scale: float, yield_scale: float
    ) -> dict[str, Array]:
        inputs, area_m2 = self._on_target(settings, shot)
        beam = self._truth(inputs)
        e_max_mev = beam.e_max_mev * energy_scale
        outcomes = {"e_max_mev": e_max_mev, "n_protons": beam.flux_per_m2 * area_m2 * yield_scale}
        if self.energy_mev.size:
            per_mev = beam.spectrum * (area_m2 * yield_scale / energy_scale)[:, None]
            outcomes["spectrum"] = np.array(
                [
                    np.interp(self.energy_mev, CUTOFF_FRACTIONS * cutoff_mev, row, right=0)
                    for cutoff_mev, row in zip(e_max_mev, per_mev, strict=True)
                ]
            )
        return outcomes
