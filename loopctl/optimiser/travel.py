"""Reaching a far setting by moves that are small enough, each to a setting that may be fired."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from loopctl.optimiser.candidates import Admission, Candidates
from loopctl.optimiser.compiled import best_among
from loopctl.optimiser.plan import Plan
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats, Mask
from surrogate.errors import InputError

_OTHER_TARGETS = 12
_WAYPOINTS = 32
_ALONG = np.linspace(0, 1, 16)[:, None]  # where a straight way is checked


def moves(position: Floats, settings: Floats) -> Floats:
    """`[n, knobs]`. NaN where the position is unknown."""
    sizes: Floats = np.abs(settings[:, : len(position)] - position)
    return sizes


class Travel:
    """Ways between the candidates of one plan, in one context."""

    def __init__(self, scene: Scene, plan: Plan) -> None:
        self._scene, self._plan, self._space = scene, plan, scene.space
        self._max_moves = np.array([knob.max_move or math.inf for knob in scene.space.knobs])

    def reachable(self, position: Floats, settings: Floats) -> Mask:
        too_far = moves(position, settings) > self._max_moves * (1 + 1e-9)
        reachable: Mask = ~np.any(too_far, axis=1)
        return reachable

    def step(self, position: Floats, target: int, scores: Floats, options: Mask) -> Floats:
        """One move on the way to the target, or else to the best target with an open way."""
        candidates = self._plan.candidates
        settings = candidates.settings[: len(scores)]
        if self._scene.setup.choices is None:
            ranked = np.flatnonzero(options)[np.argsort(-scores[options], kind="stable")]
            others = ranked[np.geomspace(1, len(ranked), _OTHER_TARGETS).astype(int) - 1]
            for steps in self._ways(position, settings[target], settings[others]):
                if len(usable := self._usable(steps, settings[target])):
                    return np.asarray(usable[0])
        reachable = self.reachable(position, settings) & candidates.verdicts.open[: len(scores)]
        if reachable.any():
            best = reachable & options
            return np.asarray(settings[best_among(scores, best if best.any() else reachable)])
        raise InputError(
            f"From {self._space.setpoint(position)}, no setting within the largest move "
            "passes the gate and the constraints. Move the machine, raise max_move, or set "
            'gate.mode = "advise".'
        )

    def _ways(self, position: Floats, goal: Floats, others: Floats) -> Iterator[Floats]:
        """Steps to try, each kind worked out only if the one before has failed."""
        yield self._direct_steps(position, goal[None])
        yield self._detour_steps(position, goal)
        yield self._direct_steps(position, others)

    def _usable(self, steps: Floats, goal: Floats) -> Floats:
        """The steps that are open, and about as safe as the goal."""
        if not len(steps):
            return steps
        settings = np.vstack([steps, goal])
        route = Candidates(
            self._scene, self._plan.knowledge, settings, np.zeros(len(settings), bool)
        )
        safe = self._scene.setup.goals.standing(route.outlook).safe
        usable: Floats = steps[(route.verdicts.open & (True if safe is None else safe))[:-1]]
        return usable

    def _direct_steps(self, position: Floats, goals: Floats) -> Floats:
        """Full moves towards those goals that nothing stands in the way of."""
        steps = np.array([self._space.towards(position, goal) for goal in goals])
        return steps[np.isfinite(self._lengths(steps, goals))]

    def _detour_steps(self, position: Floats, goal: Floats) -> Floats:
        """Straight moves towards waypoints that lead to the goal, the shortest way first."""
        waypoints, between = self._roadmap
        onward = (between + self._lengths(waypoints, goal[None])).min(1, initial=math.inf)
        waypoints, onward = np.vstack([goal, waypoints]), np.append(0, onward)
        here = np.append(
            np.where(np.isnan(position), goal[: len(position)], position), self._plan.context
        )
        shots = (moves(here, waypoints)[:, : len(position)] / self._max_moves).max(1, keepdims=True)
        straight = self._space.rounded(here + (waypoints - here) / np.maximum(shots, 1))
        steps = np.array([self._space.towards(position, setting) for setting in straight])
        lengths = self._distances(here[None], steps) + self._lengths(steps, waypoints) + onward
        lengths[shots[:, 0] < 1e-6] = math.inf
        return steps[np.argsort(lengths, kind="stable")[: np.isfinite(lengths).sum()]]

    @cached_property
    def _roadmap(self) -> tuple[Floats, Floats]:
        """Open settings across the space, and the shortest open way between each two."""
        from scipy.sparse.csgraph import shortest_path

        candidates = self._plan.candidates
        waypoints = candidates.settings[candidates.verdicts.open][:_WAYPOINTS]
        first, second = np.triu_indices(len(waypoints), 1)
        lengths = np.full((len(waypoints),) * 2, math.inf)
        lengths[first, second] = self._lengths(waypoints[first], waypoints[second])
        return waypoints, shortest_path(lengths, directed=False)

    def _distances(self, starts: Floats, ends: Floats) -> Floats:
        offsets = self._space.to_points(ends) - self._space.to_points(starts)
        return np.asarray(np.linalg.norm(offsets, axis=1))

    def _lengths(self, starts: Floats, ends: Floats) -> Floats:
        """Of the straight ways between `[n, size]` settings. Infinite where one is blocked."""
        along = starts[:, None] + _ALONG * (ends - starts)[:, None]
        settings = self._space.rounded(along.reshape(-1, self._space.size))
        verdicts = Admission(self._scene, self._plan.knowledge.measured, settings)
        is_open = verdicts.open.reshape(-1, len(_ALONG))[:, :-1].all(1)
        return np.where(is_open, self._distances(starts, ends), math.inf)
