"""What happened? The live loop's optimiser walks through the log, predicting before it looks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from loopctl.optimiser import Optimiser
from loopctl.optimiser.history import DEAD_RUN_LENGTH
from loopctl.optimiser.space import Floats, Indices, Mask
from loopctl.problem import Decision, Diagnostics, Recommendation
from loopctl.replay.log import ShotLog
from loopctl.replay.scores import Predictions
from loopctl.replay.settings import MAX_CHOICES, Settings
from surrogate.errors import InputError
from surrogate.notices import Notices

logger = Notices(__name__)

ONE_BY_ONE = 2000  # shots; past them, stretches of single shots alternate with ever longer blocks
_STRETCH = 100
_LATEST = 50_000  # shots, from which the next settings are chosen
_NEXT_SHOTS = 5


@dataclass(frozen=True)
class GateView:
    """The gate's view of some of the log's settings, before any shot."""

    settings: Indices
    spread: Floats
    threshold: float
    admitted: Mask


@dataclass(frozen=True)
class Walk:
    predictions: dict[str, Predictions]  # by outcome, that of the first goal first
    dead: Mask  # for each shot
    settings: Settings
    gate: GateView | None
    best: Recommendation  # among the logged settings
    peak: Recommendation | None  # anywhere in the ranges
    next_shots: list[Decision]
    diagnostics: Diagnostics

    @property
    def dead_stretches(self) -> list[tuple[int, int]]:
        """The first and last of each stretch of dead shots, however short."""
        edges = np.flatnonzero(np.diff(self.dead, prepend=False, append=False)).reshape(-1, 2)
        return [(first, end - 1) for first, end in edges.tolist()]

    @property
    def dead_runs(self) -> list[tuple[int, int]]:
        return [(a, b) for a, b in self.dead_stretches if b - a + 1 >= DEAD_RUN_LENGTH]


def with_derived_outcomes(log: ShotLog) -> ShotLog:
    """The log, with the outcomes that its problem takes from each shot's spectrum."""
    if "spectrum" not in log.extras:
        return log
    optimiser = Optimiser(log.problem)
    outcomes = {name: values.copy() for name, values in log.outcomes.items()}
    for seen in log.observations(slice(None)):
        for name, value in optimiser.measure(seen).items():
            if name in outcomes and not seen.failed:
                outcomes[name][seen.shot_id] = value
    return replace(log, outcomes=outcomes)


def walk_through(log: ShotLog, seed: int = 0) -> Walk:
    choices = Settings.of(log, np.zeros(len(log), bool)).leading(MAX_CHOICES)
    if not len(choices):
        raise InputError(f"{log.source}: no shot lies inside the ranges in [knobs]. Widen them.")
    optimiser = _among(log, choices, seed)
    gate = _judge(optimiser, log, choices)
    predictions = _predict_in_order(optimiser, log)
    free = Optimiser(log.problem, seed)
    free.observe_many(log.observations(slice(-_LATEST, None)))
    free.replan()
    dead = np.zeros(len(log), bool)
    # Only hindsight can tell that the first shot at a setting was dead.
    dead[[*optimiser.dead_shots(), *free.dead_shots()]] = True
    if dead.sum() > len(optimiser.dead_shots()) and len(log) <= ONE_BY_ONE:
        optimiser = _among(log, choices, seed)
        optimiser.observe_many(log.observations(slice(None)))
        optimiser.replan()
    best = optimiser.best() or free.best()
    if best is None:
        raise InputError(
            f"{log.source}: no setting can be recommended, since too few shots are measured, or "
            "the gate or the constraints exclude them all. Add shots, or leave out the prior."
        )
    return Walk(
        predictions,
        dead,
        Settings.of(log, dead),
        gate,
        best,
        free.best(),
        _next_shots(free, len(log)),
        optimiser.diagnostics(),
    )


def _among(log: ShotLog, settings: Indices, seed: int) -> Optimiser:
    optimiser = Optimiser(log.problem, seed)
    optimiser.restrict(log.named(point) for point in log.grouping[0][np.sort(settings)])
    return optimiser


def _known_before(log: ShotLog, shots: Indices) -> list[dict[str, float]]:
    names = (*log.problem.knobs, *log.problem.context)
    rows = np.hstack([log.setpoints[shots], log.context[shots]]).tolist()
    return [dict(zip(names, row, strict=True)) for row in rows]


def _judge(optimiser: Optimiser, log: ShotLog, settings: Indices) -> GateView | None:
    first_shots = np.unique(log.grouping[1], return_index=True)[1]
    seen = optimiser.predict(_known_before(log, first_shots[settings]))
    if seen.threshold is None:
        return None
    return GateView(settings, seen.spread, seen.threshold, seen.admitted)


def _stretches(count: int) -> Iterator[tuple[range, slice]]:
    """Shots to predict one by one, and then a block to take in unpredicted."""
    start, length = 0, ONE_BY_ONE
    while start < count:
        middle = min(count, start + length)
        end = min(count, middle + middle // 4)
        yield range(start, middle), slice(middle, end)
        start, length = end, _STRETCH


def _predict_in_order(optimiser: Optimiser, log: ShotLog) -> dict[str, Predictions]:
    responses = optimiser.scene.setup.responses
    rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in responses}
    for stretch, block in _stretches(len(log)):
        for shot in stretch:
            optimiser.replan_if_due()
            seen = optimiser.predict(_known_before(log, np.array([shot])))
            for name, forecast in seen.outcomes.items():
                rows[name].append((shot, forecast.mean[0], forecast.shot_sd[0], seen.admitted[0]))
            optimiser.observe(next(log.observations(slice(shot, shot + 1))))
        optimiser.observe_many(log.observations(block))
        optimiser.replan()
    predictions = {}
    for name, response in responses.items():
        shots, mean, sd, admitted = np.reshape(rows[name], (-1, 4)).T
        predictions[name] = Predictions(response, shots.astype(np.intp), mean, sd, admitted > 0)
    return predictions


def _next_shots(optimiser: Optimiser, first_id: int) -> list[Decision]:
    try:
        decisions = [optimiser.propose(first_id + ahead) for ahead in range(_NEXT_SHOTS)]
    except InputError as error:
        logger.warning("No next settings can be offered. %s", error)
        return []
    return list({tuple(each.setpoint.values()): each for each in decisions}.values())
