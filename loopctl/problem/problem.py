"""The whole problem, and the checks that span its sections."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from adapters.settings import Section
from loopctl.expressions import Expression
from loopctl.problem.sections import (
    Constraint,
    Context,
    Diagnostic,
    GateSection,
    Goal,
    KnobSection,
    LearnGoal,
    MachineSection,
    Outcome,
    PriorSection,
)
from surrogate.errors import InputError, did_you_mean

MAX_KNOBS = 20
MAX_GOALS = 3


class Problem(Section):
    """What to search. A campaign file is a problem, plus where to fire and when to stop."""

    knobs: dict[str, KnobSection]
    context: dict[str, Context] = Field(default_factory=dict)
    constants: dict[str, float] = Field(default_factory=dict)
    outcomes: dict[str, Outcome]
    goals: tuple[Goal, ...] = ()
    learn: LearnGoal | None = None
    constraints: tuple[Constraint, ...] = ()
    prior: PriorSection | None = None
    gate: GateSection = GateSection()
    diagnostic: Diagnostic = Diagnostic()
    machine: MachineSection = MachineSection()

    @property
    def setting_names(self) -> tuple[str, ...]:
        """Everything that is known before a shot is fired."""
        return (*self.knobs, *self.context, *self.constants)

    def expression(self, text: str) -> Expression:
        """Compile an expression of knobs, context, constants and outcomes."""
        return Expression(text, (*self.setting_names, *self.outcomes))

    def outcomes_in(self, text: str) -> list[str]:
        names = self.expression(text).names
        return [name for name in self.outcomes if name in names]

    def tripped(self, values: Mapping[str, float]) -> list[Constraint]:
        """The critical constraints that a shot's setting, context and outcomes break."""
        if not self._critical:
            return []
        known = {**self.constants, **values}
        return [
            constraint
            for constraint, expression in self._critical
            if all(known.get(name) is not None for name in expression.names)
            and not math.isnan(value := float(expression.evaluate(known)))
            and not constraint.holds(value)
        ]

    @cached_property
    def _critical(self) -> list[tuple[Constraint, Expression]]:
        return [(c, self.expression(c.keep)) for c in self.constraints if c.critical]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not 1 <= len(self.knobs) <= MAX_KNOBS:
            raise ValueError(
                f"knobs: give 1 to {MAX_KNOBS} knobs, not {len(self.knobs)}. "
                "Fixed values belong in [constants]."
            )
        homes: dict[str, str] = {}
        for section in ("knobs", "context", "constants", "outcomes"):
            for name in getattr(self, section):
                if homes.setdefault(name, section) != section:
                    raise ValueError(f"{section}.{name}: is also in [{homes[name]}]. Rename one.")
        return self

    @model_validator(mode="after")
    def _check_goals(self) -> Self:
        if self.learn:
            if self.goals:
                raise ValueError("learn: give either [learn] or [[goals]]. Remove one.")
            for name in filter(None, (*self.learn.outputs, self.learn.favour_high)):
                if name not in self.outcomes:
                    hint = did_you_mean(name, self.outcomes)
                    raise ValueError(f"learn: {name!r} is not in [outcomes]. {hint}")
            return self
        if not 1 <= len(self.goals) <= MAX_GOALS:
            raise ValueError(f"goals: give 1 to {MAX_GOALS} [[goals]], not {len(self.goals)}.")
        if len({goal.text for goal in self.goals}) < len(self.goals):
            raise ValueError(
                "goals: two goals are the same expression, which is also their name. Remove one "
                'or, to weigh a mean against a quantile, write one in brackets, as "(y)".'
            )
        if len({bool(goal.explore) for goal in self.goals}) > 1:
            raise ValueError("goals: explore does not mix with maximize or minimize. Remove one.")
        for number, goal in enumerate(self.goals, 1):
            self._check_expression(f"goals[{number}]", goal.text)
        if not any(self.outcomes_in(goal.text) for goal in self.goals):
            raise ValueError(
                f"goals: no goal uses an outcome. {did_you_mean(self.goals[0].text, self.outcomes)}"
            )
        return self

    @model_validator(mode="after")
    def _check_expressions(self) -> Self:
        for number, constraint in enumerate(self.constraints, 1):
            self._check_expression(f"constraints[{number}].keep", constraint.keep)
        mappings = {}
        if self.prior:
            mappings = {f"inputs.{name}": text for name, text in self.prior.inputs.items()}
            mappings["spectrum_factor"] = self.prior.spectrum_factor
        for key, text in mappings.items():
            self._check_expression(f"prior.{key}", text)
            if measured := self.outcomes_in(text):
                raise ValueError(
                    f"prior.{key}: {measured[0]} is known only after the shot. "
                    "Use knobs, context and constants."
                )
        for name, outcome in self.outcomes.items():
            if outcome.prior and not self.prior:
                raise ValueError(f"outcomes.{name}.prior: add a [prior] section, or remove this.")
            low, high = self.window_mev(outcome)
            if outcome.spectrum and low >= high:
                raise ValueError(
                    f"outcomes.{name}: its energies lie outside the range in [diagnostic]. "
                    "Change one of them."
                )
        return self

    def window_mev(self, outcome: Outcome) -> tuple[float, float]:
        """The energies that count for an outcome and that the diagnostic sees."""
        wanted = (outcome.wanted[0][0], outcome.wanted[-1][0]) if outcome.wanted else None
        low, high = outcome.window_mev or wanted or (0.0, float("inf"))
        return max(low, self.diagnostic.min_mev), min(high, self.diagnostic.max_mev or high)

    def _check_expression(self, key: str, text: str) -> None:
        try:
            self.expression(text)
        except InputError as error:
            raise ValueError(f"{key}: {error}") from None
