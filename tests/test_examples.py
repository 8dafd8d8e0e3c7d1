from pathlib import Path

import pytest

from loopctl import Campaign

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICKLY = {"adapter.laser.rate_hz": 0, "adapter.laser.travel_s": 0}


@pytest.mark.parametrize("name", ["liquid_sheet", "foil_wheel", "energy_window"])
def test_an_example_campaign_runs_and_recommends_a_setting(name, tmp_path):
    status = Campaign(EXAMPLES / f"{name}.toml", tmp_path).run(30, QUICKLY)
    assert (status["state"], status["statuses"]) == ("finished", {"ok": 30})
    (goal,) = status["goals"].values()
    assert 0 < goal["lo"] < goal["mean"] < goal["hi"]
