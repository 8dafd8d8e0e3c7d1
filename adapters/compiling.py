"""Compiling with numba, for the solver and the optimiser alike."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(
    signature: str | None = None, *, cache: bool = True, **options: Any
) -> Callable[[Function], Function]:
    """A decorator. With a `signature` it compiles at once, and otherwise on first use.

    Numba's cache on disk notices edits to a function's own file only, not to this one.
    """
    options["error_model"] = "numpy"

    def compile_(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(signature, cache=cache, **options)(function))
        except (RuntimeError, OSError):  # neither the install nor the home folder can be written
            return cast(Function, numba.njit(signature, **options)(function))

    return compile_
