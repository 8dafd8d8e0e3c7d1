import numpy as np
import pytest
from scipy import constants

from surrogate import optics
from surrogate.errors import InputError


@pytest.mark.parametrize(("gdd_fs2", "tod_fs3"), [(0, 0), (600, 0), (0, 4e4), (-400, 2e4)])
def test_duration_has_the_rms_width_of_the_fourier_transformed_pulse(gdd_fs2, tod_fs3):
    time_fs = np.arange(-8192, 8192) * 0.5
    omega = 2 * np.pi * np.fft.fftfreq(time_fs.size, 0.5)
    field = np.exp(-2 * np.log(2) * (time_fs / 30) ** 2)
    phase = gdd_fs2 * omega**2 / 2 + tod_fs3 * omega**3 / 6
    power = np.abs(np.fft.ifft(np.fft.fft(field) * np.exp(1j * phase))) ** 2
    rms_fs = np.sqrt(np.cov(time_fs, aweights=power, ddof=0))
    assert optics.duration_fs(30, gdd_fs2, tod_fs3) == pytest.approx(2.35482 * rms_fs, rel=1e-4)


def test_a0_describes_a_field_that_carries_the_pulse_energy():
    omega = 2 * np.pi * constants.c / 1.053e-6
    peak_v_m = optics.a0(2.0, 40, 5, 1.053) * constants.m_e * constants.c * omega / constants.e
    axis = np.linspace(-4, 4, 2001)
    width = np.trapezoid(np.exp(-4 * np.log(2) * axis**2), axis)
    peak_w_m2 = constants.epsilon_0 * constants.c * peak_v_m**2 / 2
    assert peak_w_m2 * width * 40e-15 * (width * 5e-6) ** 2 == pytest.approx(2.0, rel=1e-3)


def test_the_spot_doubles_its_area_one_rayleigh_length_from_focus():
    waist_um = 3.0
    fwhm_um = waist_um * np.sqrt(2 * np.log(2))
    defocused_um = optics.spot_um(fwhm_um, np.pi * waist_um**2 / 0.8)
    assert optics.spot_area_m2(defocused_um) == pytest.approx(
        np.pi * waist_um**2 * 1e-12, abs=1e-16
    )


@pytest.mark.parametrize(("material", "expected"), [("water", 192), ("Kapton", 252)])
def test_materials_have_their_known_densities(material, expected):
    assert optics.density_nc(material) == pytest.approx(expected, rel=0.01)


def test_a_misspelt_material_gets_the_nearest_name():
    with pytest.raises(InputError, match="aluminium"):
        optics.density_nc("aluminum")
