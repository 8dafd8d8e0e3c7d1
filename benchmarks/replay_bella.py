"""Replay the BELLA iP2 shots with a prior trained on simulations of the same experiment.

    LOOPCTL_FIELD_DATA=FOLDER python -m benchmarks.replay_bella

FOLDER/bella-ip2 holds experimental_data.csv and simulation_data.csv. Plain BoTorch's runs are kept
in the scratch folder, so an interrupted benchmark goes on, and a repeated one is quick.
"""

import argparse
import json
import os
import tempfile
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood
from pydantic_core import to_json

from benchmarks.store import SCRATCH, save
from loopctl import Problem, read_table, train
from loopctl.replay.question import problem_tables
from loopctl.replay.replay import replay_log
from loopctl.replay.searches import Archive, Strategy, optimising, prior_alone, run_strategy
from surrogate.files import atomic_path

OUTCOME, SHOTS, RANDOM_STARTS = "n_protons", 30, 5


def plain_botorch(log_scale: bool, archive: Archive, shots: int, seed: int) -> list[int]:
    """BoTorch's default GP and qLogNEI, refitted at every shot and evaluated at every setting."""
    torch.manual_seed(seed)
    points = archive.points
    choices = torch.tensor((points - points.min(axis=0)) / np.ptp(points, axis=0))
    fired: list[int] = (
        np.random.default_rng(seed).permutation(len(archive))[:RANDOM_STARTS].tolist()
    )
    while len(fired) < shots:
        seen = [archive.fire(setting, shot, seed).outcomes for shot, setting in enumerate(fired)]
        values = torch.tensor([[outcomes[OUTCOME]] for outcomes in seen], dtype=torch.float64)
        model = SingleTaskGP(choices[fired], values.log() if log_scale else values / 1e10)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        with torch.no_grad():
            gain = qLogNoisyExpectedImprovement(model, choices[fired])(choices[:, None])
        fired.append(int(gain.argmax()))
    return fired


def kept(name: str, strategy: Strategy, archive: Archive, shots: int, seed: int) -> Iterable[int]:
    path = SCRATCH / "replay_bella" / f"{name}-{shots}-{seed}.json"
    if not path.exists():
        with warnings.catch_warnings(action="ignore"), atomic_path(path) as partial_file:
            partial_file.write_text(json.dumps(list(strategy(archive, shots, seed))))
    return list(json.loads(path.read_text()))


def shifted(problem: Problem, shift_um: float) -> Problem:
    """The problem with a prior whose peak lies `shift_um` further along z."""
    tables = problem_tables(problem)
    tables["prior"]["inputs"] = {"z_target_um": f"z_target_um - {shift_um}"}
    return Problem.parse(tables)


def score(strategy: Strategy, archive: Archive, seeds: range) -> dict[str, Any]:
    trial = run_strategy(strategy, archive, SHOTS, seeds)
    return trial.summary() | {"regret_per_shot_in_last_10": trial.regret[:, -10:].mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = range(parser.parse_args().seeds)
    torch.set_num_threads(1)
    data = Path(os.environ["LOOPCTL_FIELD_DATA"]) / "bella-ip2"
    with tempfile.TemporaryDirectory() as folder:
        prior = Path(folder) / "prior"
        train(read_table(data / "simulation_data.csv")).save(prior)
        bare = replay_log(data / "experimental_data.csv", OUTCOME, seeds=0)
        searches = {}
        for name, log_scale in (("linear", False), ("log", True)):
            peer = partial(kept, name, partial(plain_botorch, log_scale))
            searches[f"plain BoTorch, {name}"] = score(peer, bare.archive, seeds)
        peer_regret = min(each["cumulative_regret"]["mean"] for each in searches.values())
        found = replay_log(data / "experimental_data.csv", OUTCOME, prior=prior, seeds=len(seeds))
        summary = found.summary()
        searches |= summary.pop("searches")
        for shift_um in (75, -75):
            problem, name = shifted(found.log.problem, shift_um), f"shifted by {shift_um} um"
            searches[name] = score(partial(optimising, problem), found.archive, seeds)
            longer = run_strategy(partial(optimising, problem), found.archive, 2 * SHOTS, seeds)
            searches[name]["in_twice_the_shots"] = longer.summary()
            searches[f"{name}, alone"] = score(
                partial(prior_alone, problem), found.archive, seeds[:1]
            )
    for each in searches.values():
        each["regret_over_botorch"] = each["cumulative_regret"]["mean"] / peer_regret
    wanted = ("shots", "settings", "best", "gate", "scatter", "trust", "dead_shots", "prediction")
    figures = {name: summary[name] for name in wanted}
    figures["prediction_with_no_prior"] = bare.summary()["prediction"]
    # A search that never arrives has no number of shots, and strict JSON no infinity.
    save("replay_bella", json.loads(to_json(figures | {"searches": searches}, inf_nan_mode="null")))


if __name__ == "__main__":
    main()
