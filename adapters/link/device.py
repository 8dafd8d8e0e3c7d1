"""What an adapter's author writes: a device that fires one shot."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from pydantic import ValidationError

from adapters.protocol import Declaration, Measurement, Status, first_fault
from surrogate.errors import InputError, did_you_mean


@dataclass(slots=True)
class Shot:
    """One order, within the declared limits. `campaign` and `shot_id` name it for good.

    `withdrawn` turns true once the shot is no longer wanted. A device that is slow to get ready
    looks at it just before the trigger, and answers with the status `withdrawn` if it held fire.
    """

    campaign: str
    shot_id: int
    setpoint: dict[str, float]
    withdrawn: bool = False
    arrived_s: float = 0.0  # when the order reached the adapter, by time.monotonic()
    expires_s: float | None = None  # it begins by then, on the same clock


class Reporter(Protocol):
    def __call__(self, kind: Literal["unasked", "update"], measurement: Measurement) -> None:
        """Report a shot that nobody ordered, or a later part or correction of `facility_shot`."""


class Device(ABC):
    """A laser, a simulator or anything else behind the link."""

    declaration: Declaration

    @abstractmethod
    def fire(self, shot: Shot) -> Measurement:
        """Move, fire once and measure, taking as long as that needs.

        Up to `declaration.slots` threads call this at once. An exception is reported as a fault.
        Only a `repeatable` device can get the same shot twice, after a restart of the adapter.
        """

    def read(self) -> Measurement:
        """The present `readback` and `context`. Called between shots; it must be quick."""
        return Measurement()

    def open(self, report: Reporter) -> None:  # noqa: B027
        """Called before serving starts. Any thread may call `report` from then on."""

    def close(self) -> None:  # noqa: B027
        """Called when serving ends. Calls of `fire` that are still running should now return."""


ShotFunction = Callable[[dict[str, float]], Mapping[str, Any] | Measurement | None]
ReadFunction = Callable[[], Mapping[str, float]]


class FunctionDevice(Device):
    """A function from a setpoint to its outcomes, to a whole Measurement, or to None (no data).

    `declared` are the fields of a Declaration, but a knob may be just (low, high[, unit]).
    """

    def __init__(
        self, function: ShotFunction, read: ReadFunction | None = None, **declared: Any
    ) -> None:
        self._function = function
        self._read = read or dict
        for name in declared.keys() - (known := Declaration.model_fields):
            raise InputError(f"serve: no option {name!r}. {did_you_mean(name, known)}")
        declared["knobs"] = {
            name: dict(zip(("low", "high", "unit"), knob, strict=False))
            if isinstance(knob, tuple | list) and len(knob) <= 3
            else knob
            for name, knob in declared.get("knobs", {}).items()
        }
        if isinstance(declared.get("outcomes"), tuple | list):
            declared["outcomes"] = dict.fromkeys(declared["outcomes"], "")
        try:
            self.declaration = Declaration(**declared)
        except ValidationError as error:
            example = 'knobs={"focus_um": (-50, 50)}'
            raise InputError(f"serve: {first_fault(error)}. For example: {example}.") from None

    def fire(self, shot: Shot) -> Measurement:
        answer = self._function(dict(shot.setpoint))
        if isinstance(answer, Measurement):
            return answer
        if answer is None:
            return Measurement(status=Status.NO_DATA)
        if not hasattr(answer, "keys"):
            raise TypeError(f'return a dict such as {{"e_max_mev": 7.9}}, not {answer!r:.50}')
        outcomes = dict(answer)
        arrays = {name: outcomes.pop(name, None) for name in ("spectrum", "energy_mev")}
        if arrays["spectrum"] is None:
            return Measurement.model_validate({"outcomes": dict(answer)})
        return Measurement.model_validate({"outcomes": outcomes, **arrays})

    def read(self) -> Measurement:
        readback = dict(self._read())
        context = {
            name: readback.pop(name) for name in self.declaration.context if name in readback
        }
        return Measurement(readback=readback, context=context)
