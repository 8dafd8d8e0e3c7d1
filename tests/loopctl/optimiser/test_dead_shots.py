"""Shots that gave nothing by the machine's fault, and those that only look so."""

from dataclasses import replace

import numpy as np
import pytest

from loopctl.optimiser import Optimiser
from loopctl.problem import Observation
from tests.loopctl.optimiser.helpers import hill, logged, noisy, problem, run, taught, uniform


def scan(repeats, jam):
    """Six settings in turn, of which the fourth is the best."""
    points = np.linspace(0, 1, 6).repeat(repeats)[:, None]
    shots = logged(points, noisy(lambda s: 12 * hill(s, 0.6, 0.14), 0.06))
    return [replace(s, outcomes={"y": 0.01}) if s.shot_id in jam else s for s in shots]


@pytest.mark.parametrize(("repeats", "jam"), [(15, range(49, 60)), (5, range(17, 28))])
def test_a_jam_in_a_scan_does_not_cost_the_best_setting(repeats, jam):
    optimiser = taught(problem(1), scan(repeats, jam))
    assert optimiser.dead_shots() == list(jam)
    assert optimiser.best().setting["x0"] == pytest.approx(0.6, abs=0.08)


def test_a_jam_is_found_in_a_warm_start_and_under_jittering_readbacks():
    shots, random = scan(15, range(51, 68)), np.random.default_rng(0)
    earlier = [replace(shot, earlier=True) for shot in shots]
    read = [replace(s, readback={"x0": random.normal(s.setpoint["x0"], 0.01)}) for s in shots]
    for log in (earlier, read):
        assert taught(problem(1), log).dead_shots() == list(range(51, 68))


def test_a_jam_is_found_in_results_that_come_out_of_order_or_again_later():
    shots = scan(6, range(22, 34))
    swapped = [shots[shot.shot_id ^ 1] for shot in shots]
    in_parts = [shots[max(shot.shot_id - lag, 0)] for shot in shots for lag in (0, 1)]
    one_late = [*shots[:21], *shots[22:26], shots[21], *shots[26:]]
    for log in (swapped, in_parts, one_late):
        optimiser = Optimiser(problem(1))
        for shot in log:
            optimiser.observe(shot)
        assert sorted(optimiser.dead_shots()) == list(range(22, 34))


@pytest.mark.parametrize("parts", [1, 2])
def test_one_dud_before_a_dark_setting_is_no_jam(parts):
    values = [10, 11, 9, 10, 0.01, 0.1, 0.12, 0.11, 0.1]
    shots = [Observation(i, {"x0": 0.5 * (i > 4)}, {"y": y}) for i, y in enumerate(values)]
    optimiser = Optimiser(problem(1))
    for shot in shots:
        for _ in range(parts):
            optimiser.observe(shot)
    assert optimiser.dead_shots() == [4]


@pytest.mark.parametrize("goal", [{"maximize": "y / (1 + x1)"}, {"minimize": "(1 + x1) / y"}])
def test_dead_shots_are_found_under_a_goal_that_is_an_expression(goal):
    optimiser = taught(problem(goals=[goal]), logged(uniform(40), noisy(hill)))
    run(optimiser, lambda _: 0.004, 11, first=40)
    assert len(optimiser.dead_shots()) >= 10


@pytest.mark.parametrize("floor", [0.3, None])
def test_an_undetected_shot_near_the_threshold_is_a_bound(floor):
    shots = [
        shot if shot.outcomes["y"] > 0.3 else replace(shot, outcomes={"y": 0}, undetected=("y",))
        for shot in logged(np.linspace(0, 1, 4).repeat(25)[:, None], noisy(lambda _: 0.33, 0.2))
    ]
    optimiser = taught(problem(1, outcomes={"y": {"floor": floor, "log": True}}), shots)
    assert not optimiser.dead_shots()
    assert optimiser.best().goals["y"].lo < 0.33 < optimiser.best().goals["y"].hi


def test_a_true_edge_in_a_fine_scan_is_no_jam():
    def edge(setting):
        return (10 + 20 * setting["x0"]) * (1 if setting["x0"] < 0.61 else 0.05)

    shots = logged(np.linspace(0, 1, 51).repeat(3)[:, None], noisy(edge))
    optimiser = taught(problem(1, outcomes={"y": {"log": True}}), shots)
    assert len(optimiser.dead_shots()) <= 3 and 0.45 < optimiser.best().setting["x0"] < 0.61


def test_jitter_across_a_true_edge_is_no_jam():
    places = [0.59, 0.58, 0.595, 0.61, 0.62, 0.605]
    shots = [
        Observation(i, {"x0": 0.6}, {"y": 10 if x < 0.6 else 0.1}, {"x0": x})
        for i, x in enumerate(places)
    ]
    beyond = logged(np.full((5, 1), 0.9), noisy(lambda _: 0.1), first=6)
    assert max(taught(problem(1), shots + beyond).dead_shots(), default=0) < 6


def test_a_weaker_day_after_a_warm_start_is_no_jam():
    earlier = logged(np.full((5, 2), 0.3), noisy(lambda _: 10), earlier=True)
    today = logged(np.full((5, 2), 0.3), noisy(lambda _: 1), first=5)
    assert not taught(problem(), earlier + today).dead_shots()


@pytest.mark.parametrize("seed", [0, 6, 7])
def test_the_answer_stays_on_this_side_of_a_cliff(seed):
    def cliff(setting):
        height = (10 + 20 * setting["x0"]) * np.exp(-((setting["x1"] - 0.5) ** 2) / 0.3)
        return height * (1 if setting["x0"] < 0.61 else 0.05)

    optimiser = Optimiser(problem(outcomes={"y": {"log": True}}), seed=seed)
    run(optimiser, noisy(cliff, seed=seed), 100)
    assert 0.55 < optimiser.best().setting["x0"] < 0.61


def test_a_listed_setting_just_past_a_cliff_is_not_taken_to_have_worked():
    places = np.linspace(0, 1, 51)
    shots = logged(np.random.default_rng(0).permutation(places.repeat(2))[:, None], noisy(hill))
    missed = next(shot for shot in shots if shot.setpoint["x0"] == places[30])
    optimiser = Optimiser(problem(1))
    optimiser.restrict([{"x0": place} for place in places.tolist()])
    optimiser.observe_many(
        [replace(s, outcomes={}) if s is missed or s.setpoint["x0"] > 0.61 else s for s in shots]
    )
    optimiser.replan()
    plan = optimiser._chooser.plan
    assert plan.candidates.settings[plan.proven].max() == pytest.approx(0.6)
