"""The errors that a user can mend."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cure."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the names nearest to a misspelt one, or else all of them."""
    by_folded = {str(candidate).casefold(): str(candidate) for candidate in known}
    near = difflib.get_close_matches(name.casefold(), by_folded, n=3)
    if near:
        return f"Did you mean {' or '.join(repr(by_folded[match]) for match in near)}?"
    return f"Choose from: {', '.join(by_folded.values()) or '(none)'}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the package {module}. In the loopctl folder, run: pip install '.[{extra}]'"
        ) from error
