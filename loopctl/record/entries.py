"""The rows of a record's log."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Kind = Literal["start", "earlier", "intent", "result", "part", "move", "plan", "event"]
Readings = dict[str, float | None]  # None: not measured


class Entry(NamedTuple):
    seq: int
    time_s: float
    kind: Kind
    shot_id: int | None
    body: dict[str, Any]


@dataclass(slots=True)
class Result:
    """All that is known of one shot. A later part or a correction makes a new, whole Result."""

    shot_id: int
    status: str
    setpoint: dict[str, float]
    asked: bool = True
    declined: bool = False  # by the operator, in supervised mode
    readback: Readings = field(default_factory=dict)
    context: Readings = field(default_factory=dict)
    outcomes: Readings = field(default_factory=dict)  # as reported
    derived: Readings = field(default_factory=dict)  # taken from the spectrum
    saturated: list[str] = field(default_factory=list)
    undetected: list[str] = field(default_factory=list)
    spectrum: int | None = None  # ids of blobs
    energy_mev: int | None = None
    facility_shot: str | None = None
    complete: bool = True
    time_s: float | None = None
    message: str = ""
    details: dict[str, Any] = field(default_factory=dict)

    def measures_any(self, names: Iterable[str]) -> bool:
        values = (self.derived.get(name, self.outcomes.get(name)) for name in names)
        return any(value is not None and math.isfinite(value) for value in values)
