"""The messages between loopctl and an adapter. docs/protocol.md is the specification."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from surrogate.errors import InputError, did_you_mean
from surrogate.solvers import solvers_agree

VERSION = 1
HEARTBEAT_S = 0.25
MAX_REQUEST_BYTES = 1 << 20
MAX_REPLY_BYTES = 16 << 20
MAX_BATCH = 256
MAX_WINDOW = 4096
MAX_NAMES = 256
MAX_BINS = 65_536


class ProtocolError(ValueError):
    """A message that breaks the protocol."""


class Status(StrEnum):
    OK = "ok"  # fired and measured
    NO_DATA = "no_data"  # fired, but the diagnostic gave nothing
    FAULT = "fault"  # the device or the run failed
    INTERLOCK = "interlock"  # halts the adapter
    OUT_OF_TARGETS = "out_of_targets"  # halts the adapter
    REFUSED = "refused"  # never fired: it broke a limit
    WITHDRAWN = "withdrawn"  # never fired, and now never will be: taken back, expired or halted
    LOST = "lost"  # nobody can know whether it fired


NEVER_FIRED = frozenset({Status.REFUSED, Status.WITHDRAWN})


def _read_array(value: Any, info: ValidationInfo) -> NDArray[np.float64]:
    try:
        if type(value) is int and info.context is not None and value > 0:
            array = np.frombuffer(info.context[value], dtype="<f8")
        else:
            array = np.array(value, dtype=np.float64)
    except (IndexError, TypeError, OverflowError) as error:
        raise ValueError("give a list of numbers, or the number of a binary frame") from error
    if array.ndim != 1 or not 0 < array.size <= MAX_BINS:
        raise ValueError(f"give a flat list of 1 to {MAX_BINS} numbers")
    return array


def _write_array(array: NDArray[np.float64], info: SerializationInfo) -> Any:
    if info.context is None:
        return array.tolist()
    info.context.append(array.astype("<f8", copy=False).tobytes())
    return len(info.context)


Array = Annotated[NDArray[np.float64], PlainValidator(_read_array), PlainSerializer(_write_array)]
Name = Annotated[str, Field(min_length=1, max_length=128)]
Count = Annotated[int, Field(ge=0, le=2**53)]
Reading = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
Readings = Annotated[dict[Name, Reading], Field(max_length=MAX_NAMES)]
Setpoint = Annotated[dict[Name, FiniteFloat], Field(max_length=MAX_NAMES)]


def units_differ(*units: str) -> bool:
    """A blank unit agrees with any. A micro sign is a u, and a superscript a plain digit."""
    plain = (unicodedata.normalize("NFKC", unit) for unit in units if unit)
    return len({unit.replace("\N{GREEK SMALL LETTER MU}", "u") for unit in plain}) > 1


class Limit(BaseModel, extra="forbid"):
    """The safe range of an outcome or context value. Leaving it halts the adapter."""

    low: FiniteFloat | None = None
    high: FiniteFloat | None = None

    def broken_by(self, value: float) -> bool:
        return (self.low is not None and value < self.low) or (
            self.high is not None and value > self.high
        )


class Knob(BaseModel, extra="forbid"):
    """A knob's hard limits. A readback within `tolerance` of its setpoint has arrived."""

    low: FiniteFloat
    high: FiniteFloat
    unit: str = ""
    max_move: Annotated[FiniteFloat, Field(gt=0)] | None = None
    tolerance: Annotated[FiniteFloat, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("low is above high; swap them")
        return self


class Declaration(BaseModel, extra="forbid"):
    """What an adapter offers. Outcomes and context values map to their units."""

    name: str = "adapter"
    knobs: Annotated[dict[Name, Knob], Field(min_length=1, max_length=MAX_NAMES)]
    outcomes: dict[Name, str] = {}  # empty: not known before the first shot
    context: dict[Name, str] = {}
    critical: dict[Name, Limit] = {}
    energy_mev: Array | None = None  # the axis of spectra that bring none of their own
    window: Annotated[int, Field(ge=1, le=MAX_WINDOW)] = 1  # open shots, running ones included
    slots: Annotated[int, Field(ge=1, le=MAX_WINDOW)] = 1  # shots that run at once
    rate_hz: Annotated[FiniteFloat, Field(gt=0)] | None = None
    repeatable: bool = False  # a simulation: running a shot again does no harm
    solver: str | None = None  # a simulation's code; runs of different ones are never pooled
    constants: dict[Name, FiniteFloat] | None = None  # physical values that no order can change

    @model_validator(mode="after")
    def _fills_its_slots(self) -> Self:
        self.window = max(self.window, self.slots)
        return self

    def runs(self, solver: str) -> bool:
        """Whether this is that solver, or differs from it only in a last ".N" of its version."""
        return solvers_agree(self.solver or "", solver)

    def objection(self, setpoint: Mapping[str, float], position: Mapping[str, float]) -> str:
        """Why a move from `position` to `setpoint` is illegal, or "" if it is legal."""
        if setpoint.keys() != self.knobs.keys():
            return f"a setpoint must name exactly these knobs: {', '.join(self.knobs)}"
        for name, knob in self.knobs.items():
            value = setpoint[name]
            if not knob.low <= value <= knob.high:
                return f"{name} = {value!r} is outside its limits, {knob.low!r} to {knob.high!r}"
            if knob.max_move is not None and name in position:
                move = abs(value - position[name])
                if move > knob.max_move * (1 + 1e-9):  # a full step survives rounding
                    return f"{name} would move by {move:g}, over its largest, {knob.max_move:g}"
        return ""

    def require(
        self,
        ranges: Mapping[str, tuple[float, float]],
        units: Mapping[str, str],
        outcomes: Iterable[str] = (),
        context: Iterable[str] = (),
    ) -> None:
        """Raise InputError unless a campaign fits. A constant is a range of one value."""
        faults = []
        for kind, names, known in (
            ("knob", ranges, self.knobs),
            ("outcome", outcomes if self.outcomes else (), self.outcomes),
            ("context value", context, self.context),
        ):
            faults += [
                f"It has no {kind} {name!r}. {did_you_mean(name, known)}"
                for name in names
                if name not in known
            ]
        for name, knob in self.knobs.items():
            if name not in ranges:
                faults.append(f"It needs {name!r}: add that as a knob or a constant.")
            elif ranges[name][0] < knob.low or ranges[name][1] > knob.high:
                faults.append(f"It limits {name!r}: keep it within {knob.low:g} to {knob.high:g}.")
        declared = self.outcomes | self.context | {n: knob.unit for n, knob in self.knobs.items()}
        faults += [
            f"It has {name!r} in {declared[name]!r}, not {unit!r}: use its unit."
            for name, unit in units.items()
            if units_differ(unit, declared.get(name, ""))
        ]
        if faults:
            raise InputError(f"The campaign does not fit {self.name!r}. {' '.join(faults)}")


class Measurement(BaseModel):
    """What a device knows of one shot. A missing value is NaN here and null on the wire."""

    status: Status = Status.OK
    outcomes: Readings = Field(default_factory=dict)
    readback: Readings = Field(default_factory=dict)
    context: Readings = Field(default_factory=dict)
    spectrum: Array | None = None  # dN/dE
    energy_mev: Array | None = None
    saturated: tuple[Name, ...] = ()  # outcomes whose true value is at least the one given
    undetected: tuple[Name, ...] = ()  # outcomes whose true value is at most the one given
    facility_shot: Count | Name | None = None  # the facility's own number, which joins the parts
    complete: bool = True  # false: more parts will follow as updates
    time_s: FiniteFloat | None = None  # of the shot, in UTC seconds since 1970
    message: str = ""
    details: dict[str, JsonValue] = Field(default_factory=dict)  # recorded, never interpreted


class Report(Measurement):
    """A measurement on its way to the loop.

    A `result` settles the shot `shot_id`, and each shot gets exactly one. An `unasked` report is a
    shot that nobody ordered. An `update` adds to, or corrects, the shot named by `shot_id` or
    `facility_shot`. The last two have an `id`, by which a repeat is known.
    """

    kind: Literal["result", "unasked", "update"] = "result"
    shot_id: Count | None = None
    id: Name | None = None
    halt: str = ""  # why this report halted the adapter, which now waits for `resume`

    @model_validator(mode="after")
    def _can_be_matched(self) -> Self:
        if self.kind == "result":
            if self.shot_id is None:
                raise ValueError("a result needs shot_id")
        elif self.id is None:
            raise ValueError("an unasked shot or an update needs id")
        elif self.kind == "update" and self.shot_id is None and self.facility_shot is None:
            raise ValueError("an update needs shot_id or facility_shot")
        return self


class Order(BaseModel):
    do: Literal["fire"] = "fire"
    shot_id: Count
    setpoint: Setpoint
    expires_s: FiniteFloat | None = None  # on the adapter's clock


class Query(BaseModel):
    do: Literal["ask", "withdraw"]
    shot_id: Count


class Resume(BaseModel):
    do: Literal["resume"] = "resume"


Command = Annotated[Order | Query | Resume, Field(discriminator="do")]


class Hello(BaseModel):
    type: Literal["hello"] = "hello"
    protocol: int = VERSION
    campaign: Name
    epoch: Count
    link: Name  # random, so that two copies of one record cannot share an epoch
    timeout_s: Annotated[float, Field(gt=0, le=60)] = 5.0
    critical: Annotated[dict[Name, Limit], Field(max_length=MAX_NAMES)] = {}


class Request(BaseModel):
    """Commands numbered from `first`. With none, it is a heartbeat."""

    type: Literal["request"] = "request"
    session: Name
    clock_s: FiniteFloat  # when it was sent, on the adapter's clock
    received: Count  # reports that reached the loop
    stored: Count  # reports on the loop's disk
    first: Count
    commands: Annotated[list[Command], Field(max_length=MAX_BATCH)]
    goodbye: bool = False


class Welcome(BaseModel):
    type: Literal["welcome"] = "welcome"
    protocol: int = VERSION
    link: Name
    session: Name
    clock_s: FiniteFloat
    declaration: Declaration
    position: Setpoint = {}  # from which the next move is judged
    context: Readings = {}
    next_shot_id: Count = 0  # lower ids are used, even if a record restored from backup lacks them


class Reply(BaseModel):
    """Reports numbered from `first`. With none, it is a heartbeat."""

    type: Literal["reply"] = "reply"
    session: Name
    clock_s: FiniteFloat
    received: Count  # commands carried out
    first: Count
    reports: Annotated[list[Report], Field(max_length=MAX_BATCH)]
    position: Setpoint | None = None
    context: Readings | None = None


class Refusal(BaseModel):
    type: Literal["refusal"] = "refusal"
    code: Literal["version", "busy", "superseded", "no_session"]
    to: Name  # the link of a hello, or the session of a request
    message: str = ""


_Message = TypeVar("_Message")
ToAdapter = Hello | Request
ToLoop = Welcome | Reply | Refusal
_TO_ADAPTER: TypeAdapter[ToAdapter] = TypeAdapter(Annotated[ToAdapter, Field(discriminator="type")])
_TO_LOOP: TypeAdapter[ToLoop] = TypeAdapter(Annotated[ToLoop, Field(discriminator="type")])


def encode(message: BaseModel) -> list[bytes]:
    """The frames of a message: its JSON, then each of its arrays."""
    arrays: list[bytes] = []
    text = message.__pydantic_serializer__.to_json(message, exclude_none=True, context=arrays)
    return [text, *arrays]


def decode_for_adapter(frames: Sequence[bytes]) -> ToAdapter:
    return _decode(_TO_ADAPTER, frames, MAX_REQUEST_BYTES)


def decode_for_loop(frames: Sequence[bytes]) -> ToLoop:
    return _decode(_TO_LOOP, frames, MAX_REPLY_BYTES)


def _decode(schema: TypeAdapter[_Message], frames: Sequence[bytes], max_bytes: int) -> _Message:
    if sum(map(len, frames)) > max_bytes:
        raise ProtocolError(f"the message is over {max_bytes} bytes")
    try:
        return schema.validate_json(frames[0], context=frames)
    except ValidationError as error:
        raise ProtocolError(first_fault(error)) from None


def first_fault(error: ValidationError) -> str:
    """The place and the cause of a validation error, in one short line."""
    fault = error.errors(include_url=False, include_input=False)[0]
    place = ".".join(map(str, fault["loc"]))
    return f"{place[:200]}: {fault['msg'][:200]}".removeprefix(": ")
