"""A process for training, so that the shot loop never waits for it."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from adapters.processes import Child

T = TypeVar("T")


class Trainer:
    """Does one job at a time. The process starts with the first job, and again if it has died."""

    def __init__(self) -> None:
        self._child: Child | None = None

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._child is None or not self._child.alive:
            self.close()
            self._child = Child("trainer")
            # The same notices would come with every retraining.
            self._child.submit(logging.disable, logging.WARNING)
        return self._child.submit(job, *arguments)

    def close(self) -> None:
        """Abandon the job under way."""
        if self._child is not None:
            self._child.close()
            self._child = None
