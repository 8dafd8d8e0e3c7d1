"""A child process that calls functions for its parent, and cannot outlive it.

Unlike `multiprocessing` it never runs the user's script again, so scripts need no main guard. Calls
travel pickled, on a pipe that only the two share.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, NoReturn, TypeVar

import psutil

T = TypeVar("T")

# The other cores have the shot loop, or simulations.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# Not by PYTHONPATH, which would pass on to a user's program with a Python of its own.
_START = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__}; {__name__}._serve()"

ENDING = threading.Lock()
"""A child whose parent has gone takes this for good, and only then kills what it had started."""


class ChildEnded(OSError):
    """The process ended before it answered."""


class Child:
    """Runs one call at a time, in order. Module-level state lasts from one call to the next."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, name, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
            process_group=0,
        )
        self._courier = ThreadPoolExecutor(1, name)
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Call an importable function there, with the arguments as they are now."""
        return self._courier.submit(self._exchange, pickle.dumps((function, arguments)))

    def _exchange(self, call: bytes) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump(call, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.kill()
            raise ChildEnded(f"The {self._name}'s process ended ({process.wait()}).") from None
        value, error = pickle.loads(answer)
        if error is not None:
            raise error
        return value

    def kill(self) -> None:
        """End it and all that it started, before it can notice. Any thread may call this."""
        if self._process.returncode is not None:
            return  # its id may be another's by now
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            process.suspend()
            kill_descendants(process)
        if sys.platform != "win32":
            # The group also holds the programs of a child that has died already.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()

    def close(self) -> None:
        """End it at once, abandoning any call."""
        self.kill()
        self._courier.shutdown(cancel_futures=True)
        with contextlib.suppress(OSError), self._process:
            pass  # leaving closes the pipes
        self._process.wait()


def spare_a_core(pid: int) -> None:
    """Keep a child off one of this process's cores, on Linux and where there are several."""
    if sys.platform == "linux" and (others := sorted(os.sched_getaffinity(0))[1:]):
        with contextlib.suppress(psutil.Error, OSError):  # it may have ended
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, others)


def kill_descendants(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


def _end() -> NoReturn:
    ENDING.acquire()
    try:
        kill_descendants(psutil.Process())
    finally:
        os._exit(0)


def _listen(pipe: BinaryIO, calls: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the parent ends, however it ends."""
    try:
        while True:
            calls.put(pickle.load(pipe))
    finally:
        _end()


def _answer(call: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(call)
        return pickle.dumps((function(*arguments), None))
    except Exception as error:
        return pickle.dumps((None, error))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    # The pipes move aside, so that no library prints into one or, on Windows, blocks on one.
    pipe, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, calls), daemon=True).start()
    with contextlib.suppress(OSError):
        while True:
            pickle.dump(_answer(calls.get()), answers)
            answers.flush()
    _end()
