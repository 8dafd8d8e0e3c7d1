"""What the peers' drivers share: first shots, and recommending by the tool's own model."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from scipy import optimize, stats

from adapters.laser.truth import Array
from benchmarks.shots.tasks import Reading, Task


class Peer(ABC):
    """A tool that sees log-scaled knobs and outcomes wherever loopctl's campaign file has them."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.names = list(task.knobs)
        self.points: list[Array] = []
        self.values: list[float] = []
        self._cover = stats.qmc.Sobol(task.width, seed=task.seed).random(128)
        torch.manual_seed(task.seed)

    @abstractmethod
    def ask(self) -> Array: ...

    @abstractmethod
    def posterior_mean(self, points: torch.Tensor) -> torch.Tensor | None:
        """[n] at points [n, knobs], on any rising scale. None before the first fit."""

    def tell(self, point: Array, reading: Reading) -> None:
        self.points.append(point)
        self.values.append(self.task.modelled(reading))

    def first_shot(self) -> Array:
        """The centre, where an operator would begin, then a Sobol sequence."""
        return self._cover[len(self.points) - 1] if self.points else np.full(self.task.width, 0.5)

    def recommend(self) -> dict[str, Array]:
        """Where the posterior mean is highest: among the points `fired`, and `anywhere`."""
        points = np.vstack([self.points, self._cover])
        with torch.no_grad():
            means = self.posterior_mean(torch.as_tensor(points))
        if means is None:
            return dict.fromkeys(("fired", "anywhere"), self.points[np.argmax(self.values)])
        polished = optimize.minimize(
            self._loss,
            points[int(means.argmax())],
            jac=True,
            bounds=[(0, 1)] * self.task.width,
            options={"ftol": 1e-5},
        )
        return {"fired": points[int(means[: len(self.points)].argmax())], "anywhere": polished.x}

    def _loss(self, point: Array) -> tuple[float, Array]:
        tensor = torch.tensor(point[None], requires_grad=True)
        mean = self.posterior_mean(tensor)
        assert mean is not None
        (slope,) = torch.autograd.grad(mean.sum(), tensor)
        return -mean.item(), -slope[0].numpy()
