"""The queue as an adapter: to the shot loop it is a laser that fires many shots at once."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from adapters.link.address import DEFAULT_ADDRESS
from adapters.link.device import Device, Shot
from adapters.link.server import serve
from adapters.pic.queue.backends import AnyBackend
from adapters.pic.queue.executors import Executor
from adapters.pic.queue.result import RunResult
from adapters.pic.queue.settings import QueueSettings
from adapters.pic.queue.task import Task
from adapters.protocol import Declaration, Knob, Measurement, Status

logger = logging.getLogger(__name__)


class _QueueDown(BaseException):
    """A full disk or a lost scheduler. The server would blame an `Exception` on the case.

    This stops the server instead, and the shot runs when the queue is started again.
    """


class PicQueue(Device):
    """Runs each shot on `executor`, with its shot id as the seed, in a folder under `runs`."""

    def __init__(self, backend: AnyBackend, executor: Executor, runs: Path) -> None:
        self._backend = backend
        self._executor = executor
        self._runs = runs.resolve()
        self.declaration = Declaration(
            name=f"PIC queue ({backend.kind})",
            knobs={
                name: Knob(low=low, high=high) for name, (low, high) in backend.input_limits.items()
            },
            outcomes=dict.fromkeys([*backend.outcome_names, "cost_s"], ""),
            slots=executor.workers,
            # A few cases wait here, so that a freed worker need not wait for the loop.
            window=executor.workers + 1 + executor.workers // 8,
            repeatable=True,
            solver=backend.same_as or backend.solver,
            constants=backend.constants,
        )

    def fire(self, shot: Shot) -> Measurement:
        task = Task(
            name=f"shot-{shot.shot_id:06d}",
            backend=self._backend,
            inputs=shot.setpoint,
            seed=shot.shot_id,
            runs=self._runs,
        )
        if shot.withdrawn and task.stored() is None:
            return Measurement(status=Status.WITHDRAWN)
        try:
            result = self._executor.submit(task).result()
        except OSError as error:
            logger.error("The queue stops. %s", error)
            raise _QueueDown(str(error)) from error
        if result.fault:
            logger.warning("Shot %d: %s", shot.shot_id, result.message.partition("\n")[0])
        return _measurement(result, task.folder)

    def close(self) -> None:
        self._executor.close()


def _measurement(result: RunResult, folder: Path) -> Measurement:
    details = {"folder": str(folder), "seed": result.seed, **result.labels}
    return Measurement.model_validate(
        {
            "status": Status.FAULT if result.fault else Status.OK,
            "outcomes": {**result.outcomes, "cost_s": result.cost_s},
            "readback": result.inputs,
            "energy_mev": result.energy_mev,
            "spectrum": result.spectrum,
            "message": result.message,
            "details": details | ({"fault": result.fault} if result.fault else {}),
        }
    )


def serve_pic(
    queue: Path | str | None = None,
    folder: Path | str = "pic-queue",
    address: str = DEFAULT_ADDRESS,
    keys: Path | str | None = None,
    ready: Callable[[str], object] | None = None,
    **options: Any,
) -> None:
    """Serve a PIC queue until Ctrl-C. `options` replace the top-level keys of the queue file.

    `folder` holds the journal and the runs; with the same one, a restarted queue goes on.
    """
    settings = QueueSettings.load(Path(queue) if queue else None, **options)
    folder = Path(folder)
    with settings.executor(folder) as executor:
        logger.info("Code: %s. Workers: %d. Runs: %s", settings.code.kind, executor.workers, folder)
        device = PicQueue(settings.code, executor, folder / "runs")
        try:
            serve(device, address, folder / "journal", keys, ready)
        except _QueueDown as error:
            raise OSError(f"{error}. Mend that and start the queue again; it goes on.") from None
