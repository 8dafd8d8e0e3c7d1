"""The optimiser as a gest-api generator, for Xopt, Optimas, libEnsemble or a loop of one's own."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

from gest_api import Generator as StandardGenerator
from gest_api.vocs import VOCS

from loopctl.ecosystem.vocs import Range, Translation, number
from loopctl.optimiser import Optimiser
from loopctl.problem import Observation
from surrogate.errors import InputError, did_you_mean

if TYPE_CHECKING:
    import pandas as pd

# Optimas's trial statuses, which equal these numbers, and their names in its histories.
_NOT_EVALUATED, _FAILED = (0, 1, "CANDIDATE", "RUNNING"), (3, "FAILED")

HostResult = Mapping[str, Any]  # a point with its outcomes, as gest-api hands it over


@dataclass(init=False, eq=False)  # so that Xopt writes these fields into its dump
class Generator(StandardGenerator):
    """Suggests points and ingests results, replanning inline on a thinning schedule.

    `sections` are sections of a campaign file, such as `prior={"inputs": {...}}`. Those for
    `knobs`, `context` and `outcomes` add to what `vocs` says: `knobs={"x": {"log": True}}`.
    """

    returns_id: ClassVar[bool] = True
    vocs: VOCS
    seed: int

    def __init__(self, vocs: VOCS, seed: int = 0, **sections: Any) -> None:
        self.vocs, self.seed, self._sections = vocs, seed, sections
        super().__init__(vocs)
        self._translation = Translation(vocs, sections)
        self._context_ranges: dict[str, Range] = {}
        self._next_id = 0
        self._suggested: dict[int, dict[str, float]] = {}  # the context given for each id
        self._context: dict[str, float] = {}
        self._shots: dict[int, Observation] = {}
        self._restart()

    def _validate_vocs(self, vocs: VOCS) -> None:
        for name, field in {**vocs.variables, **vocs.objectives, **vocs.constraints}.items():
            if isinstance(field.dtype, tuple):
                raise InputError(f"vocs: {name} is an array. Give each element a name of its own.")
        if not vocs.objectives and "goals" not in self._sections:
            raise InputError("vocs: there is no objective. Add one.")

    def _restart(self) -> None:
        self.optimiser = Optimiser(self._translation.problem(self._context_ranges), self.seed)
        self.optimiser.observe_many(self._shots.values())

    def suggest(
        self, num_points: int | None = None, context: Mapping[str, float] | None = None
    ) -> list[dict[str, Any]]:
        """Exactly `num_points` points, or one. Without `context`, the last result's holds."""
        count = 1 if num_points is None else num_points
        if count < 0 or not float(count).is_integer():
            raise InputError(f"Cannot suggest {num_points} points. Ask for a whole number.")
        known = self.optimiser.problem.context
        for name in context or ():
            if name not in known:
                raise InputError(f"{name!r} is no contextual variable. {did_you_mean(name, known)}")
        self._context = {**self._context, **context} if context else self._context
        self.optimiser.replan_if_due()
        points = []
        for _ in range(int(count)):
            shot_id = self._new_id()
            setpoint = self.optimiser.propose(shot_id, context).setpoint
            points.append(self._translation.point(setpoint) | {"_id": shot_id})
            self._suggested[shot_id] = self._context
        return points

    generate = suggest  # what AsynchronousXopt calls

    def ingest(self, results: list[dict[str, Any]]) -> None:
        """Learn from results. If any of them is faulty, none is taken."""
        if isinstance(results, Mapping):
            raise InputError("ingest takes a list of results. Write ingest([result]).")
        if hasattr(results, "columns"):
            raise InputError("ingest takes a list of results. Give a table to add_data.")
        read = [self._read(result) for result in results]
        shots: dict[int, Observation] = {}
        for shot_id, shot, ignored in read:
            if ignored and shot_id is not None:
                self.optimiser.withdraw(shot_id)
            if shot is None or (shot_id not in shots and self._is_known(shot_id, shot)):
                continue
            if shot_id is None:
                shot_id = self.optimiser.pending_at(shot.setpoint)
            # A second result for one point is a second shot.
            if shot_id is None or shot_id in shots or shot_id in self._shots:
                shot_id = self._new_id()
            shots[shot_id] = replace(shot, shot_id=shot_id)
        self._shots |= shots
        if self._widen_context(shots.values()):
            self._restart()
        elif len(shots) == 1:
            self.optimiser.observe(*shots.values())
        else:
            self.optimiser.observe_many(shots.values())

    def add_data(self, data: "pd.DataFrame | None") -> None:
        """Learn from a table, as Xopt hands over. Its ids belong to another run."""
        if data is not None:
            rows: Any = data.drop(columns="_id", errors="ignore").to_dict(orient="records")
            self.ingest(rows)

    @property
    def data(self) -> "pd.DataFrame":
        """The results learnt from. Xopt replaces them in `remove_data` and `reset_data`."""
        import pandas as pd

        return pd.DataFrame(
            {**self._translation.point(shot.setpoint), **(shot.context or {}), **shot.outcomes}
            for shot in self._shots.values()
        )

    @data.setter
    def data(self, data: "pd.DataFrame | None") -> None:
        self._shots.clear()
        self._restart()
        self.add_data(data)

    def best(self) -> dict[str, Any]:
        """The recommended setting, constants included: the model's best, not the luckiest."""
        self.optimiser.replan_if_due()
        if (recommendation := self.optimiser.best()) is None:
            raise InputError("There is no best setting yet. Ingest a measured result first.")
        return self._translation.point(recommendation.setting)

    def _new_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def _is_known(self, shot_id: int | None, shot: Observation) -> bool:
        """Whether this very result has been ingested before."""
        known = None if shot_id is None else self._shots.get(shot_id)
        return known is not None and repr(known) == repr(replace(shot, shot_id=known.shot_id))

    def _id_of(self, result: HostResult) -> int | None:
        shot_id = result.get("_id")
        if isinstance(shot_id, Real) and shot_id in self._suggested:
            return int(float(shot_id))
        # A table turns a missing id into NaN, and Xopt's tables keep the ids of earlier runs.
        if shot_id is None or shot_id != shot_id or "xopt_error" in result:
            return None
        raise InputError(f"This generator never suggested the _id {shot_id!r}. Leave it out.")

    def _read(self, result: HostResult) -> tuple[int | None, Observation | None, bool]:
        """A result's id, its shot unless it has nothing to teach, and whether it is ignored."""
        shot_id, status = self._id_of(result), result.get("_status")
        if result.get("_ignored") in (True, 1):
            return shot_id, None, True
        problem, recorded = self.optimiser.problem, self.optimiser.scene.setup.recorded
        outcomes = {name: number(result, name) for name in recorded}
        if status in _NOT_EVALUATED and not any(map(math.isfinite, outcomes.values())):
            return shot_id, None, False
        if shot_id is not None and problem.context:
            result = {**self._suggested[shot_id], **result}
        failed = status in _FAILED or result.get("xopt_error") in (True, 1)
        _require(result, problem.knobs, "Give its setting.")
        if not failed:
            responses = self.optimiser.scene.setup.responses
            has_spectrum = "spectrum" in result
            needed = [n for n, r in responses.items() if not (has_spectrum and r.outcome.spectrum)]
            _require(result, [*needed, *problem.context], "If it was not measured, give NaN.")
        shot = Observation(
            0,
            {name: self._translation.knob_value(result, name) for name in problem.knobs},
            outcomes,
            context={name: number(result, name) for name in problem.context},
            spectrum=result.get("spectrum"),
            energy_mev=result.get("energy_mev"),
            failed=failed,
        )
        if shot.spectrum is not None:  # all shots are kept, so only what it gives is
            outcomes |= {} if failed else self.optimiser.measure(shot)
            shot = replace(shot, outcomes=outcomes, spectrum=None, energy_mev=None)
        return shot_id, shot, False

    def _widen_context(self, new: Iterable[Observation]) -> bool:
        """Context without a range takes one from the data. Returns whether one has grown."""
        widened = False
        for name in self.optimiser.problem.context:
            usual = self._context_ranges.get(name, {"min": math.inf, "max": -math.inf})
            is_inside = all(usual["min"] <= value <= usual["max"] for value in _values(new, name))
            if not is_inside and not self._translation.declared_range(name):
                seen = _values(self._shots.values(), name)
                margin = 0.25 * (max(seen) - min(seen)) or 1e-6 * abs(seen[0]) or 1e-30
                self._context_ranges[name] = {"min": min(seen) - margin, "max": max(seen) + margin}
                widened = True
        return widened


def _require(result: HostResult, names: Iterable[str], cure: str) -> None:
    for name in names:
        if name not in result:
            raise InputError(f"A result has no {name!r}, only {list(result)}. {cure}")


def _values(shots: Iterable[Observation], name: str) -> list[float]:
    return [value for shot in shots if math.isfinite(value := (shot.context or {})[name])]
