"""Notices about a user's input, which a report can repeat."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_kept: ContextVar[list[str] | None] = ContextVar("notices", default=None)


class Notices(logging.LoggerAdapter[logging.Logger]):
    """A logger whose messages also reach `kept_notices`, whatever level logging is set to."""

    def __init__(self, name: str) -> None:
        super().__init__(logging.getLogger(name))

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if (kept := _kept.get()) is not None:
            kept.append(str(msg) % args if args else str(msg))
        super().log(level, msg, *args, **kwargs)


@contextmanager
def kept_notices() -> Iterator[list[str]]:
    """A list that gathers the notices given inside the block."""
    token = _kept.set(kept := list[str]())
    try:
        yield kept
    finally:
        _kept.reset(token)
