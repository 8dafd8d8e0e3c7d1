import numpy as np
import pandas as pd
import pytest
import torch

from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.evaluation import evaluate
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
    energy, values = np.stack(new.energy_mev), np.stack(new.spectrum)
    flux = np.trapezoid(values * (energy > 1), energy)
    assert np.median(tuned.predict(new).flux_per_m2 / flux) == pytest.approx(1, rel=0.2)


def test_shots_that_vary_what_the_model_takes_as_constant_get_a_warning(toy_model, caplog):
    fine_tune(toy_model, SHOTS[:5].assign(wavelength_um=[0.8, 0.8, 0.8, 1.05, 1.05]))
    assert "wavelength_um was always 0.8" in caplog.text


def test_too_few_shots_or_an_extension_of_a_tuned_model_are_refused(toy_model, tuned):
    with pytest.raises(InputError, match="2 measured rows"):
        fine_tune(toy_model, SHOTS[:2])
    with pytest.raises(InputError, match="came from"):
        extend(tuned, SHOTS)


def test_a_second_tuning_starts_again_from_the_original(toy_model, tuned, tmp_path, caplog):
    fine_tune(toy_model, toy.runs(8, 3, True)).save(tmp_path)
    first = Ensemble.load(tmp_path)
    assert first.untuned().hash == toy_model.hash != first.hash
    assert fine_tune(first, SHOTS).hash == tuned.hash and "replaces the tuning" in caplog.text


def test_a_tuned_model_says_what_is_not_tuned(toy_model, caplog):
    tuned = fine_tune(toy_model, SHOTS[:5].assign(flux_per_m2=[1e19, 2e19] + [np.nan] * 3))
    assert "flux_per_m2 is not tuned" in caplog.text
    assert tuned.notes[0].endswith(": e_max_mev.") and "flux_per_m2, the spec" in tuned.notes[1]


def own_table(count, seed, factor=1.0, offset=0.0):
    u, v, noise = np.random.default_rng(seed).random((3, count))
    heat = (10 + 2 * u - v**2 + 0.2 * noise) * factor + offset
    return pd.DataFrame({"u": u, "v": v, "heat": heat, "dose": factor * np.exp(3 * u + v / 2)})


@pytest.fixture(scope="module")
def own_model():
    table = own_table(80, 0)
    table["dose"] *= table.dose > 1.5
    return train(table, ["u", "v"], ["heat", "dose"], effort=0.5)


def test_shots_below_the_models_detection_floor_are_not_clipped(own_model):
    new = own_table(200, 2, 1e-3)
    predicted = fine_tune(own_model, own_table(30, 1, 1e-3).drop(columns="heat")).predict(new)
    assert np.median(np.abs(predicted.dose / new.dose - 1)) < 0.1


@pytest.mark.parametrize(("factor", "offset"), [(100, 0), (0.01, 0), (1, 273), (1, -11)])
def test_a_linear_outcome_follows_any_change_of_scale(own_model, factor, offset):
    tuned = fine_tune(own_model, own_table(30, 1, factor, offset).drop(columns="dose"))
    figures = evaluate(tuned, own_table(300, 2, factor, offset))["outcomes"]["heat"]
    assert not own_model.scales["heat"].log
    assert figures["r2"] > 0.97 and figures["calibration_error"] < 0.15
