"""Why did it fire that shot? A real campaign, with its background planner, stopped and resumed."""

import json
import shutil
from itertools import count, cycle
from threading import Thread

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from loopctl import InputError, train
from loopctl.learning import scout
from loopctl.optimiser import Optimiser, planner
from loopctl.optimiser.chooser import Chooser
from loopctl.record.reader import Record
from loopctl.replay.decisions import repeat_decisions
from loopctl.replay.replay import replay_log
from tests.loopctl.replay.logs import run_campaign
from tests.surrogate import toy


def models_planned_with(record):
    recipes = (record.blob(plan.body["recipe"]) for plan in record.entries("plan"))
    return {json.loads(recipe)["model_hash"] for recipe in recipes}


def stopping_once_replanned():
    """However slow the machine, the record must hold plans of both models, between shots."""
    stoppers = []

    def watch(campaign, status):
        with Record(campaign.folder) as record:
            is_enough = len(models_planned_with(record)) == 2 and record.next_shot_id() > 45
        if is_enough and not stoppers:
            stoppers.append(Thread(target=campaign.stop))  # it waits for the loop to act
            stoppers[0].start()

    return watch, stoppers


def scout_that_brings(model, campaign_folder):
    """A scout with its retraining done, which swaps the model in once there is a plan."""

    class ReadyScout:
        def __init__(self, optimiser, *_):
            self.optimiser, self.done = optimiser, False

        def step(self):
            with Record(campaign_folder) as record:
                if self.done or not record.last("plan"):
                    return None
            self.done = True
            self.optimiser.swap_ensemble(model)
            return {"event": "model_extended", "folder": str(model)}

        def close(self): ...

    return ReadyScout


def note_each_plans_means(patch, means):
    adopt = Optimiser.adopt

    def adopt_and_note(optimiser, plan):
        adopt(optimiser, plan)
        means.append(plan.candidates.outlook.means()["e_max_mev"].tobytes())

    patch.setattr(Optimiser, "adopt", adopt_and_note)


@pytest.fixture(scope="module")
def live_means():
    return []


@pytest.fixture(scope="module")
def campaign(tmp_path_factory, live_means):
    """The model is swapped in the first run, and an operator declines shots in the second."""
    folder = tmp_path_factory.mktemp("decisions")
    for name, runs in (("model", 150), ("extended", 200)):
        train(toy.runs(runs), effort="low").save(folder / name)
    inputs = {"a0": "a0(energy_j, 28, spot_um(4, focus_um))", "tau_fs": 28, "n0_nc": 30}
    prior = {"model": str(folder / "model"), "inputs": inputs}
    watch, stoppers = stopping_once_replanned()
    answers = cycle([False, True, True])
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(2, "blas"):
        patch.setattr(scout, "Scout", scout_that_brings(folder / "extended", folder / "run"))
        note_each_plans_means(patch, live_means)
        unused = {"address": "tcp://127.0.0.1:1"}
        first = run_campaign(folder / "run", 10_000, watch, prior=prior, simulator=unused)
        stoppers[0].join()
        shots = first.status()["shots"] + 15
        resumed = run_campaign(folder / "run", shots, approve=lambda _: next(answers), prior=prior)
    for name in ("model", "extended"):
        shutil.rmtree(folder / name)  # the record must stand alone
    return resumed


def test_every_decision_is_repeated_to_the_last_digit_with_no_fit(
    campaign, live_means, monkeypatch
):
    with Record(campaign.folder) as record:
        assert len(models_planned_with(record)) == 2
        assert any(result.declined for result in record.results())
    monkeypatch.delattr(planner, "make_plan")
    note_each_plans_means(monkeypatch, means := [])
    with threadpool_limits(2, "blas"):  # threads of the user's would round otherwise
        found = repeat_decisions(campaign.folder)
    assert found.same == found.decisions >= 60 and means == live_means
    assert found.plans > 3  # more than those at the resumption and at each run's end
    assert found.best.setting == campaign.status()["best"]
    assert found.best.goals["e_max_mev"]._asdict() == campaign.status()["goals"]["e_max_mev"]


def test_a_tie_is_told_from_a_difference_and_neither_spoils_later_decisions(campaign, monkeypatch):
    pick, shot_ids, tied = Chooser._pick, count(1), []

    def pick_otherwise(chooser, *arguments):
        """As another processor might where two settings are alike, and as none should at 33."""
        index, reason = pick(chooser, *arguments)
        outlook = chooser.plan.candidates.outlook
        means, sds = outlook.means()["e_max_mev"], outlook.deviations(False)["e_max_mev"]
        shot_sds = np.hypot(sds, outlook.scatters()["e_max_mev"])
        unlike = np.abs(means - means[index]) + 2 * np.abs(shot_sds - shot_sds[index])
        twins = (unlike < 1e-3) & (np.abs(outlook.points - outlook.points[index]).max(1) > 1e-4)
        if (shot_id := next(shot_ids)) == 33:
            chooser._random.random()
            return int(unlike.argmax()), reason
        if shot_id % 3 == 1 and twins.any():
            tied.append(shot_id)
            return int(twins.argmax()), reason
        return index, reason

    monkeypatch.setattr(Chooser, "_pick", pick_otherwise)
    found = repeat_decisions(campaign.folder)
    assert found.different == [33]
    assert found.ties == len(tied) > 0


def test_the_command_explains_a_shot_and_keeps_the_campaigns_answer(cli, campaign, tmp_path):
    options = ["--maximize", "e_max_mev", "--shot", 41, "--seeds", 0, "--out", tmp_path]
    found = cli("replay", campaign.folder, *options, "--json").json
    shot, explained = campaign.shots().set_index("shot_id").loc[41], found["decisions"]["explained"]
    assert explained["repeated"] and explained["results_known"] + explained["pending"] == 40
    assert explained["physics_inputs"]["thickness_um"] == pytest.approx(shot.thickness_um)
    assert found["best"] == campaign.status()["best"]
    assert "Shot 41 went to" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="did not order a shot 999"):
        repeat_decisions(campaign.folder, 999)


def test_one_shot_is_explained_first_and_alone_from_the_campaigns_file(cli, campaign):
    file = campaign.folder.with_suffix(".toml")
    shutil.copy(campaign.file, file)
    run = cli("replay", file, "--shot", 17)
    assert run.out.splitlines()[2].startswith("Shot 17 went to") and "Best setting" not in run.out
    assert "No other search was run" in (campaign.folder / "replay" / "report.html").read_text()
    run = cli("replay", shutil.copy(file, file.with_stem("never-run")))
    assert run.code == 2 and "Run the campaign first" in run.err


def test_an_export_replays_with_the_campaigns_knobs(campaign, tmp_path):
    rows = campaign.export(tmp_path / "shots.csv")
    found = replay_log(tmp_path / "shots.csv", "e_max_mev", seeds=0).summary()
    assert (found["shots"], found["knobs"]) == (rows, ["focus_um", "thickness_um"])
