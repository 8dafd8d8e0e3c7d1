"""Ax's Client with its default strategy. A value with no standard error has its noise inferred."""

import logging

import numpy as np
import torch
from ax.adapter.torch import TorchAdapter
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.utils.common.logger import set_ax_logger_levels

from adapters.laser.truth import Array
from benchmarks.shots.tasks import GOAL, Reading, Task
from benchmarks.shots.tools.peer import Peer


class AxClient(Peer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        set_ax_logger_levels(logging.ERROR)
        # Client(random_seed=...) would reuse one set of random starts for every proposal.
        self._client = Client()
        self._client.configure_experiment(
            [RangeParameterConfig(name, (0.0, 1.0), "float") for name in self.names]
        )
        self._client.configure_optimization(objective=GOAL)
        self._client.configure_generation_strategy(initialization_random_seed=task.seed)
        self._trial: int | None = None

    def ask(self) -> Array:
        ((self._trial, parameters),) = self._client.get_next_trials(max_trials=1).items()
        return np.array([parameters[name] for name in self.names])

    def tell(self, point: Array, reading: Reading) -> None:
        super().tell(point, reading)
        trial = self._trial
        if trial is None:
            trial = self._client.attach_trial(dict(zip(self.names, point.tolist(), strict=True)))
        self._client.complete_trial(trial, raw_data={GOAL: self.values[-1]})

    def posterior_mean(self, points: torch.Tensor) -> torch.Tensor | None:
        adapter = self._client._generation_strategy.adapter
        if not isinstance(adapter, TorchAdapter):
            return None
        order = [self.names.index(name) for name in adapter.parameters]
        mean: torch.Tensor = adapter.generator.surrogate.model.posterior(points[:, order]).mean
        return mean[:, 0]
