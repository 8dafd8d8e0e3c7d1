"""What an adapter's author writes: a device that fires one shot."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from adapters.protocol import Declaration, Measurement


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


ShotFunction = Callable[[dict[str, float]], Mapping[str, float | None] | Measurement | None]


class FunctionDevice(Device):
    """A function from a setpoint to its outcomes, to a whole Measurement, or to None (no data)."""

    def __init__(self, function: ShotFunction, declaration: Declaration) -> None:
        self.declaration = declaration
        self._function = function

    def fire(self, shot: Shot) -> Measurement:
        answer = self._function(dict(shot.setpoint))
        if isinstance(answer, Measurement):
            return answer
        if answer is None:
            return Measurement.model_validate({"status": "no_data"})
        return Measurement.model_validate({"outcomes": answer})
