"""What would another search have found? Searches that may fire only the log's own settings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats

from loopctl.optimiser import Optimiser
from loopctl.optimiser.space import Floats, Indices
from loopctl.problem import Observation, Problem
from loopctl.replay.log import ShotLog
from loopctl.replay.question import problem_tables, without_prior
from loopctl.replay.settings import MAX_CHOICES, Settings

NEAR_BEST = 0.05  # of the span from the worst setting's mean to the best's


class Archive:
    """Stands in for the laser: firing a setting returns one of its shots, dead or alive."""

    def __init__(self, log: ShotLog, settings: Settings) -> None:
        self.log = log
        offered = np.flatnonzero(settings.in_range)
        if len(offered) > MAX_CHOICES:
            offered = np.sort(np.random.default_rng(0).choice(offered, MAX_CHOICES, replace=False))
        self.points: Floats = settings.points[offered]
        worth = settings.worth[offered]
        self.regret: Floats = worth.max() - worth
        # A lucky shot must not be the only best: any mean that the log cannot rank below it counts.
        assured = (worth - 2 * np.nan_to_num(settings.goal.usual_error[offered])).max()
        self.is_best = worth >= min(assured, worth.max() - NEAR_BEST * np.ptp(worth))
        group = log.grouping[1]
        shots = np.flatnonzero(np.isin(group, offered))
        self.as_logged: Indices = np.searchsorted(offered, group[shots])
        by_setting = shots[np.argsort(self.as_logged, kind="stable")]
        self._shots = np.split(by_setting, np.cumsum(np.bincount(self.as_logged))[:-1])
        self._widths = np.array([np.ptp(knob.bounds) for knob in log.problem.knobs.values()])

    def __len__(self) -> int:
        return len(self.points)

    def index(self, setpoint: dict[str, float]) -> int:
        point = [setpoint[name] for name in self.log.problem.knobs]
        return int(np.abs((self.points - point) / self._widths).sum(axis=1).argmin())

    def fire(self, setting: int, shot_id: int, seed: int) -> Observation:
        shot = int(np.random.default_rng([seed, shot_id]).choice(self._shots[setting]))
        return replace(next(self.log.observations(slice(shot, shot + 1))), shot_id=shot_id)


Strategy = Callable[[Archive, int, int], Iterable[int]]
"""Given the archive, a number of shots and a seed: the settings fired, at least that many."""


@dataclass(frozen=True)
class Trial:
    """One strategy's runs. Regret is what a shot's setting falls short of the best one's mean."""

    shots_to_best: Floats  # [runs]; infinite for a run that never fired the best
    regret: Floats  # [runs, shots]

    def summary(self) -> dict[str, object]:
        """Medians with the range of the middle 80% of runs; a mean with its 95% interval."""
        low, middle, high = np.quantile(self.shots_to_best, [0.1, 0.5, 0.9], method="inverted_cdf")
        totals, runs = self.regret.sum(axis=1), len(self.regret)
        margin = (
            stats.t.ppf(0.975, runs - 1) * totals.std(ddof=1) / np.sqrt(runs) if runs > 1 else 0.0
        )
        return {
            "runs": runs,
            "found": float(np.mean(self.shots_to_best <= self.regret.shape[1])),
            "shots_to_best": {"median": middle, "lo": low, "hi": high},
            "cumulative_regret": {
                "mean": totals.mean(),
                "lo": max(totals.mean() - margin, 0.0),
                "hi": totals.mean() + margin,
            },
        }


def run_strategy(strategy: Strategy, archive: Archive, shots: int, seeds: Iterable[int]) -> Trial:
    arrivals, regrets = [], []
    for seed in seeds:
        fired = np.fromiter(strategy(archive, shots, seed), np.intp)
        hits = np.flatnonzero(archive.is_best[fired])
        arrivals.append(hits[0] + 1.0 if len(hits) else np.inf)
        regrets.append(archive.regret[fired[:shots]])
    return Trial(np.array(arrivals), np.array(regrets))


def _restricted(problem: Problem, archive: Archive, seed: int) -> Optimiser:
    optimiser = Optimiser(problem, seed)
    optimiser.restrict(archive.log.named(point) for point in archive.points)
    return optimiser


def optimising(problem: Problem, archive: Archive, shots: int, seed: int) -> Iterable[int]:
    """The live loop's own decisions."""
    optimiser = _restricted(problem, archive, seed)
    for shot_id in range(shots):
        optimiser.replan_if_due()
        setting = archive.index(optimiser.propose(shot_id).setpoint)
        optimiser.observe(archive.fire(setting, shot_id, seed))
        yield setting


def prior_alone(problem: Problem, archive: Archive, shots: int, seed: int) -> Iterable[int]:
    """The prior's favourite at every shot, with nothing learnt."""
    optimiser = _restricted(problem, archive, seed)
    best = optimiser.best()
    return [archive.index(best.setting if best else optimiser.propose(0).setpoint)] * shots


def at_random(archive: Archive, shots: int, seed: int) -> Iterable[int]:
    """Every setting once, in a random order, before any is repeated."""
    order = np.random.default_rng(seed).permutation(len(archive))
    return list(np.resize(order, max(shots, len(archive))))


def as_logged(archive: Archive, shots: int, seed: int) -> Iterable[int]:
    return list(archive.as_logged)


def compare_searches(
    archive: Archive, logs: dict[str, bool], shots: int, seeds: range
) -> dict[str, Trial]:
    """Every strategy, by name. `logs` says which outcomes are modelled on a log scale."""
    problem = _unhurried(archive)
    shots = min(shots, len(archive.as_logged))
    strategies: dict[str, tuple[Strategy, range]] = {}
    if problem.prior:
        strategies["with the prior"] = partial(optimising, problem), seeds
        strategies["the prior alone"] = partial(prior_alone, problem), seeds[:1]
    strategies["no prior"] = partial(optimising, without_prior(problem, logs)), seeds
    strategies["random"] = at_random, range(seeds.start, seeds.start + max(len(seeds), 200))
    strategies["as logged"] = as_logged, seeds[:1]
    return {
        name: run_strategy(strategy, archive, shots, runs)
        for name, (strategy, runs) in strategies.items()
    }


def _unhurried(archive: Archive) -> Problem:
    """The problem with free travel, since the log may hold no setting on the way."""
    problem = archive.log.problem
    tables = problem_tables(problem)
    for knob in tables["knobs"].values():
        for key in ("max_move", "speed_per_s", "start"):
            knob.pop(key, None)
    named = [archive.log.named(point) for point in archive.points]
    if problem.prior and not Optimiser(problem).predict(named).admitted.any():
        tables["gate"]["mode"] = "advise"
    return Problem.parse(tables)
