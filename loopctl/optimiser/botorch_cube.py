"""A BoTorch model seen from the unit cube, where BoTorch's optimisers converge."""

from typing import TYPE_CHECKING, Any, Self

import torch
from botorch.models.model import Model
from botorch.posteriors import Posterior
from torch import Tensor

from surrogate.errors import InputError

if TYPE_CHECKING:
    from loopctl.optimiser.botorch_ensemble import EnsembleModel
    from loopctl.optimiser.botorch_model import CorrectedModel


class UnitCube(Model):
    """`model`, with each input's range mapped to 0..1 on its own scale. The outputs are the same.

    L-BFGS-B takes steps and judges gradients in the inputs' units, so it stops early in real ones.
    """

    def __init__(self, model: "CorrectedModel | EnsembleModel") -> None:
        super().__init__()
        self.model, self.inputs = model, model.inputs
        self.outputs, self.log_outputs = model.outputs, model.log_outputs
        self._ranges, self._logs = model.bounds, torch.tensor(model.log_inputs)
        ends = self._scaled(self._ranges)
        self._origin, self._width = ends[0], ends[1] - ends[0]

    @property
    def bounds(self) -> Tensor:
        """`[2, d]`: zeros and ones."""
        return self.to_points(self._ranges)

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    @property
    def batch_shape(self) -> torch.Size:
        return self.model.batch_shape

    def _checked(self, rows: Tensor) -> Tensor:
        if rows.shape[-1] != len(self.inputs):
            names = ", ".join(self.inputs)
            raise InputError(f"The model takes {len(self.inputs)} columns: {names}.")
        return rows

    def _scaled(self, settings: Tensor) -> Tensor:
        return settings.where(~self._logs, settings.log())

    def to_points(self, settings: Tensor) -> Tensor:
        """`[..., d]` in the user's units to the cube, as for `X_baseline` or `X_pending`."""
        return (self._scaled(self._checked(settings).double()) - self._origin) / self._width

    def _unscaled(self, points: Tensor) -> Tensor:
        scaled = self._origin + self._checked(points) * self._width
        # The product keeps a large linear input from overflowing, which would spoil the gradient.
        return scaled.where(~self._logs, (scaled * self._logs).exp())

    def to_settings(self, points: Tensor) -> Tensor:
        """`[..., d]` in the cube to the user's units, inside the ranges but not on a step."""
        return self._unscaled(points).clamp(*self._ranges)

    def posterior(self, X: Tensor, *arguments: Any, **options: Any) -> Posterior:
        return self.model.posterior(self._unscaled(X), *arguments, **options)

    def fantasize(self, X: Tensor, *arguments: Any, **options: Any) -> Self:
        return type(self)(self.model.fantasize(self._unscaled(X), *arguments, **options))

    def condition_on_observations(self, X: Tensor, *arguments: Any, **options: Any) -> Self:
        settings = self._unscaled(X)
        return type(self)(self.model.condition_on_observations(settings, *arguments, **options))
