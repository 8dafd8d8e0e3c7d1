"""Ax clients for a campaign: one that loopctl steers, and one that holds a campaign's shots."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.exceptions.core import UserInputError

from loopctl.campaign.recorded import recorded_file
from loopctl.ecosystem.ax_node import AxNode, ProblemSource, as_problem
from loopctl.optimiser import Optimiser
from loopctl.problem import Knob, Problem
from loopctl.replay.log import read_log_table, shot_log
from loopctl.replay.question import amended
from loopctl.replay.settings import Pooled, Settings

logger = logging.getLogger(__name__)


def ax_client(problem: ProblemSource, seed: int = 0) -> Client:
    """A client with no trials yet, whose trials an `AxNode` proposes."""
    problem = as_problem(problem)
    client = _configured(problem, "loopctl")
    client.set_generation_strategy(AxNode(problem, seed).as_strategy())
    return client


def campaign_to_ax(folder: str | Path, max_trials: int = 500) -> Client:
    """A client with a trial for each setting of a campaign: its mean and standard error.

    Dead shots are left out. The client keeps Ax's own model, which its analyses need. Of more than
    `max_trials` settings, those that were fired most are attached.
    """
    problem: Problem = recorded_file(Path(folder))
    if problem.learn:
        outcome = problem.learn.favour_high or (*problem.learn.outputs, *problem.outcomes)[0]
        problem = amended(problem, {"maximize": outcome}, None, str(folder))
    log = shot_log(read_log_table(folder), problem)
    optimiser, dead = Optimiser(problem), np.zeros(len(log), bool)
    optimiser.observe_many(log.observations(slice(None)))
    dead[optimiser.dead_shots()] = True
    settings = Settings.of(log, dead)
    most_fired = np.argsort(-settings.shots, kind="stable")
    attached = np.sort(most_fired[settings.in_range[most_fired]][:max_trials])
    if len(attached) < len(settings):
        logger.warning(
            "%d of %d settings are attached. The rest lie outside the ranges, or past max_trials.",
            *(len(attached), len(settings)),
        )
    pooled = {name: Pooled.of(log, text, dead) for text, name in _metrics(problem).items()}
    errors = {name: each.standard_error for name, each in pooled.items()}
    client = _configured(problem, Path(folder).resolve().name)
    for setting in attached:
        trial = client.attach_trial(log.named(settings.points[setting]))
        data = {
            name: _datum(each.mean[setting], errors[name][setting])
            for name, each in pooled.items()
            if each.live[setting]
        }
        if data:
            client.complete_trial(trial, data)
        else:
            client.mark_trial_failed(trial)
    client.configure_generation_strategy(initialize_with_center=False)
    return client


def _datum(mean: float, error: float) -> float | tuple[float, float]:
    return float(mean) if math.isnan(error) else (float(mean), float(error))


def _metrics(problem: Problem) -> dict[str, str]:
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


def _parameter(name: str, knob: Knob) -> Any:
    if knob.values:
        return ChoiceParameterConfig(name, list(knob.values), "float", is_ordered=knob.ordered)
    return RangeParameterConfig(name, knob.bounds, "float", scaling="log" if knob.log else None)


def _configured(problem: Problem, name: str) -> Client:
    metrics, on_knobs, on_outcomes = _metrics(problem), list[str](), list[str]()
    for rule in problem.constraints:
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
