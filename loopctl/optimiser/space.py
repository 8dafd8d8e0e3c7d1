"""The search space: between the user's units and the unit cube.

A *setting* is a row of knobs, then context, in the user's units. A *point* is the same row with
each range mapped to 0..1 on its own scale.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopctl.problem import KnobSection, Problem
from surrogate.errors import InputError

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


def squared_distances(left: Floats, right: Floats) -> Floats:
    """`[n, d]` and `[m, d]` to `[n, m]`."""
    squares: Floats = left @ (-2 * right.T)
    squares += np.einsum("ij,ij->i", left, left)[:, None]
    squares += np.einsum("ij,ij->i", right, right)
    return np.maximum(squares, 0, out=squares)


class Space:
    """The knobs and context of a problem, and the constraints between them."""

    def __init__(self, problem: Problem) -> None:
        self.knobs = tuple(problem.knobs.values())
        self.knob_names = tuple(problem.knobs)
        self.names = (*problem.knobs, *problem.context)
        self.knob_count = len(self.knobs)
        self.size = len(self.names)
        self._constants = problem.constants
        ranges = [k.bounds for k in self.knobs] + [(c.min, c.max) for c in problem.context.values()]
        self.low, self.high = np.array(ranges).T
        self._logs = [i for i, knob in enumerate(self.knobs) if knob.log and knob.ordered]
        self._is_log = np.isin(np.arange(self.size), self._logs)
        self._least = 1e-3 * self.low  # on a log scale. A readback can be zero, unlike a setpoint
        self._levels = {i: np.unique(k.values) for i, k in enumerate(self.knobs) if k.values}
        self.unordered = [i for i, knob in enumerate(self.knobs) if not knob.ordered]
        self.ordered = [i for i in range(self.size) if i not in self.unordered]
        self._origin = self._scaled(self.low[None])[0]
        self._width = self._scaled(self.high[None])[0] - self._origin
        # The knob or context value behind each of the kernel's coordinates.
        self.owners = self.ordered + [i for i in self.unordered for _ in self._levels[i]]
        self._rules = [
            (problem.expression(constraint.keep), constraint)
            for constraint in problem.constraints
            if not problem.outcomes_in(constraint.keep)
        ]
        self._steady_rules = [r for r in self._rules if not {*r[0].names} & {*problem.context}]
        self.context_constrains = len(self._steady_rules) < len(self._rules)

    @property
    def smallest_changes(self) -> Floats:
        """Steps in the user's units that are small everywhere in each range."""
        changes: Floats = 1e-5 * (self.high - self.low)
        changes[self._logs] = np.minimum(changes, 1e-3 * self.low)[self._logs]
        return changes

    def _scaled(self, settings: Floats) -> Floats:
        scaled = np.array(settings, float)
        if self._logs:
            np.log(np.maximum(scaled, self._least), out=scaled, where=self._is_log)
        return scaled

    def to_points(self, settings: Floats) -> Floats:
        points: Floats = (self._scaled(settings) - self._origin) / self._width
        return points

    def to_settings(self, points: Floats) -> Floats:
        """The inverse of `to_points`, with no rounding to steps or limits."""
        settings: Floats = self._origin + points * self._width
        if self._logs:
            settings[:, self._logs] = np.exp(settings[:, self._logs])
        return settings

    def nearest_settings(self, points: Floats) -> Floats:
        """The nearest settings that can be fired: inside the ranges, and on a step or value."""
        settings = self.to_settings(points)
        knobs = slice(self.knob_count)
        ends = np.where(points <= 0, self.low, np.where(points >= 1, self.high, settings))
        settings[:, knobs] = ends[:, knobs]
        return self.rounded(settings)

    def rounded(self, settings: Floats) -> Floats:
        """The same, from `[n, size]` settings and in place."""
        for i in range(self.knob_count):
            settings[:, i] = self._round(i, settings[:, i])
        return settings

    def _round(self, index: int, values: Floats) -> Floats:
        knob = self.knobs[index]
        low, high = knob.bounds
        if index in self._levels:
            levels = self._levels[index]
            return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
        if knob.step:
            steps = np.clip(np.rint((values - low) / knob.step), 0, _last_step(knob))
            # So that three steps of 0.1 are 0.3.
            values = np.round(low + steps * knob.step, 9 - math.floor(math.log10(knob.step)))
        return np.clip(values, low, high)

    def spread_out(self, uniform: Floats, context: Floats) -> Floats:
        """Settings from `[n, knobs]` uniform numbers, with equal shares for listed values."""
        settings = self.nearest_settings(self.with_context(uniform, np.zeros(len(context))))
        for i, levels in self._levels.items():
            settings[:, i] = levels[(uniform[:, i] * len(levels)).astype(int)]
        return self.with_context(settings, context)

    def with_context(self, rows: Floats, context: Floats) -> Floats:
        """The knobs of `rows`, each followed by `context`."""
        return np.column_stack([rows[:, : self.knob_count], np.tile(context, (len(rows), 1))])

    def coordinates(self, points: Floats) -> Floats:
        """Where the kernel places points. Values without an order are all one apart."""
        if not self.unordered:
            return points
        settings = self.to_settings(points)
        slots = [self._round(i, settings[:, i])[:, None] == self._levels[i] for i in self.unordered]
        return np.column_stack([points[:, self.ordered], np.hstack(slots) * math.sqrt(0.5)])

    def columns(self, settings: Floats) -> dict[str, Any]:
        """What an expression may use."""
        return {**self._constants, **dict(zip(self.names, settings.T, strict=True))}

    def allowed(self, settings: Floats, *, in_any_context: bool = False) -> Mask:
        """Which settings lie in the ranges and obey the constraints between knobs."""
        knobs = slice(self.knob_count)
        inside = (settings >= self.low) & (settings <= self.high)
        allowed: Mask = inside[:, knobs].all(1)
        for expression, rule in self._steady_rules if in_any_context else self._rules:
            allowed &= rule.holds(expression.evaluate(self.columns(settings)))
        return allowed

    def towards(self, position: Floats, target: Floats) -> Floats:
        """The setting nearest to `target` that one move from `position` reaches."""
        setting = target.copy()
        for i, knob in enumerate(self.knobs):
            if knob.max_move is None or abs(target[i] - position[i]) <= knob.max_move:
                continue
            direction = math.copysign(1, target[i] - position[i])
            reach = position[i] + direction * knob.max_move * (1 - 1e-12)
            options = self._levels.get(i, reach - direction * np.array([0, knob.step or 0]))
            options = self._round(i, options)
            too_far = np.maximum(np.abs(options - position[i]) - knob.max_move * (1 + 1e-9), 0)
            setting[i] = options[np.lexsort([np.abs(options - target[i]), too_far])[0]]
        return setting

    def setpoint(self, setting: Floats) -> dict[str, float]:
        return dict(zip(self.knob_names, setting.tolist(), strict=False))

    def row(self, values: Mapping[str, float], context: Floats) -> list[float]:
        """A setting from named values, with `context` for any context that they leave out."""
        try:
            knobs = [float(values[name]) for name in self.knob_names]
        except KeyError as error:
            raise InputError(f"The setting lacks the knob {error}. Give every knob.") from None
        if not math.isfinite(sum(knobs)):
            raise InputError(f"Every knob needs a finite value, not {dict(values)}.")
        return knobs + overlay(context.tolist(), self.names[self.knob_count :], values)


def overlay(
    row: list[float], names: tuple[str, ...], values: Mapping[str, float | None] | None
) -> list[float]:
    """`row`, with whichever of its `names` have a finite value in `values` replaced."""
    if not values:
        return row
    return [
        float(new) if (new := values.get(name)) is not None and math.isfinite(new) else old
        for name, old in zip(names, row, strict=True)
    ]


def _last_step(knob: KnobSection) -> int:
    assert knob.step
    return math.floor((knob.bounds[1] - knob.bounds[0]) / knob.step + 1e-9)
