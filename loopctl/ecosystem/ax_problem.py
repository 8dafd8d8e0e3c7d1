"""A problem as an Ax experiment, and the check that a user's own experiment says the same."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.exceptions.core import UserInputError

from loopctl.problem import KnobSection, Problem
from loopctl.replay.question import read_problem
from surrogate.errors import InputError, did_you_mean

logger = logging.getLogger(__name__)

ProblemSource = Problem | Mapping[str, Any] | str | Path


def as_problem(source: ProblemSource) -> Problem:
    """A problem from itself, from its tables, or from a campaign file."""
    if isinstance(source, Problem):
        return source
    return Problem.parse(source) if isinstance(source, Mapping) else read_problem(source)


def metric_names(problem: Problem) -> dict[str, str]:
    """Ax's name for each outcome and formula. It parses names, so they must be plain words."""
    kinds = {
        "outcome": list(problem.outcomes),
        "goal": [goal.text for goal in problem.goals],
        "constraint": [rule.keep for rule in problem.constraints],
    }
    names: dict[str, str] = {}
    for kind, texts in kinds.items():
        for number, text in enumerate(texts, start=1):
            if kind != "constraint" or problem.outcomes_in(text):
                is_plain = text.isidentifier() and text in problem.outcomes
                names.setdefault(text, text if is_plain else f"{kind}_{number}")
    return names


def _parameter(name: str, knob: KnobSection) -> Any:
    if knob.values:
        return ChoiceParameterConfig(name, list(knob.values), "float", is_ordered=knob.ordered)
    return RangeParameterConfig(name, knob.bounds, "float", scaling="log" if knob.log else None)


def configured_client(problem: Problem, name: str) -> Client:
    metrics, on_knobs, on_outcomes = metric_names(problem), list[str](), list[str]()
    for rule in problem.constraints:
        if any(rule.keep == goal.text for goal in problem.goals):
            logger.warning("Ax cannot constrain a goal, so it lacks the limit on %s.", rule.keep)
            continue
        limits = [(">=", rule.above), ("<=", rule.below)]
        (on_outcomes if problem.outcomes_in(rule.keep) else on_knobs).extend(
            f"{metrics.get(rule.keep, rule.keep)} {sign} {limit!r}"
            for sign, limit in limits
            if limit is not None
        )
    parameters = [_parameter(*item) for item in problem.knobs.items()]
    client = Client()
    try:
        client.configure_experiment(parameters, on_knobs, name)
    except (UserInputError, ValueError):
        logger.warning("Ax takes only linear constraints on knobs, so it lacks %s.", on_knobs)
        client.configure_experiment(parameters, name=name)
    objective = ", ".join("-" * bool(goal.minimize) + metrics[goal.text] for goal in problem.goals)
    client.configure_optimization(objective, on_outcomes)
    return client


def check_experiment(experiment: Any, problem: Problem) -> None:
    """Refuse an experiment that asks for something else than the problem does."""
    _check_parameters(experiment.search_space.parameters, problem)
    if not (config := experiment.optimization_config):
        return
    names = metric_names(problem)
    signs = {n: goal.sign for goal in problem.goals for n in (goal.text, names[goal.text])}
    # A weighted sum has no counterpart to compare with, but a formula among the goals.
    for name, weight in (
        () if config.objective.is_scalarized_objective else config.objective.metric_weights
    ):
        if signs.get(name, 0) * weight <= 0 and not problem.goals[0].explore:
            verb = "maximize" if weight > 0 else "minimize"
            raise InputError(f"goals: Ax is to {verb} {name}, but the problem is not. Change one.")
    kept = {n for rule in problem.constraints for n in (rule.keep, names.get(rule.keep))}
    kept |= {name for rule in problem.constraints for name in problem.outcomes_in(rule.keep)}
    for constraint in config.outcome_constraints:
        if not kept.issuperset(constraint.metric_names):
            raise InputError(f"constraints: Ax's {constraint.expression} is missing. Add it.")


def _check_parameters(parameters: Mapping[str, Any], problem: Problem) -> None:
    for name, knob in problem.knobs.items():
        if name not in parameters:
            hint = did_you_mean(name, parameters)
            raise InputError(f"knobs.{name}: Ax's experiment has no such parameter. {hint}")
        parameter = parameters[name]
        if not all(parameter.validate(parameter.cast(v)) for v in knob.values or knob.bounds):
            raise InputError(f"knobs.{name}: reaches outside Ax's {parameter}. Narrow it.")
        if parameter.python_type is int and not (knob.values or knob.step):
            raise InputError(f"knobs.{name}: Ax takes only whole numbers. Add step = 1.")
    for name, parameter in parameters.items():
        if name not in problem.knobs and not hasattr(parameter, "value"):
            raise InputError(f"Ax's parameter {name!r} is neither fixed nor a knob. Add it.")
