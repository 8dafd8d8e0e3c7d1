"""Knobs of every kind, and the ways of real machines."""

from itertools import count, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopctl import InputError
from loopctl.optimiser import Optimiser
from loopctl.optimiser.space import Space
from loopctl.problem import Observation
from tests.loopctl.optimiser.helpers import (
    UNIT,
    hill,
    logged,
    noisy,
    problem,
    replan,
    run,
    taught,
    uniform,
)


def column(decisions, name="x0"):
    return np.array([decision.setpoint[name] for decision in decisions])


@given(
    low=st.floats(1e-15, 1e9),
    ratio=st.floats(1.01, 1e4),
    log=st.booleans(),
    steps=st.none() | st.floats(1, 500),
    reach=st.floats(1, 3),
)
def test_rounding_and_moves_stay_inside_the_range_and_on_the_steps(low, ratio, log, steps, reach):
    high = low * ratio
    step = (high - low) / steps if steps else None
    max_move = reach * (step or (high - low) / 10)
    knob = {"min": low, "max": high, "log": log, "step": step, "max_move": max_move}
    space = Space(problem({"x": knob}))
    settings = space.nearest_settings(np.linspace(-0.1, 1.1, 13)[:, None])
    moved = np.array([space.towards(settings[0], target) for target in settings])
    assert (np.abs(moved - settings[0]) <= max_move * (1 + 1e-8)).all()
    assert moved[-1] > settings[0]
    for values in (settings, moved):
        assert ((low <= values) & (values <= high)).all()
        if step:
            assert (values - low) / step == pytest.approx(np.rint((values - low) / step), abs=1e-5)


def test_log_stepped_and_listed_knobs_together_with_a_constraint_between_them():
    knobs = {
        "energy": {"min": 0.01, "max": 100, "log": True},
        "focus": {"min": -1, "max": 1, "step": 0.1},
        "slot": {"values": [1, 2, 3, 4], "ordered": False},
    }

    def measure(s):
        quality = {1: 0.7, 2: 0.4, 3: 1.0, 4: 0.5}[s["slot"]]
        return quality * np.exp(-(np.log10(s["energy"] / 0.1) ** 2) / 6 - (s["focus"] - 0.6) ** 2)

    setup = problem(knobs, constraints=[{"keep": "focus + slot / 10", "below": 0.65}])
    optimiser, decisions = run(setup, measure, 35)
    assert set(column(decisions, "focus")) <= {step / 10 for step in range(-10, 11)}
    assert (column(decisions, "focus") + column(decisions, "slot") / 10 <= 0.65).all()
    best = optimiser.best().setting
    assert (best["slot"], best["focus"]) == (3, 0.3) and 0.05 < best["energy"] < 0.2


def test_constraints_that_leave_no_setting_are_refused():
    with pytest.raises(InputError, match="Loosen"):
        Optimiser(problem(constraints=[{"keep": "x0 + x1", "above": 3}])).propose(0)


def test_the_search_starts_where_told_and_never_moves_too_far():
    knobs = dict.fromkeys(("x0", "x1"), UNIT | {"start": 0.9, "max_move": 0.15})
    optimiser, decisions = run(problem(knobs), noisy(hill, 0.03), 40)
    assert decisions[0].setpoint == {"x0": 0.9, "x1": 0.9}
    assert max(np.abs(np.diff(column(decisions, name))).max() for name in knobs) <= 0.15 + 1e-12
    assert hill(optimiser.best().setting) > 0.95
    optimiser.move_to({"x0": 1.0})
    assert optimiser.propose(40).setpoint["x0"] >= 0.85
    optimiser.withdraw(40)
    assert optimiser.propose(41).setpoint["x0"] >= 0.85


def test_a_slow_stage_is_moved_less():
    def travel(**speed):
        _, decisions = run(problem({"x0": UNIT | speed, "x1": UNIT}), noisy(hill), 35)
        return np.abs(np.diff(column(decisions[8:]))).sum()

    assert travel(speed_per_s=0.005) < 0.6 * travel()


def test_bursts_repeat_each_setting():
    _, decisions = run(problem(machine={"burst": 3}), noisy(hill), 18)
    bursts = column(decisions).reshape(6, 3)
    assert (bursts == bursts[:, :1]).all() and len(set(bursts[:, 0])) > 4


def test_shots_in_flight_are_spread_out_also_across_a_new_plan():
    optimiser = taught(problem(), logged(uniform(8), hill))
    points = []
    for shot in range(8, 16):
        points.append(np.array(list(optimiser.propose(shot).setpoint.values())))
        if shot == 11:
            replan(optimiser)
    assert min(np.linalg.norm(a - b) for i, a in enumerate(points) for b in points[:i]) > 0.01


def test_the_model_learns_from_the_readback():
    shots = [
        Observation(shot, {"x0": x}, {"y": hill({"x0": x + 0.05})}, readback={"x0": x + 0.05})
        for shot, x in enumerate(np.linspace(0, 0.9, 15))
    ]
    assert taught(problem(1), shots).best().setting["x0"] == pytest.approx(0.3, abs=0.015)


def test_the_best_setting_follows_the_context():
    optimiser = Optimiser(problem(1, context={"heat": {"min": 20, "max": 30}}))
    for shot, heat in enumerate(20 + 10 * uniform(40, 1)[:, 0]):
        setpoint = optimiser.propose(shot, {"heat": heat}).setpoint
        value = hill(setpoint, (heat - 18) / 14)
        optimiser.observe(Observation(shot, setpoint, {"y": value}, context={"heat": heat}))
        optimiser.replan_if_due()
    for shot, heat in ((40, 21), (41, 29)):
        optimiser.propose(shot, {"heat": heat})
        assert optimiser.best().setting["x0"] == pytest.approx((heat - 18) / 14, abs=0.07)


def test_a_warm_start_gives_the_shape_and_today_gives_the_level():
    earlier = logged(uniform(50), noisy(hill, 0.03), earlier=True)
    optimiser, decisions = run(taught(problem(), earlier), noisy(lambda s: hill(s) - 0.2, 0.03), 6)
    assert hill(decisions[0].setpoint) > 0.9
    assert optimiser.best().goals["y"].mean == pytest.approx(0.8, abs=0.06)
    assert optimiser.diagnostics().results == 56


def test_shots_far_weaker_than_a_warm_starts_are_not_dead():
    campaign = problem(outcomes={"y": {"log": True}})
    earlier = logged(uniform(50), noisy(lambda s: 12 * hill(s), 0.03), earlier=True)
    optimiser, decisions = run(taught(campaign, earlier), noisy(hill, 0.03), 6)
    assert not optimiser.dead_shots()
    assert "check" not in [decision.reason for decision in decisions]
    assert optimiser.best().goals["y"].mean == pytest.approx(1, rel=0.15)


def test_noisy_shots_go_to_the_flanks_early_and_to_the_top_later():
    optimiser, decisions = run(problem(), noisy(hill, 0.1), 300)
    fired = [hill(decision.setpoint) for decision in decisions]
    assert np.mean(fired[10:30]) < 0.95 < np.mean(fired[200:])
    assert hill(optimiser.best().setting) > 0.99
    assert optimiser.diagnostics().drift == {"y": 0}


@pytest.mark.parametrize("shots", [20, 400])
def test_a_correction_replaces_the_result(shots):
    right = logged(uniform(shots), noisy(hill, 0.05))
    wrong = [Observation(s.shot_id, s.setpoint, {"y": s.outcomes["y"] + 0.1}) for s in right[:10]]
    corrected = taught(problem(), wrong + right[10:])
    corrected.observe_many(right[:10])
    assert corrected.replan_due
    replan(corrected)
    at = [shot.setpoint for shot in right[:10]]
    expected = taught(problem(), right[10:] + right[:10]).predict(at).outcomes["y"].mean
    assert corrected.predict(at).outcomes["y"].mean == pytest.approx(expected, abs=0.015)
    assert corrected.diagnostics().results == shots


@pytest.mark.parametrize("seed", range(3))
def test_one_sweep_with_a_noisy_readback_is_not_taken_for_drift(seed):
    random, optimiser = (
        np.random.default_rng(seed),
        Optimiser(problem(1, outcomes={"y": {"log": True}})),
    )
    for shot, x in enumerate(np.linspace(0, 1, 21).repeat(10).tolist()):
        y = np.exp(-((x - 0.6) ** 2) / 0.1) * random.normal(1, 0.05)
        optimiser.observe(Observation(shot, {"x0": x}, {"y": y}, {"x0": random.normal(x, 0.01)}))
    optimiser.replan()
    assert optimiser.best().setting["x0"] == pytest.approx(0.6, abs=0.03)


def test_a_drifting_optimum_is_followed():
    optimiser, random, values = Optimiser(problem()), np.random.default_rng(0), []
    for shot in range(700):
        setpoint = optimiser.propose(shot).setpoint
        values.append(hill(setpoint, 0.3 + 0.4 * shot / 700))
        optimiser.observe(Observation(shot, setpoint, {"y": values[-1] + 0.05 * random.normal()}))
        optimiser.replan_if_due()
    assert np.mean(values[500:]) > 0.92
    assert hill(optimiser.best().setting, 0.7) > 0.96


def test_a_restricted_search_keeps_to_its_list_and_repeats_shots():
    choices = [shot.setpoint for shot in logged(uniform(15), hill)]
    optimiser = Optimiser(problem())
    optimiser.restrict(choices)
    _, decisions = run(optimiser, noisy(hill), 40)
    assert all(decision.setpoint in choices for decision in decisions)
    assert hill(optimiser.best().setting) > 0.95 * max(map(hill, choices))
    late = np.mean([hill(decision.setpoint) for decision in decisions[25:]])
    assert late > 0.88 * max(map(hill, choices))
    assert all(a.setpoint != b.setpoint for a, b in pairwise(decisions[:5]))


def test_among_few_settings_the_neighbours_of_the_best_are_fired(hill_model):
    """The prior is right here, so nothing but the chance of a narrow peak sends a shot there."""

    def truth(setting):
        return 10 * hill(setting, 0.6, 0.15)

    prior = {"model": hill_model, "inputs": {"b": "0.4"}}
    for seed in range(3):
        optimiser = Optimiser(problem({"a": UNIT | {"step": 0.1}}, prior=prior), seed)
        _, decisions = run(optimiser, noisy(truth, seed=seed), 12)
        fired = [round(decision.setpoint["a"], 1) for decision in decisions]
        assert {0.5, 0.6, 0.7} <= set(fired) and np.mean([truth({"a": a}) for a in fired]) > 8


def test_a_long_search_on_a_grid_leaves_its_poor_settings_alone():
    knobs = dict.fromkeys(("a", "b"), UNIT | {"step": 0.125})
    _, decisions = run(problem(knobs), noisy(hill), 200)
    assert np.mean([hill(decision.setpoint) for decision in decisions[60:]]) > 0.93


def test_a_dud_at_the_priors_best_setting_is_fired_again(hill_model):
    def truth(setting):
        return 10 * np.exp(-((setting["a"] - 0.6) ** 2 + (setting["b"] - 0.4) ** 2) / 0.15)

    searched = problem({"a": UNIT, "b": UNIT}, prior={"model": hill_model})
    optimiser, (dud,) = run(searched, lambda setting: 0.03 * truth(setting), 1)
    _, decisions = run(optimiser, noisy(truth), 20, first=1)
    repeats = [decision.setpoint for decision in decisions if decision.reason == "repeat"]
    assert pytest.approx(dud.setpoint) in repeats and len(repeats) <= 3
    assert truth(optimiser.best().setting) > 9


def test_everything_at_once(foothill_model):
    knobs = {
        "a": UNIT | {"max_move": 0.2, "start": 0.1, "jitter": 0.01},
        "b": UNIT | {"step": 0.05, "speed_per_s": 0.5},
        "slot": {"values": [3, 5, 9], "ordered": False},
        **{f"x{index}": UNIT for index in range(17)},
    }
    setup = problem(
        knobs,
        context={"heat": UNIT},
        outcomes={"y": {"floor": 0.01}, "z": {"ceiling": 1.5}, "w": {}},
        goals=[{"maximize": "y", "quantile": 0.2}, {"minimize": "z / y"}, {"maximize": "w"}],
        constraints=[
            {"keep": "b + heat / 10", "below": 0.8},
            {"keep": "z", "below": 1.4, "critical": True},
        ],
        prior={"model": foothill_model},
        machine={"burst": 2},
    )
    optimiser, random, fired = Optimiser(setup), np.random.default_rng(0), []
    replan(optimiser)
    for shot in range(30):
        heat = {"heat": 0.5 + 0.05 * random.normal()}
        decision = optimiser.propose(shot, heat)
        assert decision.admitted and decision.setpoint["b"] + heat["heat"] / 10 <= 0.8
        fired.append(decision)
        if shot >= 2:
            s = fired[shot - 2].setpoint
            outcomes = {"y": 0.2 + s["a"], "z": s["b"] + s["x0"], "w": s["slot"] + random.normal()}
            optimiser.observe(Observation(shot - 2, s, outcomes, failed=shot == 9))
        if shot % 10 == 5:
            replan(optimiser)
    assert fired[0].setpoint["a"] == 0.1
    assert np.abs(np.diff(column(fired, "a"))).max() <= 0.2 + 1e-9
    assert {"start", "burst"} <= {decision.reason for decision in fired}
    assert np.isfinite([list(point.goals.values()) for point in optimiser.pareto()]).all()
    assert optimiser.diagnostics().results == 28


@pytest.mark.parametrize("reading", [65535.0, -9999.0])
def test_one_absurd_reading_does_not_blind_the_model(reading):
    measure, shots = noisy(hill, 0.05), count()
    optimiser, _ = run(problem(), lambda s: reading if next(shots) == 19 else measure(s), 45)
    best = optimiser.best()
    assert hill(best.setting) > 0.95
    assert 0.85 < best.goals["y"].lo < best.goals["y"].hi < 1.15


def test_a_true_peak_far_above_all_earlier_shots_is_believed():
    def needle(setting):
        return 0.1 * hill(setting, 0.8) + 100 * hill(setting, 0.3, 0.004)

    points = np.vstack([0.5 + 0.5 * uniform(20), [[0.31, 0.3]]])
    optimiser = taught(problem(), logged(points, noisy(needle, 0.05)))
    optimiser, _ = run(optimiser, noisy(needle, 0.05), 25, first=21)
    assert optimiser.best().goals["y"].mean == pytest.approx(100, rel=0.2)


def test_a_search_without_noise_seldom_repeats_a_setting():
    def valley(setting):
        x, y = 4 * setting["x0"] - 2, 4 * setting["x1"] - 2
        return -(100 * (y - x**2) ** 2 + (1 - x) ** 2)

    _, decisions = run(problem(), valley, 60)
    assert len({tuple(decision.setpoint.values()) for decision in decisions}) >= 57


def test_bursts_do_not_use_up_the_first_spread_of_settings():
    _, decisions = run(problem(machine={"burst": 10}), noisy(hill), 50)
    assert [decision.reason for decision in decisions[::10]] == ["cover"] * 5


def test_among_few_settings_a_prior_that_no_shot_has_tested_is_checked(hill_model):
    """The shots find a plateau around the prior's top. The true peak is where it expects little."""
    choices = [{"a": a} for a in (0.5, 0.55, 0.6, 0.65, 0.25)]
    inputs = {"a": "max(min(5 * a - 1.4, 0.6), 0.1)", "b": "0.4"}
    searched = problem({"a": UNIT}, prior={"model": hill_model, "inputs": inputs})
    for seed in range(3):
        optimiser = Optimiser(searched, seed)
        optimiser.restrict(choices)
        run(optimiser, noisy(lambda s: 5 + 5 * (s["a"] < 0.4), seed=seed), 60)
        assert optimiser.best().setting == {"a": 0.25}
