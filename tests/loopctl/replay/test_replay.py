"""What happened, and what another search would have found."""

import gc
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from loopctl import InputError, read_table, train, write_table
from loopctl.replay import walk
from loopctl.replay.replay import replay_log
from loopctl.replay.report import as_text, write_replay_report
from loopctl.replay.scores import _running_mean_density
from tests.loopctl.replay.logs import SCATTER, scan, true_yield

BEST = {"z_um": 25, "gdd_fs2": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A log with a run of dead shots and a lucky one, and a prior that is ten times too high."""
    folder = tmp_path_factory.mktemp("replay")
    log = pd.concat([scan(), scan(seed=1, burst=10).query("z_um == 25 and gdd_fs2 == 0")])
    log = log.reset_index(drop=True)
    log.loc[88:, "n_protons"] *= 0.003
    log.loc[10, "n_protons"] = 3e10
    write_table(log, folder / "log.csv")
    z_um, gdd_fs2 = np.random.default_rng(0).uniform([-90, -600], [90, 600], (150, 2)).T
    runs = pd.DataFrame({"z_um": z_um, "gdd_fs2": gdd_fs2})
    runs["n_protons"] = 10 * true_yield(z_um, gdd_fs2)
    train(runs, outputs=["n_protons"], effort="low").save(folder / "prior")
    return folder


@pytest.fixture(scope="module")
def findings(folder):
    return replay_log(folder / "log.csv", "n_protons", prior=folder / "prior", seeds=2, shots=12)


def test_the_best_setting_is_the_true_one_and_not_the_lucky_shot(findings):
    assert findings.best == BEST
    estimate = findings.recommendation.goals["n_protons"]
    assert estimate.mean == pytest.approx(true_yield(**BEST), rel=0.15)
    assert estimate.lo < estimate.mean < estimate.hi


def test_scatter_dead_shots_and_the_gate_are_reported(findings):
    summary = findings.summary()
    assert summary["dead_runs"] == [[89, 94]]
    assert summary["scatter"] == pytest.approx(SCATTER, rel=0.3)
    assert summary["gate"] == {"judged": 21, "admitted": 21}
    assert summary["next"]


def test_predictions_are_calibrated_and_beat_a_running_mean(findings):
    score = findings.summary()["prediction"]["n_protons"]
    assert score["all"]["shots"] == 88 and score["first"]["shots"] == 21
    assert score["all"]["coverage_95"] > 0.8
    assert score["first"]["log_score"] > score["first"]["running_mean_log_score"]


def test_a_prediction_owes_nothing_to_its_own_shot_or_later_ones(folder, findings, tmp_path):
    log = pd.read_csv(folder / "log.csv", float_precision="round_trip")
    log.loc[30:, "n_protons"] *= 2
    write_table(log, tmp_path / "log.csv")
    other = replay_log(tmp_path / "log.csv", "n_protons", prior=folder / "prior", seeds=0)
    before, after = (each.shot_table().n_protons_predicted for each in (findings, other))
    np.testing.assert_array_equal(before.loc[:30], after.loc[:30])
    assert (before.loc[31:] != after.loc[31:]).all()


def test_the_running_mean_is_the_textbook_one():
    values, setting = np.array([1.0, 3, 10, 14, 2]), np.array([0, 0, 1, 1, 0])
    density, first = _running_mean_density(values, setting)
    pooled_variance = (2 + 8) / 2
    assert density[4] == pytest.approx(stats.t.logpdf(2, 2, 2, np.sqrt(pooled_variance * 1.5)))
    assert density[2] == pytest.approx(stats.t.logpdf(10, 1, 2, np.sqrt(2 * 1.5)))
    assert first.tolist() == [True, False, True, False, False]


def test_searches_are_scored_against_the_logged_means(findings):
    found, archive = findings.summary()["searches"], findings.archive
    assert list(found) == ["with the prior", "the prior alone", "no prior", "random", "as logged"]
    regret = {name: search["cumulative_regret"]["mean"] for name, search in found.items()}
    assert regret["random"] == pytest.approx(12 * archive.regret.mean(), rel=0.05)
    assert regret["as logged"] == pytest.approx(4 * archive.regret[:3].sum())
    arrival = {name: search["shots_to_best"]["median"] for name, search in found.items()}
    assert arrival["with the prior"] <= 3 < arrival["random"] < arrival["as logged"]
    assert regret["the prior alone"] < regret["with the prior"] < regret["random"]


def test_the_command_needs_only_a_log_and_a_goal(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    thresholds = gc.get_threshold()
    scan(burst=2).to_csv("sheet.csv", sep=";", decimal=",", index=False)
    run = cli("replay", "sheet.csv", "--maximize", "n_protons", "--seeds", 0, "--json")
    assert (run.json["shots"], run.json["best"]) == (42, BEST)
    assert json.loads((tmp_path / "sheet-replay" / "replay.json").read_text())["best"] == BEST
    run = cli("replay", "sheet.csv", "--minimize", "n_protons", "--seeds", 1, "--shots", 3)
    assert "Best setting: z_um = -75" in run.out and "The log cannot tell" in run.out
    run = cli("replay", "sheet.csv", "--maximize", "n_proton")
    assert run.code == 2 and "Did you mean 'n_protons'" in run.err
    assert gc.get_threshold() == thresholds


def test_a_campaign_file_gives_goals_on_spectra_that_lie_in_files(tmp_path):
    energy_mev, log = np.linspace(0.5, 12, 40), pd.DataFrame({"z": np.tile(np.arange(7.0), 2)})
    for shot, z in log.z.items():
        peak = 1e6 * np.exp(-((energy_mev - 2 - z) ** 2))
        np.savetxt(tmp_path / f"{shot}.txt", np.column_stack([energy_mev, peak]))
    write_table(log.assign(spectrum=[f"{shot}.txt" for shot in log.index]), tmp_path / "log.tsv")
    (tmp_path / "window.toml").write_text(
        '[knobs]\nz = { min = 0, max = 6 }\n[[goals]]\nmaximize = "n"\n'
        '[outcomes]\nn = { spectrum = "count", window_mev = [5, 7], log = false }\n'
    )
    assert replay_log(tmp_path / "log.tsv", campaign=tmp_path / "window.toml", seeds=0).best == {
        "z": 4
    }


def test_a_long_log_goes_on_in_blocks_and_still_finds_the_best(tmp_path, monkeypatch):
    monkeypatch.setattr(walk, "ONE_BY_ONE", 8)
    write_table(scan(burst=40).sample(frac=1, random_state=0), tmp_path / "log.parquet")
    long = replay_log(tmp_path / "log.parquet", "n_protons", seeds=0)
    assert long.best == BEST and long.summary()["shots"] == 840
    assert long.summary()["prediction"]["n_protons"]["all"]["coverage_95"] > 0.9


def test_a_prior_that_does_not_fit_the_log_is_refused(folder, tmp_path):
    write_table(scan().drop(columns="gdd_fs2"), tmp_path / "log.csv")
    with pytest.raises(InputError, match="no column for the prior's gdd_fs2"):
        replay_log(tmp_path / "log.csv", "n_protons", prior=folder / "prior")


def test_a_stage_far_from_zero_is_reported_with_the_digits_that_it_needs(tmp_path):
    write_table(scan(burst=1).eval("z_um = 102.3 + z_um / 1000"), tmp_path / "log.csv")
    assert "z_um = 102.325," in as_text(replay_log(tmp_path / "log.csv", "n_protons", seeds=0))


def test_a_stray_knob_value_is_named_and_does_not_move_the_answer(tmp_path, caplog):
    log = scan(burst=2).rename(columns={"z_um": "shot"})  # and a name of the report's own
    log.loc[3, "shot"] = -9999
    write_table(log, tmp_path / "log.csv")
    found = replay_log(tmp_path / "log.csv", "n_protons", knobs=["shot", "gdd_fs2"], seeds=0)
    assert found.best == {"shot": 25, "gdd_fs2": 0} and "line 5: shot = -9999" in caplog.text
    assert found.shot_table().set_index("shot").loc[4, "shot_"] == -9999


def test_names_in_a_log_stay_text_on_the_page(tmp_path):
    name = "<img src=x onerror=alert>"
    write_table(scan(burst=1).rename(columns={"z_um": name}), tmp_path / "log.csv")
    page = write_replay_report(
        replay_log(tmp_path / "log.csv", "n_protons", seeds=0), tmp_path
    ).read_text()
    assert "&lt;img src=x" in page and name not in page


def test_the_bella_experiment_replays_with_a_prior_from_its_simulations(cli, field_data, tmp_path):
    bella, prior = field_data / "bella-ip2", tmp_path / "prior"
    assert cli("train", bella / "simulation_data.csv", "-o", prior).code == 0
    options = ["--maximize", "n_protons", "--prior", prior, "--out", tmp_path, "--seeds", 0]
    found = cli("replay", bella / "experimental_data.csv", *options, "--json").json
    assert found["best"] == {"z_target_um": 25, "TOD_fs3": 80000, "GVD": 13.6}
    assert found["gate"] == {"judged": 45, "admitted": 45}
    assert found["dead_shots"] == [40, *range(399, 410)] and found["dead_runs"] == [[399, 409]]


@pytest.mark.parametrize(("file", "rows"), [("xopt-dump.yaml", 43), ("ax-snapshot.json", 26)])
def test_another_optimisers_history_names_its_own_goal(field_data, file, rows):
    found = replay_log(field_data / "histories" / file, seeds=0)
    values = found.log.values(found.log.problem.goals[0].text)
    at_best = np.isclose(found.log.setpoints, list(found.best.values())).all(axis=1)
    fired = read_table(field_data / "histories" / file)[list(found.best)]
    np.testing.assert_array_equal(found.log.setpoints, fired)
    assert found.log.rows == rows and values[at_best].min() >= np.quantile(values, 0.75)


def test_the_goal_cannot_be_a_knob_in_another_spelling(cli, tmp_path):
    (tmp_path / "log.csv").write_text("z,Counts\n1,5\n2,7\n3,6\n")
    answer = cli("replay", tmp_path / "log.csv", "--maximize", "counts", "--knobs", "z,Counts")
    assert answer.code == 2 and "'counts' is the goal" in answer.err


def test_with_no_goal_only_measurements_are_offered(tmp_path):
    log = scan().rename(columns={"gdd_fs2": "grating"}).assign(shot=range(84), tod=0)
    write_table(log.assign(q=np.random.default_rng(0).random(84)), tmp_path / "log.csv")
    with pytest.raises(InputError, match=r"--minimize, from: n_protons, q\.$"):
        replay_log(tmp_path / "log.csv")


def test_notices_from_reading_the_log_reach_the_page(tmp_path):
    log = scan(burst=1).assign(status=["skipped"] + ["ok"] * 20)
    (tmp_path / "log.csv").write_text("<b>Tuesday\n" + log.to_csv(index=False))
    found = replay_log(tmp_path / "log.csv", "n_protons", seeds=0)
    page = write_replay_report(found, tmp_path).read_text()
    for notice in ("&lt;b&gt;Tuesday", "Taken as knobs: z_um", "1 of 21 rows have the status"):
        assert page.count(notice) == 1
    assert len(found.summary()["notices"]) == 3


def test_a_short_log_gets_no_rate_of_drift_and_a_steady_one_no_word_of_it(findings, tmp_path):
    assert "drifts" not in as_text(findings) and findings.summary()["drifting"] == []
    log = pd.concat([scan(), scan(seed=1)], ignore_index=True)
    log["n_protons"] *= np.linspace(1, 0.5, len(log))
    write_table(log, tmp_path / "log.csv")
    fading = replay_log(tmp_path / "log.csv", "n_protons", seeds=0)
    assert fading.summary()["drifting"] == ["n_protons"] and "It drifts, but" in as_text(fading)
    assert fading.summary()["drift"] == {"n_protons": None}
