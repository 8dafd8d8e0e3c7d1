import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from surrogate.covariance import EpistemicCovariance
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.scale import Scale, input_scale, output_scale
from tests.surrogate import toy

FRESH = toy.runs(1500, seed=1)
X = FRESH[toy.INPUTS].to_numpy()


def test_the_mean_is_nearer_the_truth_than_one_run_is(toy_model):
    error = np.log(toy_model.predict(FRESH).e_max_mev / toy.true_cutoff(FRESH))
    assert error.std() < toy.CUTOFF_NOISE


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_intervals_hold_their_share_of_new_runs(toy_model, level):
    predicted = toy_model.predict(FRESH, level)
    inside = FRESH.e_max_mev.between(predicted.e_max_mev_lo, predicted.e_max_mev_hi)
    assert inside.mean() == pytest.approx(level, abs=0.08 if level == 0.5 else 0.035)


def test_noise_is_told_apart_from_epistemic_spread(toy_model):
    inside, outside = toy_model.belief(X), toy_model.belief(X * [100, 1, 1, 1, 1])
    assert np.median(inside.noise_sd[:, 0]) == pytest.approx(toy.CUTOFF_NOISE, rel=0.3)
    assert np.median(outside.epistemic_sd) > 5 * np.median(inside.epistemic_sd)
    assert np.median(outside.noise_sd) < 2 * np.median(inside.noise_sd)


def test_members_have_the_calibrated_mean_and_spread_in_numpy_and_torch(toy_model):
    x = np.r_[X[:200], X[:5] * 3]
    belief, members = toy_model.belief(x), toy_model.members(x)
    np.testing.assert_allclose(members.mean(0), belief.mean, atol=1e-4)
    np.testing.assert_allclose(toy_model.mean(x), belief.mean, atol=1e-4)
    np.testing.assert_allclose(members.std(0, ddof=1), belief.epistemic_sd, rtol=1e-3)
    np.testing.assert_allclose(toy_model.members(torch.tensor(x)), members, atol=1e-3)


def test_a_thinned_model_has_fewer_members_and_much_the_same_predictions(toy_model):
    thinned, x = toy_model.thinned(2), X[:50]
    assert thinned.members(x).shape == (2, 50, 2)
    assert 0 < np.median(np.abs(thinned.mean(x) - toy_model.mean(x))) < toy.CUTOFF_NOISE / 2
    few, every = (each.member_spectra(x, [0.5, 1.0]) for each in (thinned, toy_model))
    assert few.shape == (2, 50, 2)
    assert np.median(np.abs(np.log(few.mean(0) / every.mean(0)))) < 0.05


def test_gradients_match_finite_differences(toy_model):
    x = torch.tensor(X[:2], requires_grad=True)
    assert torch.autograd.gradcheck(toy_model.members, x, atol=1e-4, fast_mode=True)

    def log_spectra(x):
        return toy_model.member_spectra(x, [0.5, 2.0]).log()

    assert torch.autograd.gradcheck(log_spectra, x, atol=1e-3, fast_mode=True)


def test_each_members_spectrum_ends_at_its_cutoff_and_holds_its_flux(toy_model):
    x, energy = X[:12], np.geomspace(1, 600, 4000)
    spectra = toy_model.member_spectra(x, energy)
    cutoff, flux = np.moveaxis(np.exp(toy_model.members(x)), -1, 0)
    np.testing.assert_allclose(np.trapezoid(spectra, energy), flux, rtol=0.005)
    ends = np.where(spectra > 1e-5 * spectra.max(-1, keepdims=True), energy, 0).max(-1)
    np.testing.assert_allclose(ends, cutoff, rtol=0.03)


def test_predicted_spectra_follow_the_true_ones_and_their_bands_hold_them(toy_model):
    rows = FRESH[:200]
    energy = rows[["e_max_mev"]].to_numpy() * np.linspace(0.05, 0.999, 30)
    truth = toy.true_spectrum(rows, rows.e_max_mev, energy)
    forecast = toy_model.spectra(X[:200], energy)
    assert np.median(np.abs(np.log(forecast.values() / truth))) < 0.15
    low, high = forecast.band()
    assert 0.9 < ((low <= truth) & (truth <= high)).mean() < 0.995
    assert not toy_model.spectra(X[:200], 2 * energy[:, -1:]).band()[1].any()


def test_many_rows_give_the_same_predictions_as_few(toy_model):
    many = toy_model.belief(np.tile(X, (5, 1)))
    np.testing.assert_allclose(many.mean[-3:], toy_model.belief(X[-3:]).mean, atol=1e-4)


@given(st.lists(st.floats(1e-30, 1e30), min_size=5, max_size=5))
def test_absurd_settings_get_numbers_and_never_nan(toy_model, setting):
    predicted = toy_model.predict(dict(zip(toy.INPUTS, setting, strict=True)))
    assert not predicted.isna().any(axis=None)
    assert predicted.e_max_mev_lo[0] <= predicted.e_max_mev[0] <= predicted.e_max_mev_hi[0]


@pytest.mark.parametrize(("value", "message"), [(-1.0, "not physical"), (np.nan, "blank")])
def test_a_bad_setting_is_refused_with_its_row(toy_model, value, message):
    with pytest.raises(InputError, match=f"row 2.*{message}"):
        toy_model.predict(FRESH[:2].assign(a0=[5.0, value]))


def test_another_wavelength_is_not_ignored_in_silence(toy_model, caplog):
    toy_model.predict(FRESH[:2].assign(wavelength_um=0.8))
    assert not caplog.text
    toy_model.predict(FRESH[:2].assign(wavelength_um=1.053))
    assert "wavelength_um was always 0.8" in caplog.text


def test_the_covariance_is_largest_far_from_the_runs_and_local(toy_model):
    x = np.r_[X[:50], X[:50] * 1.001, X[:50] * [30, 1, 1, 1, 1]]
    here, beside, far = np.split(EpistemicCovariance(toy_model, "e_max_mev").features(x), 3)
    size = np.linalg.norm(here, axis=1)
    assert np.median(np.linalg.norm(far, axis=1)) > 2 * np.median(size)
    correlation = here @ beside.T / np.outer(size, size)
    assert np.diag(correlation).min() > 0.95 and np.median(np.abs(correlation)) < 0.2


def test_a_saved_or_pickled_model_predicts_the_same(toy_model, tmp_path):
    toy_model.save(tmp_path)
    for copy in (Ensemble.load(tmp_path), pickle.loads(pickle.dumps(toy_model))):
        assert copy.hash == toy_model.hash
        pd.testing.assert_frame_equal(copy.predict(FRESH[:9]), toy_model.predict(FRESH[:9]))
    card = json.loads((tmp_path / "model.json").read_text())
    assert (
        card["provenance"]["training_rows"] == 500 and card["test_figures"]["table"]["rows"] == 200
    )


def test_saving_over_a_model_leaves_no_old_weights(toy_model, tmp_path):
    Ensemble(toy_model.card, toy_model.arrays | {"extra": np.ones(1)}).save(tmp_path)
    toy_model.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "model.json",
            lambda b: b.replace(b'"format_version": 1', b'"format_version": 9'),
            "Upgrade",
        ),
        ("model.json", lambda b: b[:100], "damaged"),
        ("*.safetensors", lambda b: b[:-50], "damaged"),
        ("*.safetensors", lambda b: b[:-1] + bytes([b[-1] ^ 1]), "changed"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(toy_model, tmp_path, name, change, message):
    toy_model.save(tmp_path)
    path = next(tmp_path.glob(name))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        Ensemble.load(tmp_path)


def test_someone_elses_model_json_is_not_overwritten(toy_model, tmp_path):
    (tmp_path / "model.json").write_text('{"layers": 3}')
    with pytest.raises(InputError, match="not a loopctl model"):
        toy_model.save(tmp_path)
    assert (tmp_path / "model.json").read_text() == '{"layers": 3}'


def test_predicting_does_not_load_torch(toy_model, tmp_path):
    toy_model.save(tmp_path)
    script = (
        "import sys; from surrogate.ensemble import Ensemble; model = Ensemble.load(sys.argv[1]);"
        "model.predict(model.runs()[:2], spectra=True); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@given(st.floats(1e-20, 1e30), st.booleans())
def test_a_scale_is_undone_by_its_inverse(value, log):
    assert Scale(log).inverse(Scale(log).forward(value)) == pytest.approx(value)


def test_scales_follow_how_the_values_are_spread():
    assert input_scale("energy", np.geomspace(0.1, 100, 50)).log
    assert not input_scale("energy", np.linspace(0.1, 100, 50)).log
    assert not output_scale("tilt", np.linspace(-1, 100, 50)).log
    assert output_scale("protons", np.array([0.0, 4.0, 10.0, 90.0])) == Scale(True, 2.0)
