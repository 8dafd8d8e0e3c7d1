"""What the virtual laser's target really does. None of these knows the ensemble."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import constants

from adapters.laser.settings import TruthName

Array = NDArray[np.float64]
Inputs = Mapping[str, Array]

RUNS = Path(__file__).with_name("runs.parquet")
# Energies at which a beam's spectrum is given, as fractions of its cutoff.
CUTOFF_FRACTIONS = np.geomspace(0.01, 1, 40)


@dataclass(frozen=True)
class Beam:
    """Protons from n settings, in one dimension."""

    e_max_mev: Array  # [n]
    flux_per_m2: Array  # [n], above 1 MeV
    spectrum: Array  # [n, len(CUTOFF_FRACTIONS)], per MeV per m2


def truth_named(name: TruthName) -> Callable[[Inputs], Beam]:
    """The function from physics inputs to the beam."""
    if name == "pic":
        return _stored_fit()
    return expansion_model if name == "analytic" else live_pic


def expansion_model(inputs: Inputs) -> Beam:
    """Mora's isothermal expansion (Phys. Rev. Lett. 90, 185002), driven by a hot-electron sheath.

    The coupling is a caricature, with a best thickness and a best pre-plasma.
    """
    a0, thickness_um, preplasma_um = inputs["a0"], inputs["thickness_um"], inputs["preplasma_um"]
    electron_rest_j = constants.m_e * constants.c**2
    hot_j = (np.sqrt(1 + a0**2 / 2) - 1) * electron_rest_j
    omega = 2 * np.pi * constants.c / 0.8e-6
    critical_per_m3 = constants.epsilon_0 * constants.m_e * omega**2 / constants.e**2
    opacity = np.pi * inputs["n0_nc"] * thickness_um / (0.8 * np.sqrt(1 + a0**2))
    absorbed = (0.1 + 0.4 * preplasma_um / (preplasma_um + 0.1)) * opacity**2 / (1 + opacity**2)
    dilution = (1 + (thickness_um + 3 * preplasma_um) * np.tan(np.radians(35)) / 2) ** 2
    hot_per_m3 = absorbed * critical_per_m3 * a0**2 / 2 * electron_rest_j / hot_j / dilution
    ion_omega = np.sqrt(hot_per_m3 * constants.e**2 / (constants.epsilon_0 * constants.m_p))
    duration_s = 1.3 * (inputs["tau_fs"] + 60) * 1e-15
    hot_mev = hot_j / (constants.e * 1e6)
    e_max_mev = 2 * hot_mev * np.arcsinh(ion_omega * duration_s / np.sqrt(2 * np.e)) ** 2
    total_per_m2 = hot_per_m3 * np.sqrt(hot_j / constants.m_p) * duration_s
    above_1_mev = np.exp(-np.sqrt(2 / hot_mev)) - np.exp(-np.sqrt(2 * e_max_mev / hot_mev))
    speed = np.sqrt(2 * np.outer(e_max_mev / hot_mev, CUTOFF_FRACTIONS))
    spectrum = (total_per_m2 / hot_mev)[:, None] * np.exp(-speed) / speed
    return Beam(e_max_mev, total_per_m2 * np.maximum(above_1_mev, 0), spectrum)


def live_pic(inputs: Inputs) -> Beam:
    """One run of the built-in solver for each setting."""
    from adapters.pic.case import Case
    from adapters.pic.solver import simulate

    runs = [
        simulate(Case(**{name: float(values[row]) for name, values in inputs.items()}))
        for row in range(len(inputs["a0"]))
    ]
    return Beam(
        np.array([run.e_max_mev for run in runs]),
        np.array([run.flux_per_m2 for run in runs]),
        np.array([_at_fractions(run.energy_mev, run.spectrum, run.e_max_mev) for run in runs]),
    )


class SplineFit:
    """A smoothing spline through PIC runs, in the logarithms of inputs and outcomes."""

    SMOOTHING = 0.1  # the least error in cross-validation on the stored runs
    _FLUX_FLOOR_PER_M2 = 1e17

    def __init__(self, inputs: Inputs, beams: Beam, smoothing: float = SMOOTHING) -> None:
        from scipy.interpolate import RBFInterpolator

        # Empty bins get a floor relative to their spectrum, so that they do not ring.
        floor = beams.spectrum.max(axis=1, keepdims=True) * 1e-6 + 1
        flux_per_m2 = np.maximum(beams.flux_per_m2, self._FLUX_FLOOR_PER_M2)
        values = np.column_stack([beams.e_max_mev, flux_per_m2, np.maximum(beams.spectrum, floor)])
        self._spline = RBFInterpolator(
            self._coordinates(inputs), np.log(values), kernel="cubic", smoothing=smoothing
        )

    def __call__(self, inputs: Inputs) -> Beam:
        values = np.exp(self._spline(self._coordinates(inputs)))
        return Beam(values[:, 0], values[:, 1], values[:, 2:])

    @staticmethod
    def _coordinates(inputs: Inputs) -> Array:
        scales = [inputs[name] for name in ("a0", "tau_fs", "n0_nc", "thickness_um")]
        logs: Array = np.log(np.column_stack([*scales, inputs["preplasma_um"] + 0.05]))
        return logs


def stored_runs() -> tuple[Inputs, Beam]:
    """The virtual laser's own PIC runs, on which no ensemble is trained."""
    import pyarrow.parquet

    from adapters.pic.case import CORE_BOX

    runs = pyarrow.parquet.ParquetFile(RUNS).read().to_pydict()
    spectra = map(_at_fractions, runs["energy_mev"], runs["spectrum"], runs["e_max_mev"])
    beams = Beam(np.array(runs["e_max_mev"]), np.array(runs["flux_per_m2"]), np.array([*spectra]))
    return {name: np.array(runs[name]) for name in CORE_BOX}, beams


@functools.cache
def _stored_fit() -> SplineFit:
    return SplineFit(*stored_runs())


def _at_fractions(energy_mev: Array, spectrum: Array, e_max_mev: float) -> Array:
    # The last bin lies on the cutoff's edge, so the tail is read just below it.
    return np.interp(np.minimum(CUTOFF_FRACTIONS, 0.98) * e_max_mev, energy_mev, spectrum)
