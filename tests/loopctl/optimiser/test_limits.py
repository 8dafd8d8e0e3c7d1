"""Largest moves, constraints and context, where they meet."""

import numpy as np
import pytest

from loopctl import InputError
from loopctl.optimiser import Optimiser
from loopctl.problem import Observation
from tests.loopctl.optimiser.helpers import UNIT, hill, logged, noisy, problem, run, taught, uniform


@pytest.mark.parametrize("together", [True, False])
def test_results_out_of_order_or_never_sent_do_not_lengthen_a_move(together):
    optimiser, fired = Optimiser(problem({"x": UNIT | {"max_move": 0.1, "start": 0}})), []
    for first in range(0, 24, 4):
        fired += [optimiser.propose(shot).setpoint["x"] for shot in range(first, first + 4)]
        late = range(first + 3, max(first - 1, 0), -1)
        results = [Observation(shot, {"x": fired[shot]}, {"y": fired[shot]}) for shot in late]
        if together:
            optimiser.observe_many(results)
        for result in () if together else results:
            optimiser.observe(result)
        optimiser.replan_if_due()
    assert np.abs(np.diff(fired)).max() <= 0.1 + 1e-9 and max(fired) > 0.5


def test_small_moves_find_the_way_round_a_forbidden_region():
    def truth(s):
        return np.exp(-((s["a"] - 0.9) ** 2 + (s["b"] - 0.2) ** 2) / 0.3)

    knobs = dict.fromkeys("ab", UNIT | {"max_move": 0.1, "start": 0.15})
    wall = {"keep": "max(abs(a - 0.5) - 0.1, b - 0.6)", "above": 0}
    for seed in range(2):
        optimiser = Optimiser(problem(knobs, constraints=[wall]), seed)
        _, decisions = run(optimiser, noisy(truth, 0.03), 70)
        a, b = fired = np.array([list(each.setpoint.values()) for each in decisions]).T
        assert ((np.abs(a - 0.5) >= 0.1 - 1e-9) | (b >= 0.6 - 1e-9)).all()
        assert np.abs(np.diff(fired)).max() <= 0.1 + 1e-9
        assert max(truth(each.setpoint) for each in decisions) > 0.95


def test_a_constraint_is_judged_in_the_present_context():
    near = {"keep": "x0 - heat", "above": -0.005, "below": 0.005}
    optimiser = Optimiser(problem(context={"heat": UNIT}, constraints=[near]))
    for shot, heat in enumerate([0.15, 0.15, 0.9]):
        assert abs(optimiser.propose(shot, {"heat": heat}).setpoint["x0"] - heat) <= 0.005
    with pytest.raises(InputError, match="At heat = 2, no setting keeps x0 - heat above"):
        optimiser.propose(3, {"heat": 2})
    assert optimiser.propose(3, {"heat": 0.4}).setpoint["x0"] == pytest.approx(0.4, abs=0.005)


def test_a_step_that_lies_on_a_limit_is_allowed_and_trips_nothing():
    knobs = dict.fromkeys("ab", UNIT | {"step": 0.1})
    limited = problem(knobs, constraints=[{"keep": "a + b", "below": 0.3, "critical": True}])
    best = run(limited, lambda s: s["a"] * s["b"], 14)[0].best().setting
    assert sorted(best.values()) == [0.1, 0.2] and not limited.tripped(best)


def test_a_start_between_steps_fires_a_step():
    stepped = problem({"x": {"min": -5, "max": 5, "step": 2, "start": 0.4}})
    assert Optimiser(stepped).propose(0).setpoint == {"x": 1}


def test_a_prior_does_not_lure_the_first_shots_past_a_critical_limit(hill_model):
    limited = problem(
        {"a": UNIT | {"start": 0.05}, "b": UNIT | {"start": 0.4}},
        outcomes={"y": {}, "heat": {}},
        constraints=[{"keep": "heat", "below": 0.4, "critical": True}],
        prior={"model": hill_model},
    )
    _, decisions = run(limited, lambda s: {"y": 10 * hill(s, 0.5), "heat": s["a"]}, 12)
    assert 0.3 < max(decision.setpoint["a"] for decision in decisions) < 0.42


@pytest.mark.parametrize("is_read_back", [True, False])
def test_jitter_counts_once_with_or_without_a_readback(is_read_back):
    setpoints = uniform(400, 1)[:, 0]
    real = setpoints + 0.1 * np.random.default_rng(1).normal(size=400)
    shots = [
        Observation(shot, {"x": aim}, {"y": x}, readback={"x": x if is_read_back else aim})
        for shot, (aim, x) in enumerate(zip(setpoints, real, strict=True))
    ]
    steady = problem({"x": UNIT | {"jitter": 0.1}}, goals=[{"maximize": "y", "quantile": 0.1}])
    best = taught(steady, shots).best()
    assert best.outcomes["y"].mean - best.goals["y"].mean == pytest.approx(0.128, abs=0.025)


def test_outcomes_and_listed_values_must_be_numbers():
    with pytest.raises(InputError, match="Number the targets"):
        problem({"wheel": {"values": ["Al", "Ti"], "ordered": False}})
    with pytest.raises(InputError, match="one number"):
        Optimiser(problem()).observe_many(logged(uniform(1), lambda _: np.ones(2)))
