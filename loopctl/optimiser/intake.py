"""From observations to rows of the history, with dead shots marked on the way."""

import math
from collections.abc import Sequence

import numpy as np

from loopctl.optimiser.history import History
from loopctl.optimiser.jams import Jams
from loopctl.optimiser.noise import (
    DEAD_SHARE,
    NEIGHBOURS_IN_TIME,
    OUTLIER_SIGMAS,
    find_dead_shots,
)
from loopctl.optimiser.plan import Plan
from loopctl.optimiser.responses import Reader
from loopctl.optimiser.setup import Setup
from loopctl.optimiser.space import Floats, Mask, overlay
from loopctl.problem import Observation

_TRUSTED_AFTER_SHOTS = 8


class Intake:
    def __init__(self, setup: Setup, history: History) -> None:
        self._space, self._history = setup.space, history
        self.reader = Reader(setup.problem, list(setup.recorded.values()))
        self.has_own_shots = False
        self._modelled = len(setup.responses)
        # Near zero means dead only for an outcome of which more is wanted.
        self._vital = next(filter(setup.goals.wants_more, setup.responses.values()), None)
        self._jams = Jams()
        self._jittering = [name for name, knob in setup.problem.knobs.items() if knob.jitter]
        self.reads_jitter = False
        self._column = list(setup.recorded).index(self._vital.name) if self._vital else 0

    def take(
        self,
        observations: Sequence[Observation],
        context: Floats,
        plan: Plan | None,
        aimed_at: int | None,
    ) -> Floats | None:
        """Append the shots. Returns their settings, if any is new and this campaign's own."""
        space = self._space
        rows, settings = [], []
        for shot in observations:
            row = overlay(space.row(shot.setpoint, context), space.names, shot.context)
            rows.append(overlay(row, space.names, shot.readback))
            for name in self._jittering if shot.readback else ():
                index = space.names.index(name)
                self.reads_jitter |= rows[-1][index] != row[index]
            settings.append(row)
        points = space.to_points(np.array(rows))
        measured, values, sides = self.reader.read(observations)
        ids, earlier = [o.shot_id for o in observations], [o.earlier for o in observations]
        vital = measured[:, self._column]
        dead = self._dead(points, vital, values[:, self._column], earlier, plan, aimed_at)
        if self._vital:
            self._jams.mark(observations, points, vital, dead)
        shots = self._history.shots
        modelled = measured[:, : self._modelled].tolist()
        lacking = [0 < sum(map(math.isnan, row)) < len(row) for row in modelled]
        self._history.append(ids, points, values, sides, dead, earlier, lacking)
        if all(earlier) or self._history.shots == shots:
            return None
        self.has_own_shots = True
        return np.array(settings)

    def _dead(
        self,
        points: Floats,
        measured: Floats,
        values: Floats,
        earlier: list[bool],
        plan: Plan | None,
        aimed_at: int | None,
    ) -> Mask:
        vital = self._vital
        if vital is None:
            return np.zeros(len(points), bool)
        if (
            plan
            and aimed_at is not None
            and plan.fitted_own_shots >= _TRUSTED_AFTER_SHOTS
            and vital.name in plan.informed
        ):
            outlook = plan.candidates.outlook
            mean, sd, scatter = outlook.at(vital.name, aimed_at)
            usual = math.exp(min(mean, 700)) if vital.log else mean
            if not abs(measured.item()) < DEAD_SHARE * usual:
                return np.zeros(1, bool)
            # Where the model is unsure, it takes more to rule out that the setting is just bad.
            sigmas = OUTLIER_SIGMAS * (1 if sd < 1.5 * scatter else 2)
            far_below = not values.item() > mean - sigmas * math.hypot(sd, scatter)
            on_target = np.abs(points[0] - outlook.points[aimed_at]).max() < 0.05
            if far_below and on_target:
                return np.ones(1, bool)
        before = self._history.latest(NEIGHBOURS_IN_TIME)
        places = self._space.coordinates(np.concatenate([before["point"], points]))
        seen = np.concatenate([vital.inverse(before["values"][:, self._column]), measured])
        is_earlier = np.concatenate([before["earlier"], earlier])
        dead = np.zeros(len(points), bool)
        # Another campaign has a level of its own, so its shots are no witnesses.
        for campaign in set(earlier):
            dead |= find_dead_shots(
                places, np.where(is_earlier == campaign, seen, np.nan), len(before)
            )
        return dead
