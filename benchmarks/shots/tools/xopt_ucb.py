"""Xopt's upper confidence bound, with the noise inferred.

Its expected improvement measures against the luckiest shot, which suits noisy data less.
"""

import numpy as np
import pandas as pd
import torch
from xopt import VOCS
from xopt.generators.bayesian import UpperConfidenceBoundGenerator
from xopt.generators.bayesian.models.standard import StandardModelConstructor

from adapters.laser.truth import Array
from benchmarks.shots.tasks import GOAL, Task
from benchmarks.shots.tools.peer import Peer


class XoptUcb(Peer):
    first_shots = 5

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.generator = UpperConfidenceBoundGenerator(
            vocs=VOCS(
                variables={name: [0.0, 1.0] for name in self.names}, objectives={GOAL: "MAXIMIZE"}
            ),
            gp_constructor=StandardModelConstructor(use_low_noise_prior=False),
        )
        # Its limit is on wall time, so a busy machine would get worse proposals.
        self.generator.numerical_optimizer.max_time = None
        self._added = 0

    def ask(self) -> Array:
        if len(self.points) < self.first_shots:
            return self.first_shot()
        new = pd.DataFrame(self.points[self._added :], columns=self.names)
        self.generator.add_data(new.assign(**{GOAL: self.values[self._added :]}))
        self._added = len(self.points)
        (candidate,) = self.generator.generate(1)
        return np.array([candidate[name] for name in self.names])

    def posterior_mean(self, points: torch.Tensor) -> torch.Tensor | None:
        if self.generator.model is None:
            return None
        order = [self.names.index(name) for name in self.generator.model_input_names]
        mean: torch.Tensor = self.generator.model.models[0].posterior(points[:, order]).mean
        return mean[:, 0]
