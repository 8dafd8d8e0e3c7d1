"""Small problems with known answers, and a loop that runs them."""

import numpy as np

from loopctl.optimiser import Optimiser, PlanFailure
from loopctl.problem import Observation, Problem

UNIT = {"min": 0, "max": 1}


def problem(knobs=2, **sections):
    if isinstance(knobs, int):
        knobs = {f"x{index}": UNIT for index in range(knobs)}
    defaults = {"outcomes": {"y": {}}, "goals": [{"maximize": "y"}]}
    return Problem.parse({"knobs": knobs, **defaults, **sections})


def hill(setting, top=0.3, width=0.3):
    """1 where every knob is `top`."""
    return float(np.exp(-sum((value - top) ** 2 for value in setting.values()) / width))


def noisy(function, scatter=0.1, seed=0):
    random = np.random.default_rng(seed)
    return lambda setting: function(setting) * (1 + scatter * random.normal())


def replan(optimiser):
    plan = optimiser.replan()
    assert not isinstance(plan, PlanFailure), plan
    return plan


def run(optimiser, measure, shots, first=0):
    """Fire shots one at a time. `measure` gives y, or all outcomes."""
    if isinstance(optimiser, Problem):
        optimiser = Optimiser(optimiser)
    decisions = []
    for shot in range(first, first + shots):
        decisions.append(decision := optimiser.propose(shot))
        measured = measure(decision.setpoint)
        outcomes = measured if isinstance(measured, dict) else {"y": measured}
        optimiser.observe(Observation(shot, decision.setpoint, outcomes))
        if optimiser.replan_due:
            replan(optimiser)
    return optimiser, decisions


def logged(points, measure, first=0, **fields):
    """Observations at rows of knobs x0, x1, ..."""
    settings = [{f"x{i}": float(value) for i, value in enumerate(row)} for row in points]
    return [
        Observation(shot, setting, {"y": measure(setting)}, **fields)
        for shot, setting in enumerate(settings, first)
    ]


def taught(problem, observations):
    optimiser = Optimiser(problem)
    optimiser.observe_many(observations)
    replan(optimiser)
    return optimiser


def uniform(count, knobs=2, seed=0):
    return np.random.default_rng(seed).random((count, knobs))
