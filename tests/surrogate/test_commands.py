import numpy as np
import pandas as pd
import pytest

from surrogate.ensemble import Ensemble
from surrogate.figures.report import model_section
from tests.surrogate import toy


@pytest.fixture(scope="module")
def saved(toy_model, toy_table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    toy_model.save(folder / "model")
    toy_table.to_parquet(folder / "runs.parquet")
    return folder


def test_a_trained_model_predicts_with_intervals_and_verdicts(cli, tmp_path):
    runs, cases, out, model = (tmp_path / name for name in ("a.csv", "b.csv", "c.csv", "model"))
    toy.runs(120).to_csv(runs, index=False)
    wanted = toy.settings([[0.5] * 5, [2, 0.5, 0.5, 0.5, 0.5]])
    wanted.assign(shot=[7, 9], E_max_MeV=1).to_csv(cases, index=False)
    trained = cli("train", runs, "--outputs", "e_max_mev", "--effort", "low", "-o", model, "--json")
    assert trained.json["inputs"] == toy.INPUTS and "Scalar branches" in trained.err
    assert cli("predict", cases, "--model", model, "-o", out, "--json").json["rejected"] == 1
    predicted = pd.read_csv(out)
    assert predicted.shot.tolist() == [7, 9] and "E_max_MeV" not in predicted
    assert predicted.in_distribution.tolist() == [True, False] and predicted.blame[1] == "a0"
    assert predicted.e_max_mev_lo[0] < toy.true_cutoff(wanted)[0] < predicted.e_max_mev_hi[0]


def test_predict_writes_spectra_and_never_over_its_input(cli, saved, tmp_path):
    runs, out = saved / "runs.parquet", tmp_path / "out.parquet"
    assert cli("predict", runs, "-m", saved / "model", "-o", runs).code == 2
    toy.runs(2).to_csv(tmp_path / "cases.csv")
    assert (
        cli("predict", tmp_path / "cases.csv", "-m", saved / "model", "-o", out, "--spectra").code
        == 0
    )
    row = pd.read_parquet(out).iloc[0]
    above = row.energy_mev > 1
    flux = np.trapezoid(row.spectrum[above], row.energy_mev[above])
    assert flux == pytest.approx(row.flux_per_m2, rel=0.05)


def test_fine_tuning_from_the_command_line(cli, saved, tmp_path):
    shots = toy.runs(12, seed=2)
    shots.assign(e_max_mev=shots.e_max_mev / 5).to_csv(tmp_path / "shots.csv")
    tuned = tmp_path / "tuned"
    assert (
        cli("train", tmp_path / "shots.csv", "--fine-tune", saved / "model", "-o", tuned).code == 0
    )
    figures = cli("evaluate", tmp_path / "shots.csv", "-m", tuned, "--json").json
    assert figures["outcomes"]["e_max_mev"]["median_relative_error"] < 0.1
    assert cli("evaluate", "-m", tuned).code == 2


def test_fine_tuning_heeds_or_refuses_each_option(cli, saved, tmp_path):
    shots, out = tmp_path / "shots.parquet", tmp_path / "tuned"
    toy.runs(6, seed=2, spectra=True).drop(columns="flux_per_m2").to_parquet(shots)
    command = ("train", shots, "--fine-tune", saved / "model", "-o", out)
    assert cli(*command, "--effort", "low").code == cli(*command, "--rejected-share", 0.1).code == 2
    untuned = "flux_per_m2, the spectrum's shape"
    assert untuned in cli(*command, "--no-spectra").out
    assert untuned in cli("predict", shots, "-m", out, "-o", tmp_path / "out.csv").out
    assert "Not tuned" in model_section(Ensemble.load(out)).blocks[-1]


def test_evaluate_prints_no_figure_that_constant_truth_leaves_undefined(cli, saved, tmp_path):
    toy.runs(10).assign(e_max_mev=0.0).to_csv(tmp_path / "shots.csv")
    said = cli("evaluate", tmp_path / "shots.csv", "-m", saved / "model").out
    assert "  e_max_mev: the 95% interval holds 0.0%" in said


def test_extending_without_spectra_keeps_the_old_shape(cli, saved, toy_model, tmp_path):
    runs, out = tmp_path / "runs.parquet", tmp_path / "grown"
    toy.runs(30, seed=4, spectra=True).to_parquet(runs)
    cli("train", runs, "--extend", saved / "model", "--no-spectra", "--effort", "low", "-o", out)
    grown = Ensemble.load(out)
    assert len(grown.runs()) == len(toy_model.runs()) + 30
    np.testing.assert_array_equal(
        grown.arrays["spectrum.basis"], toy_model.arrays["spectrum.basis"]
    )


def test_evaluate_reports_on_the_test_rows(cli, saved, tmp_path):
    page = tmp_path / "report.html"
    result = cli(
        "evaluate", saved / "runs.parquet", "-m", saved / "model", "-o", page, "--json"
    ).json
    assert result["rows"] == 200 and result["spectrum"]["median_r2_log"] > 0.99
    text = page.read_text(encoding="utf-8")
    assert f"{result['outcomes']['e_max_mev']['r2']:.4f}" in text
    assert all(f">{title}</h2>" in text for title in ("Spectra", "Calibration", "Transparency"))


def test_evaluate_counts_the_dead_shots_that_spoil_its_figures(cli, saved, tmp_path):
    shots = toy.runs(20, seed=3)
    shots.loc[:2, "e_max_mev"] /= 100
    shots.to_csv(tmp_path / "shots.csv")
    assert (
        "dead shots would be: 3"
        in cli("evaluate", tmp_path / "shots.csv", "-m", saved / "model").out
    )


def test_map_writes_a_table_or_a_page(cli, saved, tmp_path):
    options = (
        "-m",
        saved / "model",
        "--vary",
        "a0,thickness_um",
        "--fix",
        "n0_nc=20",
        "--points",
        400,
    )
    best = cli("map", *options, "-o", tmp_path / "map.csv", "--json").json["best"]
    table = pd.read_csv(tmp_path / "map.csv")
    assert len(table) == 400 and set(table.n0_nc) == {20}
    assert best["e_max_mev"] == pytest.approx(table.e_max_mev[table.in_distribution].max())
    assert cli("map", *options, "-o", tmp_path / "map.html").code == 0
    assert ">Scan</h2>" in (tmp_path / "map.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["map", "--fix", "n0nc=20"], "Did you mean 'n0_nc'"),
        (["map", "--fix", "n0_nc"], "NAME=NUMBER"),
        (["map", "--fix", "a0=-1"], "not physical"),
        (["evaluate", "runs.parquet", "-o", "runs.parquet"], ".html"),
    ],
)
def test_bad_options_exit_with_the_cure(cli, saved, monkeypatch, arguments, message):
    monkeypatch.chdir(saved)
    result = cli(*arguments, "-m", "model")
    assert result.code == 2 and message in result.err
