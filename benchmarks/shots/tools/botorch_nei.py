"""A plain BoTorch loop: SingleTaskGP and qLogNEI, with the settings of its closed-loop tutorial."""

import numpy as np
import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood

from adapters.laser.truth import Array
from benchmarks.shots.tools.peer import Peer


class BotorchNei(Peer):
    _model: SingleTaskGP | None = None

    def ask(self) -> Array:
        if len(self.points) < 10:
            return self.first_shot()
        points = torch.as_tensor(np.array(self.points))
        self._model = SingleTaskGP(points, torch.as_tensor(np.array(self.values))[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(self._model.likelihood, self._model))
        sampler = SobolQMCNormalSampler(torch.Size([256]))
        candidate, _ = optimize_acqf(
            qLogNoisyExpectedImprovement(self._model, points, sampler),
            torch.tensor([[0.0], [1.0]], dtype=torch.double).expand(2, self.task.width),
            q=1,
            num_restarts=10,
            raw_samples=512,
            options={"maxiter": 200},
        )
        return np.asarray(candidate[0].detach())

    def posterior_mean(self, points: torch.Tensor) -> torch.Tensor | None:
        return None if self._model is None else self._model.posterior(points).mean[:, 0]
