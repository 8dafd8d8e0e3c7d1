from dataclasses import replace

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from scipy import stats

from surrogate import metrics
from surrogate.errors import InputError
from surrogate.evaluation import Evaluation
from surrogate.figures.maps import standard_setting
from surrogate.figures.page import Section, render_block, render_page
from surrogate.studies.baselines import compare_baselines
from surrogate.studies.ceiling import noise_ceiling
from surrogate.studies.importance import permutation_importance
from surrogate.studies.scans import above_every_run, scan
from surrogate.training import train
from tests.surrogate import toy


def test_the_wasserstein_distance_is_scipys():
    energy = np.geomspace(0.1, 100, 2000)
    spectra = np.exp(-energy / np.array([[3.0], [5.0]]))
    expected = stats.wasserstein_distance(energy, energy, *(spectra * np.gradient(energy)))
    distance = metrics.wasserstein_mev(energy, spectra[:1], 7 * spectra[1:])
    assert distance[0] == pytest.approx(expected, rel=0.01)


def test_calibration_error_is_zero_only_for_honest_spreads():
    scores = stats.t(5).rvs(20_000, random_state=0) / stats.t(5).std()
    assert (
        metrics.calibration_error(scores, 5)
        < 0.005
        < 0.1
        < metrics.calibration_error(2 * scores, 5)
    )


def test_rows_that_were_trained_on_are_flagged(toy_model, toy_table, caplog):
    assert Evaluation(toy_model, toy_table).seen_rows == 0
    assert Evaluation(toy_model, toy_table[:40]).seen_rows == 40
    assert "flatter" in caplog.text


def test_importance_finds_the_inputs_that_matter(toy_model, toy_table):
    importance = permutation_importance(Evaluation(toy_model, toy_table))
    assert importance.e_max_mev.idxmax() == "a0"
    assert importance.flux_per_m2["thickness_um"] > 2 * importance.flux_per_m2["preplasma_um"]


def test_the_ceiling_is_what_the_true_function_scores(toy_model, toy_table):
    x = pd.concat([toy.runs(60, seed=3)[toy.INPUTS]] * 8)
    cutoff = toy.true_cutoff(x) * np.exp(np.random.default_rng(0).normal(0, 0.2, len(x)))
    table = pd.concat([toy_table, x.assign(e_max_mev=cutoff, flux_per_m2=1e21, split="repeat")])
    ceiling = noise_ceiling(Evaluation(toy_model, table))["outcomes"]["e_max_mev"]
    variance = np.log(toy_table.e_max_mev[toy_table.split == "test"]).var()
    assert 1 - ceiling["r2_log"] == pytest.approx(0.2**2 / variance, rel=0.15)


def test_a_scan_is_the_prediction_on_a_grid_and_its_best_is_admitted(toy_model):
    grid = scan(toy_model, {"a0": [2, 20, 200], "n0_nc": [10, 50]}, {"tau_fs": 30})
    frame = grid.frame()
    np.testing.assert_allclose(frame.e_max_mev, toy_model.predict(frame).e_max_mev, rtol=1e-4)
    assert frame.in_distribution.tolist() == [True] * 4 + [False] * 2
    assert grid.best("e_max_mev")["a0"] == 20
    with pytest.raises(InputError, match="the most is"):
        scan(toy_model, points=10**9)


def test_the_best_of_a_scan_is_not_a_doubtful_guess(toy_model):
    grid = replace(scan(toy_model, {"a0": [29, 200]}), admitted=np.ones(2, bool))
    bold = grid.best("e_max_mev", cautious=False)
    assert (grid.best("e_max_mev")["a0"], bold["a0"]) == (29, 200)
    highest = toy_model.runs().e_max_mev.max()
    assert above_every_run(toy_model, "e_max_mev", 1.01 * highest)
    assert not above_every_run(toy_model, "e_max_mev", highest)


def test_a_scan_keeps_to_levels_and_knows_the_constants():
    table = pd.DataFrame(np.random.default_rng(0).random((60, 23))).add_prefix("k")
    table = table.assign(metal=[1, 2, 13, 79] * 15, z=[0, 25, 50] * 20, n0=100, dose=table.k0)
    model = train(table, effort=0.03)
    grid = scan(model, ["metal", "z"], {"n0": 100}, points=400)
    assert grid.axes["metal"].tolist() == [1, 2, 13, 79] and len(grid.axes["z"]) == 100
    with pytest.raises(InputError, match="always 100"):
        scan(model, ["z"], {"n0": 10})
    with pytest.raises(InputError, match="fewer inputs with --vary"):
        scan(model)


def test_the_physics_maps_stay_inside_a_narrow_domain():
    model = train(toy.runs(80).query("a0 < 5"), effort=0.03)
    assert standard_setting(model)["a0"] < 5 and standard_setting(model)["n0_nc"] == 20


def test_baselines_are_trained_and_scored_on_the_same_rows(toy_model, toy_table):
    table = toy_table[np.r_[[True] * 100, [False] * 500, [True] * 150, [False] * 150]]
    compared = compare_baselines(Evaluation(toy_model, table), table, effort=0.25)
    r2 = {k: v["outcomes"]["e_max_mev"]["r2_log"] for k, v in compared.items() if "outcomes" in v}
    assert 0.5 < r2["Wilks scaling"] < r2["Gaussian process"] < r2["the model"]
    assert r2["raw inputs only"] > 0.8
    for rival in ("no cutoff branch", "direct MLP", "direct MLP, tail trimmed"):
        score = compared[rival]["spectrum"]["median_r2_log"]
        assert 0.8 < score < compared["the model"]["spectrum"]["median_r2_log"]


def test_a_figure_offers_no_upload():
    assert '"showSendToCloud": false' in render_block(go.Figure())


def test_text_stays_text_in_a_page():
    hostile = "</script><b id=x>"
    blocks = [hostile, {hostile: hostile}, pd.DataFrame({hostile: [hostile]})]
    figure = go.Figure(go.Scatter(name=hostile))
    assert "<b id=x>" not in render_page(hostile, [Section(hostile, [*blocks, figure])])
