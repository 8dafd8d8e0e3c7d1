"""Faults that users of comparable tools have met."""

import itertools
import math
import pickle

import numpy as np
import pytest

from loopctl.optimiser import Optimiser, PlanFailure, planner
from loopctl.problem import Observation
from tests.loopctl.optimiser.helpers import (
    hill,
    logged,
    noisy,
    problem,
    replan,
    run,
    taught,
    uniform,
)

TOP = {"x0": 0.3, "x1": 0.3}


def test_thousands_of_results_leave_the_plan_and_the_next_request_small():
    measure = noisy(lambda setting: hill(setting, width=2))
    optimiser = Optimiser(problem(8))
    optimiser.observe_many(logged(uniform(3000, 8), measure))
    plan = replan(optimiser)
    assert len(pickle.dumps(plan)) < 5e6
    assert len(pickle.dumps(optimiser.plan_request())) < 3e5
    assert all(0 <= value <= 1 for value in optimiser.propose(3000).setpoint.values())
    assert hill(optimiser.best().setting, width=2) > 0.9


@pytest.mark.parametrize("value", [0.0, 7.5])
@pytest.mark.parametrize(
    "points", [list(itertools.product(np.linspace(0, 1, 10), repeat=3)), [(0.5, 0.5, 0.5)] * 30]
)
def test_a_constant_outcome_gives_a_valid_proposal(points, value):
    decision = taught(problem(3), logged(points, lambda _: value)).propose(1000)
    assert all(0 <= knob <= 1 for knob in decision.setpoint.values())
    mean, low, high = decision.prediction["y"]
    assert mean == pytest.approx(value, abs=1e-6)
    assert -100 < low <= high < 100


def test_results_that_are_not_numbers_leave_the_model_unharmed():
    optimiser, _ = run(problem(), noisy(hill, 0.05), 25)
    before = optimiser.predict([TOP]).outcomes["y"]
    values = iter([math.nan, math.inf, -math.inf, None, 1.79e308])
    run(optimiser, lambda _: next(values), 5, first=25)
    after = optimiser.predict([TOP]).outcomes["y"]
    assert after.mean == pytest.approx(before.mean, abs=0.02)
    assert hill(optimiser.best().setting) > 0.95
    assert optimiser.diagnostics().results == 30


def test_the_search_learns_to_stay_out_of_a_region_that_fails():
    measure = noisy(lambda setting: hill(setting, top=0.8, width=1), 0.03)
    optimiser, decisions = run(problem(), lambda s: measure(s) if s["x0"] <= 0.7 else None, 60)
    assert sum(decision.setpoint["x0"] > 0.7 for decision in decisions[30:]) <= 5
    assert 0.55 < optimiser.best().setting["x0"] <= 0.7


def test_the_recommendation_ignores_a_lucky_shot():
    shots = logged(uniform(80), noisy(hill, 0.2))
    shots.append(Observation(80, {"x0": 0.75, "x1": 0.2}, {"y": 3.0}))
    best = taught(problem(), shots).best()
    assert hill(best.setting) > 0.93
    assert best.goals["y"].hi < 1.3


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("log", [False, True])
def test_a_run_of_dead_shots_is_reported_and_not_held_against_the_setting(live, log):
    measure = noisy(hill, 0.12)
    points = [*uniform(30), *[(0.3, 0.3)] * 10]
    optimiser = taught(problem(outcomes={"y": {"log": log}}), logged(points, measure))
    if live:
        run(optimiser, lambda _: 0.004, 11, first=40)
    else:
        optimiser.observe_many(logged([(0.3, 0.3)] * 11, lambda _: 0.004, first=40))
        replan(optimiser)
    diagnostics = optimiser.diagnostics()
    assert diagnostics.dead_runs == ((40, 50),)
    assert optimiser.dead_shots() == list(range(40, 51))
    assert any("40 to 50" in notice for notice in diagnostics.notices)
    assert hill(optimiser.best().setting) > 0.93
    assert optimiser.best().goals["y"].mean > 0.85


@pytest.mark.parametrize("sign", [1, -1])
def test_an_optimum_on_the_edge_is_reached_and_never_passed(sign):
    low, high = -3.07596, 0.32121
    optimiser, decisions = run(
        problem({"x": {"min": low, "max": high}}), lambda s: sign * s["x"], 15
    )
    assert all(low <= decision.setpoint["x"] <= high for decision in decisions)
    assert optimiser.best().setting["x"] == (high if sign > 0 else low)


def test_units_do_not_change_the_search():
    def search(knob_unit, outcome_unit):
        measure = noisy(hill)
        knobs = {name: {"min": 0, "max": knob_unit} for name in "ab"}
        _, decisions = run(
            problem(knobs),
            lambda s: outcome_unit * measure({k: v / knob_unit for k, v in s.items()}),
            10,
        )
        return np.array([list(decision.setpoint.values()) for decision in decisions]) / knob_unit

    assert search(4e-14, 1e10) == pytest.approx(search(1, 1), abs=2e-3)


def test_a_refused_proposal_is_not_made_again():
    optimiser, _ = run(problem(), noisy(hill), 12)
    seen = set()
    for shot in range(12, 32):
        seen.add(tuple(optimiser.propose(shot).setpoint.values()))
        optimiser.withdraw(shot, refused=True)
    assert len(seen) == 20


def test_the_last_good_plan_goes_on_when_a_fit_raises(monkeypatch, caplog):
    optimiser, _ = run(problem(), noisy(hill, 0.05), 12)
    monkeypatch.setattr(planner, "fit", lambda *_: 1 / 0)
    failures = []
    for shot in range(12, 30):
        setpoint = optimiser.propose(shot).setpoint
        optimiser.observe(Observation(shot, setpoint, {"y": hill(setpoint)}))
        failures.append(optimiser.replan_if_due())
    assert PlanFailure("ZeroDivisionError: division by zero") in failures
    assert "last plan goes on" in caplog.text
    assert hill(optimiser.best().setting) > 0.95


def test_old_shots_outside_narrower_ranges_inform_but_are_not_repeated():
    outside = [point for point in uniform(80) if not (0.4 < point[0] < 0.6)]
    narrow = problem({"x0": {"min": 0.4, "max": 0.6}, "x1": {"min": 0, "max": 1}})
    optimiser = taught(narrow, logged(outside, noisy(hill, 0.02)))
    assert optimiser.best().setting == pytest.approx({"x0": 0.4, "x1": 0.3}, abs=0.06)
    _, decisions = run(optimiser, hill, 8, first=100)
    assert all(0.4 <= decision.setpoint["x0"] <= 0.6 for decision in decisions)


def test_the_search_stays_out_of_a_region_where_only_the_goals_diagnostic_fails():
    measure = noisy(lambda setting: hill(setting, top=0.8, width=1), 0.03)
    setup = problem(outcomes={"y": {}, "z": {}}, constraints=[{"keep": "z", "below": 5}])
    optimiser, decisions = run(
        setup, lambda s: {"y": measure(s) if s["x0"] <= 0.7 else None, "z": s["x1"]}, 60
    )
    assert sum(decision.setpoint["x0"] > 0.7 for decision in decisions[30:]) <= 5
    assert optimiser.best().setting["x0"] == pytest.approx(0.7, abs=0.05)


def test_an_outcome_that_comes_late_is_no_failure_and_costs_no_plans():
    setup = problem(outcomes={"y": {}, "z": {}}, constraints=[{"keep": "z", "below": 5}])
    optimiser = Optimiser(setup)
    for shot in logged(uniform(20), hill):
        optimiser.observe(shot)
        optimiser.observe(Observation(shot.shot_id, shot.setpoint, {**shot.outcomes, "z": 1.0}))
    assert optimiser.history.failures <= 1 and optimiser.history.revisions <= 1


def test_refusals_all_over_the_range_still_give_new_proposals():
    optimiser, _ = run(problem(1), noisy(hill), 10)
    seen = set()
    for shot in range(10, 50):
        seen.add(optimiser.propose(shot).setpoint["x0"])
        optimiser.withdraw(shot, refused=True)
    assert len(seen) == 40
