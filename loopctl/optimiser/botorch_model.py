"""The corrected model as an ordinary BoTorch model."""

import copy
from typing import Any, Self

import numpy as np
import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior
from botorch.sampling import MCSampler
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from torch import Tensor

from loopctl.optimiser.candidates import Knowledge
from loopctl.optimiser.differences import differentiable
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.space import Floats
from surrogate.errors import InputError

_STEP = 1e-3  # of a range
_JITTER = 1e-9


class CorrectedModel(Model):
    """The prior, corrected by the shots. Get one from `Optimiser.model()`.

    Inputs are `[..., q, d]` in the user's units and the order of `inputs`: knobs, then context.
    Outputs are in the order of `outputs`, each on its own scale: the natural log where
    `log_outputs` says so. They are independent of each other.
    """

    def __init__(self, scene: Scene, knowledge: Knowledge, shots: tuple[Tensor, ...] = ()) -> None:
        super().__init__()
        self._scene, self._knowledge = scene, knowledge
        self._shots = shots  # inputs, values and noise variances that were added since
        self.inputs = scene.space.names
        logs = {name for name, knob in scene.setup.problem.knobs.items() if knob.log}
        self.log_inputs = tuple(name in logs for name in self.inputs)
        self.outputs = tuple(scene.setup.responses)
        self.log_outputs = tuple(response.log for response in scene.setup.responses.values())

    @classmethod
    def snapshot(cls, scene: Scene, knowledge: Knowledge) -> Self:
        """A model that later shots leave as it is."""
        return cls(scene, copy.deepcopy(knowledge))

    @property
    def bounds(self) -> Tensor:
        """`[2, d]`, as `optimize_acqf` takes them."""
        return torch.tensor(np.array([self._scene.space.low, self._scene.space.high]))

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    @property
    def batch_shape(self) -> torch.Size:
        return self._shots[1].shape[:-2] if self._shots else torch.Size()

    def _features(self, X: Tensor) -> list[Tensor]:
        """By output: rows `[..., q, f]`, places `[..., q, c]`, noise `[..., q, 1]`."""
        space, models = self._scene.space, self._knowledge.models
        if X.shape[-1] != space.size:
            raise InputError(f"The model takes {space.size} columns: {', '.join(self.inputs)}.")
        sizes: list[int] = []

        def evaluate(points: Floats) -> Floats:
            linear_rows = self._knowledge.linear_rows(self._scene, points)
            parts = []
            for name in self.outputs:
                model, places = models[name], models[name].places(points)
                parts += [
                    model.rows(linear_rows[name], places),
                    places,
                    model.noise(points)[:, None],
                ]
            sizes[:] = [part.shape[1] for part in parts]
            return np.concatenate(parts, 1)

        flat = X.reshape(-1, space.size)
        points = differentiable(space.to_points, flat, space.ordered, space.smallest_changes)
        features = differentiable(evaluate, points, space.ordered, np.full(space.size, _STEP))
        return list(features.reshape(*X.shape[:-1], -1).split(sizes, -1))

    def _joint(self, X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Mean `[..., k, q]`, covariance `[..., k, q, q]` and noise `[..., k, q]`, as planned."""
        features = self._features(X)
        means, covariances, noises = [], [], []
        for index, name in enumerate(self.outputs):
            model = self._knowledge.models[name]
            rows, places, noise = features[3 * index : 3 * index + 3]
            squares = (places[..., None, :] - places[..., None, :, :]).square().sum(-1)
            kernel = model.amplitude**2 * torch.exp(-0.5 * squares)
            residual = rows[..., model.structure.size :]
            covariance = rows @ torch.from_numpy(model.covariance) @ rows.mT
            covariance = covariance + kernel - residual @ residual.mT
            scale = model.hyper.scale
            means.append(model.hyper.centre + scale * (rows @ torch.from_numpy(model.mean)))
            covariances.append(scale**2 * (covariance + _JITTER * torch.eye(X.shape[-2])))
            noises.append(scale**2 * noise[..., 0])
        return torch.stack(means, -2), torch.stack(covariances, -3), torch.stack(noises, -2)

    def _conditioned(self, X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`_joint`, given also the shots of `condition_on_observations`."""
        if not self._shots:
            return self._joint(X)
        inputs, values, given_noise = self._shots
        q, batch = X.shape[-2], torch.broadcast_shapes(X.shape[:-2], inputs.shape[:-2])
        both = torch.cat([X.expand(*batch, -1, -1), inputs.expand(*batch, -1, -1)], -2)
        mean, covariance, noise = self._joint(both)
        shot_noise = torch.where(given_noise.mT.isnan(), noise[..., q:], given_noise.mT)
        among_shots = covariance[..., q:, q:] + torch.diag_embed(shot_noise)
        gain = torch.linalg.solve(among_shots, covariance[..., q:, :q]).mT
        mean = mean[..., :q] + (gain @ (values.mT - mean[..., q:])[..., None])[..., 0]
        covariance = covariance[..., :q, :q] - gain @ covariance[..., q:, :q]
        return mean, covariance.expand(*mean.shape, q), noise[..., :q].expand_as(mean)

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """The joint Gaussian at `[..., q, d]` settings. It has gradients."""
        mean, covariance, noise = self._conditioned(X.double())
        if isinstance(observation_noise, Tensor):
            covariance = covariance + torch.diag_embed(observation_noise.mT.expand_as(noise))
        elif observation_noise:
            covariance = covariance + torch.diag_embed(noise)
        normals = [
            MultivariateNormal(
                mean[..., index, :].to(X), DenseLinearOperator(covariance[..., index, :, :].to(X))
            )
            for index in output_indices or range(self.num_outputs)
        ]
        posterior = GPyTorchPosterior(
            normals[0]
            if len(normals) == 1
            else MultitaskMultivariateNormal.from_independent_mvns(normals)
        )
        return posterior_transform(posterior=posterior, X=X) if posterior_transform else posterior

    def fantasize(
        self, X: Tensor, sampler: MCSampler, observation_noise: Tensor | None = None, **_: Any
    ) -> Self:
        """A batch of models, each conditioned on one draw of the results at `X`."""
        noise = True if observation_noise is None else observation_noise
        draws = sampler(self.posterior(X, observation_noise=noise))
        return self.condition_on_observations(X, draws, observation_noise)

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **_: Any
    ) -> Self:
        """A new model that also knows `Y` `[..., n, k]`, on the outputs' scales, at `X`.

        `noise` holds variances. Without it, the learnt noise is used.
        """
        variances = torch.full_like(Y, torch.nan) if noise is None else noise.expand_as(Y)
        shots = [X.double(), Y.double(), variances.double()]
        for index, old in enumerate(self._shots):
            batch = torch.broadcast_shapes(old.shape[:-2], shots[index].shape[:-2])
            shots[index] = torch.cat(
                [old.expand(*batch, -1, -1), shots[index].expand(*batch, -1, -1)], -2
            )
        return type(self)(self._scene, self._knowledge, tuple(shots))
