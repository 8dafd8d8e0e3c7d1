"""Xopt with the ensemble as its prior mean, which it calibrates as it fits.

It fits an offset, a factor and a shift of each knob, under loopctl's own expectations. Without the
shifts it does worse than with no prior.
"""

from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.priors import NormalPrior

from adapters.laser.truth import Array
from adapters.laser.virtual import DENSITY_NC, FOCAL_SPOT_UM, SHORTEST_FS
from benchmarks.shots.tasks import GOAL, Task, prior_model
from benchmarks.shots.tools.xopt_ucb import XoptUcb
from surrogate import optics
from surrogate.ensemble import Ensemble


class EnsembleMean(gpytorch.Module):
    """The log cutoff at points [..., knobs], whose columns are in the order `names`."""

    def __init__(self, task: Task, names: list[str]) -> None:
        super().__init__()
        self.offset = torch.nn.Parameter(torch.zeros((), dtype=torch.double))
        self.factor = torch.nn.Parameter(torch.ones((), dtype=torch.double))
        self.shift = torch.nn.Parameter(torch.zeros(task.width, dtype=torch.double))
        self.register_prior("factor_prior", NormalPrior(1.0, 0.25), "factor")
        self.register_prior("shift_prior", NormalPrior(0.0, 0.1), "shift")
        self.centre = 0.0  # the factor leaves this log cutoff as it is
        ensemble = Ensemble.load(prior_model())
        order = [names.index(name) for name in task.knobs]

        # A closure, because Xopt copies the module for every fit.
        def log_cutoff(points: Any) -> torch.Tensor:
            inputs: dict[str, Any] = task.settings(points.reshape(-1, task.width)[:, order])
            tau_fs = inputs["tau_fs"] = optics.duration_fs(SHORTEST_FS, inputs["gdd_fs2"])
            spot_um = optics.spot_um(FOCAL_SPOT_UM, inputs["focus_um"])
            inputs["a0"] = optics.a0(inputs["energy_j"], tau_fs, spot_um)
            inputs["n0_nc"] = torch.full_like(inputs["a0"], DENSITY_NC)
            rows = torch.stack([inputs[name] for name in ensemble.inputs], -1)
            mean: torch.Tensor = ensemble.mean(rows)
            return mean[:, ensemble.outputs.index("e_max_mev")].reshape(points.shape[:-1])

        self.log_cutoff = log_cutoff

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        shifted = points + self.shift
        # Each candidate of a batch comes with all the fired points, which need only one pass.
        rows = shifted.detach().reshape(-1, shifted.shape[-1])
        distinct, inverse = np.unique(rows.numpy(), axis=0, return_inverse=True)
        with torch.enable_grad():
            values = self.log_cutoff(inputs := torch.tensor(distinct, requires_grad=True))
            (slopes,) = torch.autograd.grad(values.sum(), inputs)
        index = inverse.reshape(shifted.shape[:-1])
        expected = values.detach()[index] + ((shifted - shifted.detach()) * slopes[index]).sum(-1)
        mean: torch.Tensor = self.offset + self.factor * (expected - self.centre)
        return mean


class XoptPrior(XoptUcb):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._mean = EnsembleMean(task, self.generator.model_input_names)
        self._order = [self.names.index(name) for name in self.generator.model_input_names]
        self.generator.gp_constructor.mean_modules = {GOAL: self._mean}
        self.generator.gp_constructor.trainable_mean_keys = [GOAL]

    def first_shot(self) -> Array:
        """As without a prior, but the second is the prior's optimum."""
        return self.recommend()["anywhere"] if len(self.points) == 1 else super().first_shot()

    def ask(self) -> Array:
        if self.points:
            expected = self._mean.log_cutoff(torch.as_tensor(np.array(self.points))[:, self._order])
            self._mean.centre = expected.mean().item()
            self._mean.offset.data.fill_(float(np.mean(self.values)))
        return super().ask()

    def posterior_mean(self, points: torch.Tensor) -> torch.Tensor:
        mean = super().posterior_mean(points)
        return self._mean.log_cutoff(points[:, self._order]) if mean is None else mean
