"""The campaign file: a problem, plus where to fire and when to stop."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from adapters.laser.settings import LaserSettings
from adapters.protocol import Declaration, Limit
from adapters.settings import Section, read_toml
from loopctl.problem import Problem
from surrogate.errors import InputError


class Simulator(Section):
    """A running PIC queue, on which the promising proposals that the gate rejects are simulated."""

    address: str
    keys: str | None = None
    max_runs: int = Field(default=200, ge=1)


class Laser(LaserSettings, Section):
    """The virtual laser, started with the campaign."""


class Queue(Section):
    """A PIC queue, started with the campaign. `file` is a queue file."""

    file: str | None = None
    workers: int | None = Field(default=None, ge=1)


class Adapter(Section):
    """Where shots go."""

    address: str | None = None
    keys: str | None = None
    laser: Laser | None = None
    pic: Queue | None = None

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if [self.address, self.laser, self.pic].count(None) != 2:
            raise ValueError("give exactly one of address, [adapter.laser] and [adapter.pic].")
        if self.keys and not self.address:
            raise ValueError("keys go with an address. Remove them.")
        return self


class Stop(Section):
    """The campaign ends at the first of these, counted over all its runs."""

    shots: int | None = Field(default=None, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    core_hours: float | None = Field(default=None, gt=0)
    reached: float | None = None
    converged: bool = False


class Safety(Section):
    """When a person is asked."""

    supervised: bool = False
    failures_in_a_row: int = Field(default=50, ge=1)
    readback_misses_in_a_row: int = Field(default=3, ge=1)


class CampaignFile(Problem):
    """Everything in a campaign file. Its paths are absolute once it is read."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    warm_start: str | None = None
    adapter: Adapter
    simulator: Simulator | None = None
    stop: Stop = Stop()
    safety: Safety = Safety()

    @classmethod
    def read(cls, path: Path, overrides: Mapping[str, Any] | None = None) -> Self:
        """Read and check a file. `overrides` replace keys named like `stop.shots`, unless None."""
        if not path.exists():
            raise InputError(f"{path} is not there. `loopctl init` writes a campaign file.")
        tables, _ = read_toml(path)
        cls.parse(tables, str(path))
        for key, value in (overrides or {}).items():
            if value is not None:
                table, name = _place(tables, key, create=True)
                table[name] = value
        for key in _PATH_KEYS:
            table, name = _place(tables, key, create=False)
            if table.get(name, "shipped") != "shipped":
                table[name] = str((path.parent / Path(table[name]).expanduser()).resolve())
        return cls.parse(tables, str(path))

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.learn and (self.stop.reached is not None or self.stop.converged):
            raise ValueError("stop: a learning campaign stops by shots, minutes or core_hours.")
        if self.stop.reached is not None and (len(self.goals) != 1 or self.goals[0].explore):
            raise ValueError("stop.reached: needs exactly one goal to maximize or minimize.")
        if self.simulator and (self.learn or not self.prior):
            raise ValueError("simulator: it extends a prior. Add [prior] and goals, or remove it.")
        return self

    @property
    def critical_limits(self) -> dict[str, Limit]:
        """The critical constraints on one reported value, which the adapter can enforce itself."""
        limits: dict[str, Limit] = {}
        for rule in self.constraints:
            if rule.critical and rule.keep in (*self.reported_outcomes, *self.context):
                limits[rule.keep] = Limit(low=rule.above, high=rule.below)
        return limits

    @property
    def reported_outcomes(self) -> list[str]:
        """The outcomes that the adapter must give, as against those taken from its spectra."""
        return [name for name, outcome in self.outcomes.items() if not outcome.spectrum]

    @property
    def derives_outcomes(self) -> bool:
        return any(outcome.spectrum for outcome in self.outcomes.values())

    def constants_set_on(self, adapter: Declaration) -> dict[str, float]:
        return {name: value for name, value in self.constants.items() if name in adapter.knobs}

    @property
    def units(self) -> dict[str, str]:
        sections = (self.knobs, self.context, self.outcomes)
        return {name: item.unit for section in sections for name, item in section.items()}

    def require_fit(self, adapter: Declaration) -> None:
        """Raise InputError unless the adapter can fire every shot that this campaign may order."""
        ranges = {name: knob.bounds for name, knob in self.knobs.items()}
        ranges |= {name: (value, value) for name, value in self.constants_set_on(adapter).items()}
        adapter.require(ranges, self.units, self.reported_outcomes, self.context)
        for name, knob in self.knobs.items():
            allowed, (low, high) = adapter.knobs[name].max_move, knob.bounds
            if allowed is not None and allowed < (knob.max_move or high - low):
                raise InputError(
                    f"knobs.{name}: {adapter.name!r} moves it at most {allowed:g} a shot. "
                    f"Set max_move = {allowed!r} or less."
                )
        for name, fixed in (adapter.constants or {}).items():
            if not math.isclose(self.constants.get(name, fixed), fixed, rel_tol=1e-6):
                raise InputError(
                    f"constants.{name}: {adapter.name!r} runs at {fixed:g}, which no campaign can "
                    "change. Set it there: for a PIC queue, under [code] in its file."
                )
        if self.stop.core_hours and "cost_s" not in adapter.outcomes:
            raise InputError(f"stop.core_hours: {adapter.name!r} reports no cost_s. Remove it.")


_PATH_KEYS = (
    *("warm_start", "prior.model", "learn.extend", "learn.test"),
    *("adapter.keys", "adapter.pic.file", "simulator.keys"),
)


def _place(tables: dict[str, Any], key: str, create: bool) -> tuple[dict[str, Any], str]:
    *parents, name = key.split(".")
    for parent in parents:
        tables = tables.setdefault(parent, {}) if create else tables.get(parent, {})
    return tables, name
