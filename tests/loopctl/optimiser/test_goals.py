"""What a campaign can ask for."""

import numpy as np
import pytest

from loopctl.optimiser import Optimiser
from loopctl.problem import Observation
from tests.loopctl.optimiser.helpers import UNIT, hill, logged, noisy, problem, run, taught, uniform

TWO = {"y": {}, "z": {}}


def test_an_expression_of_outcomes_and_knobs_is_minimised():
    setup = problem(1, outcomes=TWO, goals=[{"minimize": "z / y + x0"}])
    optimiser, _ = run(setup, lambda s: {"y": 1 + 3 * s["x0"], "z": 2.0 - 0.1 * s["x0"]}, 14)
    grid = np.linspace(0, 1, 1001)
    cost = (2 - 0.1 * grid) / (1 + 3 * grid) + grid
    best = optimiser.best()
    assert best.setting["x0"] == pytest.approx(grid[cost.argmin()], abs=0.03)
    assert best.goals["z / y + x0"].mean == pytest.approx(cost.min(), abs=0.01)


def test_two_goals_give_the_pareto_front():
    setup = problem(outcomes=TWO, goals=[{"maximize": "y"}, {"minimize": "z"}])
    optimiser, _ = run(setup, lambda s: {"y": hill(s, 0.2, 1), "z": -hill(s, 0.8, 1)}, 28)
    # The front is the straight line between the two tops.
    front = np.array([list(point.setting.values()) for point in optimiser.pareto()])
    assert np.median(np.abs(front[:, 0] - front[:, 1])) < 0.08
    assert front[0] == pytest.approx([0.2, 0.2], abs=0.08)
    assert front[-1] == pytest.approx([0.8, 0.8], abs=0.08)
    assert list(optimiser.best().setting.values()) == pytest.approx([0.5, 0.5], abs=0.12)


def test_an_outcome_constraint_holds_at_the_recommendation():
    setup = problem(outcomes=TWO, constraints=[{"keep": "z", "above": 1.0}])
    measure = noisy(hill, 0.02)
    optimiser, _ = run(setup, lambda s: {"y": measure(s), "z": s["x0"] + s["x1"]}, 25)
    best = optimiser.best()
    assert best.feasible and 1.0 <= sum(best.setting.values()) < 1.06
    assert hill(best.setting) > 0.9 * hill({"x0": 0.5, "x1": 0.5})


def test_a_constraint_that_cannot_hold_is_admitted():
    setup = problem(outcomes=TWO, constraints=[{"keep": "z", "above": 50}])
    optimiser, _ = run(setup, lambda s: {"y": hill(s), "z": s["x0"]}, 10)
    assert not optimiser.best().feasible


def test_a_critical_constraint_is_kept_with_a_margin_for_scatter():
    setup = problem(1, outcomes=TWO, constraints=[{"keep": "z", "below": 0.6, "critical": True}])
    heat = noisy(lambda s: s["x0"], 0.05)
    optimiser, decisions = run(setup, lambda s: {"y": s["x0"], "z": heat(s)}, 30)
    assert max(decision.setpoint["x0"] for decision in decisions[12:]) < 0.59
    assert optimiser.best().setting["x0"] > 0.48


def test_a_low_quantile_prefers_the_quiet_setting():
    random = np.random.default_rng(0)
    shots = logged(
        uniform(400, 1), lambda s: 1 + 0.2 * s["x0"] + 0.03 * 15 ** s["x0"] * random.normal()
    )
    assert taught(problem(1), shots).best().setting["x0"] > 0.7
    steady = taught(problem(1, goals=[{"maximize": "y", "quantile": 0.1}]), shots)
    assert steady.best().setting["x0"] < 0.45


def test_knob_jitter_prefers_the_broad_peak():
    def peaks(setting):
        return 1.2 * hill(setting, 0.2, 0.004) + hill(setting, 0.7, 0.06)

    shots = logged(np.linspace(0, 1, 60)[:, None], peaks)
    goals = [{"maximize": "y", "quantile": 0.1}]
    for jitter, top in ((0, 0.2), (0.04, 0.7)):
        optimiser = taught(problem({"x0": UNIT | {"jitter": jitter}}, goals=goals), shots)
        assert optimiser.best().setting["x0"] == pytest.approx(top, abs=0.03)


def test_exploring_spreads_out():
    _, decisions = run(problem(1, goals=[{"explore": "y"}]), lambda s: np.sin(9 * s["x0"]), 12)
    assert np.diff(sorted([0, 1, *(decision.setpoint["x0"] for decision in decisions)])).max() < 0.2


def test_saturated_and_undetected_shots_are_bounds():
    outcomes = {"y": {"floor": 0.3, "ceiling": 0.8}}
    measure = noisy(hill, 0.03)
    optimiser = taught(
        problem(outcomes=outcomes), logged(uniform(90), lambda s: np.clip(measure(s), 0.3, 0.8))
    )
    top, foot = optimiser.predict([{"x0": x, "x1": x} for x in (0.3, 0.95)]).outcomes["y"].mean
    assert top > 0.88 and foot < 0.28
    assert hill(optimiser.best().setting) > 0.95
    assert not optimiser.dead_shots()


def test_a_shot_flagged_as_saturated_never_lowers_the_estimate():
    optimiser = taught(problem(), logged(uniform(40), noisy(hill, 0.1)))
    top = {"x0": 0.3, "x1": 0.3}
    before = optimiser.predict([top]).outcomes["y"].mean
    for shot in range(40, 50):
        optimiser.observe(Observation(shot, top, {"y": 0.8}, saturated=("y",)))
    assert before <= optimiser.predict([top]).outcomes["y"].mean < before + 0.1


def test_zero_on_a_log_scale_is_a_bound():
    measure = noisy(lambda s: hill(s) * (hill(s) > 0.4), 0.05)
    optimiser, _ = run(problem(outcomes={"y": {"log": True}}), measure, 25)
    assert hill(optimiser.best().setting) > 0.95


def test_convergence_is_claimed_only_near_the_optimum():
    optimiser, measure = Optimiser(problem()), noisy(hill, 0.03)
    run(optimiser, measure, 8)
    assert not optimiser.diagnostics().converged
    run(optimiser, measure, 50, first=8)
    assert optimiser.diagnostics().converged
    assert hill(optimiser.best().setting) > 0.97


def test_a_goal_that_divides_by_an_outcome_is_not_lured_to_where_that_vanishes():
    cost = problem(goals=[{"minimize": "(1 + x1 / 10) / y"}])
    optimiser, decisions = run(cost, noisy(lambda s: hill(s, width=0.15)), 50)
    assert hill(optimiser.best().setting, width=0.15) > 0.9
    assert np.mean([hill(each.setpoint, width=0.15) for each in decisions[30:]]) > 0.7
