"""The goals as a BoTorch acquisition function, and the climb to its peaks."""

import warnings

import numpy as np
import torch
from botorch.acquisition import AcquisitionFunction
from botorch.generation import gen_candidates_scipy
from torch import Tensor

from loopctl.optimiser.aim import Aim, draw_shares
from loopctl.optimiser.botorch_model import CorrectedModel
from loopctl.optimiser.candidates import Admission, Outlook
from loopctl.optimiser.compiled import best_among
from loopctl.optimiser.differences import differentiable
from loopctl.optimiser.goals import LIKELY
from loopctl.optimiser.plan import Plan
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats, squared_distances

_STARTS = 3
_APART = 0.15  # distance between starts
_STEP = 2e-3
_ITERATIONS = 4  # each plan starts near the last one's peaks
_RETREAT = np.array([1, 0.85, 0.7, 0.5, 0.25, 0])  # shares of the way from a start to its peak


class GoalAcquisition(AcquisitionFunction):
    """Takes `[b, 1, size + 1]`: a point, then the number of what to climb there.

    0 climbs the goal itself. Any other number climbs the log of the gain under that aim.
    """

    def __init__(self, scene: Scene, plan: Plan, aims: list[Aim]) -> None:
        super().__init__(CorrectedModel(scene, plan.knowledge))
        self._scene, self._knowledge, self._aims = scene, plan.knowledge, aims
        self._references = plan.candidates.settings[[aim.reference for aim in aims]]
        self._unit = float(np.median(aims[0].uncertainty()[aims[0].viable])) + 1e-100
        self._free = [index for index in scene.space.ordered if index < scene.space.knob_count]

    def forward(self, X: Tensor) -> Tensor:
        steps = np.full(X.shape[-1], _STEP)
        return differentiable(self._heights, X[:, 0], self._free, steps)[:, 0]

    def _heights(self, rows: Floats) -> Floats:
        goals, aims = self._scene.setup.goals, self._aims
        settings = np.concatenate([self._references, self._scene.space.to_settings(rows[:, :-1])])
        outlook = Outlook(self._scene, self._knowledge, settings)
        standing = goals.standing(outlook)
        utility = goals.utility(standing.goals, aims[0].tradeoff)
        value = (utility - utility[0]) / self._unit
        if standing.feasibility is not None:
            value -= 10 * np.minimum(np.log(standing.feasibility / (LIKELY + 0.05)), 0) ** 2
        gains = []
        for reference, aim in enumerate(aims):
            utility = goals.utility(standing.goals, aim.tradeoff)
            doubt = goals.doubt(outlook, standing, reference, aim.tradeoff)
            gains.append(
                goals.gain(utility - utility[reference], doubt, standing, outlook.boldness)
            )
        heights = np.array([value, *np.log(np.array(gains) / self._unit + 1e-200)])[:, len(aims) :]
        return heights[np.rint(rows[:, -1]).astype(int), np.arange(len(rows)), None]


def find_peaks(scene: Scene, plan: Plan) -> Floats:
    """The best setting, then the most promising ones, as points. The candidates give the starts."""
    goals, space, points = scene.setup.goals, scene.space, plan.candidates.outlook.points
    aims = [Aim(goals, plan.candidates)]
    if len(goals.specs) > 1:
        random = scene.setup.random(2, plan.absorbed)
        aims += [Aim(goals, plan.candidates, draw_shares(goals, random)) for _ in range(_STARTS)]
    starts = [(aims[0].leader, 0)]
    for number, aim in enumerate(aims, 1):
        gain, left = aim.gain(), aim.viable.copy()
        for _ in range(_STARTS if len(aims) == 1 else 1):
            if left.any():
                starts.append((best := best_among(gain, left), number))
                left &= squared_distances(points, points[best, None])[:, 0] > _APART**2
    first = np.array([[*points[index], number] for index, number in starts])
    if len(space.unordered) == space.knob_count:
        return first[:, :-1]
    # Context, and the number of what to climb, have no gradient and stay as they are.
    is_knob = np.arange(space.size + 1) < space.knob_count
    low, high = np.where(is_knob, 0, first.min(0) - 1), np.where(is_knob, 1, first.max(0) + 1)
    # A peak need not be exact, and BoTorch's warnings that it is not cannot be filtered.
    with warnings.catch_warnings(record=True):
        found, _ = gen_candidates_scipy(
            torch.from_numpy(np.clip(first, low, high))[:, None],
            GoalAcquisition(scene, plan, aims),
            torch.from_numpy(low),
            torch.from_numpy(high),
            options={"maxiter": _ITERATIONS, "maxls": 3, "factr": 1e11},
        )
    return _last_open(scene, plan, first[:, :-1], found[:, 0, :-1].detach().numpy())


def _last_open(scene: Scene, plan: Plan, starts: Floats, ends: Floats) -> Floats:
    """The climb knows nothing of the gate or of constraints between knobs, so step back inside."""
    space = scene.space
    paths = starts[:, None] + _RETREAT[:, None] * (ends - starts)[:, None]
    settings = space.nearest_settings(paths.reshape(-1, space.size))
    is_open = Admission(scene, plan.knowledge.measured, settings).open.reshape(paths.shape[:2])
    peaks: Floats = paths[np.arange(len(paths)), is_open.argmax(1)]
    return peaks
