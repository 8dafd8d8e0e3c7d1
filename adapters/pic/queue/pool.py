"""Worker processes, watched from outside, so that a crash or a hang costs one run and no more."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager

from adapters.pic.queue.result import RunResult
from adapters.pic.queue.task import Task
from adapters.pic.queue.worker import carry_out
from adapters.processes import Child, ChildEnded

_ATTEMPTS = 2  # a worker can die through no fault of its task


class WorkerPool:
    """Runs tasks from any number of threads, each on a worker that is kept for the next task."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Child] = []
        self._busy: set[Child] = set()
        self._closed = False

    def run(self, task: Task) -> RunResult:
        """The task's stored result, after running it if there is none.

        Raises `CancelledError` if the pool is closed first; the task can then be run again.
        """
        if (result := task.stored()) is not None:
            return result
        timeout_s = task.backend.time_limit_s(task.inputs)
        started = time.monotonic()
        for _ in range(_ATTEMPTS):
            with self._worker() as worker:
                attempt = task.attempt_folder()
                call = worker.submit(carry_out, task, attempt)
                if timed_out := bool(wait([call], timeout_s).not_done):
                    worker.close()
                error = None if call.cancelled() else call.exception()
            if (result := task.stored()) is not None:
                return result
            if self._closed:
                raise CancelledError
            if timed_out:
                cause = f"The run was stopped after {timeout_s:g} s (timeout_s)."
                return task.keep(task.failure("hung", cause, attempt, time.monotonic() - started))
            if error and not isinstance(error, ChildEnded):
                raise error
        cause = f"The worker died on this run {_ATTEMPTS} times. {error}"
        return task.keep(task.failure("crashed", cause, attempt, time.monotonic() - started))

    @contextmanager
    def _worker(self) -> Iterator[Child]:
        with self._lock:
            if self._closed:
                raise CancelledError
            worker = self._idle.pop() if self._idle else Child("worker")
            self._busy.add(worker)
        try:
            yield worker
        finally:
            with self._lock:
                self._busy.remove(worker)
                if is_kept := worker.alive and not self._closed:
                    self._idle.append(worker)
            if not is_kept:
                worker.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for busy in self._busy:
                busy.kill()
            while self._idle:
                self._idle.pop().close()
