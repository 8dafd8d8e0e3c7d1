"""A gest-api VOCS as a problem, and its points as setpoints."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from gest_api import vocs as standard

from loopctl.problem import Problem
from surrogate.errors import InputError

Range = dict[str, float]  # as in a campaign file: {"min": 0, "max": 1}

_USUAL_CONTEXT = {"min": 0.0, "max": 1.0}


class Translation:
    """`sections` are those of a campaign file, which add to what `vocs` says."""

    def __init__(self, vocs: standard.VOCS, sections: Mapping[str, Any]) -> None:
        self._vocs, self._sections = vocs, sections
        listed = {
            name: variable.values
            for name, variable in vocs.variables.items()
            if isinstance(variable, standard.DiscreteVariable)
        }
        # The optimiser's knobs are numbers, so any other listed values go by their position.
        self._labels = {
            name: sorted(values, key=repr)
            for name, values in listed.items()
            if not all(isinstance(value, Real) for value in values)
        }
        self._fixed = {name: constant.value for name, constant in vocs.constants.items()} | {
            name: next(iter(values)) for name, values in listed.items() if len(values) == 1
        }

    def problem(self, context_ranges: Mapping[str, Range]) -> Problem:
        """`context_ranges` serve the context values that declare none."""
        vocs = self._vocs
        tables: dict[str, Any] = {"knobs": {}, "context": {}}
        for name, variable in vocs.variables.items():
            # A contextual variable is a continuous one too, so it comes first.
            if isinstance(variable, standard.ContextualVariable):
                found = context_ranges.get(name, _USUAL_CONTEXT)
                tables["context"][name] = self.declared_range(name) or found
            elif name not in self._fixed:
                tables["knobs"][name] = self._knob(name, variable)
        tables["constants"] = {
            name: value
            for name, value in self._fixed.items()
            if isinstance(value, Real) and math.isfinite(value)
        }
        tables["outcomes"] = {name: {} for name in vocs.output_names if name not in vocs.variables}
        tables["goals"] = [{_verb(goal): name} for name, goal in vocs.objectives.items()]
        tables["constraints"] = [
            {"keep": name, **_limits(c)} for name, c in vocs.constraints.items()
        ]
        for section, table in self._sections.items():
            if section in ("knobs", "context", "outcomes"):
                for name, keys in table.items():
                    tables[section][name] = {**tables[section].get(name, {}), **keys}
            elif section == "constraints":
                tables[section] += table
            else:
                tables[section] = {**tables[section], **table} if section == "constants" else table
        return Problem.parse(tables, "Generator")

    def _knob(self, name: str, variable: Any) -> dict[str, Any]:
        if name in self._labels:
            return {"values": range(len(self._labels[name])), "ordered": False}
        if isinstance(variable, standard.DiscreteVariable):
            return {"values": sorted(variable.values)}
        low, high = variable.domain
        if _is_integer(variable):
            return {"min": math.ceil(low), "max": math.floor(high), "step": 1}
        return {"min": low, "max": high}

    def declared_range(self, name: str) -> Range | None:
        """Of a context value, if the user gave one."""
        given = self._sections.get("context", {}).get(name, {})
        variable = self._vocs.variables.get(name)
        low, high = variable.domain if variable else (-math.inf, math.inf)
        low, high = given.get("min", low), given.get("max", high)
        return {"min": low, "max": high} if math.isfinite(high - low) else None

    def point(self, setpoint: Mapping[str, float]) -> dict[str, Any]:
        """A setpoint in the user's own types, with the constants."""
        point: dict[str, Any] = dict(setpoint)
        for name, value in setpoint.items():
            variable = self._vocs.variables.get(name)
            if name in self._labels:
                point[name] = self._labels[name][int(value)]
            elif isinstance(variable, standard.DiscreteVariable):
                point[name] = next(listed for listed in variable.values if float(listed) == value)
            elif variable and _is_integer(variable):
                point[name] = round(value)
        return point | self._fixed

    def knob_value(self, point: Mapping[str, Any], name: str) -> float:
        if name not in self._labels:
            value = number(point, name)
        else:
            labels = self._labels[name]
            value = labels.index(point[name]) if point[name] in labels else math.nan
        if not math.isfinite(value):
            raise InputError(f"A result has {name} = {point[name]!r}. Give its setting.")
        return value


def number(result: Mapping[str, Any], name: str) -> float:
    """NaN where the result has None, or nothing."""
    value = result.get(name)
    try:
        return (
            math.nan if value is None else float(value.item() if hasattr(value, "item") else value)
        )
    except (TypeError, ValueError):
        raise InputError(f"A result has {name} = {value!r:.60}. Give one number, or NaN.") from None


def _is_integer(variable: standard.BaseVariable) -> bool:
    return str(getattr(variable.dtype, "__name__", variable.dtype)).startswith(("int", "uint"))


def _verb(objective: standard.BaseObjective) -> str:
    if isinstance(objective, standard.ExploreObjective):
        return "explore"
    return "minimize" if isinstance(objective, standard.MinimizeObjective) else "maximize"


def _limits(constraint: standard.BaseConstraint) -> dict[str, float]:
    if isinstance(constraint, standard.BoundsConstraint):
        return {"above": constraint.range[0], "below": constraint.range[1]}
    is_upper = isinstance(constraint, standard.LessThanConstraint)
    return {"below" if is_upper else "above": constraint.value}
