"""Xopt with the ensemble as its prior mean, plus a fitted offset for the hidden energy scale."""

from typing import Any

import numpy as np
import torch

from adapters.laser.truth import Array
from adapters.laser.virtual import DENSITY_NC, FOCAL_SPOT_UM, SHORTEST_FS
from benchmarks.shots.tasks import GOAL, Task, prior_model
from benchmarks.shots.tools.xopt_ucb import XoptUcb
from surrogate import optics
from surrogate.ensemble import Ensemble


class EnsembleMean(torch.nn.Module):
    """The log cutoff at points [..., knobs], whose columns are in the order `names`."""

    def __init__(self, task: Task, names: list[str]) -> None:
        super().__init__()
        self.offset = torch.nn.Parameter(torch.zeros((), dtype=torch.double))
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
        return self.log_cutoff(points) + self.offset


class XoptPrior(XoptUcb):
    first_shots = 2

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._mean = EnsembleMean(task, self.generator.model_input_names)
        self._order = [self.names.index(name) for name in self.generator.model_input_names]
        self.generator.gp_constructor.mean_modules = {GOAL: self._mean}
        self.generator.gp_constructor.trainable_mean_keys = [GOAL]

    def first_shot(self) -> Array:
        """The centre, then the prior's optimum."""
        return self.recommend()["anywhere"] if self.points else super().first_shot()

    def ask(self) -> Array:
        if self.points:
            expected = self._mean.log_cutoff(torch.as_tensor(np.array(self.points))[:, self._order])
            self._mean.offset.data.fill_(np.mean(self.values) - expected.mean().item())
        return super().ask()

    def posterior_mean(self, points: torch.Tensor) -> torch.Tensor:
        mean = super().posterior_mean(points)
        return self._mean.log_cutoff(points[:, self._order]) if mean is None else mean
