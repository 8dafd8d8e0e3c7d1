"""The node and the converted campaign, in the real Ax."""

import numpy as np
import pandas as pd
import pytest
from ax.analysis.plotly.cross_validation import CrossValidationPlot
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

from loopctl import InputError, ax_optimiser, read_table, train
from loopctl.ecosystem.ax_client import ax_client, campaign_to_ax
from loopctl.ecosystem.ax_node import AxNode
from tests.loopctl.replay.logs import run_campaign

PROBLEM = {
    "knobs": {"x": {"min": 0, "max": 1}},
    "outcomes": {"y": {}},
    "goals": [{"minimize": "y"}],
}


def run_trials(client, count, measure=lambda x: (x - 0.3) ** 2):
    fired = []
    for _ in range(count):
        ((index, setting),) = client.get_next_trials(1).items()
        client.complete_trial(index, {"y": measure(setting["x"])})
        fired.append(setting["x"])
    return fired


def node_of(client):
    return client._generation_strategy.current_node


def test_a_saved_client_goes_on_from_its_trials(tmp_path):
    client = ax_client(PROBLEM, seed=3)
    fired = run_trials(client, 8)
    client.mark_trial_failed(*client.get_next_trials(1))
    client.save_to_json_file(str(tmp_path / "ax.json"))
    loaded = Client.load_from_json_file(str(tmp_path / "ax.json"))
    run_trials(loaded, 3)
    assert node_of(loaded).seed == 3 and ax_optimiser(loaded).diagnostics().results == 12
    assert ax_optimiser(loaded).best().setting["x"] == pytest.approx(0.3, abs=0.05)

    table = read_table(tmp_path / "ax.json")
    assert table.status.tolist() == ["ok"] * 8 + ["failed"] and table.x[:8].tolist() == fired
    np.testing.assert_allclose(table.y[:8], (np.array(fired) - 0.3) ** 2, atol=1e-9)
    assert table.attrs["goals"] == {"y": "minimize"}


def test_the_best_setting_includes_the_last_batch():
    client, node = ax_client(PROBLEM), AxNode(PROBLEM)
    assert node.optimiser.best() is None
    client.set_generation_strategy(node.as_strategy())
    for index, setting in client.get_next_trials(8).items():
        client.complete_trial(index, {"y": (setting["x"] - 0.3) ** 2})
    assert node.optimiser.best().setting["x"] == pytest.approx(0.3, abs=0.05)
    assert len(ax_optimiser(client).history) == 8
    with pytest.raises(InputError, match="ax_client"):
        ax_optimiser(Client())


@pytest.mark.parametrize("name", ["y", "heat"])
def test_a_misspelt_metric_is_refused_and_its_shots_can_be_mended(name, tmp_path):
    client = ax_client(PROBLEM | {"context": {"heat": {"min": 0, "max": 1}}})
    for index, setting in client.get_next_trials(4).items():
        metrics = {"y": setting["x"], "heat": 0.5, "other": 1.0}
        metrics[name + "_" * (index > 1)] = metrics.pop(name)
        client.complete_trial(index, metrics)
    with pytest.raises(InputError, match=rf"\[2, 3\] have no '{name}'.* '{name}_'.*attach_data"):
        client.get_next_trials(1)
    client.save_to_json_file(str(tmp_path / "ax.json"))
    for each in client, Client.load_from_json_file(str(tmp_path / "ax.json")):
        each.attach_data(2, {name: each.summarize()[name + "_"][2]})
        each.attach_data(3, {name: np.nan})
        assert list(each.get_next_trials(1)) == [4]
        assert ax_optimiser(each).diagnostics().results == 4


def test_an_outcome_may_be_reported_under_the_name_that_ax_has_for_it():
    client = ax_client(PROBLEM | {"outcomes": {"E max": {}}, "goals": [{"maximize": "E max"}]})
    client.complete_trial(*client.get_next_trials(1), {"outcome_1": 2.0})
    assert ax_optimiser(client).diagnostics().results == 1


def test_the_node_may_repeat_a_setting():
    client = ax_client(PROBLEM | {"knobs": {"x": {"values": [0, 0.3, 1]}}})
    assert set(run_trials(client, 6)) == {0, 0.3, 1}
    assert {run._generator_key for run in client._generation_strategy._generator_runs} == {
        "loopctl"
    }


def test_the_prior_guides_ax_and_the_gate_holds_it_back(tmp_path):
    x = np.linspace(0, 0.4, 60)
    train(pd.DataFrame({"x": x, "y": 1 - x}), ["x"], ["y"], effort="low").save(tmp_path / "model")
    client = ax_client(PROBLEM | {"prior": {"model": str(tmp_path / "model")}})
    fired = run_trials(client, 3, lambda x: 1 - x)
    assert fired[0] > 0.3 and max(fired) < 0.7


@pytest.mark.parametrize(
    ("parameter", "on_knobs", "objective", "on_outcomes", "message"),
    [
        (((0, 0.5), "float"), [], "-y", [], r"knobs\.x: reaches outside"),
        (((0, 1), "int"), [], "-y", [], "step = 1"),
        (((0, 1), "float"), ["x + w <= 0.2"], "-y", [], "Ax does not allow"),
        (((0, 1), "float"), [], "y", [], "Ax is to maximize y"),
        (((0, 1), "float"), [], "-z", [], "Ax is to minimize z"),
        (((0, 1), "float"), [], "-y", ["z <= 1"], "z <= 1"),
    ],
)
def test_an_experiment_that_is_not_the_problem_is_refused(
    parameter, on_knobs, objective, on_outcomes, message
):
    client = Client()
    parameters = [RangeParameterConfig("x", *parameter), RangeParameterConfig("w", (0, 1), "float")]
    client.configure_experiment(parameters, on_knobs)
    client.configure_optimization(objective, on_outcomes)
    problem = PROBLEM | {"knobs": dict.fromkeys("xw", PROBLEM["knobs"]["x"])}
    client.set_generation_strategy(AxNode(problem).as_strategy())
    with pytest.raises(InputError, match=message):
        client.get_next_trials(1)


def test_fixed_parameters_are_not_ignored_in_silence():
    with pytest.raises(InputError, match="fixed_parameters"):
        ax_client(PROBLEM).get_next_trials(1, fixed_parameters={"x": 0.1})


def test_a_goal_may_have_a_limit_although_ax_cannot_state_it():
    assert run_trials(ax_client(PROBLEM | {"constraints": [{"keep": "y", "above": 0.01}]}), 2)


def test_a_campaign_becomes_a_client_that_ax_can_analyse_and_store(tmp_path):
    laser = {"truth": "analytic", "rate_hz": 0, "dead_share": 0}
    limits = [{"keep": "e_max_mev / energy_j", "below": 50}, {"keep": "focus_um", "below": 90}]
    campaign = run_campaign(
        tmp_path / "run", 24, adapter={"laser": laser}, machine={"burst": 3}, constraints=limits
    )
    client = campaign_to_ax(campaign)
    by_setting = campaign.shots().groupby(["focus_um", "thickness_um"], sort=False).e_max_mev
    data = client._experiment.lookup_data().df.query("metric_name == 'e_max_mev'")
    np.testing.assert_allclose(data["mean"], by_setting.mean())
    np.testing.assert_allclose(data["sem"], by_setting.sem())
    (card,) = client.compute_analyses([CrossValidationPlot(["e_max_mev"])], display=False)
    assert "Error" not in type(card).__name__
    client.save_to_json_file(str(tmp_path / "ax.json"))
    assert len(Client.load_from_json_file(str(tmp_path / "ax.json")).summarize()) == len(data)
