"""Runs of dead shots. A jam outlasts its setting, and in a scan has few witnesses."""

import math
from collections.abc import Mapping, Sequence
from operator import le

from loopctl.optimiser.noise import DEAD_SHARE, NEIGHBOURS_IN_TIME
from loopctl.optimiser.space import Floats, Mask
from loopctl.problem import Observation

# Distances between the points of one setting. Readbacks and context wander under one setpoint.
JITTER, _JITTER_AT_ONE_SETPOINT = 0.004, 0.06


class _Signal:
    """One campaign's shots in turn.

    A jam begins with two dim shots after two steady ones at the very same setting, and lasts until
    the signal is back. A fall that comes with a move may be a true edge.
    """

    def __init__(self) -> None:
        self._setpoint: Mapping[str, object] | None = None  # where the steady shots began
        self._point: list[float] = []
        self._lowest = self._highest = self._point  # the corners of their readbacks and context
        self._steady = self._dim = self._first_dim_id = 0
        self._bright = 0.0

    def follow(self, shot: Observation, point: list[float], value: float) -> float:
        """The value under which this shot is dead: 0 outside a jam."""
        is_dim = abs(value) < DEAD_SHARE * self._bright
        if self._dim and not is_dim and shot.shot_id < self._first_dim_id:
            return 0.0  # a late result does not show that the signal is back
        distance = math.dist(point, self._point) if self._point else math.inf
        stayed = distance < (_JITTER_AT_ONE_SETPOINT if shot.setpoint == self._setpoint else JITTER)
        if is_dim and (self._dim >= 2 or (stayed and self._steady >= 2)):
            # Jitter may have crossed an edge, unless bright shots lie on all sides.
            among_bright = all(map(le, self._lowest + point, point + self._highest))
            is_still = distance + math.dist(self._lowest, self._highest) < 2 * JITTER
            if self._dim >= 2 or among_bright or (is_still and distance < JITTER):
                self._first_dim_id = self._first_dim_id if self._dim else shot.shot_id
                self._dim += 1
            return DEAD_SHARE * self._bright if self._dim >= 2 else 0.0
        if stayed and self._bright / 2 < value < 2 * self._bright:
            self._steady += 1
            self._lowest = list(map(min, self._lowest, point))
            self._highest = list(map(max, self._highest, point))
        else:
            self._setpoint, self._steady = dict(shot.setpoint), 1
            self._point = self._lowest = self._highest = point
        self._bright, self._dim = value, 0
        return 0.0


class Jams:
    """Follows the shots as they arrive. One that comes in parts is still one shot."""

    def __init__(self) -> None:
        self._own, self._earlier = _Signal(), _Signal()  # each has a level of its own
        self._dead_below: dict[int, float] = {}  # for each recent shot; 0 outside a jam
        self._forgotten_id = -1

    def mark(
        self, shots: Sequence[Observation], points: Floats, values: Floats, dead: Mask
    ) -> None:
        """Add to `dead` in place."""
        unmarked: dict[bool, list[int]] = {False: [], True: []}
        for row, (point, value) in enumerate(zip(points.tolist(), values.tolist(), strict=True)):
            shot = shots[row]
            if math.isnan(value):
                continue
            if not shot.earlier and (
                shot.shot_id in self._dead_below or shot.shot_id <= self._forgotten_id
            ):
                dead[row] |= abs(value) < self._dead_below.get(shot.shot_id, 0)
                continue
            signal = self._earlier if shot.earlier else self._own
            limit = signal.follow(shot, point, value)
            if not shot.earlier:
                self._remember(shot.shot_id, limit)
            rows = unmarked[shot.earlier]
            rows.append(row)
            # A jam is known only some shots after it began.
            while rows and abs(values[rows[-1]]) < limit:
                dead[rows.pop()] = True

    def _remember(self, shot_id: int, limit: float) -> None:
        limits = self._dead_below
        if limit:
            limits[next(reversed(limits))] = limit  # the jam began with the shot before
        limits[shot_id] = limit
        if len(limits) > NEIGHBOURS_IN_TIME:
            oldest = next(iter(limits))
            del limits[oldest]
            self._forgotten_id = max(self._forgotten_id, oldest)
