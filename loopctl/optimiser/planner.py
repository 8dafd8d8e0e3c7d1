"""The slow half of the loop: fit the models, align the prior, and climb to the peaks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from loopctl.optimiser.acquisition import find_peaks
from loopctl.optimiser.fit import Evidence, fit
from loopctl.optimiser.history import SUCCESS
from loopctl.optimiser.hyper import Hyper
from loopctl.optimiser.model import OutcomeModel
from loopctl.optimiser.plan import Plan, PlanRequest, Pooled, Recipe, learn, new_model
from loopctl.optimiser.pools import Pools
from loopctl.optimiser.prior import Alignment
from loopctl.optimiser.scene import Scene
from loopctl.optimiser.start import blank_recipe, choose_units, sample_points

_COLD_ROUNDS = 3
_FRESH_START_EVERY = 1.8  # as the results grow by this factor, a fit also starts from scratch
_ROUGH_START = 3.0  # that start's lengthscales are this much shorter than expected
_ROUGH_NEEDS_POOLS = 30
_LARGEST_STEP, _LARGEST_SHIFT = 0.08, 0.5  # of a knob's range
_LEAST_TRUST = 0.3
_SWEEP_CORRELATION, _SWEEP_NEEDS_POOLS = 0.97, 8
_FAILURES_FOLLOW_KNOBS = 0.12  # the amplitude below which failures are plain bad luck


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def _one_thread() -> Iterator[None]:
    """Matrices this small lose time to threads, and the shot loop needs the other cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


def make_plan(scene: Scene, request: PlanRequest) -> Plan:
    """A new plan. Its cost is bounded, however many results there are."""
    with _one_thread():
        pooled = request.pooled(scene)
        recipe = _refit(scene, request, pooled)
        knowledge = learn(scene, recipe, pooled)
        if scene.setup.choices is None:
            draft = Plan(scene, recipe, pooled, knowledge, share=0.4)
            if draft.candidates.verdicts.open.any():
                recipe.peaks = tuple(map(tuple, find_peaks(scene, draft).tolist()))
        return Plan(scene, recipe, pooled, knowledge)


def _refit(scene: Scene, request: PlanRequest, pooled: Pooled) -> Recipe:
    previous, now = request.previous, request.covered
    before = previous.covered if previous else 0
    if previous and previous.model_hash == scene.model_hash:
        update = {"covered": now, "caught_up": (), "context": tuple(request.context.tolist())}
        recipe = previous.model_copy(update=update, deep=True)
    else:
        recipe, before = blank_recipe(scene, request), 0
    recipe.peaks, recipe.reads_jitter = previous.peaks if previous else (), request.reads_jitter
    cold = now > 1.5 * before + 4
    stages = np.floor(np.log([before + 1, now + 1]) / np.log(_FRESH_START_EVERY))
    for round_number in range(_COLD_ROUNDS if cold else 1):
        _find_energy_scale(scene, pooled, recipe.alignment)
        models = [
            _fit_outcome(
                scene,
                recipe,
                name,
                pooled.coarse[name],
                fresh_start=bool(stages[1] > stages[0]) and round_number == int(cold) and now > 1,
                # Until the noise is known, nothing can be called an outlier.
                outliers=round_number > 0 or not cold,
            )
            for name in scene.setup.responses
            if len(pooled.coarse[name])
        ]
        if lead := next((model for model in models if model.structure.layout), None):
            _shift_prior(lead, recipe.alignment)
    recipe.hypers.pop(SUCCESS, None)
    if (pooled.coarse[SUCCESS].value < 1).any():
        success = _fit_outcome(scene, recipe, SUCCESS, pooled.coarse[SUCCESS], False, False)
        if success.amplitude < _FAILURES_FOLLOW_KNOBS:
            del recipe.hypers[SUCCESS]
    return recipe


def _fit_outcome(
    scene: Scene, recipe: Recipe, name: str, pools: Pools, fresh_start: bool, outliers: bool
) -> OutcomeModel:
    """Put new hyperparameters into the recipe, and return the model that they give."""
    alignment, now, structure = recipe.alignment, recipe.covered, scene.structure(name)
    prior_rows = scene.prior_rows(pools.points, alignment)[name] if structure.layout else None
    hyper = choose_units(scene, name, pools, prior_rows, alignment)
    hyper.drift_span = float(max(now, 1))
    fresh = Hyper(values=structure.expected_values())
    hyper.values = recipe.hypers.get(name, fresh).values
    # From a smooth start, a narrow peak looks like noise and stays so.
    scratch = fresh.arrays()
    if len(pools) >= _ROUGH_NEEDS_POOLS:
        scratch["log_length"] -= np.log(_ROUGH_START)
    linear_rows = structure.linear_rows(hyper, pools.points, prior_rows)
    model = new_model(scene, name, hyper, alignment)
    weighed = model.condition_on_pools(pools, linear_rows, now, outliers=outliers)
    terms = structure.weight_terms(alignment, scene.setup.without)
    hyper.values = fit(
        Evidence(model, terms, pools, linear_rows, weighed, now),
        structure,
        pools.count.sum(),
        scene.setup.problem.machine.drift and name != SUCCESS,
        [hyper.arrays(), *[scratch] * fresh_start],
        _swept_knobs(pools),
    )
    recipe.hypers[name] = hyper
    model = new_model(scene, name, hyper, alignment)
    if structure.layout:
        model.condition_on_pools(pools, linear_rows, now)
    return model


def _swept_knobs(pools: Pools) -> list[int]:
    """Those that moved in step with time. Their effect cannot be told from drift along them."""
    if len(pools) < _SWEEP_NEEDS_POOLS:
        return []
    places, clock = pools.points - pools.points.mean(0), pools.clock - pools.clock.mean()
    full = np.linalg.norm(places, axis=0) * np.linalg.norm(clock)
    return np.flatnonzero(np.abs(clock @ places) > _SWEEP_CORRELATION * full + 1e-9).tolist()


def _shift_prior(model: OutcomeModel, alignment: Alignment) -> None:
    """A Gauss-Newton step: read the prior where its slopes' weights say the machine really is."""
    assert model.structure.layout
    trust = model.mean[model.structure.trust]
    shift = np.zeros(len(alignment.shift))
    if trust > _LEAST_TRUST:
        shift[:] = alignment.shift
        step = model.mean[model.structure.slopes] / trust
        shift[list(model.structure.layout.slopes)] += np.clip(step, -_LARGEST_STEP, _LARGEST_STEP)
    alignment.shift = tuple(np.clip(shift, -_LARGEST_SHIFT, _LARGEST_SHIFT).tolist())


def _find_energy_scale(scene: Scene, pooled: Pooled, alignment: Alignment) -> None:
    """Measured cutoffs against the model's, which no amplitude can confuse."""
    if not scene.prior or not scene.setup.cutoff:
        return
    pools = pooled.coarse[scene.setup.cutoff.name]
    # Bounds count only when there is nothing better.
    used = pools.side == 0 if (pools.side == 0).any() else np.ones(len(pools), bool)
    expected = scene.prior.log_cutoffs(pools.points[used], alignment) if used.any() else None
    if expected is not None:
        ratios, weights = pools.value[used] - expected, pools.count[used]
        median = np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf")
        alignment.log_energy_scale = float(median)
    alignment.count_floors = scene.prior.count_floors(sample_points(scene), alignment)
