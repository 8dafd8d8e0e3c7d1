"""Runs of dead shots. A jam outlasts its setting, and in a scan has few witnesses."""

import math
from collections.abc import Mapping, Sequence

from loopctl.optimiser.noise import DEAD_SHARE, NEIGHBOURS_IN_TIME
from loopctl.optimiser.space import Floats, Mask
from loopctl.problem import Observation

# Distances between the points of one setting. Readbacks and context wander under one setpoint.
_JITTER, _JITTER_AT_ONE_SETPOINT = 0.004, 0.06


class _Signal:
    """One campaign's shots in turn.

    A jam begins with two dim shots after two steady ones at the very same setting, and lasts until
    the signal is back. A fall that comes with a move may be a true edge.
    """

    def __init__(self) -> None:
        self._setpoint: Mapping[str, object] | None = None  # where the steady shots began
        self._point: list[float] = []
        self._steady = self.dim = 0
        self.bright = 0.0

    def follow(self, setpoint: Mapping[str, object], point: list[float], value: float) -> None:
        reach = _JITTER_AT_ONE_SETPOINT if setpoint == self._setpoint else _JITTER
        stayed = bool(self._point) and math.dist(point, self._point) < reach
        may_jam = self.dim >= 2 or (stayed and self._steady >= 2)
        if may_jam and abs(value) < DEAD_SHARE * self.bright:
            self.dim += 1
            return
        if stayed and self.bright / 2 < value < 2 * self.bright:
            self._steady += 1
        else:
            self._setpoint, self._point, self._steady = dict(setpoint), point, 1
        self.bright, self.dim = value, 0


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
        before: dict[bool, int] = {}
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
            signal.follow(shot.setpoint, point, value)
            if signal.dim >= 2:
                dead[[row, before.get(shot.earlier, row)]] = True
            before[shot.earlier] = row
            if not shot.earlier:
                self._remember(shot.shot_id)

    def _remember(self, shot_id: int) -> None:
        limits = self._dead_below
        limit = DEAD_SHARE * self._own.bright if self._own.dim >= 2 else 0.0
        if limit:
            limits[next(reversed(limits))] = limit  # the jam began with the shot before
        limits[shot_id] = limit
        if len(limits) > NEIGHBOURS_IN_TIME:
            oldest = next(iter(limits))
            del limits[oldest]
            self._forgotten_id = max(self._forgotten_id, oldest)
