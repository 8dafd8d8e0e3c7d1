"""One run to be done, and the folder in which it is done only once."""

import hashlib
import itertools
import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from adapters.pic.queue.backends import AnyBackend
from adapters.pic.queue.result import Fault, RunResult, log_tail

RESULT_NAME = "loopctl-result.json"


class Task(BaseModel):
    """A run of `backend` at `inputs`, kept under `runs` in a folder that starts with `name`."""

    model_config = ConfigDict(frozen=True)

    name: str
    backend: AnyBackend
    inputs: dict[str, float]
    seed: int
    runs: Path

    @property
    def folder(self) -> Path:
        """The digest keeps a changed deck, or another campaign's shot, from meeting this result."""
        identity = json.dumps([self.backend.identity(), self.inputs, self.seed], sort_keys=True)
        return self.runs / f"{self.name}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"

    def stored(self) -> RunResult | None:
        path = self.folder / RESULT_NAME
        return RunResult.load(path) if path.exists() else None

    def keep(self, result: RunResult) -> RunResult:
        """Store a result, unless one is there already: the first one stands."""
        earlier = self.stored()
        if earlier is not None:
            return earlier
        result.save(self.folder / RESULT_NAME)
        return result

    def attempt_folder(self) -> Path:
        """Where to work: an attempt whose program has finished, or else a new, empty folder.

        Attempts never share a folder, because a worker that was given up may still be writing.
        """
        for number in itertools.count(1):
            folder = self.folder / f"attempt-{number}"
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                if not self.backend.has_finished(folder):
                    continue
            break
        return folder

    def failure(self, fault: Fault, cause: str, attempt: Path | None, wall_s: float) -> RunResult:
        tail = log_tail(attempt) if attempt else ""
        return RunResult(
            inputs=self.inputs,
            seed=self.seed,
            fault=fault,
            message=f"{cause}\nThe log in {attempt} ends:\n{tail}" if tail else cause,
            cost_s=wall_s * self.backend.cores,
        )
