import numpy as np
import pytest
import torch

from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.training import extend, train
from surrogate.transfer import fine_tune
from tests.surrogate import toy

FRESH = toy.runs(800, seed=9)[toy.INPUTS]


def shifted_truth(x):
    return 0.3 * toy.true_cutoff(x.assign(a0=0.8 * x.a0))


def shots(x, seed=0):
    scatter = np.random.default_rng(seed).normal(0, 0.15, len(x))
    return x[toy.INPUTS].assign(e_max_mev=shifted_truth(x) * np.exp(scatter))


def error(model):
    return np.sqrt(np.mean(np.log(model.predict(FRESH).e_max_mev / shifted_truth(FRESH)) ** 2))


SHOTS = shots(toy.runs(30, seed=4))


@pytest.fixture(scope="module")
def tuned(toy_model):
    return fine_tune(toy_model, SHOTS)


def test_thirty_shots_halve_the_error_of_the_model_and_of_the_shots_alone(toy_model, tuned):
    assert error(tuned) < 0.5 * min(error(toy_model), error(train(SHOTS, effort=0.5)))


def test_the_intervals_are_recalibrated_to_the_shots(tuned):
    predicted, new = tuned.predict(FRESH), shots(FRESH, seed=1)
    assert (
        0.88 < new.e_max_mev.between(predicted.e_max_mev_lo, predicted.e_max_mev_hi).mean() < 0.998
    )


def test_a_tuned_model_is_saved_whole_and_has_calibrated_members(tuned, tmp_path):
    tuned.save(tmp_path)
    x = FRESH[:5].to_numpy()
    members = Ensemble.load(tmp_path).members(torch.tensor(x))
    np.testing.assert_allclose(members.mean(0), tuned.mean(x), atol=1e-3)
    np.testing.assert_allclose(members.std(0), tuned.belief(x).epistemic_sd, rtol=1e-2)


def test_dead_and_undetected_shots_do_not_drag_the_model_down(toy_model, tuned):
    spoiled = SHOTS.assign(e_max_mev=SHOTS.e_max_mev * ([0.01, 0.02, 0.0] + [1] * 27))
    assert error(fine_tune(toy_model, spoiled)) < 1.5 * error(tuned)


def test_measured_spectra_move_the_shape_and_the_height(toy_model):
    def steeper(table):
        factor = 1e-12 * np.exp(-2 * np.linspace(0.03, 1, 80) ** 2)
        return table.assign(spectrum=[row * factor for row in table.spectrum])

    tuned = fine_tune(toy_model, steeper(toy.runs(20, 3, True)).drop(columns="flux_per_m2"))
    new = steeper(toy.runs(30, 6, True))
    predicted = tuned.spectra(tuned.settings(new), np.stack(new.energy_mev)).values()
    assert np.median(np.abs(np.log(predicted / np.stack(new.spectrum)))) < 0.2


def test_shots_that_vary_what_the_model_takes_as_constant_get_a_warning(toy_model, caplog):
    fine_tune(toy_model, SHOTS[:5].assign(wavelength_um=[0.8, 0.8, 0.8, 1.05, 1.05]))
    assert "wavelength_um was always 0.8" in caplog.text


def test_too_few_shots_or_a_second_tuning_are_refused(toy_model, tuned):
    with pytest.raises(InputError, match="2 measured rows"):
        fine_tune(toy_model, SHOTS[:2])
    for again in (fine_tune, extend):
        with pytest.raises(InputError, match="came from"):
            again(tuned, SHOTS)
