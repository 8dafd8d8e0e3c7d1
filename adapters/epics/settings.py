"""The TOML file that names a machine's PVs."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from adapters.protocol import Knob, Limit, Name
from adapters.settings import Section, read_toml

Pv = Annotated[str, Field(pattern=r"^\S+$")]
Seconds = Annotated[float, Field(ge=0)]


class KnobPvs(Knob, Section):
    setpoint: Pv
    readback: Pv
    tolerance: Annotated[float, Field(ge=0)]
    done: Pv | None = None  # non-zero at rest, like a motor record's DMOV


class Signal(Section):
    pv: Pv
    unit: str = ""
    critical_low: float | None = None
    critical_high: float | None = None

    @property
    def limit(self) -> Limit:
        return Limit(low=self.critical_low, high=self.critical_high)


class Trigger(Section):
    pv: Pv
    value: float = 1


class Interlock(Section):
    pv: Pv
    ok: float  # no default: facilities use both senses


class Spectrum(Section):
    pv: Pv
    energy_mev: Pv


class EpicsSettings(Section):
    name: str = "EPICS machine"
    knobs: Annotated[dict[Name, KnobPvs], Field(min_length=1)]
    outcomes: dict[Name, Signal] = Field(default_factory=dict)
    context: dict[Name, Signal] = Field(default_factory=dict)
    spectrum: Spectrum | None = None
    trigger: Trigger | None = None  # without one, the laser runs freely
    interlocks: tuple[Interlock, ...] = ()
    targets_left: Pv | None = None
    shot_number: Pv | None = None
    connect_timeout_s: Seconds = 5.0
    move_timeout_s: Seconds = 120.0
    settle_s: Seconds = 0.1
    outcome_timeout_s: Seconds = 5.0
    clock_skew_s: Seconds = 0.0

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not self.outcomes and not self.spectrum:
            raise ValueError('add an outcome, such as [outcomes.e_max_mev] with pv = "TP:EMAX"')
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        tables, _ = read_toml(path)
        return cls.parse(tables, str(path))

    def written(self) -> list[str]:
        return [knob.setpoint for knob in self.knobs.values()] + (
            [self.trigger.pv] if self.trigger else []
        )

    def all_pvs(self) -> list[str]:
        names: list[str | None] = [*self.written(), self.targets_left, self.shot_number]
        names += [pv for knob in self.knobs.values() for pv in (knob.readback, knob.done)]
        names += [signal.pv for signal in (*self.outcomes.values(), *self.context.values())]
        names += [interlock.pv for interlock in self.interlocks]
        names += [self.spectrum.pv, self.spectrum.energy_mev] if self.spectrum else []
        return [name for name in dict.fromkeys(names) if name]
