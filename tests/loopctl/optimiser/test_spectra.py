"""Outcomes that come from spectra."""

import numpy as np
import pandas as pd
import pytest

from loopctl import InputError
from loopctl.optimiser import Optimiser
from loopctl.problem import Observation
from tests.loopctl.optimiser.helpers import problem, replan
from tests.surrogate import toy

ENERGY = np.geomspace(0.1, 50, 2000)
OUTCOMES = {
    "cutoff": {"spectrum": "cutoff"},
    "count": {"spectrum": "count", "window_mev": [2, 5]},
    "mean": {"spectrum": "mean"},
    "spread": {"spectrum": "spread"},
    "mismatch": {"spectrum": "mismatch", "wanted": [[4, 1], [12, 1]]},
}


def measure(energy_mev, spectrum, **diagnostic):
    setup = problem(1, outcomes=OUTCOMES, goals=[{"maximize": "cutoff"}], diagnostic=diagnostic)
    shot = Observation(0, {"x0": 0.5}, spectrum=spectrum, energy_mev=energy_mev)
    return Optimiser(setup).measure(shot)


@pytest.mark.parametrize("order", [1, -1])
def test_a_flat_spectrum_gives_the_analytic_values(order):
    found = measure(ENERGY[::order], (7.0 * (ENERGY <= 8))[::order])
    expected = {"cutoff": 8, "count": 21, "mean": 4.05, "spread": 7.9 / 12**0.5 / 4.05}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.005)
    assert found["mismatch"] == pytest.approx(0.5, abs=0.005)


def test_noise_and_hot_pixels_do_not_move_the_cutoff():
    spectrum = 100.0 * (ENERGY <= 8) + np.random.default_rng(0).normal(size=len(ENERGY))
    spectrum[[1900, 1950]], spectrum[100] = 500, np.nan
    assert measure(ENERGY, spectrum)["cutoff"] == pytest.approx(8, rel=0.01)


def test_the_diagnostics_floor_and_range_are_respected():
    spectrum = 1e4 * np.exp(-ENERGY)
    assert measure(ENERGY, spectrum, noise_floor=1)["cutoff"] == pytest.approx(
        np.log(1e4), rel=0.01
    )
    narrow = measure(ENERGY, spectrum, min_mev=3, max_mev=4.5)
    assert narrow["count"] == pytest.approx(1e4 * (np.exp(-3) - np.exp(-4.5)), rel=0.02)
    assert narrow["spectrum_saturated"] == 1


def test_a_five_bin_spectrum_has_a_cutoff_and_needs_its_energies():
    assert measure([1, 2, 3, 4, 5], [9, 3, 0, 0, 0])["cutoff"] == 2
    with pytest.raises(InputError, match="energy_mev"):
        measure(None, [9, 3, 0, 0, 0])


def test_the_cutoff_of_a_thomson_parabola_spectrum(field_data):
    energy_mev, signal = np.loadtxt(field_data / "polimi-spectrum" / "SHOT 3 results_prot.txt").T
    assert measure(energy_mev, signal)["cutoff"] == pytest.approx(3.21, abs=0.01)


def test_a_window_is_maximised_though_energies_and_units_differ_from_the_models(spectral_model):
    fixed = {"a0": 12.0, "tau_fs": 40.0, "preplasma_um": 0.2}
    knobs = {
        "n0_nc": {"min": 6, "max": 90, "log": True},
        "thickness_um": {"min": 0.12, "max": 3, "log": True},
    }

    def spectra(table):
        x = table.assign(**fixed)
        return 1e-15 * toy.true_spectrum(x, toy.true_cutoff(x), ENERGY[None] / 0.2)

    def counts(table):
        inside = (ENERGY > 6) & (ENERGY < 8)
        return np.trapezoid(spectra(table)[:, inside], ENERGY[inside])

    optimiser = Optimiser(
        problem(
            knobs,
            constants=fixed,
            outcomes={"y": {"spectrum": "count", "window_mev": [6, 8]}},
            prior={"model": spectral_model},
        )
    )
    for shot in range(10):
        setpoint = optimiser.propose(shot).setpoint
        spectrum = spectra(pd.DataFrame([setpoint]))[0]
        optimiser.observe(Observation(shot, setpoint, spectrum=spectrum, energy_mev=ENERGY))
        replan(optimiser)
    grid = np.meshgrid(np.geomspace(6, 90, 30), np.geomspace(0.12, 3, 30))
    highest = counts(pd.DataFrame(dict(zip(knobs, map(np.ravel, grid), strict=True)))).max()
    assert optimiser.diagnostics().energy_scale == pytest.approx(0.2, rel=0.25)
    assert counts(pd.DataFrame([optimiser.best().setting]))[0] > 0.9 * highest
