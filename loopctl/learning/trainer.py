"""A process for training, so that the shot loop never waits for it."""

import logging
import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Any, TypeVar

import torch

from adapters.processes import exit_with_parent

T = TypeVar("T")


def _prepare() -> None:
    exit_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable(logging.WARNING)  # the same notices would come with every retraining
    torch.set_num_threads(1)  # the other cores are running simulations


class Trainer:
    """Does one job at a time. The process starts with the first job, and again if it has died."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._pool is not None:
            try:
                return self._pool.submit(job, *arguments)
            except BrokenExecutor:
                self.close()
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
        return self._pool.submit(job, *arguments)

    def close(self) -> None:
        """Abandon the job under way."""
        if self._pool is not None:
            # Python has no public way to do this before 3.14.
            for process in list(self._pool._processes.values()):
                process.kill()
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
