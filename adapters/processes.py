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
from typing import Any, BinaryIO, TypeVar

T = TypeVar("T")


class ChildEnded(OSError):
    """The process ended before it answered."""


class Child:
    """Runs one call at a time, in order. Module-level state lasts from one call to the next."""

    def __init__(self, name: str) -> None:
        self._name = name
        # One thread for arithmetic: the other cores have the shot loop, or simulations.
        own = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | own,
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
            process.kill()
            raise ChildEnded(f"The {self._name}'s process ended ({process.wait()}).") from None
        value, error = pickle.loads(answer)
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        """End it at once, abandoning any call."""
        self._process.kill()
        self._courier.shutdown(cancel_futures=True)
        with contextlib.suppress(OSError), self._process:
            pass  # leaving closes the pipes
        self._process.wait()


def _listen(pipe: BinaryIO, calls: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the parent ends, however it ends."""
    try:
        while True:
            calls.put(pickle.load(pipe))
    finally:
        os._exit(0)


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
    os._exit(0)


if __name__ == "__main__":
    _serve()
