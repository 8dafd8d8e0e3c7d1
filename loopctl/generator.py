"""The optimiser as a gest-api generator, for Xopt, Optimas, libEnsemble or a loop of one's own."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from gest_api import Generator as StandardGenerator
from gest_api import vocs as standard

from loopctl.optimiser import Optimiser
from loopctl.problem import Observation, Problem
from surrogate.errors import InputError

# Optimas's trial statuses.
_NOT_EVALUATED, _FAILED = (0, 1), 3
_USUAL_CONTEXT = {"min": 0.0, "max": 1.0}


class Generator(StandardGenerator):
    """Suggests points and ingests results, replanning inline on a thinning schedule.

    `sections` are sections of a campaign file, such as `prior={"inputs": {...}}`. Those for
    `knobs`, `context` and `outcomes` add to what `vocs` says: `knobs={"x": {"log": True}}`.
    """

    returns_id: bool = True

    def __init__(self, vocs: standard.VOCS, seed: int = 0, **sections: Any) -> None:
        self.vocs, self._seed, self._sections = vocs, seed, sections
        # The optimiser's knobs are numbers, so any other listed values go by their position.
        self._labels = {
            name: sorted(variable.values, key=repr)
            for name, variable in vocs.variables.items()
            if isinstance(variable, standard.DiscreteVariable)
            and not all(isinstance(value, Real) for value in variable.values)
        }
        self._fixed = {name: constant.value for name, constant in vocs.constants.items()} | {
            name: next(iter(variable.values))
            for name, variable in vocs.variables.items()
            if isinstance(variable, standard.DiscreteVariable) and len(variable.values) == 1
        }
        self._context_ranges: dict[str, dict[str, float]] = {}
        super().__init__(vocs)
        self.optimiser = Optimiser(self._problem(), seed)
        self._next_id = 0
        self._suggested: set[int] = set()
        self._for_new_ranges: list[Observation] = []

    def _validate_vocs(self, vocs: standard.VOCS) -> None:
        for name, field in {**vocs.variables, **vocs.objectives, **vocs.constraints}.items():
            if isinstance(field.dtype, tuple):
                raise InputError(f"vocs: {name} is an array. Give each element a name of its own.")
        if not vocs.objectives and "goals" not in self._sections:
            raise InputError("vocs: there is no objective. Add one.")

    def _problem(self) -> Problem:
        vocs = self.vocs
        tables: dict[str, Any] = {"knobs": {}, "context": {}}
        for name, variable in vocs.variables.items():
            if name in self._fixed:
                continue
            # A contextual variable is a continuous one too, so it comes first.
            if isinstance(variable, standard.ContextualVariable):
                tables["context"][name] = self._declared_range(name) or self._context_ranges.get(
                    name, _USUAL_CONTEXT
                )
            elif name in self._labels:
                tables["knobs"][name] = {"values": range(len(self._labels[name])), "ordered": False}
            elif isinstance(variable, standard.DiscreteVariable):
                tables["knobs"][name] = {"values": sorted(variable.values)}
            elif _is_integer(variable):
                low, high = variable.domain
                tables["knobs"][name] = {"min": math.ceil(low), "max": math.floor(high), "step": 1}
            else:
                tables["knobs"][name] = dict(zip(("min", "max"), variable.domain, strict=True))
        tables["constants"] = {
            name: value
            for name, value in self._fixed.items()
            if isinstance(value, Real) and math.isfinite(value)
        }
        outputs = [name for name in vocs.output_names if name not in vocs.variables]
        tables["outcomes"] = {name: {} for name in outputs}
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

    def _declared_range(self, name: str) -> dict[str, float] | None:
        given = self._sections.get("context", {}).get(name, {})
        low, high = self.vocs.variables[name].domain
        low, high = given.get("min", low), given.get("max", high)
        return {"min": low, "max": high} if math.isfinite(high - low) else None

    def suggest(
        self, num_points: int | None = None, context: Mapping[str, float] | None = None
    ) -> list[dict[str, Any]]:
        """Exactly `num_points` points, or one. Without `context`, the last result's holds."""
        count = 1 if num_points is None else num_points
        if count < 0 or not float(count).is_integer():
            raise InputError(f"Cannot suggest {num_points} points. Ask for a whole number.")
        self.optimiser.replan_if_due()
        points = []
        for _ in range(int(count)):
            setpoint = self.optimiser.propose(self._next_id, context).setpoint
            points.append(self._point(setpoint) | {"_id": self._next_id})
            self._suggested.add(self._next_id)
            self._next_id += 1
        return points

    def _point(self, setpoint: dict[str, float]) -> dict[str, Any]:
        point: dict[str, Any] = dict(setpoint)
        for name, value in setpoint.items():
            variable = self.vocs.variables.get(name)
            if name in self._labels:
                point[name] = self._labels[name][int(value)]
            elif isinstance(variable, standard.DiscreteVariable):
                point[name] = next(listed for listed in variable.values if float(listed) == value)
            elif variable and _is_integer(variable):
                point[name] = round(value)
        return point | self._fixed

    def ingest(self, results: list[dict[str, Any]]) -> None:
        """Learn from results. If any of them is faulty, none is taken."""
        if isinstance(results, Mapping):
            raise InputError("ingest takes a list of results. Write ingest([result]).")
        read = [(self._id_of(result), self._observation(result), result) for result in results]
        observations: list[Observation] = []
        for shot_id, parts, result in read:
            status = getattr(result.get("_status"), "value", result.get("_status"))
            if result.get("_ignored") in (True, 1):
                if shot_id is not None:
                    self.optimiser.withdraw(shot_id)
            elif status not in _NOT_EVALUATED or any(
                map(math.isfinite, parts["outcomes"].values())
            ):
                if shot_id is None:
                    shot_id = self.optimiser.pending_at(parts["setpoint"])
                if shot_id is None or any(shot_id == other.shot_id for other in observations[-64:]):
                    shot_id, self._next_id = self._next_id, self._next_id + 1
                observations.append(Observation(shot_id, failed=status == _FAILED, **parts))
        if self._widen_context(observations):
            return
        if len(observations) == 1:
            self.optimiser.observe(observations[0])
        else:
            self.optimiser.observe_many(observations)

    def add_data(self, data: Any) -> None:
        """Learn from a pandas table, as Xopt hands over. Its ids belong to another run."""
        if data is not None:
            self.ingest(data.drop(columns="_id", errors="ignore").to_dict(orient="records"))

    def best(self) -> dict[str, Any]:
        """The recommended setting, constants included: the model's best, not the luckiest."""
        self.optimiser.replan_if_due()
        if (recommendation := self.optimiser.best()) is None:
            raise InputError("There is no best setting yet. Ingest a measured result first.")
        return self._point(recommendation.setting)

    def _id_of(self, result: Mapping[str, Any]) -> int | None:
        shot_id = result.get("_id")
        # A table turns a missing id into NaN.
        if shot_id is None or (isinstance(shot_id, Real) and math.isnan(shot_id)):
            return None
        if not isinstance(shot_id, Real) or shot_id not in self._suggested:
            raise InputError(f"This generator never suggested the _id {shot_id!r}. Leave it out.")
        return int(float(shot_id))

    def _observation(self, result: Mapping[str, Any]) -> dict[str, Any]:
        problem = self.optimiser.problem
        setpoint = {}
        for name in problem.knobs:
            if name not in self._labels:
                setpoint[name] = _number(result, name)
            elif result.get(name) in self._labels[name]:
                setpoint[name] = self._labels[name].index(result[name])
            if not math.isfinite(setpoint.get(name, math.nan)):
                raise InputError(f"A result has {name} = {result.get(name)!r}. Give its setting.")
        return {
            "setpoint": setpoint,
            "outcomes": {
                name: _number(result, name) for name in self.optimiser.scene.setup.recorded
            },
            "context": {name: _number(result, name) for name in problem.context},
            "spectrum": result.get("spectrum"),
            "energy_mev": result.get("energy_mev"),
        }

    def _widen_context(self, observations: list[Observation]) -> bool:
        """Context without a range takes one from the data, and starts afresh when that grows."""
        names = [name for name in self.optimiser.problem.context if not self._declared_range(name)]
        if not names:
            return False
        self._for_new_ranges += observations
        widened = False
        for name in names:
            usual = self._context_ranges.get(name)
            for shots in (observations, self._for_new_ranges):
                seen = [value for o in shots if math.isfinite(value := (o.context or {})[name])]
                if not seen or (usual and usual["min"] <= min(seen) and max(seen) <= usual["max"]):
                    break
            else:
                margin = 0.25 * (max(seen) - min(seen)) or 1e-6 * abs(seen[0]) or 1e-30
                self._context_ranges[name] = {"min": min(seen) - margin, "max": max(seen) + margin}
                widened = True
        if widened:
            self.optimiser = Optimiser(self._problem(), self._seed)
            self.optimiser.observe_many(self._for_new_ranges)
        return widened


def _number(result: Mapping[str, Any], name: str) -> float:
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
