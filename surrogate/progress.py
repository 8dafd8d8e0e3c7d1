"""How a long job tells its caller how far it has come."""

from collections.abc import Callable

ShowProgress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done, and the steps in all."""
