"""Learning campaigns and data sets from the command line, on the built-in solver."""

import numpy as np
import pytest

from adapters.pic import dataset
from adapters.pic.case import Case
from adapters.pic.queue.executors import LocalExecutor
from adapters.pic.solver import simulate
from surrogate.ensemble import Ensemble
from surrogate.tables import read_table
from tests.adapters.pic.queue import toy


def test_a_campaign_learns_a_users_code_within_its_budget_and_resumes(tmp_path, cli):
    toy.write_queue_file(tmp_path)
    campaign = tmp_path / "study.toml"
    campaign.write_text(
        "[knobs]\nx = { min = 1, max = 3 }\n[constants]\nmode = 0\n[outcomes]\ny = {}\n"
        "[learn]\n[adapter.pic]\nfile = 'queue.toml'\nworkers = 2\n"
    )
    assert cli("run", campaign, "--shots", 8, "--json").json["shots"] == 8
    assert not (tmp_path / "study/model").exists()  # too few runs for a model
    status = cli("run", campaign, "--shots", 30, "--json").json
    assert status["shots"] == len(toy.starts(tmp_path)) == 30
    assert status["core_hours"] > 0
    x = np.linspace(1.2, 2.8, 5)
    predicted = Ensemble.load(tmp_path / "study/model").predict({"x": x})["y"]
    np.testing.assert_allclose(predicted, x**2, rtol=0.15)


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
