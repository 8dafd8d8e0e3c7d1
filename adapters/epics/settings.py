"""The TOML file that names a machine's PVs."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from adapters.protocol import Knob, Limit, Name, first_fault
from surrogate.errors import InputError, did_you_mean

Pv = Annotated[str, Field(pattern=r"^\S+$")]
Seconds = Annotated[float, Field(ge=0)]


class _Table(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _knows_every_key(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(key, cls.model_fields)}")
        return table


class KnobPvs(Knob, _Table):
    setpoint: Pv
    readback: Pv
    tolerance: Annotated[float, Field(ge=0)]
    done: Pv | None = None  # non-zero at rest, like a motor record's DMOV


class Signal(_Table):
    pv: Pv
    unit: str = ""
    critical_low: float | None = None
    critical_high: float | None = None

    @property
    def limit(self) -> Limit:
        return Limit(low=self.critical_low, high=self.critical_high)


class Trigger(_Table):
    pv: Pv
    value: float = 1


class Interlock(_Table):
    pv: Pv
    ok: float  # no default: facilities use both senses


class Spectrum(_Table):
    pv: Pv
    energy_mev: Pv


class EpicsSettings(_Table):
    name: str = "EPICS machine"
    knobs: Annotated[dict[Name, KnobPvs], Field(min_length=1)]
    outcomes: dict[Name, Signal] = {}
    context: dict[Name, Signal] = {}
    spectrum: Spectrum | None = None
    trigger: Trigger | None = None  # without one, the laser runs freely
    interlocks: list[Interlock] = []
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
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            raise InputError(f"{path}: {first_fault(error)}") from None
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise InputError(f"{path}: this is not TOML in UTF-8: {error}") from None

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
