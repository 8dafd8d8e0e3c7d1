"""The gate: admits a setting only if the ensemble knows about as much there as among its runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate.arrays import Array, Floats, namespace
from surrogate.features import InputMap

_PROBES = (-0.4, -0.15, 0.15, 0.4)  # moves along one input, as shares of its range


@dataclass(frozen=True)
class Verdicts:
    """The gate's judgement of `n` settings."""

    spread: Floats
    threshold: float
    admitted: NDArray[np.bool_]
    _find_blame: Callable[[], NDArray[Any]] = field(repr=False)

    @cached_property
    def blame(self) -> NDArray[Any]:
        """The name of the input behind each rejection, else "". Worked out when first read."""
        return self._find_blame()


class Gate:
    """Judges settings by the ensemble's spread. It is no machine interlock."""

    def __init__(
        self, input_map: InputMap, spread: Callable[[Floats], Floats], threshold: float
    ) -> None:
        self._input_map = input_map
        self._spread = spread
        self.threshold = threshold

    def judge(self, x: Array) -> Verdicts:
        """Judge `[n, d]` settings (or one, `[d]`), in the user's units and the inputs' order."""
        if namespace(x) is not np:
            x = x.detach().cpu().numpy()
        x = np.array(x, np.float64, ndmin=2)
        return self.verdicts(x, self._spread(x))

    def verdicts(self, x: Floats, spread: Floats) -> Verdicts:
        """The verdicts on settings whose spread is known already. NaN is rejected."""
        admitted = spread <= self.threshold

        def find_blame() -> NDArray[Any]:
            blame = np.full(len(x), "", dtype=object)
            if not admitted.all():
                names = np.array(self._input_map.inputs, dtype=object)
                blame[~admitted] = names[self._culprits(x[~admitted])]
            return blame

        return Verdicts(spread, self.threshold, admitted, find_blame)

    def _culprits(self, x: Floats) -> NDArray[np.intp]:
        """The input farthest outside the domain, or else the one whose change helps most."""
        unit = np.nan_to_num(self._input_map.to_unit(x), nan=1e6)
        beyond = np.abs(unit - np.clip(unit, 0, 1))
        culprits: NDArray[np.intp] = beyond.argmax(1)
        inside = beyond.max(1) < 0.02
        if inside.any():
            dimensions = x.shape[1]
            moves = np.eye(dimensions)[:, None] * np.array(_PROBES)[:, None]
            probes = np.clip(unit[inside, None, None] + moves, 0, 1)
            spread = self._spread(self._input_map.from_unit(probes.reshape(-1, dimensions)))
            # A long move must help clearly more than a short one to take the blame.
            cost = spread.reshape(probes.shape[:3]) * (1 + np.abs(_PROBES))
            culprits[inside] = cost.min(2).argmin(1)
        return culprits
