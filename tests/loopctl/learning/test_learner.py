import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from loopctl.learning.learner import Learner
from loopctl.learning.retrainer import Retrainer
from loopctl.problem import Observation, Problem
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from tests.adapters.pic.queue.toy import wait_until


def problem(high=1.0, tables=None, **learn):
    knobs = {"x": {"min": 0, "max": high}, "z": {"min": 0, "max": 1}}
    return Problem.parse(
        {"knobs": knobs, "outcomes": {"y": {}}, "learn": learn, **(tables or {})},
    )


def truth(x, z):
    return 3 * x + np.sin(5 * x) * np.cos(3 * z)


def observation(shot_id, setpoint, failed=False):
    noise = np.random.default_rng(shot_id).normal(0, 0.02)
    outcomes = {"y": truth(**setpoint) + noise, "cost_s": np.exp(6 * setpoint["z"])}
    return Observation(shot_id, setpoint, outcomes, failed=failed)


def run(learner, shots, fails=lambda setpoint: False):
    for shot_id in shots:
        setpoint = learner.propose(shot_id).setpoint
        learner.observe(observation(shot_id, setpoint, fails(setpoint)))


def batch(learner, size, first=1000):
    return pd.DataFrame([learner.propose(first + i).setpoint for i in range(size)])


def grid(high=1.0):
    x, z = np.random.default_rng(5).random((2, 200))
    return pd.DataFrame({"x": high * x, "z": z, "y": truth(high * x, z)})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    learner = Learner(problem())
    run(learner, range(40))
    folder = tmp_path_factory.mktemp("model")
    learner.retrain().save(folder)
    return str(folder)


def test_pending_runs_keep_a_batch_apart(model):
    chosen = batch(Learner(problem(extend=model)), 12).to_numpy()
    assert np.median(np.sort(pdist(chosen))[:12]) > 0.1


def test_a_withdrawn_run_is_offered_again(model):
    learner = Learner(problem(extend=model))
    first = learner.propose(0).setpoint
    learner.withdraw(0)
    assert learner.propose(1).setpoint == first
    assert learner.propose(2).setpoint != first


def test_extending_seeks_what_the_gate_rejects_and_opens_it(model):
    learner = Learner(problem(high=1.6, extend=model))
    before = Ensemble.load(model).predict(grid(1.6))
    run(learner, range(16))
    assert (learner.runs()["x"] > 1).mean() > 0.6  # that part is 0.375 of the space
    after = learner.retrain().predict(grid(1.6))
    errors = [np.abs(each["y"] - grid(1.6)["y"]).mean() for each in (before, after)]
    assert errors[1] < errors[0] / 2
    assert after["in_distribution"].mean() > before["in_distribution"].mean() + 0.1


def test_favouring_an_outcome_draws_runs_to_where_it_is_high(model):
    plain = batch(Learner(problem(extend=model)), 30)
    favouring = batch(Learner(problem(extend=model, favour_high="y")), 30)
    top = grid()["y"].quantile(0.85)
    assert (truth(**favouring) > top).sum() > 1.3 * (truth(**plain) > top).sum()


def test_counting_cost_draws_runs_to_where_they_are_cheap(model):
    means = []
    for per_cost in (False, True):
        learner = Learner(problem(extend=model, per_cost=per_cost))
        run(learner, range(8))
        learner.retrain()
        means.append(np.exp(6 * batch(learner, 20)["z"]).mean())
    assert means[1] < means[0] / 2


def test_it_stays_out_of_a_region_where_runs_fail():
    learner = Learner(problem())
    run(learner, range(48), fails=lambda setpoint: setpoint["z"] > 0.7)
    learner.retrain()
    assert (batch(learner, 30)["z"] > 0.75).mean() < 0.1


def test_steps_and_constraints_hold_even_when_the_settings_run_out(model):
    knobs = {"x": {"min": 0, "max": 1, "step": 0.5}, "z": {"values": [0.1, 0.9]}}
    tables = {"knobs": knobs, "constraints": [{"keep": "x + z", "below": 1.5}]}
    legal = {(0, 0.1), (0.5, 0.1), (1, 0.1), (0, 0.9), (0.5, 0.9)}
    for learn in ({}, {"extend": model}):
        chosen = list(batch(Learner(problem(tables=tables, **learn)), 9, 0).itertuples(False, None))
        assert set(chosen[:5]) == set(chosen) == legal


def test_a_model_that_does_not_fit_the_knobs_is_refused(model):
    with pytest.raises(InputError, match="that model needs z"):
        Learner(problem(tables={"knobs": {"x": {"min": 0, "max": 1}}}, extend=model))


def test_retraining_runs_beside_the_loop_and_reports_falling_error(tmp_path):
    grid().to_csv(tmp_path / "test.csv", index=False)
    learner = Learner(problem(test=str(tmp_path / "test.csv")))
    retrainer = Retrainer(learner, tmp_path)
    try:
        run(learner, range(24))
        assert retrainer.step() is None
        run(learner, range(24, 28))  # the loop goes on meanwhile
        events = []
        wait_until(lambda: events.append(retrainer.step()) or events[-1])
        assert (events[-1]["event"], events[-1]["runs"]) == ("retrained", 24)
        run(learner, range(28, 70))
        final = retrainer.finish()
    finally:
        retrainer.close()
    written = Ensemble.load(tmp_path / "model").predict(grid())
    rms = np.sqrt(((written["y"] - grid()["y"]) ** 2).mean())
    assert final["errors"]["y"]["rms"] == pytest.approx(rms, rel=1e-3)
    assert rms < events[-1]["errors"]["y"]["rms"]
    assert truth(**learner.best().setting) > grid()["y"].quantile(0.95)


def test_noise_does_not_swallow_the_runs():
    learner, rng = Learner(problem()), np.random.default_rng(0)
    for shot_id in range(96):
        case = learner.propose(shot_id).setpoint
        noise = rng.normal(0, 0.3 if case["z"] > 0.75 else 0.03)
        learner.observe(Observation(shot_id, case, {"y": truth(**case) + noise}))
    learner.retrain()
    # Choosing by the predictive variance would put every run in the noisy quarter. The split that
    # minimises the variance of the mean goes by the standard deviations (Neyman), which is 77%.
    assert (batch(learner, 40)["z"] > 0.75).mean() < 0.77
