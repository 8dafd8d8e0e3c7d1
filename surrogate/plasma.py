"""Textbook laser-plasma formulas (Macchi, Borghesi and Passoni, Rev. Mod. Phys. 85, 751).

Every formula is plain arithmetic, so it takes floats, numpy arrays and torch tensors alike.
Densities named `_nc` are in critical densities, and light is linearly polarised.
"""

import math
from typing import Any, TypeVar, cast

Values = TypeVar("Values", bound=Any)

LIGHT_SPEED_M_PER_S = 299_792_458.0
LIGHT_SPEED_UM_PER_FS = LIGHT_SPEED_M_PER_S * 1e-9
ELEMENTARY_CHARGE_C = 1.602176634e-19
VACUUM_PERMITTIVITY_F_PER_M = 8.8541878188e-12
ELECTRON_MASS_KG = 9.1093837139e-31
PROTON_MASS_KG = 1.67262192595e-27
JOULES_PER_MEV = ELEMENTARY_CHARGE_C * 1e6
ELECTRON_REST_MEV = ELECTRON_MASS_KG * LIGHT_SPEED_M_PER_S**2 / JOULES_PER_MEV
PROTON_REST_MEV = PROTON_MASS_KG * LIGHT_SPEED_M_PER_S**2 / JOULES_PER_MEV
STANDARD_WAVELENGTH_UM = 0.8


def angular_frequency_per_s(wavelength_um: Values) -> Values:
    """The laser's angular frequency, 2 pi c / wavelength."""
    return cast(Values, 2e6 * math.pi * LIGHT_SPEED_M_PER_S / wavelength_um)


def critical_density_per_m3(wavelength_um: Values) -> Values:
    """The electron density whose plasma frequency is the laser's: 1.74e27 at 0.8 um."""
    scale = VACUUM_PERMITTIVITY_F_PER_M * ELECTRON_MASS_KG / ELEMENTARY_CHARGE_C**2
    return cast(Values, scale * angular_frequency_per_s(wavelength_um) ** 2)


def unit_field_v_per_m(wavelength_um: Values) -> Values:
    """The peak electric field of light with a0 = 1, m c omega / e."""
    scale = ELECTRON_MASS_KG * LIGHT_SPEED_M_PER_S / ELEMENTARY_CHARGE_C
    return cast(Values, scale * angular_frequency_per_s(wavelength_um))


def intensity_w_per_cm2(a0: Values, wavelength_um: Any = STANDARD_WAVELENGTH_UM) -> Values:
    """Cycle-averaged intensity: 1.37e18 a0^2 / wavelength_um^2."""
    field = a0 * unit_field_v_per_m(wavelength_um)
    return cast(Values, 0.5e-4 * VACUUM_PERMITTIVITY_F_PER_M * LIGHT_SPEED_M_PER_S * field**2)


def fluence_j_per_m2(
    a0: Values, tau_fs: Any, wavelength_um: Any = STANDARD_WAVELENGTH_UM
) -> Values:
    """Energy per area of a Gaussian pulse whose intensity FWHM is `tau_fs`."""
    duration_s = 1e-15 * tau_fs * math.sqrt(math.pi / (4 * math.log(2)))
    return cast(Values, 1e4 * intensity_w_per_cm2(a0, wavelength_um) * duration_s)


def quiver_gamma(a0: Values) -> Values:
    """Cycle-averaged Lorentz factor of an electron in the light, sqrt(1 + a0^2 / 2)."""
    return cast(Values, (1 + a0**2 / 2) ** 0.5)


def wilks_temperature_mev(a0: Values) -> Values:
    """Ponderomotive hot-electron temperature (Wilks et al., Phys. Rev. Lett. 69, 1383)."""
    return cast(Values, ELECTRON_REST_MEV * (quiver_gamma(a0) - 1))


def skin_depth_um(
    n0_nc: Values, a0: Any = 0.0, wavelength_um: Any = STANDARD_WAVELENGTH_UM
) -> Values:
    """Collisionless skin depth c / omega_p, lengthened by the electrons' quiver mass."""
    return cast(Values, wavelength_um / (2 * math.pi) * (quiver_gamma(a0) / n0_nc) ** 0.5)


def areal_density_nc_um(n0_nc: Values, thickness_um: Any, preplasma_um: Any = 0.0) -> Values:
    """Electrons per area of a slab with an exponential pre-plasma."""
    return cast(Values, n0_nc * (thickness_um + preplasma_um))


def transparency_parameter(a0: Values, n0_nc: Any, thickness_um: Any) -> Values:
    """xi = a0 / (n0 D), with D in um. Targets turn transparent between about 1 and 3."""
    return cast(Values, a0 / (n0_nc * thickness_um))


def kinetic_energy_mev(momentum_mc: Values, rest_mev: float = PROTON_REST_MEV) -> Values:
    """Kinetic energy from p / (m c), in a form that keeps its digits at low speed."""
    return cast(Values, rest_mev * momentum_mc**2 / (1 + (1 + momentum_mc**2) ** 0.5))
