"""What the queue needs of a simulation code."""

import importlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from adapters.pic.queue.programs import run_program
from adapters.pic.queue.result import Output
from surrogate.files import atomic_path

Command = Annotated[list[str], Field(min_length=1)]
_FINISHED_NAME = "loopctl-finished.json"


class Backend(BaseModel, ABC):
    """A code with its settings. It travels to the workers as JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    # These say how a run is watched, billed and labelled, not what it computes.
    _NOT_IDENTITY: ClassVar[set[str]] = {"cores", "timeout_s", "stall_s", "same_as"}

    cores: PositiveInt = 1  # of one run
    timeout_s: PositiveFloat | None = None
    same_as: str | None = None  # a solver whose runs these may be pooled with

    @property
    @abstractmethod
    def solver(self) -> str:
        """A name that differs between codes whose runs must not be pooled."""

    @property
    def constants(self) -> dict[str, float]:
        """The physical values that are no inputs."""
        return {}

    @property
    @abstractmethod
    def input_limits(self) -> dict[str, tuple[float, float]]:
        """Every input, with the range outside which a run is refused."""

    @property
    @abstractmethod
    def outcome_names(self) -> list[str]:
        """The scalars that a good run gives."""

    @abstractmethod
    def run(self, inputs: Mapping[str, float], seed: int, folder: Path) -> Output:
        """Do one run in `folder`, or raise `RunError`."""

    def identity(self) -> dict[str, Any]:
        """Everything besides inputs and seed that a result depends on.

        Defaults are left out, so that a new option does not disown the stored runs.
        """
        return self.model_dump(mode="json", exclude=self._NOT_IDENTITY, exclude_defaults=True)

    def time_limit_s(self, inputs: Mapping[str, float]) -> float | None:
        return self.timeout_s

    def has_finished(self, folder: Path) -> bool:
        """Whether the costly part of a run is already done in `folder`."""
        return False


class ProgramBackend(Backend):
    """A code that is another program: write its deck, run it, read its folder."""

    stall_s: PositiveFloat = 3600.0
    environment: dict[str, str] = {}

    @property
    @abstractmethod
    def programs(self) -> list[str]:
        """The programs that must be installed."""

    @abstractmethod
    def prepare(
        self, inputs: Mapping[str, float], seed: int, folder: Path
    ) -> tuple[Sequence[str], str]:
        """Write the deck. Returns the command and its standard input."""

    @abstractmethod
    def read(self, inputs: Mapping[str, float], seed: int, folder: Path) -> Output:
        """The measurements in a finished folder."""

    def inputs_of(self, folder: Path) -> dict[str, float]:
        """Those inputs of a finished run that its folder tells, and perhaps its seed."""
        return {}

    def has_finished(self, folder: Path) -> bool:
        return (folder / _FINISHED_NAME).exists()

    def run(self, inputs: Mapping[str, float], seed: int, folder: Path) -> Output:
        marker = folder / _FINISHED_NAME
        if not marker.exists():
            command, stdin = self.prepare(inputs, seed, folder)
            started = time.monotonic()
            with ThreadPoolExecutor(1) as meanwhile:
                # A new worker would otherwise leave its cores idle while pandas loads.
                meanwhile.submit(importlib.import_module, "surrogate.tables")
                self.launch(command, folder, stdin)
                cost_s = (time.monotonic() - started) * self.cores
            with atomic_path(marker) as path:
                path.write_text(json.dumps({"cost_s": cost_s}), encoding="utf-8")
        return self.read(inputs, seed, folder).model_copy(update=json.loads(marker.read_bytes()))

    def launch(self, command: Sequence[str], folder: Path, stdin: str = "") -> None:
        run_program(
            command, folder, stall_s=self.stall_s, stdin=stdin, environment=self.environment
        )
