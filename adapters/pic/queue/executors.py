"""The executor interface, and the executor that uses this computer's cores."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Self

import psutil

from adapters.pic.queue.pool import WorkerPool
from adapters.pic.queue.result import RunResult
from adapters.pic.queue.task import Task


class ExecutorLost(OSError):
    """The executor itself has failed, which says nothing about the task."""


class Executor(ABC):
    """Somewhere to run tasks, `workers` of them at a time."""

    workers: int

    @abstractmethod
    def submit(self, task: Task) -> Future[RunResult]:
        """Queue a task. A run that fails is a result too; only closing cancels one."""

    @abstractmethod
    def close(self) -> None:
        """Stop at once. Unfinished tasks can be submitted again later."""

    def run_all(self, tasks: Iterable[Task]) -> Iterator[tuple[int, RunResult]]:
        """Each task's place in `tasks` and its result, as they finish."""
        waiting = enumerate(tasks)
        running: dict[Future[RunResult], int] = {}
        while True:
            for index, task in itertools.islice(waiting, 2 * self.workers - len(running)):
                running[self.submit(task)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def usable_cores() -> int:
    """Physical cores, or fewer where a batch system has pinned this process."""
    cores = psutil.cpu_count(logical=False) or 1
    process = psutil.Process()
    return min(cores, len(process.cpu_affinity())) if hasattr(process, "cpu_affinity") else cores


class LocalExecutor(Executor):
    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or usable_cores()
        self._pool = WorkerPool()
        self._watchers = ThreadPoolExecutor(self.workers, thread_name_prefix="pic-worker")

    def submit(self, task: Task) -> Future[RunResult]:
        return self._watchers.submit(self._pool.run, task)

    def close(self) -> None:
        self._watchers.shutdown(wait=False, cancel_futures=True)
        self._pool.close()
        self._watchers.shutdown()
