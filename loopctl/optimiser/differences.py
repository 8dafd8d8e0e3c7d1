"""Gradients for functions that torch cannot see into, such as a campaign's expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from loopctl.optimiser.space import Floats

Function = Callable[[Floats], Floats]


class _ByDifferences(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, function: Function, columns: Sequence[int], steps: Floats
    ) -> Tensor:
        array = rows.detach().cpu().double().numpy()
        if not ctx.needs_input_grad[0]:
            return torch.from_numpy(function(array)).to(rows)
        moves = np.eye(array.shape[1])[[*columns]] * steps
        probes = array + np.concatenate([np.zeros((1, array.shape[1])), moves, -moves])[:, None]
        values = function(probes.reshape(-1, array.shape[1])).reshape(*probes.shape[:2], -1)
        up, down = np.split(values[1:], 2)
        jacobian = np.zeros((array.shape[1], *values.shape[1:]))
        jacobian[[*columns]] = (up - down) / (2 * steps[[*columns], None, None])
        ctx.jacobian = torch.from_numpy(jacobian).to(rows)
        return torch.from_numpy(values[0]).to(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return torch.einsum("dnk,nk->nd", ctx.jacobian, gradient), None, None, None


def differentiable(
    function: Function, rows: Tensor, columns: Sequence[int], steps: Floats
) -> Tensor:
    """Apply a row-wise numpy function `[n, d] -> [n, k]`, with central differences in `columns`."""
    result: Tensor = _ByDifferences.apply(rows, function, columns, steps)  # type: ignore[no-untyped-call]
    return result
