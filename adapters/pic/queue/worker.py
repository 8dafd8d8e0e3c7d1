"""What a worker process does with a task."""

import faulthandler
import os
import time
import traceback
from pathlib import Path

from adapters.pic.queue.result import LOG_NAME, RunError, RunResult
from adapters.pic.queue.task import Task
from adapters.processes import ENDING
from surrogate.errors import InputError


def carry_out(task: Task, attempt: Path) -> None:
    """Run a task and store its result. All that this process prints goes to the attempt's log."""
    with (attempt / LOG_NAME).open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    faulthandler.enable()
    result = _result(task, attempt)
    with ENDING:  # a program that was killed because the queue has gone did not crash
        task.keep(result)


def _result(task: Task, attempt: Path) -> RunResult:
    """Whatever goes wrong with the run becomes its result."""
    started = time.monotonic()
    try:
        output = task.backend.run(task.inputs, task.seed, attempt)
        output.require_finite()
        return RunResult(inputs=task.inputs, seed=task.seed, **dict(output))
    except RunError as error:
        failure = error
    except InputError as error:
        failure = RunError("refused", str(error))
    except FloatingPointError as error:
        failure = RunError("nan", str(error))
    except Exception as error:
        traceback.print_exc()
        failure = RunError("crashed", f"{type(error).__name__}: {error}")
    return task.failure(failure.fault, str(failure), attempt, time.monotonic() - started)
