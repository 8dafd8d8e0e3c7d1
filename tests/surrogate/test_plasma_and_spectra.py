import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surrogate import plasma, spectra


def test_formulas_give_the_handbook_values():
    assert plasma.critical_density_per_m3(1.0) == pytest.approx(1.115e27, rel=1e-3)
    assert plasma.intensity_w_per_cm2(1.0, 1.0) == pytest.approx(1.37e18, rel=2e-3)
    assert plasma.intensity_w_per_cm2(10, 0.8) == pytest.approx(2.14e20, rel=2e-3)
    assert plasma.wilks_temperature_mev(4.0) == pytest.approx(2 * 0.511, rel=1e-3)
    assert plasma.skin_depth_um(100.0) == pytest.approx(0.01273, rel=1e-3)
    assert plasma.kinetic_energy_mev(0.75) == pytest.approx(938.272 / 4, rel=1e-5)


def test_a_noisy_exponential_spectrum_is_recovered_up_to_its_cutoff():
    energy = np.random.default_rng(0).uniform(0, 50, 20_000)
    axis, spectrum = spectra.smooth_spectrum(energy, 50 / 20_000 * np.exp(-energy / 10))
    judged = axis > 1
    assert np.abs(np.log(spectrum / np.exp(-axis / 10)))[judged].max() < 0.2


@given(st.lists(st.tuples(st.floats(40, 100), st.floats(1e15, 1e20)), min_size=1, max_size=200))
def test_smoothing_keeps_the_cutoff_and_the_protons(protons):
    energy, weight = np.transpose(protons)
    axis, spectrum = spectra.smooth_spectrum(energy, weight)
    assert axis[-1] == energy.max()
    assert np.trapezoid(spectrum, axis) == pytest.approx(weight.sum(), rel=0.05)


def test_flux_counts_above_one_mev_and_has_a_floor():
    assert spectra.flux_per_m2([0.5, 2.0, 3.0], [100.0, 10.0, 1.0]) == 11
    assert spectra.log10_flux([0.0, 1e20]).tolist() == [17, 20]
    assert not spectra.smooth_spectrum([], [])[1].any()
