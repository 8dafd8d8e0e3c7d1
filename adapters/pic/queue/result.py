"""What a run leaves behind."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from surrogate.errors import InputError
from surrogate.files import atomic_path

FORMAT = 1
LOG_NAME = "log.txt"
_TAIL_BYTES = 3000


class RunError(Exception):
    """A run that gave no usable result. Its message is recorded."""

    def __init__(self, fault: "Fault", message: str) -> None:
        super().__init__(message)
        self.fault: Fault = fault


Fault = Literal["crashed", "hung", "nan", "refused", "unreadable"]


class Output(BaseModel):
    """The measurements of one run. `spectrum` is dN/dE on the axis `energy_mev`."""

    outcomes: dict[str, float] = {}
    energy_mev: list[float] | None = None
    spectrum: list[float] | None = None
    cost_s: float = 0.0  # core-seconds
    labels: dict[str, str | int | float] = {}  # the code's version and settings
    message: str = ""  # a fault's cause, then the tail of the log

    def require_finite(self) -> None:
        broken = [name for name, value in self.outcomes.items() if not math.isfinite(value)]
        if not all(map(math.isfinite, [*(self.energy_mev or ()), *(self.spectrum or ())])):
            broken.append("spectrum")
        if broken:
            raise RunError("nan", f"The run gave NaN or infinity for {', '.join(broken)}.")


class RunResult(Output):
    """A finished run, good or bad, as its result file holds it."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    format: int = FORMAT
    inputs: dict[str, float]
    seed: int
    fault: Fault | None = None

    @model_validator(mode="after")
    def _is_of_a_known_format(self) -> Self:
        if self.format > FORMAT:
            raise ValueError("it was written by a newer loopctl; upgrade loopctl to read it")
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is no result file that loopctl can read: {error}") from error

    def save(self, path: Path) -> None:
        with atomic_path(path) as temporary:
            temporary.write_text(self.model_dump_json(), encoding="utf-8")

    def row(self) -> dict[str, Any]:
        """The run as a row of a table."""
        row: dict[str, Any] = {"seed": self.seed, **self.inputs, **self.outcomes}
        row["cost_s"] = self.cost_s
        if self.spectrum is not None:
            row |= {"energy_mev": self.energy_mev, "spectrum": self.spectrum}
        return row | self.labels


def log_tail(folder: Path) -> str:
    """The end of the log in an attempt's folder, however long the log is."""
    log = folder / LOG_NAME
    if not log.exists():
        return ""
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return stream.read(_TAIL_BYTES).decode(errors="replace").strip()
