from pathlib import Path

import pytest

from loopctl import Campaign, Ensemble, replay_log

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICKLY = {"adapter.laser.rate_hz": 0, "adapter.laser.travel_s": 0}


@pytest.mark.parametrize("name", ["liquid_sheet", "foil_wheel", "energy_window"])
def test_an_example_campaign_runs_and_recommends_a_setting(name, tmp_path):
    status = Campaign(EXAMPLES / f"{name}.toml", tmp_path).run(30, QUICKLY)
    assert (status["state"], status["statuses"]) == ("finished", {"ok": 30})
    (goal,) = status["goals"].values()
    assert 0 < goal["lo"] < goal["mean"] < goal["hi"]


def test_the_learning_example_gives_a_model_that_predicts_the_example_cases(tmp_path):
    status = Campaign(EXAMPLES / "learning.toml", tmp_path).run(2, {"adapter.pic.workers": 1})
    assert (status["state"], status["statuses"]) == ("finished", {"ok": 2})
    predicted = Ensemble.load(tmp_path / "model").predict(EXAMPLES / "cases.csv")
    assert predicted["e_max_mev"].is_monotonic_increasing  # as a0 is


def test_the_example_log_is_replayed_with_its_campaign_file():
    findings = replay_log(EXAMPLES / "shot_log.csv", campaign=EXAMPLES / "shot_log.toml", seeds=0)
    assert findings.best["thickness_um"] == 0.15  # where the day's last scan peaks
