"""What the fits of all branches share: their effort, how rows are drawn, and the likelihood."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate.arrays import Floats
from surrogate.descent import find_device
from surrogate.errors import InputError, did_you_mean
from surrogate.progress import ShowProgress

MEMBERS = 8
EFFORTS = {"low": 0.3, "normal": 1.0, "high": 3.0}
FOCUS = 2.0  # the extra chance of being drawn that the run with the highest cutoff has


@dataclass(frozen=True)
class Effort:
    """How a fit is run."""

    share: float  # of the usual number of steps
    rng: np.random.Generator
    device: torch.device
    report: ShowProgress

    def steps(self, usual: float, least: int, most: int) -> int:
        """This effort's share of a usual number of steps, once that is bounded."""
        return max(round(self.share * min(max(float(usual), least), most)), 10)


def plan_effort(
    effort: str | float, seed: int, device: str, progress: ShowProgress | None
) -> Effort:
    """Check how a fit is asked to run."""
    if isinstance(effort, str) and effort not in EFFORTS:
        raise InputError(f"There is no effort {effort!r}. {did_you_mean(effort, EFFORTS)}")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give one that is 0 or more.")
    return Effort(
        EFFORTS[effort] if isinstance(effort, str) else effort,
        np.random.default_rng(seed),
        find_device(device),
        progress or (lambda *_: None),
    )


def focal_weights(cutoff: Floats) -> Floats:
    """Target-focal sampling: the rare runs with the highest cutoffs are drawn more often."""
    rank = np.nan_to_num(cutoff, nan=-np.inf).argsort().argsort() / len(cutoff)
    return np.asarray(1 + FOCUS * rank**6)


def batches(chances: Floats, size: int, effort: Effort) -> Callable[[], Tensor]:
    """Draws `[count, size]` row numbers: each network's by its own row of `chances`."""
    totals = np.cumsum(chances + 1e-12, 1)
    running = torch.from_numpy(totals / totals[:, -1:])

    def draw() -> Tensor:
        # One draw from each equal slice of the probability: less noise than free draws.
        points = (np.arange(size) + effort.rng.random((len(running), size))) / size
        return torch.searchsorted(running, torch.from_numpy(points)).to(effort.device)

    return draw


def robust_likelihood(residual: Tensor, log_noise: Tensor) -> Tensor:
    """Negative log likelihood with Gaussian core and exponential tails.

    Weighting by the noise (Seitzer et al., arXiv 2203.09168) stops a network from writing off
    what is hard to fit as noise.
    """
    log_noise = -6 + torch.nn.functional.softplus(log_noise + 6)
    noise = log_noise.exp()
    return (4 * torch.sqrt(1 + (residual / noise) ** 2 / 4) + log_noise) * noise.detach()
