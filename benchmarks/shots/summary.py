"""From the runs' curves to shots to 95%, and the ratios between tools."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adapters.laser.truth import Array
from benchmarks.shots.runs import CHECKPOINTS, read_run
from benchmarks.shots.tasks import TASKS
from benchmarks.shots.tools import PEERS, TOOLS
from benchmarks.store import RESULTS
from surrogate.files import atomic_path

CURVES = RESULTS / "shots_curves.parquet"
SEEDS = range(10)
SHOTS = 150
LEVEL = 0.95
_MILESTONES = (1, 5, 10, 20, 30, 60, 100, 150)


class Score(NamedTuple):
    """How a tool did on a task. If it ran to fewer than 150 shots, `shots_to_95` can only rise."""

    shots_to_95: int
    arrived: bool
    shots_run: int
    median_share: dict[int, float]  # by number of shots

    def __str__(self) -> str:
        count = f"{self.shots_to_95}" if self.arrived else f"not in {self.shots_run}"
        shares = " ".join(f"{shots}:{share:.1%}" for shots, share in self.median_share.items())
        return f"{count:>10}  {shares}"


def score(curves: Iterable[Sequence[float] | Array]) -> Score:
    """The first shot after which the median stays above 95%, as far as every seed has run.

    A tool that is not there at the end counts the shots that it has had.
    """
    median = np.median(list(zip(*curves, strict=False))[:SHOTS], axis=1)
    last_miss = int(np.flatnonzero(np.r_[True, median <= LEVEL])[-1])
    shares = {n: round(float(median[n - 1]), 4) for n in _MILESTONES if n <= len(median)}
    return Score(min(last_miss + 1, len(median)), last_miss < len(median), len(median), shares)


def best_rule(scores: dict[str, Score]) -> tuple[str, Score]:
    """Of a tool's rules for recommending, the one that makes it look best."""
    return min(
        scores.items(),
        key=lambda item: (item[1].shots_to_95, -[*item[1].median_share.values()][-1]),
    )


def store_curves() -> pd.DataFrame:
    """Add the checkpoints of the reported seeds to the stored curves, and return them all."""
    rows = pd.read_parquet(CURVES).to_dict("records") if CURVES.exists() else []
    for seed in SEEDS:
        for path in CHECKPOINTS.glob(f"*/*/{seed}.json"):
            run = {"task": path.parts[-3], "tool": path.parts[-2], "seed": seed}
            rows += [
                run | {"rule": rule, "share": np.array(shares, "float32")}
                for rule, shares in read_run(path).shares.items()
            ]
    key = ["task", "tool", "rule", "seed"]
    curves = pd.DataFrame(rows).drop_duplicates(key, keep="last").sort_values(key)
    with atomic_path(CURVES) as path:
        curves.to_parquet(path, index=False, compression="zstd", use_dictionary=key)
    return curves


def summarise(curves: pd.DataFrame) -> dict[str, Any]:
    """By task and tool, the score where all ten seeds have run, and loopctl's ratios.

    A ratio is against the peers that have run. Where one stopped short, it is an upper bound.
    """
    scores: dict[tuple[str, str], dict[str, Score]] = {}
    for (task, tool, rule), seeds in curves.groupby(["task", "tool", "rule"]):
        if len(seeds) == len(SEEDS):
            scores.setdefault((task, tool), {})[rule] = score(seeds["share"])
    figures = {}
    for task in TASKS:
        best = {tool: best_rule(scores[task, tool]) for tool in TOOLS if (task, tool) in scores}
        shots = {tool: each.shots_to_95 for tool, (_, each) in best.items()}
        ours = {tool: count for tool, count in shots.items() if tool.startswith("loopctl")}
        figures[task] = {
            tool: {"rule": rule, **each._asdict()} for tool, (rule, each) in best.items()
        }
        if peers := [shots[tool] for tool in PEERS if tool in shots]:
            for tool, count in ours.items():
                figures[task][tool]["over_best_peer"] = round(count / min(peers), 3)
        if {"loopctl", "xopt-prior"} <= shots.keys():
            ratio = shots["loopctl"] / shots["xopt-prior"]
            figures[task]["loopctl"]["over_xopt_prior"] = round(ratio, 3)
    return figures
