"""Gradient descent for stacks of small networks.

The method is SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of each layer's gradient
covariance. On regressions this small it needs several times fewer steps than Adam, and unlike the
optimisers in torch it treats a `[count, rows, columns]` weight as `count` separate matrices.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from surrogate.arrays import Floats
from surrogate.errors import InputError

_MOMENTUM, _MEMORY = 0.9, 0.98
_STEPS_PER_BASIS = 30


def find_device(name: str) -> torch.device:
    """The torch device of that name, if this machine has it."""
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"torch cannot use the device {name!r} here. Use 'cpu'.") from error
    return torch.device(name)


class _Layer:
    """One layer's weights, with the bias as a last row, and its optimiser's state."""

    def __init__(self, weight: Floats, bias: Floats, device: torch.device) -> None:
        joined = np.concatenate([weight, bias], 1)
        self.matrix = torch.tensor(joined, device=device, requires_grad=True)
        count, rows, columns = joined.shape
        self.covariances = [torch.zeros(count, n, n, device=device) for n in (rows, columns)]
        self.left, self.right = (torch.eye(n, device=device) for n in (rows, columns))
        self.mean = torch.zeros_like(self.matrix)
        self.square = torch.zeros_like(self.matrix)

    def _renew_basis(self) -> None:
        mean = self.left @ self.mean @ self.right.mT
        # Sorted eigenvalues keep `square` roughly aligned with the new basis.
        self.left, self.right = (
            torch.linalg.eigh(
                each / (each.amax((1, 2), keepdim=True) + 1e-30)
                + 1e-6 * torch.eye(each.shape[1], device=each.device)
            )[1]
            for each in self.covariances
        )
        self.mean = self.left.mT @ mean @ self.right

    def step(self, gradient: Tensor, number: int, rate: float, decay: float) -> None:
        """Apply the `number`-th step, counted from 1."""
        if number < _STEPS_PER_BASIS or number % 3 == 0:
            self.covariances[0].baddbmm_(gradient, gradient.mT, beta=0.95)
            self.covariances[1].baddbmm_(gradient.mT, gradient, beta=0.95)
        if number in (1, 4, 12) or number % _STEPS_PER_BASIS == 0:
            self._renew_basis()
        rotated = self.left.mT @ gradient @ self.right
        self.mean.lerp_(rotated, 1 - _MOMENTUM)
        self.square.lerp_(rotated.square_(), 1 - _MEMORY)
        direction = (self.mean / self.square.sqrt().add_(1e-9)).clamp_(-3, 3)
        unbiased = rate * (1 - _MEMORY**number) ** 0.5 / (1 - _MOMENTUM**number)
        self.matrix.baddbmm_(
            self.left @ direction, self.right.mT, beta=1 - rate * decay, alpha=-unbiased
        )


class Descent:
    """Trains weights named `...weightN` and `...biasN`, as `networks.new_stack` makes them."""

    def __init__(self, weights: Mapping[str, Floats], device: torch.device) -> None:
        self._layers = {
            name: _Layer(weight, weights[name.replace("weight", "bias")], device)
            for name, weight in weights.items()
            if "weight" in name
        }

    def tensors(self) -> dict[str, Tensor]:
        """The weights as they stand."""
        views = {}
        for name, layer in self._layers.items():
            parts = layer.matrix.split([layer.matrix.shape[1] - 1, 1], 1)
            views[name], views[name.replace("weight", "bias")] = parts
        return views

    def arrays(self) -> dict[str, Floats]:
        """A copy of the weights as they stand."""
        return {name: view.detach().cpu().numpy().copy() for name, view in self.tensors().items()}

    def run(
        self, loss: Callable[[dict[str, Tensor]], Tensor], steps: int, rate: float, decay: float
    ) -> Iterator[int]:
        """Descend, yielding each step's number. The rate warms up, then falls to zero."""
        layers = list(self._layers.values())
        for number in range(1, steps + 1):
            with torch.enable_grad():
                gradients = torch.autograd.grad(loss(self.tensors()), [x.matrix for x in layers])
            now = rate * min(number / min(30, steps / 5), 1.0) * (1 - (number - 1) / steps)
            with torch.no_grad():
                for layer, gradient in zip(layers, gradients, strict=True):
                    layer.step(gradient, number, now, decay)
            yield number
