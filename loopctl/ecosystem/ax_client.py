"""Ax clients for a campaign: one that loopctl steers, and one that holds a campaign's shots."""

import logging
import math
from pathlib import Path

import numpy as np
from ax.api.client import Client

from loopctl.campaign.campaign import Campaign
from loopctl.campaign.recorded import recorded_file
from loopctl.ecosystem.ax_node import AxNode
from loopctl.ecosystem.ax_problem import ProblemSource, as_problem, configured_client, metric_names
from loopctl.optimiser import Optimiser
from loopctl.problem import Problem
from loopctl.replay.log import read_log_table, shot_log
from loopctl.replay.question import amended
from loopctl.replay.settings import BySetting, Settings
from surrogate.errors import InputError

logger = logging.getLogger(__name__)


def ax_client(problem: ProblemSource, seed: int = 0) -> Client:
    """A client with no trials yet, whose trials an `AxNode` proposes."""
    problem = as_problem(problem)
    client = configured_client(problem, "loopctl")
    client.set_generation_strategy(AxNode(problem, seed).as_strategy())
    return client


def ax_optimiser(client: Client) -> Optimiser:
    """The optimiser behind a client, told of every trial that has finished by now."""
    strategy = client._maybe_generation_strategy
    for node in strategy.nodes_by_name.values() if strategy else ():
        if isinstance(node, AxNode):
            return node.optimiser
    raise InputError("loopctl does not propose this client's trials. Make it with ax_client.")


def campaign_to_ax(campaign: Campaign | str | Path, max_trials: int = 500) -> Client:
    """A client with a trial for each setting of a campaign: its mean and standard error.

    Dead shots are left out. The client keeps Ax's own model, which its analyses need. Of more than
    `max_trials` settings, those that were fired most are attached.
    """
    folder = (campaign if isinstance(campaign, Campaign) else Campaign(campaign)).folder
    problem: Problem = recorded_file(folder)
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
    pooled = {name: BySetting.of(log, text, dead) for text, name in metric_names(problem).items()}
    errors = {name: each.standard_error for name, each in pooled.items()}
    client = configured_client(problem, folder.resolve().name)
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
