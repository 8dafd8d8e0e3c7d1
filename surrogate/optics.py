"""From what a facility sets to what the plasma sees, for Gaussian pulses and Gaussian foci.

Durations and spots are full widths at half maximum of the intensity. Every function takes
numbers or arrays.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate.errors import InputError, did_you_mean

Numbers = float | np.floating[Any] | NDArray[np.floating[Any]]

_LN2 = math.log(2)
# A Gaussian's integral over its peak and FWHM.
_GAUSSIAN_WIDTH = math.sqrt(math.pi / (4 * _LN2))
_A0_1_INTENSITY_W_CM2 = 1.3682e18  # linear polarisation, at 1 um
_CRITICAL_DENSITY_PER_CM3 = 1.11485e21  # at 1 um
_AVOGADRO = 6.02214e23

# Grams per cm3, and electrons per atomic mass unit.
_MATERIALS = {
    "hydrogen": (0.086, 1 / 1.008),  # solid
    "water": (1.0, 10 / 18.015),
    "glycol": (1.113, 34 / 62.068),
    "polyethylene": (0.94, 16 / 28.054),
    "polystyrene": (1.05, 56 / 104.15),
    "formvar": (1.23, 54 / 100.12),
    "mylar": (1.39, 100 / 192.17),
    "kapton": (1.42, 196 / 382.33),
    "carbon": (2.2, 6 / 12.011),
    "aluminium": (2.70, 13 / 26.982),
    "titanium": (4.506, 22 / 47.867),
    "copper": (8.96, 29 / 63.546),
    "gold": (19.3, 79 / 196.97),
}


def duration_fs(shortest_fs: Numbers, gdd_fs2: Numbers, tod_fs3: Numbers = 0.0) -> Numbers:
    """Duration after second- and third-order dispersion.

    Third order makes a pulse uneven, so this is the Gaussian of the same rms width.
    """
    half_width_fs = shortest_fs / (2 * math.sqrt(_LN2))
    stretch = (gdd_fs2 / half_width_fs**2) ** 2 + (tod_fs3 / (2 * half_width_fs**3)) ** 2
    return shortest_fs * (1 + stretch) ** 0.5


def rayleigh_um(focal_spot_um: Numbers, wavelength_um: Numbers = 0.8) -> Numbers:
    """Distance from focus at which the spot's area has doubled."""
    return math.pi * focal_spot_um**2 / (2 * _LN2 * wavelength_um)


def spot_um(focal_spot_um: Numbers, defocus_um: Numbers, wavelength_um: Numbers = 0.8) -> Numbers:
    """The spot on a target that stands `defocus_um` from focus."""
    rayleigh_lengths = defocus_um / rayleigh_um(focal_spot_um, wavelength_um)
    return focal_spot_um * (1 + rayleigh_lengths**2) ** 0.5


def spot_area_m2(spot_um: Numbers) -> Numbers:
    """Power over peak intensity. A 1D flux times this area is a count."""
    return (_GAUSSIAN_WIDTH * spot_um * 1e-6) ** 2


def intensity_w_cm2(energy_j: Numbers, tau_fs: Numbers, spot_um: Numbers) -> Numbers:
    """Peak intensity, where `energy_j` is the energy inside the Gaussian spot."""
    return energy_j / (_GAUSSIAN_WIDTH * tau_fs * 1e-15) / (spot_area_m2(spot_um) * 1e4)


def a0(
    energy_j: Numbers, tau_fs: Numbers, spot_um: Numbers, wavelength_um: Numbers = 0.8
) -> Numbers:
    """Peak normalised amplitude, for linear polarisation."""
    intensity = intensity_w_cm2(energy_j, tau_fs, spot_um)
    return wavelength_um * (intensity / _A0_1_INTENSITY_W_CM2) ** 0.5


def density_nc(material: str, wavelength_um: Numbers = 0.8) -> Numbers:
    """Electron density of a fully ionised material, in critical densities."""
    if material.casefold() not in _MATERIALS:
        raise InputError(f"Unknown material {material!r}. {did_you_mean(material, _MATERIALS)}")
    grams_per_cm3, electrons_per_amu = _MATERIALS[material.casefold()]
    electrons_per_cm3 = grams_per_cm3 * _AVOGADRO * electrons_per_amu
    return electrons_per_cm3 * wavelength_um**2 / _CRITICAL_DENSITY_PER_CM3
