import numpy as np
import pandas as pd
import pytest
import torch

from surrogate.errors import InputError
from surrogate.evaluation import evaluate
from surrogate.scale import output_scale
from surrogate.spectrum_tables import Spectrum, read_spectra
from surrogate.tables import read_spectrum
from surrogate.training import extend, train
from tests.surrogate import toy


def own_table(count, seed=0):
    rng = np.random.default_rng(seed)
    delay, pressure = rng.uniform(-4e-14, 4e-14, count), rng.uniform(1, 3, count)
    tilt = np.sin(delay / 2e-14) + pressure - 2 + rng.normal(0, 0.1, count)
    return pd.DataFrame({"delay_s": delay, "pressure": pressure, "gvd": 13.6, "tilt": tilt})


def test_fifty_rows_in_any_units_give_a_calibrated_model(caplog):
    caplog.set_level("INFO")
    model = train(own_table(50), outputs=["tilt"])
    assert model.inputs == ("delay_s", "pressure") and model.constants == {"gvd": 13.6}
    assert "gvd is always 13.6" in caplog.text and not model.card.features
    figures = evaluate(model, own_table(1000, seed=1))
    assert figures["outcomes"]["tilt"]["r2"] > 0.95
    assert figures["outcomes"]["tilt"]["coverage_95"] > 0.88
    assert figures["rejected_share"] < 0.08
    assert model.card.test_figures["cross-validation"]["outcomes"]["tilt"]["r2"] > 0.9


def test_an_outcome_named_spread_is_not_overwritten_by_the_gates():
    table = own_table(40).assign(spread=lambda rows: rows.tilt - 100)
    predicted = train(table, ["pressure"], ["spread"], effort=0.05).predict(table)
    assert (predicted.spread < -95).all() and (predicted.gate_spread > 0).all()


def test_pure_noise_is_not_learned():
    table = own_table(60).assign(tilt=np.random.default_rng(2).normal(size=60))
    model = train(table, outputs=["tilt"], effort=0.5)
    assert model.predict(own_table(300, seed=1)).tilt.std() < 0.5


def test_repeats_tell_noise_from_structure_too_fine_to_learn():
    def runs(count, seeds):
        table = pd.concat([own_table(count, seed=seeds)] * seeds, ignore_index=True)
        noise = np.random.default_rng(0).normal(0, 0.03, len(table))
        return table.assign(tilt=table.pressure - 2 + 0.2 * np.sin(1e4 * table.pressure) + noise)

    table = pd.concat([runs(150, 1), runs(30, 4).assign(split="repeat")])
    model = train(table, outputs=["tilt"], effort=0.5)
    belief = model.belief(model.settings(table))
    assert np.median(belief.noise_sd) == pytest.approx(0.03, rel=0.25)
    assert np.median(belief.epistemic_sd) == pytest.approx(0.2 / np.sqrt(2), rel=0.3)


def test_a_narrow_peak_that_repeats_confirm_is_learned_despite_dead_shots():
    z = np.linspace(-1, 1, 21).repeat([5] * 3 + [100] + [5] * 17)
    truth = np.exp(-(z**2)) * (1 + np.exp(-(((z - 0.2) / 0.04) ** 2)))
    shots = truth * np.random.default_rng(0).lognormal(0, 0.1, len(z))
    shots[20:35] /= 1000
    model = train({"z": z, "protons": shots}, effort=0.5)
    predicted = model.predict({"z": z})
    np.testing.assert_allclose(
        model.mean(torch.tensor(z[:, None])), model.mean(z[:, None]), atol=1e-4
    )
    np.testing.assert_allclose(predicted.protons, truth, rtol=0.2)
    assert predicted.in_distribution.all()


def test_a_dud_among_two_shots_digs_no_hole():
    z = np.linspace(-1, 1, 25).repeat(2)
    shots = np.exp(-(z**2)) * np.random.default_rng(0).lognormal(0, 0.05, len(z))
    shots[24] /= 100
    model = train({"z": z, "protons": shots}, effort="low")
    assert model.predict({"z": [0.0]}).protons[0] == pytest.approx(1, rel=0.2)


def test_a_small_negative_reading_of_a_beam_is_below_detection():
    counts = np.geomspace(1e6, 1e10, 50)
    scale = output_scale("n_protons", np.r_[counts, -3e6])
    assert scale.log and scale.floor == 3e6
    assert not output_scale("charge", np.r_[counts, -5e9]).log
    assert not output_scale("tilt", np.r_[counts, -3e6]).log


def test_extending_takes_what_training_takes_and_keeps_the_rejected_share():
    table = toy.runs(40)
    model = train(table, effort=0.05, rejected_share=0.3)
    only_spectra = toy.runs(5, 1, True).drop(columns=["e_max_mev", "flux_per_m2"])
    grown = extend(model, only_spectra, effort=0.05)
    np.testing.assert_allclose(grown.runs().e_max_mev[40:], toy.runs(5, 1).e_max_mev)
    assert grown.card.provenance["rejected_share"] == 0.3
    for nothing_new in (table, toy.runs(5, 1).assign(e_max_mev=np.nan, flux_per_m2=np.nan)):
        with pytest.raises(InputError, match="adds nothing"):
            extend(model, nothing_new)


def test_a_large_table_gets_honest_intervals_where_it_is_calm_and_where_it_is_wild():
    def table(count, seed):
        rng = np.random.default_rng(seed)
        u, v = rng.random((2, count))
        scatter = np.where(u > 0.7, 0.3, 0.03) * rng.standard_normal(count)
        return pd.DataFrame({"u": u, "v": v, "y": np.sin(4 * u) - v + scatter})

    fresh = table(4000, 1)
    predicted = train(table(1500, 0), outputs=["y"], effort=0.5).predict(fresh)
    inside = fresh.y.between(predicted.y_lo, predicted.y_hi)
    assert inside.groupby(fresh.u > 0.7).mean().tolist() == pytest.approx([0.95, 0.95], abs=0.035)


def test_test_rows_have_no_say_and_a_seed_repeats():
    table = own_table(80).assign(split=["train"] * 60 + ["test"] * 20)
    changed = table.assign(tilt=table.tilt.where(table.split == "train", 99.0))
    assert len({train(t, outputs=["tilt"], effort=0.05).hash for t in (table, changed)}) == 1


def test_zeros_are_below_detection_and_blank_rows_are_counted(caplog):
    table = own_table(150)
    table["protons"] = np.where(table.pressure > 1.5, 1e9 * np.exp(4 * table.pressure), 0.0)
    table.loc[[3, 7], "protons"] = np.nan
    model = train(table, ["delay_s", "pressure"], effort=0.5)
    assert "2 of 150 rows" in caplog.text
    predicted = model.predict({"delay_s": 0.0, "pressure": [1.1, 2.5]})
    assert predicted.protons_lo[0] == 0 and predicted.protons[0] < 1e9 * np.exp(4 * 1.5)
    assert predicted.protons[1] == pytest.approx(1e9 * np.exp(10), rel=0.1)


def test_physics_features_apply_as_far_as_their_inputs_are_there(toy_model):
    assert len(toy_model.inputs) + len(toy_model.card.features) == 12
    model = train(toy.runs(30), ["a0", "tau_fs"], effort=0.05)
    assert model.card.features == ("gamma", "wilks_temperature")


def test_a_table_that_names_no_wavelength_joins_one_that_does():
    model = train([toy.runs(20), toy.runs(20, 1).assign(wavelength_um=0.8)], effort=0.05)
    assert len(model.runs()) == 40 and model.constants == {"wavelength_um": 0.8}


def test_spectra_are_learned_from_a_noisy_descending_uneven_axis():
    def measured(count, seed):
        x = toy.settings(np.random.default_rng(seed).random((count, 5)) * [0.3, 1, 0, 0, 0])
        energy = np.tile(np.geomspace(20, 0.3, 150), (count, 1))
        cutoff = toy.true_cutoff(x)
        return x, energy, cutoff, toy.true_spectrum(x, cutoff, energy) / 1e21

    x, energy, _, clean = measured(60, 0)
    noisy = clean + np.random.default_rng(1).normal(0, 2e-5, clean.shape)
    model = train(x.assign(energy_mev=list(energy), spectrum=list(noisy)), effort=0.7)
    assert model.card.test_figures["cross-validation"]["spectrum"]["median_r2_log"] > 0.9
    x, energy, cutoff, clean = measured(20, 2)
    np.testing.assert_allclose(model.predict(x).e_max_mev, cutoff, rtol=0.15)
    predicted = model.spectra(model.settings(x), energy).values()
    assert np.median(np.abs(predicted[clean > 0] / clean[clean > 0] - 1)) < 0.15


def test_the_cutoff_is_found_under_noise_and_hot_pixels():
    energy = np.linspace(0.1, 10, 300)
    values = (energy < 6) * np.exp(-energy / 2) + np.random.default_rng(0).normal(0, 0.003, 300)
    values[280] = 1.0
    assert Spectrum(energy, values).cutoff_mev() == pytest.approx(6, abs=0.05)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (own_table(8), {"outputs": ["tilt"]}, "at least 12"),
        (own_table(0), {"outputs": ["tilt"]}, "no numeric column|at least 12"),
        (own_table(50), {}, "--outputs"),
        (own_table(50), {"outputs": ["tlit"]}, "Did you mean 'tilt'"),
        (own_table(50), {"outputs": ["gvd"]}, "nothing to learn"),
        (own_table(50), {"inputs": ["tilt"], "outputs": ["tilt"]}, "twice"),
        (own_table(50).assign(split="trian"), {"outputs": ["tilt"]}, "row 1.*'trian'"),
        (own_table(50), {"outputs": ["tilt"], "device": "nowhere"}, "device"),
        (own_table(2).assign(spectrum=[[1, 2]] * 2, energy_mev=[[1, 2, 3]] * 2), {}, "one energy"),
    ],
)
def test_a_table_that_cannot_be_learned_gets_a_message(table, options, message):
    with pytest.raises(InputError, match=message):
        train(table, **options)


def test_the_bella_simulations_train_unedited(field_data):
    model = train(field_data / "bella-ip2/simulation_data.csv")
    assert (model.outputs, model.constants) == (("n_protons",), {"GVD": 13.6})
    assert model.card.test_figures["cross-validation"]["outcomes"]["n_protons"]["r2"] > 0.8
    assert model.predict(field_data / "bella-ip2/experimental_data.csv").in_distribution.all()


def test_the_bella_shots_give_their_measured_optimum(field_data):
    shots = field_data / "bella-ip2/experimental_data.csv"
    predicted = train(shots).predict(shots)
    best = predicted.loc[predicted.n_protons.idxmax()]
    assert (round(best.z_target_um), round(best.TOD_fs3)) == (25, 80000) and best.n_protons > 5e10
    assert predicted.in_distribution.all()


def test_published_cutoffs_train_unedited(field_data):
    model = train(field_data / "laib-cutoffs/d_full_clean.csv")
    assert model.card.test_figures["calibration rows"]["outcomes"]["cutoff_energy"]["r2"] > 0.5


def test_a_measured_spectrum_ends_at_its_last_signal(field_data):
    energy, values = read_spectrum(field_data / "polimi-spectrum/SHOT 3 results_prot.txt")
    (spectrum,) = read_spectra(pd.DataFrame({"energy_mev": [energy], "spectrum": [values]}))
    assert spectrum.cutoff_mev() == pytest.approx(3.21, rel=0.05)
