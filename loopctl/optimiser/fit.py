"""Fits an outcome's hyperparameters, with a GPyTorch kernel."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from gpytorch.kernels import RBFKernel
from scipy import optimize
from torch import Tensor

from loopctl.optimiser.hyper import (
    Expectation,
    Structure,
    as_of_now,
    blur_covariance,
    pool_noise,
    shot_noise,
    travel_rows,
    weight_prior,
)
from loopctl.optimiser.model import OutcomeModel, Weighed
from loopctl.optimiser.pools import Pools
from loopctl.optimiser.space import Floats

_ITERATIONS = 14
_DRIFT_NEEDS_SHOTS = 80
_DRIFT_NEEDS_EVIDENCE = 2.5  # in the log posterior
_TAIL_FREEDOM = 4.0  # of the Student-t priors on the hyperparameters
_SAME_SETTING = 1e-3  # squared distance within which a pool's scatter is noise alone


class Evidence:
    """The negative log posterior of the hyperparameters, by the exact Gaussian process."""

    def __init__(
        self,
        model: OutcomeModel,
        terms: dict[str, Floats],
        pools: Pools,
        linear_rows: Floats,
        weighed: Weighed,
        now: int,
    ) -> None:
        def tensor(values: Floats) -> Tensor:
            return torch.tensor(values, dtype=torch.float64)

        space, hyper = model.structure.space, model.hyper
        self._kernel = RBFKernel().double().requires_grad_(False)
        self._kernel.lengthscale = 1.0
        self._coordinates, self._owners = tensor(space.coordinates(pools.points)), space.owners
        self._terms = {name: tensor(term) for name, term in terms.items()}
        self._linear = tensor(linear_rows)
        self._noise_rows = tensor(model.structure.noise_rows(pools.points))
        self._value, self._extra_noise = map(tensor, weighed)
        self._count, self._width = tensor(pools.count), tensor(pools.width)
        age = (now - pools.clock) / hyper.drift_span
        self._travelled = tensor(travel_rows(age))
        self._shared_age = tensor(np.minimum.outer(age, age))
        earlier = linear_rows * pools.earlier[:, None]
        self._fixed = tensor(
            (earlier * terms["between"]) @ earlier.T + blur_covariance(pools.width)
        )
        repeats = (pools.width < _SAME_SETTING) & (pools.side == 0) & (pools.count > 1.5)
        self._repeats = tensor(repeats * (pools.count - 1))
        self._scatter = tensor(repeats * pools.scatter / hyper.scale**2)

    def __call__(self, values: dict[str, Tensor], drifts: bool) -> tuple[float, Tensor]:
        """The value, and a stand-in with the same gradient that spares autograd the Cholesky."""
        weights = weight_prior(values, self._terms)
        places = self._coordinates
        if drifts:
            places = as_of_now(values, places, self._travelled)
        places = places * torch.exp(-values["log_length"])[self._owners]
        covariance = torch.exp(2 * values["log_amplitude"]) * self._kernel.forward(places, places)
        covariance = covariance + (self._linear * weights.variance) @ self._linear.T
        if drifts:
            wander = (self._linear * weights.drift) @ self._linear.T
            covariance = covariance + self._shared_age * wander
        noise = shot_noise(values, self._noise_rows)
        diagonal = pool_noise(values, noise, self._count, self._width)
        residual = self._value - self._linear @ weights.mean
        within = 0.5 * (self._repeats @ noise.log() + (self._scatter / noise).sum())
        with torch.no_grad():
            total = covariance + self._fixed + torch.diag(diagonal + self._extra_noise)
            factor = torch.linalg.cholesky(total)
            precision = torch.cholesky_inverse(factor)
            pull = precision @ residual
            value = 0.5 * pull @ residual + factor.diagonal().log().sum() + within
            slope = 0.5 * (precision - torch.outer(pull, pull))
        stand_in = (slope * covariance).sum() + slope.diagonal() @ diagonal + pull @ residual
        return float(value), stand_in + within


def fit(
    evidence: Evidence,
    structure: Structure,
    shots: float,
    may_drift: bool,
    starts: Sequence[dict[str, Floats]],
    swept: Collection[int] = (),
) -> dict[str, tuple[float, ...]]:
    """The most probable hyperparameters that any start leads to. The last plan's come first."""
    cost, values = _descend(evidence, structure.expectations(shots, drifts=False), starts)
    if may_drift and shots >= _DRIFT_NEEDS_SHOTS:
        drifted = starts[0]["drift"].any() or starts[0]["travel"].any()
        starts = [starts[0], values][: len(starts)] if drifted else [values]
        drifting = _descend(evidence, structure.expectations(shots, True, swept), starts)
        # A search moves as time passes, so some drift always fits a little better than none.
        if drifting[0] < cost - _DRIFT_NEEDS_EVIDENCE:
            values = drifting[1]
    return {name: tuple(value.tolist()) for name, value in values.items()}


def _descend(
    evidence: Evidence, expectations: dict[str, Expectation], starts: Sequence[dict[str, Floats]]
) -> tuple[float, dict[str, Floats]]:
    """The lowest negative log posterior that is reached, and where."""
    centre, width, low, high = map(np.concatenate, zip(*expectations.values(), strict=True))
    sizes = [len(expectation.centre) for expectation in expectations.values()]
    drifts = bool(expectations["drift"].high.any())
    iterations = _ITERATIONS * (1 + drifts)
    # The search runs in units of the priors' widths, which conditions it well.
    origin, unit = torch.from_numpy(centre), torch.from_numpy(width)
    bounds = optimize.Bounds((low - centre) / width, (high - centre) / width)

    def cost_and_slope(place: Floats) -> tuple[float, Floats]:
        position = torch.tensor(place, requires_grad=True)
        parts = (origin + unit * position).split(sizes)
        value, stand_in = evidence(dict(zip(expectations, parts, strict=True)), drifts)
        penalty = (_TAIL_FREEDOM + 1) / 2 * torch.log1p(position**2 / _TAIL_FREEDOM).sum()
        (slope,) = torch.autograd.grad(stand_in + penalty, position)
        return value + penalty.item(), slope.numpy()

    found = []
    for start in starts:
        # At zero drift the gradient vanishes, so a start there would never find any.
        start = start | {"drift": np.maximum(start["drift"], 0.5 * expectations["drift"].width)}
        first = (np.concatenate([start[name] for name in expectations]) - centre) / width
        # BoTorch's wrapper of this call lists every loaded library first, which costs a fifth.
        result = optimize.minimize(
            cost_and_slope,
            np.clip(first, bounds.lb, bounds.ub),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxiter": iterations, "maxfun": iterations + 5, "ftol": 1e-5, "gtol": 0.02},
        )
        found.append((float(result.fun), centre + width * result.x))
    cost, best = min(found, key=lambda each: each[0])
    return cost, dict(zip(expectations, np.split(best, np.cumsum(sizes)[:-1]), strict=True))
