"""Learning campaigns and data sets from the command line, on the built-in solver."""

import numpy as np
import pytest

from adapters.pic import dataset
from adapters.pic.case import Case
from adapters.pic.queue.executors import LocalExecutor
from adapters.pic.solver import simulate
from loopctl import Campaign
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.tables import read_table
from tests.adapters.pic.queue import toy


def toy_campaign(folder, mode=toy.GOOD):
    toy.write_queue_file(folder)
    campaign = folder / "study.toml"
    campaign.write_text(
        f"[knobs]\nx = {{ min = 1, max = 3 }}\n[constants]\nmode = {mode}\n[outcomes]\ny = {{}}\n"
        "[learn]\n[adapter.pic]\nfile = 'queue.toml'\nworkers = 2\n"
    )
    return campaign


def test_output_that_can_never_be_read_pauses_a_campaign_within_a_few_runs(tmp_path):
    def stop_once_paused(status):
        if status["paused"]:
            raise InterruptedError(status["paused"])

    with pytest.raises(InterruptedError, match=r"No run has given a result.*out\.csv"):
        Campaign(toy_campaign(tmp_path, toy.SILENT)).run(40, watcher=stop_once_paused)
    assert len(toy.starts(tmp_path)) <= 8


def test_a_campaign_learns_a_users_code_within_its_budget_and_resumes(tmp_path, cli):
    campaign = toy_campaign(tmp_path)
    assert cli("run", campaign, "--shots", 8, "--json").json["shots"] == 8
    assert not (tmp_path / "study/model").exists()  # too few runs for a model
    status = cli("run", campaign, "--shots", 30, "--json").json
    assert status["shots"] == len(toy.starts(tmp_path)) == 30
    assert status["core_hours"] > 0
    x = np.linspace(1.2, 2.8, 5)
    predicted = Ensemble.load(tmp_path / "study/model").predict({"x": x})["y"]
    np.testing.assert_allclose(predicted, x**2, rtol=0.15)

    with (tmp_path / "input.deck").open("a") as deck:
        deck.write("cells = 2\n")
    (trained_on,) = Ensemble.load(tmp_path / "study/model").card.provenance["tables"][0]["solvers"]
    with pytest.raises(InputError, match=f'same_as = "{trained_on}"'):
        Campaign(campaign).run(31)


def test_a_stored_set_holds_the_solvers_results_and_a_check_sees_a_change(tmp_path, cli):
    plan = dataset.laser_plan(1)
    with LocalExecutor(1) as executor:
        runs = dataset.run_plan(plan, executor, tmp_path / "runs")
    path = tmp_path / dataset.PATHS["laser"]
    dataset.store(runs.assign(e_max_mev=2 * runs["e_max_mev"]), path)

    direct = simulate(Case.from_row(plan[0].inputs), plan[0].seed)
    np.testing.assert_allclose(read_table(path)["spectrum"][0], direct.spectrum, rtol=1e-6, atol=1)
    checked = cli("dataset", "laser", "--check", 1, "--root", tmp_path, "--json")
    assert checked.code == 1
    changes = checked.json["laser"]["median_change"]
    assert changes == pytest.approx({"e_max_mev": 0.5, "flux_per_m2": 0})
    assert checked.json["laser"]["far_off"] == [plan[0].case]


@pytest.mark.parametrize(
    ("code", "constant", "told"),
    [
        ("wavelength_um = 1.053", "", "trained at wavelength_um = 0.8"),
        ("", "wavelength_um = 1.053", "runs at 0.8"),
        ("same_as = 'warpx 2d'", "", "trained on runs of 'loopctl-pic"),
    ],
)
def test_the_shipped_model_is_not_extended_with_other_physics(tmp_path, cli, code, constant, told):
    (tmp_path / "queue.toml").write_text(f"[code]\n{code}\n")
    campaign = tmp_path / "study.toml"
    campaign.write_text(
        "[knobs]\na0 = { min = 30, max = 50 }\n[constants]\ntau_fs = 30\nn0_nc = 10\n"
        f"thickness_um = 1\npreplasma_um = 0.1\n{constant}\n[outcomes]\ne_max_mev = {{}}\n"
        "[learn]\nextend = 'shipped'\n[adapter.pic]\nfile = 'queue.toml'\n"
    )
    with pytest.raises(InputError, match=told):
        Campaign(campaign).run(1)
    assert not (tmp_path / "study/runs").exists()
