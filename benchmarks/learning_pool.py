"""How many runs does a learning campaign save over Sobol sampling? The stored runs are the pool.

Both draw from the core box's training runs, train the same scalar branches, and are judged on the
test split. `--tune` uses other seeds, and the calibration split as the judge.
"""

import argparse
import logging
import time
from typing import Any

import numpy as np
import pandas as pd

from adapters.pic.case import CORE_BOX, INPUTS
from adapters.pic.dataset import PATHS
from benchmarks.store import save
from loopctl.learning.learner import Learner
from loopctl.learning.lesson import held_out_errors
from loopctl.problem import Observation, Problem
from surrogate.ensemble import Ensemble
from surrogate.tables import read_table
from surrogate.training import train

CUTOFF = "e_max_mev"
SIZES = (48, 64, 96, 128, 192, 256)
SOBOL_SIZES = (*SIZES, 384, 512, 768, 1024)
SOBOL_BLOCK = 512  # an aligned block of a Sobol sequence is as even as its start
PENDING = 8  # as with that many workers
PROBLEM = {
    "knobs": {
        name: {"min": low, "max": high, "log": log} for name, (low, high, log) in CORE_BOX.items()
    },
    "outcomes": {CUTOFF: {}},
    "learn": {"favour_high": CUTOFF},
}

Errors = dict[int, dict[str, float]]


def errors(ensemble: Ensemble, judge: pd.DataFrame) -> dict[str, float]:
    """RMS errors of the log cutoff, and of the cutoff in MeV."""
    relative = held_out_errors(ensemble, judge, (CUTOFF,))[CUTOFF]
    squares = (ensemble.predict(judge)[CUTOFF] - judge[CUTOFF]) ** 2
    top = judge[CUTOFF] >= judge[CUTOFF].quantile(0.9)
    return {
        "top_tenth": relative["top_tenth_rms"],
        "overall": relative["rms"],
        "top_tenth_mev": float(np.sqrt(squares[top].mean())),
        "overall_mev": float(np.sqrt(squares.mean())),
    }


def sobol_curve(pool: pd.DataFrame, judge: pd.DataFrame, seed: int) -> Errors:
    return {
        size: errors(train(pool[:size], INPUTS, [CUTOFF], False, seed), judge)
        for size in SOBOL_SIZES
    }


def learning_curve(pool: pd.DataFrame, judge: pd.DataFrame, seed: int) -> tuple[Errors, float]:
    """The errors, and the CPU time of the slowest retraining."""
    settings = pool[list(INPUTS)].to_dict("records")
    cutoffs = {tuple(each.values()): y for each, y in zip(settings, pool[CUTOFF], strict=True)}
    learner = Learner(Problem.parse(PROBLEM), seed)
    learner.restrict(settings)
    pending = [learner.propose(shot_id).setpoint for shot_id in range(PENDING)]
    curve, slowest_s = {}, 0.0
    for shot_id in range(max(SIZES)):
        setpoint = pending[shot_id]
        learner.observe(Observation(shot_id, setpoint, {CUTOFF: cutoffs[tuple(setpoint.values())]}))
        if learner.lesson_is_due or learner.results in SIZES:
            started_s = time.process_time()
            ensemble = learner.retrain()
            slowest_s = max(slowest_s, time.process_time() - started_s)
            if learner.results in SIZES:
                curve[learner.results] = errors(ensemble, judge)
        pending.append(learner.propose(shot_id + PENDING).setpoint)
    return curve, slowest_s


def summarise(learned: list[Errors], sobol: list[Errors]) -> dict[str, Any]:
    """Mean errors over the seeds, and the Sobol runs that equal each size's error.

    The latter is where the best Sobol error so far first falls that low, up to the largest size.
    """
    mean_learned, mean_sobol = (
        pd.concat(map(pd.DataFrame, curves)).groupby(level=0).mean().T
        for curves in (learned, sobol)
    )
    equal = {}
    for name in mean_sobol:
        falling = -np.log(mean_sobol[name].cummin())
        equal[name] = np.exp(np.interp(-np.log(mean_learned[name]), falling, np.log(SOBOL_SIZES)))
    ratios = pd.DataFrame(equal, mean_learned.index).div(mean_learned.index, axis=0)
    return {
        "learned": mean_learned.round(4).to_dict(),
        "sobol": mean_sobol.round(4).to_dict(),
        "sobol_runs_per_learned_run": ratios.round(2).to_dict(),
        "geometric_mean_ratio": np.exp(np.log(ratios).mean()).round(2).to_dict(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    tune = parser.parse_args().tune
    logging.disable(logging.WARNING)
    runs = read_table(PATHS["core"])[[*INPUTS, CUTOFF, "split"]]
    pool = runs[runs["split"] == "train"]
    judge = runs[runs["split"] == ("calibration" if tune else "test")]
    learned, sobol, slowest_s = [], [], 0.0
    for block, seed in enumerate(range(100, 105) if tune else range(5)):
        shifted = pool.iloc[np.roll(np.arange(len(pool)), -block * SOBOL_BLOCK)]
        sobol.append(sobol_curve(shifted, judge, seed))
        curve, retrain_s = learning_curve(shifted, judge, seed)
        learned.append(curve)
        slowest_s = max(slowest_s, retrain_s)
    figures = summarise(learned, sobol) | {"pool": len(pool), "slowest_retrain_s": slowest_s}
    save("learning_pool_tuning" if tune else "learning_pool", figures)


if __name__ == "__main__":
    main()
