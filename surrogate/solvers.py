"""Which solvers' runs a model may pool."""

import re


def solvers_agree(one: str, other: str) -> bool:
    """Whether two solvers' names differ at most in a last ".N" of the version."""
    return len({re.sub(r"\.\d+$", "", name) for name in (one, other)}) == 1
