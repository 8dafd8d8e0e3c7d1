"""A covariance of the ensemble's epistemic uncertainty, rich enough to choose batches of runs.

Eight members span too few directions for that. Linearised in their weights, the networks are a
Gaussian process; random sketches of its gradient features keep it small (Holzmueller et al.,
JMLR 24, 164).
"""

import numpy as np
import torch

from surrogate.arrays import Floats, in_chunks
from surrogate.ensemble import Ensemble
from surrogate.examples import TRAIN
from surrogate.networks import run_stack

_PRIOR_SD = 0.5  # of a linearised network, in standard deviations of the outcome


class EpistemicCovariance:
    """Features whose inner products are an outcome's covariance, on the model's scale."""

    def __init__(self, ensemble: Ensemble, output: str, size: int = 512, seed: int = 0) -> None:
        self._scalars = ensemble.scalars
        k, outcomes = ensemble.outputs.index(output), len(ensemble.outputs)
        networks = self._scalars.networks.like(torch.zeros(0))
        self._networks = {name: stack[k::outcomes] for name, stack in networks.items()}
        members = len(self._networks["weight0"])
        generator = torch.Generator().manual_seed(seed)
        self._sketches = [
            [
                torch.randn(members, side, size // members, generator=generator)
                for side in (matrix.shape[1] + 1, matrix.shape[2])
            ]
            for matrix in (self._networks[f"weight{i}"] for i in range(len(networks) // 2))
        ]
        arrays = ensemble.arrays
        x = arrays["runs.x"][(arrays["runs.split"] == TRAIN) & np.isfinite(arrays["runs.y"][:, k])]
        seen = self._gradients(x)
        prior = _PRIOR_SD * arrays["outcomes.sd"][k] / np.sqrt((seen**2).sum(1).mean())
        weighted = prior * seen / ensemble.noise_sd(x)[:, k, None]
        precision = np.eye(seen.shape[1]) + weighted.T @ weighted
        self._root = prior * np.linalg.inv(np.linalg.cholesky(precision)).T

    def _sketch(self, x: Floats) -> tuple[Floats]:
        trace: list[tuple[torch.Tensor, torch.Tensor]] = []
        with torch.enable_grad():
            inputs = torch.tensor(self._scalars.network_inputs(x), requires_grad=True)
            means = run_stack(self._networks, inputs, trace)[..., 0]
            slopes = torch.autograd.grad(means.sum(), [linear for _, linear in trace])
        total = torch.zeros(())
        for (below, _), slope, (left, right) in zip(trace, slopes, self._sketches, strict=True):
            total = total + (below.detach() @ left[:, :-1] + left[:, -1:]) * (slope @ right)
        return (total.transpose(0, 1).flatten(1).double().numpy(),)

    def _gradients(self, x: Floats) -> Floats:
        return in_chunks(self._sketch, np.asarray(x, np.float64), 1024)[0]

    def features(self, x: Floats) -> Floats:
        """`[n, d]` settings to `[n, size]` rows F, whose covariance is F F^T."""
        return np.asarray(self._gradients(x) @ self._root)
