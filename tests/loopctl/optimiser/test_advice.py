"""Whether the answer, its interval and the claim of convergence can be believed."""

import numpy as np
import pytest

from loopctl.optimiser import Optimiser
from loopctl.problem import Observation
from tests.loopctl.optimiser.helpers import hill, logged, noisy, problem, run, taught, uniform

TWO = {"y": {}, "z": {}}


def test_the_interval_at_the_best_setting_covers_the_truth_early_on():
    covered = []
    for seed in range(20):
        optimiser = Optimiser(problem(3), seed)
        best = run(optimiser, noisy(hill, 0.1, seed), 16)[0].best()
        covered.append(best.goals["y"].lo <= hill(best.setting) <= best.goals["y"].hi)
    assert sum(covered) >= 18


def test_the_interval_of_a_distance_from_a_target_is_as_wide_as_the_outcomes():
    setup = problem(1, goals=[{"minimize": "abs(y - 0.5)"}])
    best = taught(setup, logged(uniform(20, 1), noisy(hill, 0.1))).best()
    outcome, distance = best.outcomes["y"], best.goals["abs(y - 0.5)"]
    assert distance.lo >= 0
    assert distance.hi == pytest.approx((outcome.hi - outcome.lo) / 2, rel=0.25)


def test_an_outcome_that_was_never_measured_is_named_and_supports_no_answer():
    shots = logged(uniform(60), hill)
    limited = taught(problem(outcomes=TWO, constraints=[{"keep": "z", "below": 5}]), shots)
    assert not limited.best().feasible and not limited.diagnostics().converged
    assert any("measured z" in notice for notice in limited.diagnostics().notices)
    assert taught(problem(outcomes=TWO, goals=[{"maximize": "y / z"}]), shots).best() is None


def test_a_search_that_keeps_no_constraint_has_not_converged():
    shots = [
        Observation(shot.shot_id, shot.setpoint, {**shot.outcomes, "z": 1.0})
        for shot in logged(uniform(60), hill)
    ]
    for least, converged in ((0.5, True), (2, False)):
        setup = problem(outcomes=TWO, constraints=[{"keep": "z", "above": least}])
        assert taught(setup, shots).diagnostics().converged == converged


@pytest.mark.parametrize("earlier", [False, True])
def test_a_warm_start_alone_is_no_convergence(earlier):
    optimiser = taught(problem(), logged(uniform(120), noisy(hill, 0.02), earlier=earlier))
    assert optimiser.diagnostics().converged != earlier


@pytest.mark.parametrize("unit", [1, 1e-20])
def test_neither_shots_in_flight_nor_small_units_make_a_search_converge(unit):
    optimiser = taught(problem(), logged(uniform(25), noisy(lambda s: unit * hill(s), 0.2)))
    assert not optimiser.diagnostics().converged
    for shot in range(25, 500):
        optimiser.propose(shot)
    assert not optimiser.diagnostics().converged


def test_an_expressions_interval_follows_its_outcomes():
    setup = problem(1, goals=[{"maximize": "3 * y + 1"}])
    best = taught(setup, logged(uniform(20, 1), noisy(hill, 0.1))).best()
    assert best.goals["3 * y + 1"] == pytest.approx(3 * np.array(best.outcomes["y"]) + 1, rel=2e-3)


@pytest.mark.parametrize(("quantile", "truth"), [(None, 1.0), (0.1, 1 - 1.28 * 0.2)])
def test_a_few_lucky_shots_do_not_lift_the_interval_above_the_truth(quantile, truth):
    flat = problem(1, goals=[{"maximize": "y", "quantile": quantile}])
    lucky = [
        taught(flat, logged(uniform(6, 1, seed), noisy(lambda _: 1, 0.2, seed))).best().goals["y"]
        for seed in range(12)
    ]
    assert sum(each.lo > truth for each in lucky) <= 1


def test_a_constraint_that_holds_by_an_even_chance_does_not_count_as_kept():
    limited = problem(1, outcomes=TWO, constraints=[{"keep": "z", "below": 0.51}])
    shots = [
        Observation(shot, {"x0": shot // 2 / 9}, {"y": shot / 20, "z": 0.4 + 0.2 * (shot % 2)})
        for shot in range(20)
    ]
    assert not taught(limited, shots).best().feasible


def test_a_saturated_best_is_reported_and_an_undetected_one_has_not_converged():
    bright, _ = run(problem(outcomes={"y": {"ceiling": 0.5}}), hill, 20)
    assert any("ceiling" in notice for notice in bright.diagnostics().notices)
    dark = taught(
        problem(outcomes={"y": {"floor": 0.3, "log": True}}), logged(uniform(60), lambda _: 0)
    )
    assert not dark.diagnostics().converged and not dark.dead_shots()
