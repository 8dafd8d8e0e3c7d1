"""Worker processes, watched from outside, so that a crash or a hang costs one run and no more."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path

import psutil

from adapters.pic.queue import worker
from adapters.pic.queue.programs import kill_descendants
from adapters.pic.queue.result import Result
from adapters.pic.queue.task import Task

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_ATTEMPTS = 2  # a worker can die through no fault of its task


class _Worker:
    """A fresh interpreter: unlike `multiprocessing`, it can start under a Dask worker."""

    def __init__(self) -> None:
        self._process = psutil.Popen(
            [sys.executable, "-P", "-u", "-X", "utf8", "-X", "faulthandler", "-m", worker.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **_ONE_THREAD},
            start_new_session=True,
        )
        self.timed_out = False

    def carry_out(self, task: Task, attempt: Path, timeout_s: float | None) -> bool:
        """Whether the worker lived to answer."""
        self.timed_out = False
        watchdog = threading.Timer(timeout_s or threading.TIMEOUT_MAX, self._time_out)
        watchdog.daemon = True
        watchdog.start()
        try:
            order = worker.Order(task=task, attempt=attempt)
            self._process.stdin.write(order.model_dump_json().encode() + b"\n")
            self._process.stdin.flush()
            return bool(self._process.stdout.readline()) and not self.timed_out
        except OSError:
            return False
        finally:
            watchdog.cancel()

    def _time_out(self) -> None:
        self.timed_out = True
        self.kill()

    def kill(self) -> None:
        """End the worker and its programs at once, before it can record their end as a crash."""
        if sys.platform == "win32":
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.suspend()
                kill_descendants(self._process)
                self._process.kill()
        else:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.suspend()
            kill_descendants(self._process)
            # The group also holds the programs of a worker that has died already.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def bury(self) -> int:
        """Kill the worker and release what it held. Returns its exit status."""
        self.kill()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()
        return int(self._process.wait() or 0)


class WorkerPool:
    """Runs tasks from any number of threads, each on a worker that is kept for the next task."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._closed = False

    def run(self, task: Task) -> Result:
        """The task's stored result, after running it if there is none.

        Raises `CancelledError` if the pool is closed first; the task can then be run again.
        """
        if (result := task.stored()) is not None:
            return result
        timeout_s = task.backend.time_limit_s(task.inputs)
        started = time.monotonic()
        for _ in range(_ATTEMPTS):
            hired = self._hire()
            answered = False
            try:
                attempt = task.attempt_folder()
                answered = hired.carry_out(task, attempt, timeout_s)
            finally:
                status = self._release(hired, answered)
            if (result := task.stored()) is not None:
                return result
            if self._closed:
                raise CancelledError
            if hired.timed_out:
                cause = f"The run was stopped after {timeout_s:g} s (timeout_s)."
                return task.keep(task.failure("hung", cause, attempt, time.monotonic() - started))
        cause = f"The worker died on this run {_ATTEMPTS} times, last with status {status}."
        return task.keep(task.failure("crashed", cause, attempt, time.monotonic() - started))

    def _hire(self) -> _Worker:
        with self._lock:
            if self._closed:
                raise CancelledError
            hired = self._idle.pop() if self._idle else _Worker()
            self._busy.add(hired)
            return hired

    def _release(self, hired: _Worker, alive: bool) -> int | None:
        with self._lock:
            self._busy.remove(hired)
            if alive and not self._closed:
                self._idle.append(hired)
                return None
        return hired.bury()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for busy in self._busy:
                busy.kill()
            while self._idle:
                self._idle.pop().bury()
