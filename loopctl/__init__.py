"""Closed-loop laser-ion experiments and PIC studies. Import everything from here."""

import importlib
from typing import Any

# Names load on first use, so that importing loopctl does not wait for torch.
_HOMES = {
    "InputError": "surrogate.errors",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'loopctl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
