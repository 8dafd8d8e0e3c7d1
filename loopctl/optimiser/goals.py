"""Goals and constraints as functions of the posterior, for the planner and the shot loop alike."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from loopctl.expressions import Expression
from loopctl.optimiser.responses import Response
from loopctl.optimiser.space import Floats, Mask, Space
from loopctl.problem import Problem

LIKELY = 0.8  # the chance at which a constraint counts as kept
_SAFE = 0.95  # the same for a critical one, on a single shot
_RELIABLE = 0.75  # of the best chance that a shot gives a result
_HOPE = 2.0  # deviations
_TINY = 1e-300
_DRAWS = 1024

ByOutcome = Mapping[str, Floats]


class Posterior(Protocol):
    """The belief about each outcome at `n` settings, on the outcome's scale."""

    @property
    def settings(self) -> Floats: ...
    def means(self) -> ByOutcome: ...
    def deviations(self) -> ByOutcome: ...
    def scatters(self) -> ByOutcome: ...
    def deviations_from(self, index: int) -> ByOutcome: ...
    def success(self) -> Floats | None: ...


@cache
def _normals(count: int) -> Floats:
    """`[count, draws]`: a Latin hypercube of standard normal numbers."""
    evenly = np.tile(ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS), (count, 1))
    normals: Floats = np.random.default_rng(0).permuted(evenly, axis=1)
    return normals


class Quantity:
    """An expression of outcomes. A bare outcome stays on its own scale, where it is Gaussian."""

    def __init__(self, expression: Expression, space: Space, responses: Mapping[str, Response]):
        self._expression, self._space = expression, space
        self.responses = {name: r for name, r in responses.items() if name in expression.names}
        self.bare = responses.get(expression.text)
        self.poles = [
            n for n, r in self.responses.items() if n in expression.divisors and not r.log
        ]

    def value(self, settings: Floats, outcomes: ByOutcome) -> Floats:
        if self.bare:
            return outcomes[self.bare.name]
        columns = self._space.columns(settings)
        columns |= {name: r.inverse(outcomes[name]) for name, r in self.responses.items()}
        value: Floats = self._expression.evaluate(columns) + np.zeros(len(settings))
        return value

    def deviation(self, settings: Floats, means: ByOutcome, deviations: ByOutcome) -> Floats:
        """To first order, with the outcomes independent."""
        if self.bare:
            return deviations[self.bare.name]
        variance = np.zeros(len(settings))
        for name in self.responses:
            up, down = (
                self.value(settings, {**means, name: means[name] + sign * deviations[name]})
                for sign in (1, -1)
            )
            with np.errstate(all="ignore"):
                variance += np.nan_to_num((up - down) / 2, posinf=0, neginf=0) ** 2
        return np.sqrt(variance)

    def margins(
        self, setting: Floats, means: ByOutcome, deviations: ByOutcome
    ) -> tuple[float, float]:
        """From the value at one setting down, and up, to the ends of its 95% interval.

        By draws, since `deviation` sees no spread at a turning point, as of `abs(y - 5)`.
        """
        draws = {
            name: means[name] + deviations[name] * normals
            for name, normals in zip(self.responses, _normals(len(self.responses)), strict=True)
        }
        values = self.value(setting.repeat(_DRAWS, 0), draws) - self.value(setting, means)
        if not np.isfinite(values).any():
            return 0.0, 0.0
        down, up = np.quantile(values[np.isfinite(values)], [0.025, 0.975]).tolist()
        return min(down, 0.0), max(up, 0.0)

    def in_units(self, values: Any) -> Any:
        return self.bare.inverse(values) if self.bare else values


class Tradeoff(NamedTuple):
    """One way to weigh several goals against each other. Each is `[goals, 1]`."""

    worst: Floats
    weight: Floats


class Standing(NamedTuple):
    """How `n` settings stand, before any thought of exploring."""

    means: ByOutcome
    goals: Floats  # [goals, n], signed so that more is better
    chance: Floats | None  # that the shot succeeds and keeps the outcome constraints
    feasibility: Floats | None  # the constraints' part of that
    safe: Mask | None  # neither likely to fail nor to trip a critical constraint


class Goals:
    """Turns a posterior into one number for each setting."""

    def __init__(self, problem: Problem, space: Space, responses: Mapping[str, Response]) -> None:
        self.specs = problem.goals
        self._middle = space.to_settings(np.full((1, space.size), 0.6))
        self.quantities = [
            Quantity(problem.expression(goal.text), space, responses) for goal in self.specs
        ]
        self.explores = bool(self.specs[0].explore)
        self._limits: list[tuple[Quantity, float, float, bool]] = []
        for constraint in problem.constraints:
            quantity = Quantity(problem.expression(constraint.keep), space, responses)
            if quantity.responses:
                bounds = np.array(constraint.bounds)
                bounds = quantity.bare.forward(bounds) if quantity.bare else bounds
                self._limits.append((quantity, bounds[0], bounds[1], constraint.critical))
        # One outcome as it is measured, with no limits on any.
        self.is_plain = (
            len(self.specs) == 1
            and bool(self.quantities[0].bare)
            and not (self.explores or self._limits)
        )

    def wants_more(self, response: Response) -> bool:
        """Whether some goal suffers when this outcome falls to almost nothing."""
        for goal, quantity in zip(self.specs, self.quantities, strict=True):
            usual = {name: r.forward(np.ones(1)) for name, r in quantity.responses.items()}
            dim = usual | {response.name: response.forward(np.full(1, 0.01))}
            loss = quantity.value(self._middle, usual) - quantity.value(self._middle, dim)
            if goal.sign * loss.item() > 0 and not self.explores:
                return True
        return False

    def critical_room(self, name: str, value: float) -> float:
        """How far an outcome's value lies from its nearest critical limit. Zero with none."""
        return min(
            (
                min(abs(value - low), abs(high - value))
                for quantity, low, high, critical in self._limits
                if critical and quantity.bare and quantity.bare.name == name
            ),
            default=0.0,
        )

    def standing(self, posterior: Posterior, among: Mask | slice = slice(None)) -> Standing:
        """Where no setting is safe, the safest of `among` count as safe."""
        settings, means = posterior.settings, posterior.means()
        goals = np.empty((len(self.specs), len(settings)))
        for row, goal, quantity in zip(goals, self.specs, self.quantities, strict=True):
            row[:] = quantity.value(settings, means)
            if goal.quantile:
                scatter = quantity.deviation(settings, means, posterior.scatters())
                row += ndtri(goal.quantile) * scatter
            row *= goal.sign
            # A model may dip below zero where the outcome only nears it.
            for divisor in (means[name] for name in quantity.poles):
                row[divisor * divisor[np.abs(divisor).argmax()] <= 0] = np.nan
        safe: Mask | None = None
        feasibility: Floats | None = None
        if not all(quantity.bare for quantity in self.quantities):
            defined = np.isfinite(goals)
            goals[~defined] = goals[defined].min(initial=0)
            safe = np.all(defined, axis=0)
        for quantity, low, high, critical in self._limits:
            value = quantity.value(settings, means)
            deviation = quantity.deviation(settings, means, posterior.deviations())
            if critical:
                scatter = quantity.deviation(settings, means, posterior.scatters())
                deviation = np.hypot(deviation, scatter)
            kept = np.nan_to_num(_chance_between(low, high, value, deviation + _TINY)) + 1e-100
            feasibility = kept if feasibility is None else feasibility * kept
            if critical:
                safe = _both(safe, kept >= min(_SAFE, 0.98 * kept[among].max()))
        chance = feasibility
        if (success := posterior.success()) is not None:
            safe = _both(safe, success >= _RELIABLE * success[among].max())
            chance = success**2 if chance is None else chance * success**2
        return Standing(means, goals, chance, feasibility, safe)

    def tradeoff(
        self, posterior: Posterior, standing: Standing, among: Mask, shares: Floats | None
    ) -> Tradeoff:
        """Goals in units of their range along the Pareto front: balanced, or by `shares`.

        Shares steer shots, so their front reaches to where each goal may yet prove best. Otherwise
        a front that has shrunk to a point would stay there.
        """
        goals = standing.goals[:, among]
        extremes = goals[:, goals.argmax(1)]
        if shares is None:
            shares = np.ones(len(goals))
        else:
            doubt = self._spreads(posterior, standing, posterior.deviations())[:, among]
            extremes = np.hstack([extremes, goals[:, (goals + _HOPE * doubt).argmax(1)]])
        ranges = np.maximum(np.ptp(extremes, axis=1), 0.05 * np.ptp(goals, axis=1) + _TINY)
        worst = extremes.max(1) - 1.1 * ranges
        return Tradeoff(worst[:, None], (1 / (shares * ranges))[:, None])

    @staticmethod
    def utility(goals: Floats, tradeoff: Tradeoff | None) -> Floats:
        """One number from `[goals, n]`, by the augmented Chebyshev rule."""
        if tradeoff is None:
            return goals[0, :]
        weighted = (goals - tradeoff.worst) * tradeoff.weight
        utility: Floats = weighted.min(0) + 0.02 * weighted.sum(0)
        return utility

    def uncertainty(
        self,
        posterior: Posterior,
        standing: Standing,
        deviations: ByOutcome,
        tradeoff: Tradeoff | None,
    ) -> Floats:
        """What the outcomes' deviations mean for the utility."""
        if tradeoff is None and (bare := self.quantities[0].bare):
            return deviations[bare.name]
        each = self._spreads(posterior, standing, deviations)
        if tradeoff is None:
            return each[0, :]
        return self.utility(standing.goals + each, tradeoff) - self.utility(
            standing.goals, tradeoff
        )

    def doubt(
        self, posterior: Posterior, standing: Standing, reference: int, tradeoff: Tradeoff | None
    ) -> Floats:
        """What a shot could resolve: the uncertainty of each setting's lead over a reference."""
        if not self.explores:
            deviations = posterior.deviations_from(reference)
            return self.uncertainty(posterior, standing, deviations, tradeoff)
        product: Floats = self._spreads(posterior, standing, posterior.deviations()).prod(0)
        return product

    def _spreads(self, posterior: Posterior, standing: Standing, deviations: ByOutcome) -> Floats:
        """`[goals, n]`."""
        spreads = np.array(
            [q.deviation(posterior.settings, standing.means, deviations) for q in self.quantities]
        )
        for spread, values, quantity in zip(spreads, standing.goals, self.quantities, strict=True):
            # On the bad side of a pole, the first order would promise any gain.
            if quantity.poles and not self.explores:
                best = abs(values.max())
                far = np.abs(values) > best
                spread[far] = np.minimum(spread[far] * (best / np.abs(values[far])), best)
        return spreads

    def gain(self, lead: Floats, doubt: Floats, standing: Standing, boldness: float) -> Floats:
        """The worth of a shot: its expected improvement on the reference, if it counts."""
        gain = doubt if self.explores else expected_improvement(lead, boldness * doubt)
        return gain if standing.chance is None else gain * standing.chance


def expected_improvement(lead: Floats, deviation: Floats) -> Floats:
    """The mean of max(x, 0) for a Gaussian x. Far behind, it still ranks the candidates."""
    sigmas = np.abs(lead) / (deviation + 1e-100)
    np.minimum(sigmas, 25, out=sigmas)
    tail = np.exp(-0.5 * sigmas * sigmas) / np.sqrt(2 * np.pi) - sigmas * ndtr(-sigmas)
    improvement: Floats = np.maximum(lead, 0) + deviation * tail
    return improvement


def _chance_between(low: float, high: float, mean: Floats, deviation: Floats) -> Floats:
    with np.errstate(all="ignore"):
        below, above = (low - mean) / deviation, (high - mean) / deviation
        # Mirrored into the lower tail, where small chances keep their digits.
        chance: Floats = np.where(below > 0, ndtr(-below) - ndtr(-above), ndtr(above) - ndtr(below))
    return chance


def _both(first: Mask | None, second: Mask) -> Mask:
    return second if first is None else first & second


def pareto_front(goals: Floats) -> list[int]:
    """The columns of `[goals, n]` that no other beats in every goal, best first goal first."""
    front: list[int] = []
    for index in np.lexsort(-goals[::-1]):
        if not (goals[:, front] >= goals[:, index, None]).all(0).any():
            front.append(int(index))
    return front
