"""The ensemble as an ordinary BoTorch model."""

from collections.abc import Sequence

import torch
from botorch.models.ensemble import EnsembleModel as MembersModel
from torch import Tensor

from surrogate.ensemble import Ensemble
from surrogate.errors import InputError, did_you_mean


class EnsembleModel(MembersModel):
    """The members' predictions, with no shots behind them. Their spread is the calibrated one.

    Inputs are `[..., q, d]` in the order of `ensemble.inputs`. Each of `outputs` is on the
    ensemble's own scale: the natural log where `log_outputs` says so.
    """

    def __init__(self, ensemble: Ensemble, outputs: Sequence[str] | None = None) -> None:
        super().__init__()
        self.ensemble, self.inputs = ensemble, ensemble.inputs
        self.outputs = tuple(outputs or ensemble.outputs)
        for name in self.outputs:
            if name not in ensemble.outputs:
                hint = did_you_mean(name, ensemble.outputs)
                raise InputError(f"The model has no output {name!r}. {hint}")
        self.log_inputs = tuple(
            ensemble.scales[name].log and ensemble.domain[name][0] > 0 for name in self.inputs
        )
        self.log_outputs = tuple(ensemble.scales[name].log for name in self.outputs)
        self._columns = [ensemble.outputs.index(name) for name in self.outputs]
        self._num_outputs = len(self.outputs)

    @property
    def bounds(self) -> Tensor:
        """`[2, d]`: the ranges that it was trained on."""
        return torch.tensor(
            [self.ensemble.domain[name] for name in self.inputs], dtype=torch.float64
        ).T

    def forward(self, X: Tensor) -> Tensor:
        """`[..., q, d]` to `[..., members, q, outputs]`."""
        members: Tensor = self.ensemble.members(X.reshape(-1, X.shape[-1]))[..., self._columns]
        return members.reshape(len(members), *X.shape[:-1], -1).movedim(0, -3)
