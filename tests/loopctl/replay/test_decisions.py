"""Why did it fire that shot? A real campaign, with its background planner, stopped and resumed."""

import json
import shutil
import sqlite3
from contextlib import closing
from threading import Thread

import pytest

from loopctl import InputError, train
from loopctl.optimiser import planner
from loopctl.record.reader import Record
from loopctl.replay.decisions import repeat_decisions
from loopctl.replay.replay import replay_log
from tests.loopctl.replay.logs import run_campaign
from tests.surrogate import toy

NEAR_TIE = 5e-3  # candidates this close can swap places in single precision


def stopping_once_replanned():
    """However slow the machine, the record must hold plans that arrived between shots."""
    stoppers = []

    def watch(campaign, status):
        with Record(campaign.folder) as record:
            is_enough = len(list(record.entries("plan"))) >= 2 and record.next_shot_id() > 45
        if is_enough and not stoppers:
            stoppers.append(Thread(target=campaign.stop))  # it waits for the loop to act
            stoppers[0].start()

    return watch, stoppers


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decisions")
    train(toy.runs(150), effort="low").save(folder / "model")
    inputs = {"a0": "a0(energy_j, 28, spot_um(4, focus_um))", "tau_fs": 28, "n0_nc": 30}
    prior = {"model": str(folder / "model"), "inputs": inputs}
    watch, stoppers = stopping_once_replanned()
    first = run_campaign(folder / "run", 10_000, watch, prior=prior)
    stoppers[0].join()
    resumed = run_campaign(folder / "run", len(first.shots()) + 15, prior=prior)
    shutil.rmtree(folder / "model")  # the record must stand alone
    return resumed


def test_every_decision_is_repeated_with_no_fit(campaign, monkeypatch):
    monkeypatch.delattr(planner, "make_plan")
    found = repeat_decisions(campaign.folder)
    assert found.same == found.decisions >= 60
    assert found.plans > 3  # more than those at the resumption and at each run's end
    assert found.best.setting == pytest.approx(campaign.status()["best"], rel=NEAR_TIE)


def test_a_decision_that_the_optimiser_would_not_make_is_noticed(campaign, tmp_path):
    shutil.copytree(campaign.folder, tmp_path / "run")
    with closing(sqlite3.connect(tmp_path / "run" / "record.sqlite")) as record, record:
        where = "WHERE kind = 'intent' AND shot_id = 33"
        body = json.loads(record.execute(f"SELECT body FROM log {where}").fetchone()[0])
        body["setpoint"]["focus_um"] += 1
        body["prediction"]["e_max_mev"][0] += 0.01
        record.execute(f"UPDATE log SET body = ? {where}", [json.dumps(body)])
    assert repeat_decisions(tmp_path / "run").different == [33]


def test_the_command_explains_a_shot_and_keeps_the_campaigns_answer(cli, campaign, tmp_path):
    options = ["--maximize", "e_max_mev", "--shot", 41, "--seeds", 0, "--out", tmp_path]
    found = cli("replay", campaign.folder, *options, "--json").json
    shot, explained = campaign.shots().set_index("shot_id").loc[41], found["decisions"]["explained"]
    assert explained["repeated"] and explained["results_known"] + explained["pending"] == 40
    assert explained["physics_inputs"]["thickness_um"] == pytest.approx(shot.thickness_um)
    assert found["best"] == pytest.approx(campaign.status()["best"], rel=NEAR_TIE)
    assert "Shot 41 went to" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="did not order a shot 999"):
        repeat_decisions(campaign.folder, 999)


def test_an_export_replays_with_the_campaigns_knobs(campaign, tmp_path):
    rows = campaign.export(tmp_path / "shots.csv")
    found = replay_log(tmp_path / "shots.csv", "e_max_mev", seeds=0).summary()
    assert (found["shots"], found["knobs"]) == (rows, ["focus_um", "thickness_um"])
