"""The standard problem, a laser pulse on a hydrogen slab: what goes in and what comes out."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from surrogate import spectra
from surrogate.errors import InputError
from surrogate.plasma import STANDARD_WAVELENGTH_UM

PULSE_CUT_FWHM = 2.5
PREPLASMA_CUT_NC = 0.01
ELECTRON_TEMPERATURE_EV = 100.0


class Range(NamedTuple):
    """The span of one input, and whether it is sampled on a log scale."""

    low: float
    high: float
    log: bool = False


CORE_BOX = {
    "a0": Range(1.0, 30.0, log=True),
    "tau_fs": Range(25.0, 60.0),
    "n0_nc": Range(5.0, 100.0, log=True),
    "thickness_um": Range(0.1, 3.5, log=True),
    "preplasma_um": Range(0.0, 0.5),
}
WIDE_BOX = {
    "a0": Range(0.5, 30.0, log=True),
    "tau_fs": Range(25.0, 150.0),
    "n0_nc": Range(5.0, 300.0, log=True),
    "thickness_um": Range(0.1, 15.0, log=True),
    "preplasma_um": Range(0.0, 0.5),
}
INPUTS = tuple(CORE_BOX)

# Past these limits a value is in the wrong unit, or needs physics that the problem leaves out.
LIMITS = {
    "a0": (0.0, 300.0, "the normalised amplitude, not an intensity"),
    "tau_fs": (1.0, 5000.0, "the intensity FWHM in femtoseconds"),
    "n0_nc": (0.02, 3000.0, "the electron density in critical densities"),
    "thickness_um": (0.001, 200.0, "the thickness in micrometres"),
    "preplasma_um": (0.0, 20.0, "the scale length in micrometres, or 0 for none"),
    "wavelength_um": (0.1, 20.0, "the wavelength in micrometres, such as 0.8 or 1.053"),
}


@dataclass(frozen=True)
class Case:
    """A Gaussian pulse at normal incidence on ionised hydrogen with an exponential pre-plasma."""

    a0: float
    tau_fs: float
    n0_nc: float
    thickness_um: float
    preplasma_um: float
    wavelength_um: float = STANDARD_WAVELENGTH_UM

    def __post_init__(self) -> None:
        for name, (low, high, meaning) in LIMITS.items():
            given = getattr(self, name)
            try:
                value = float(given)
            except (TypeError, ValueError):
                value = math.nan
            if not low <= value <= high:
                raise InputError(
                    f"{name} is {given}, but must be a number from {low:g} to {high:g}. "
                    f"Give {meaning}."
                )
            object.__setattr__(self, name, value)
        if self.tau_fs < 2 * self.wavelength_um:
            raise InputError(
                f"tau_fs is {self.tau_fs:g}, which is well under one cycle of "
                f"{self.wavelength_um:g} um light. Give at least {2 * self.wavelength_um:g} fs."
            )

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        """The case that a table row or a setpoint names. Other keys are ignored."""
        if missing := [name for name in INPUTS if name not in row]:
            raise InputError(f"A case needs {', '.join(missing)}. Give all of {', '.join(INPUTS)}.")
        return cls(**{each.name: row[each.name] for each in fields(cls) if each.name in row})

    @property
    def end_fs(self) -> float:
        """When the run ends, counted from when the pulse peak would reach the slab's front."""
        return max(500.0, 3.5 * self.tau_fs)

    @property
    def front_um(self) -> float:
        """Where the pre-plasma is cut. The slab runs from 0 to `thickness_um`."""
        return -self.preplasma_um * math.log(self.n0_nc / PREPLASMA_CUT_NC)


KINETIC_CASES = {
    "xi = 0.3": Case(20.0, 40.0, 20.0, 3.33, 0.1),
    "xi = 1": Case(20.0, 40.0, 20.0, 1.0, 0.1),
    "xi = 3.3": Case(20.0, 40.0, 20.0, 0.3, 0.1),
}
"""One pulse on three foils, by transparency parameter."""

WARPX_2D_TABLE = Path(__file__).with_name("warpx_2d.parquet")
"""Coarse 2D runs of `KINETIC_CASES`, made by `benchmarks.pic_2d`."""


@dataclass(frozen=True, eq=False)
class Run:
    """One finished simulation. `spectrum` is dN/dE per MeV per m2 at `energy_mev`."""

    case: Case
    seed: int
    e_max_mev: float
    flux_per_m2: float
    transmission: float
    cost_s: float
    energy_mev: NDArray[np.float64] = field(repr=False)
    spectrum: NDArray[np.float64] = field(repr=False)
    solver: str
    settings: Mapping[str, float]

    @classmethod
    def from_protons(
        cls,
        case: Case,
        energy_mev: NDArray[np.float64],
        weight_per_m2: NDArray[np.float64],
        *,
        seed: int,
        transmission: float,
        cost_s: float,
        solver: str,
        settings: Mapping[str, float],
    ) -> Self:
        """Sum up the forward protons at the end of a run."""
        axis, spectrum = spectra.smooth_spectrum(energy_mev, weight_per_m2)
        flux = spectra.flux_per_m2(energy_mev, weight_per_m2)
        measured = float(axis[-1]), flux, transmission, cost_s, axis, spectrum
        return cls(case, seed, *measured, solver, settings)

    def row(self) -> dict[str, float | int | str]:
        """Everything but the spectrum, as one flat table row."""
        return {
            **asdict(self.case),
            "e_max_mev": self.e_max_mev,
            "flux_per_m2": self.flux_per_m2,
            "transmission": self.transmission,
            "cost_s": self.cost_s,
            "seed": self.seed,
            "solver": self.solver,
            **self.settings,
        }
