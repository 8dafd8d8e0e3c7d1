import numpy as np
import pytest
import torch

from surrogate.errors import InputError
from surrogate.training import extend, train
from tests.surrogate import toy

UNIT = np.random.default_rng(5).random((600, 5))


def test_few_in_domain_settings_are_rejected(toy_model):
    assert toy_model.gate.judge(toy.settings(UNIT)).admitted.mean() >= 0.95


@pytest.mark.parametrize("column", range(5))
@pytest.mark.parametrize("position", [-1.0, -0.25, 1.25, 2.0])
def test_settings_outside_the_domain_are_rejected_and_their_input_blamed(
    toy_model, column, position
):
    unit = UNIT[:100].copy()
    unit[:, column] = position
    verdicts = toy_model.gate.judge(toy.settings(unit))
    assert not verdicts.admitted.any()
    assert (verdicts.spread > verdicts.threshold).all()
    assert set(verdicts.blame) == {toy.INPUTS[column]}


def test_a_gap_inside_the_domain_is_rejected_and_its_input_blamed():
    runs = toy.runs(1500)
    model = train(runs[~runs.n0_nc.between(12, 42)], outputs=["e_max_mev"], effort="low")
    inside_gap = model.gate.judge(toy.settings(UNIT).assign(n0_nc=22.4))
    assert inside_gap.admitted.mean() < 0.15
    assert (inside_gap.blame[~inside_gap.admitted] == "n0_nc").mean() > 0.8
    beside = model.gate.judge(toy.settings(UNIT).assign(n0_nc=7.0))
    assert beside.admitted.mean() > 0.9 and set(beside.blame[beside.admitted]) == {""}


def test_a_small_hole_among_randomly_drawn_runs_is_rejected():
    def in_hole(unit):
        return np.hypot(unit[:, 1] - 0.4, unit[:, 3] - 0.6) < 0.12

    unit = np.random.default_rng(6).random((8000, 5))
    known, unseen = unit[:3000][~in_hole(unit[:3000])], unit[3000:]
    runs = toy.settings(known).assign(e_max_mev=toy.true_cutoff)
    admitted = train(runs, effort=0.1).gate.judge(toy.settings(unseen)).admitted
    assert admitted[in_hole(unseen)].mean() < 0.3
    assert admitted[~in_hole(unseen)].mean() > 0.95


def test_one_setting_a_tensor_and_nan_are_all_judged(toy_model):
    assert toy_model.gate.judge([5, 40, 20, 1, 0.2]).admitted.tolist() == [True]
    verdicts = toy_model.gate.judge(torch.tensor([[5, 40, np.nan, 1, 0.2]], requires_grad=True))
    assert not verdicts.admitted[0] and verdicts.blame[0] == "n0_nc"


def test_extending_opens_the_gate_at_the_new_runs_only_and_forgets_nothing(toy_model):
    new = toy.settings(0.3 + 0.05 * UNIT[:8]).assign(a0=np.linspace(85, 95, 8))
    new = new.assign(
        e_max_mev=toy.true_cutoff(new), flux_per_m2=1e21 * new.a0 * new.thickness_um**0.3
    )
    grown = extend(toy_model, new)
    assert not toy_model.predict(new).in_distribution.any()
    assert grown.predict(new).in_distribution.all()
    np.testing.assert_allclose(grown.predict(new).e_max_mev, new.e_max_mev, rtol=0.1)
    assert not grown.predict(new.assign(n0_nc=95, tau_fs=59)).in_distribution.any()
    old = toy.settings(UNIT)
    assert np.log(grown.predict(old).e_max_mev / toy.true_cutoff(old)).std() < 0.06
    assert not grown.predict(old.assign(a0=45)).in_distribution.any()
    assert grown.has_spectrum


def test_extending_learns_the_shape_of_new_spectra_and_keeps_the_old(toy_model):
    def flat(count, seed):
        """Far from the old runs, and with no exponential fall at all."""
        runs = toy.runs(count, seed, spectra=True).assign(tau_fs=np.linspace(100, 140, count))
        heights = runs.flux_per_m2 / (runs.e_max_mev - 1)
        return runs.assign(spectrum=[np.full(80, height) for height in heights])

    def log_error(model, runs):
        energy, truth = (np.stack(runs[name])[:, 10:70] for name in ("energy_mev", "spectrum"))
        return np.median(abs(model.spectra(runs[toy.INPUTS], energy).centre - np.log(truth)))

    grown, old = extend(toy_model, flat(60, 1)), toy.runs(40, 3, spectra=True)
    assert log_error(grown, flat(40, 2)) < log_error(toy_model, flat(40, 2)) / 3
    assert log_error(grown, old) < 0.15


def test_runs_of_another_laser_do_not_extend_a_model(toy_model):
    with pytest.raises(InputError, match=r"wavelength_um differs from 0\.8"):
        extend(toy_model, toy.runs(8, seed=1).assign(wavelength_um=1.053))
