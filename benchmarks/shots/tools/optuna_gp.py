"""Optuna's GP sampler with its defaults, which infer the noise."""

import numpy as np
import optuna
import torch

from adapters.laser.truth import Array
from benchmarks.shots.tasks import Reading, Task
from benchmarks.shots.tools.peer import Peer


class OptunaGp(Peer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = dict.fromkeys(self.names, optuna.distributions.FloatDistribution(0, 1))
        self._sampler = optuna.samplers.GPSampler(seed=task.seed)
        self._study = optuna.create_study(direction="maximize", sampler=self._sampler)
        self._trial: optuna.Trial | None = None

    def ask(self) -> Array:
        if len(self.points) < 10:  # the sampler's own number of start-up trials
            return self.first_shot()
        self._trial = self._study.ask(self._space)
        return np.array([self._trial.params[name] for name in self.names])

    def tell(self, point: Array, reading: Reading) -> None:
        super().tell(point, reading)
        if self._trial is None:
            params = dict(zip(self.names, point.tolist(), strict=True))
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=params, distributions=self._space, value=self.values[-1]
                )
            )
        else:
            self._study.tell(self._trial, self.values[-1])

    def posterior_mean(self, points: torch.Tensor) -> torch.Tensor | None:
        # Optuna itself offers only the luckiest trial, so its sampler's model is read instead.
        if self._sampler._gprs_cache_list is None:
            return None
        by_name = np.argsort(self.names).tolist()
        mean: torch.Tensor = self._sampler._gprs_cache_list[0].posterior(points[:, by_name])[0]
        return mean
