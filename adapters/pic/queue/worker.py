"""The worker process. It reads one order a line, and stores each result before it answers."""

import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from pathlib import Path

import psutil
from pydantic import BaseModel

from adapters.pic.queue.programs import kill_descendants
from adapters.pic.queue.result import LOG_NAME, Result, RunError
from adapters.pic.queue.task import Task
from surrogate.errors import InputError


class Order(BaseModel):
    task: Task
    attempt: Path


def carry_out(task: Task, attempt: Path) -> Result:
    """Run a task in this process. Whatever goes wrong with it becomes its result."""
    started = time.monotonic()
    try:
        output = task.backend.run(task.inputs, task.seed, attempt)
        output.require_finite()
        return Result(inputs=task.inputs, seed=task.seed, **dict(output))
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


def _listen(
    pipe: Iterable[bytes], orders: queue.SimpleQueue[bytes], ending: threading.Lock
) -> None:
    """The pipe closes when the parent ends, however it ends."""
    for line in pipe:
        orders.put(line)
    # Held for good, so that a program killed here is not recorded as having crashed.
    ending.acquire()
    kill_descendants(psutil.Process())
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    # On Windows, loading a library can block while a thread reads from standard input.
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    ending = threading.Lock()
    threading.Thread(target=_listen, args=(pipe, orders, ending), daemon=True).start()
    while True:
        order = Order.model_validate_json(orders.get())
        with (order.attempt / LOG_NAME).open("ab") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        result = carry_out(order.task, order.attempt)
        with ending:
            order.task.keep(result)
        answers.write(b"\n")


if __name__ == "__main__":
    main()
