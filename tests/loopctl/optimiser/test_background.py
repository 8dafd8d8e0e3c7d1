"""The planner's process, and repeating its decisions from the log."""

import json
import os
import sys
import time

import psutil
import pytest

from loopctl import InputError
from loopctl.optimiser import BackgroundPlanner, Optimiser, Plan, PlanFailure, planner
from loopctl.problem import Observation
from tests.loopctl.optimiser.helpers import UNIT, noisy, problem, replan
from tests.loopctl.optimiser.test_prior import truth


def cores_of(pid):
    return os.sched_getaffinity(pid) if sys.platform == "linux" else None


def test_a_log_repeats_every_decision_without_a_fit_even_after_the_planner_was_killed(
    foothill_model, hill_model, monkeypatch
):
    setup = problem({"a": UNIT, "b": UNIT}, prior={"model": foothill_model})
    live, measure, log, in_flight = Optimiser(setup, 3), noisy(truth), [], []

    def call(method, *arguments):
        log.append((method, arguments, answer := getattr(live, method)(*arguments)))
        return answer

    plans = failures = shot = 0
    with BackgroundPlanner(live) as background:
        background.wait_ready()
        background.spare_a_core()
        cores = cores_of(background.pid)
        while plans < 5 or shot < 700:
            in_flight.append((shot, call("propose", shot).setpoint))
            shot += 1
            if len(in_flight) > 5:
                done, setpoint = in_flight.pop(0)
                if done % 50 == 7:
                    call("withdraw", done)
                    continue
                readback = {name: value + 0.004 * (done % 9) for name, value in setpoint.items()}
                outcomes = {"y": None if done % 61 == 60 else measure(readback)}
                call("observe", Observation(done, setpoint, outcomes, readback))
                if done == 600:
                    call("observe", Observation(3, setpoint, {"y": measure(setpoint)}))
            outcome = background.step() if shot % 120 else background.finish()
            failures += isinstance(outcome, PlanFailure)
            if isinstance(outcome, Plan):
                log.append(("adopt", outcome.recipe(), None))
                plans += 1
                if plans == 1:
                    call("swap_ensemble", hill_model)
                if plans == 2:
                    psutil.Process(background.pid).kill()
        process = psutil.Process(background.pid)
        assert cores_of(background.pid) == cores
    assert failures == 1 and not process.is_running()
    assert truth(live.best().setting) > 0.97

    monkeypatch.delattr(planner, "make_plan")
    again = Optimiser(setup, 3)
    for method, arguments, answer in log:
        if method == "adopt":
            assert len(arguments) < 4000
            again.adopt(again.rebuild(arguments))
        else:
            assert getattr(again, method)(*arguments) == answer


def test_a_slow_laser_gets_a_new_plan_for_its_next_shot(monkeypatch):
    optimiser = Optimiser(problem({"a": UNIT, "b": UNIT}))
    clock, ahead_s = time.monotonic, [0]
    with BackgroundPlanner(optimiser) as background:
        background.wait_ready()
        monkeypatch.setattr(time, "monotonic", lambda: clock() + ahead_s[0])
        for shot in range(8):
            setpoint = optimiser.propose(shot).setpoint
            ahead_s[0] += 5000
            optimiser.observe(Observation(shot, setpoint, {"y": truth(setpoint)}))
            outcome = background.step()
            if shot < 7:
                background.finish()
        assert outcome.contents.covered == 8


def test_a_newer_or_damaged_recipe_is_refused():
    optimiser = Optimiser(problem())
    recipe = replan(optimiser).recipe()
    with pytest.raises(InputError, match="newer format"):
        optimiser.rebuild(json.dumps(json.loads(recipe) | {"format": 2}).encode())
    with pytest.raises(InputError, match="damaged"):
        optimiser.rebuild(recipe[:-9])
