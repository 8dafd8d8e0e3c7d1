"""Fitting and calibrating the scalar branches."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from surrogate.arrays import Floats, under_prefix, with_prefix
from surrogate.calibration import HeldOut, calibrate, sparsest_density
from surrogate.descent import Descent
from surrogate.examples import CALIBRATION, TRAIN, Examples, setting_groups
from surrogate.features import CUTOFF, FLUX, InputMap, standardisation, standardise
from surrogate.fitting import MEMBERS, Effort, batches, focal_weights, robust_likelihood
from surrogate.networks import new_stack, run_stack
from surrogate.repeats import Repeats
from surrogate.scalars import mean_and_variance, split_heads
from surrogate.scale import Scale
from surrogate.spectra import FLUX_THRESHOLD_MEV
from surrogate.support import Support, new_support

HIDDEN = (48, 48, 48)
FOLDS, MEMBERS_PER_FOLD = 4, 4
MAX_HELD_OUT_ROWS = 4000
RATE, BATCH = 0.02, 256
DECAY = 30.0  # over the number of rows: a fixed prior on the weights counts for less as rows grow
_SETTINGS_TO_SPARE = 1000  # with more, each member keeps a quarter for its noise head
_FITTED_ROW_WEIGHT = 0.1  # what a row counts for with the noise head, if the mean has learned it


@dataclass(frozen=True)
class _Rehearsal:
    """Members that train without some rows, to show what unseen settings are like."""

    members: slice
    trained: NDArray[np.bool_]
    held: NDArray[np.intp]


def _folds(x: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    """A fold for each row, shared by the repeats of one setting."""
    groups = setting_groups(x)
    return np.asarray(rng.permutation(groups.max() + 1)[groups] % FOLDS)


def _plan_rehearsals(examples: Examples, rng: np.random.Generator) -> list[_Rehearsal]:
    """With enough calibration rows the ensemble itself rehearses; else extra members, by folds."""
    trained, calibration = examples.split == TRAIN, np.flatnonzero(examples.split == CALIBRATION)
    if len(calibration):
        return [_Rehearsal(slice(0, MEMBERS), trained, calibration[:MAX_HELD_OUT_ROWS])]
    fold = _folds(examples.x, rng)
    first = MEMBERS + MEMBERS_PER_FOLD * np.arange(FOLDS + 1)
    return [
        _Rehearsal(
            slice(first[i], first[i + 1]),
            fold != i,
            rng.permutation(np.flatnonzero(fold == i))[: MAX_HELD_OUT_ROWS // FOLDS],
        )
        for i in range(FOLDS)
    ]


def _spared_likelihood(residual: Tensor, log_noise: Tensor, spared: Tensor) -> Tensor:
    """The same, but the mean does not learn from spared rows, and the noise learns mostly there.

    A mean follows its own rows most closely where they are sparse and wild, as in the transparent
    regime, and a noise head that sees only those residuals is too sure there.
    """
    for_mean = robust_likelihood(residual, log_noise.detach())
    for_noise = robust_likelihood(residual.detach(), log_noise)
    return (1 - spared) * for_mean + (spared + _FITTED_ROW_WEIGHT) * for_noise


def _spared_rows(x: Floats, members: int, outcomes: int, rng: np.random.Generator) -> Floats:
    """`[members * outcomes, n]`, 1 where a network's mean must not learn from the row."""
    quarter = np.arange(members).repeat(outcomes)[:, None] % FOLDS
    return np.asarray(_folds(x, rng) == quarter, np.float32)


def _starting_networks(
    count: int, outcomes: int, width: int, start: Mapping[str, Floats], rng: np.random.Generator
) -> dict[str, Floats]:
    networks = new_stack(count * outcomes, (width, *HIDDEN, 2), rng)
    networks[f"bias{len(HIDDEN)}"][..., 1] = -1.0
    for name, trained in under_prefix("networks", start).items():
        networks[name][: len(trained)] = trained  # a fold's members must not have seen its rows
    return networks


class _Fit:
    """The standardised data of one fit, and what held-out rows say about its networks."""

    def __init__(
        self,
        x: Floats,
        features: Floats,
        target: Floats,
        floor: Floats,
        rehearsals: list[_Rehearsal],
    ) -> None:
        self.features, self.target, self.floor = features, target, floor
        self.rehearsals = rehearsals
        self.held = np.concatenate([rehearsal.held for rehearsal in rehearsals])
        self.outcomes = target.shape[1]
        self.repeats = Repeats.among(x, target)

    def ask(
        self, networks: Mapping[str, Floats], members: slice, rows: NDArray[np.intp]
    ) -> tuple[Floats, Floats, Floats]:
        """Some members' mean, disagreement and log noise at some rows, each `[n, k]`."""
        own = slice(members.start * self.outcomes, members.stop * self.outcomes)
        stack = {name: array[own] for name, array in networks.items()}
        means, noise = split_heads(run_stack(stack, self.features[rows]), self.outcomes)
        mean, disagreement = mean_and_variance(means)
        return np.maximum(mean, self.floor), disagreement, noise.mean(0)

    def rehearse(self, networks: Mapping[str, Floats]) -> tuple[Floats, Floats, Floats]:
        """The mean, disagreement and log noise of the held-out rows, each `[n, k]`."""
        parts = [self.ask(networks, each.members, each.held) for each in self.rehearsals]
        mean, disagreement, log_noise = map(np.concatenate, zip(*parts, strict=True))
        return mean, disagreement, log_noise

    def descend(
        self,
        networks: dict[str, Floats],
        chances: Floats,
        spared: Floats | None,
        steps: int,
        first_kept: int,
        effort: Effort,
    ) -> dict[str, Floats]:
        """Train, and keep for each outcome the step that suited the held-out rows best."""
        rows = int(self.rehearsals[0].trained.sum())
        features = torch.tensor(self.features, device=effort.device)
        target = torch.tensor(np.nan_to_num(self.target), device=effort.device).float()
        outcome = torch.arange(len(chances), device=effort.device)[:, None] % self.outcomes
        floor = torch.tensor(self.floor, device=effort.device).float()[outcome] + 1e-5
        is_spared = None if spared is None else torch.tensor(spared, device=effort.device)
        draw = batches(chances, int(np.clip(rows // 2, 48, BATCH)), effort)

        def loss(weights: dict[str, Tensor]) -> Tensor:
            drawn = draw()
            mean, log_noise = run_stack(weights, features[drawn]).unbind(2)
            truth = target[drawn, outcome]
            # Below detection, any lower value is right. A slight pull keeps the members together.
            leniency = torch.where((truth <= floor) & (mean < floor), 0.1, 1.0)
            residual = (truth - mean) * leniency
            if is_spared is None:
                return robust_likelihood(residual, log_noise).mean(1).sum()
            return _spared_likelihood(residual, log_noise, is_spared.gather(1, drawn)).mean(1).sum()

        descent = Descent(networks, effort.device)
        checks = set(np.geomspace(first_kept, steps, 16).round().astype(int))
        lowest = np.full(self.outcomes, np.inf)
        for step in descent.run(loss, steps, RATE, min(DECAY / rows, 0.25)):
            effort.report("Scalar branches", step, steps)
            if step in checks:
                now = descent.arrays()
                error = np.abs(self.target[self.held] - self.rehearse(now)[0])
                error = np.nansum(self.repeats.weight[self.held] * error, 0)
                # Later steps win near ties: they are the less noisy.
                better = np.resize(error < 1.02 * lowest, len(chances))
                lowest = np.fmin(lowest, error)
                for name, array in now.items():
                    networks[name][better] = array[better]
        return networks


def fit_scalars(
    examples: Examples,
    input_map: InputMap,
    scales: Mapping[str, Scale],
    rejected_share: float,
    effort: Effort,
    start: Mapping[str, Floats],
) -> tuple[dict[str, Floats], Floats]:
    """The arrays of `ScalarBranches`, and `[n, k]` predictions: NaN but for held-out rows.

    `start` holds the arrays of a model to go on from, or is empty.
    """
    trained = examples.split == TRAIN
    own = [scales[name] for name in examples.outputs]
    y = np.stack(
        [scale.forward(column) for scale, column in zip(own, examples.y.T, strict=True)], 1
    )
    expanded = input_map.expand(examples.x)
    standard = under_prefix("features", start) or standardisation(expanded[trained])
    outcomes = under_prefix("outcomes", start) or {
        "mean": np.nanmean(y[trained], 0),
        "sd": np.nanstd(y[trained], 0),
    }
    outcomes["floor"] = np.array([np.log(s.floor) if s.log and s.floor else -np.inf for s in own])
    rehearsals = _plan_rehearsals(examples, effort.rng)
    fit = _Fit(
        examples.x,
        standardise(expanded, standard).astype(np.float32),
        (y - outcomes["mean"]) / outcomes["sd"],
        (outcomes["floor"] - outcomes["mean"]) / outcomes["sd"],
        rehearsals,
    )

    count = rehearsals[-1].members.stop
    # Members weigh the rows differently, so that they disagree where noise leaves room to.
    chances = effort.rng.gamma(4.0, size=(count, len(own), len(y))) * np.isfinite(y).T * trained
    chances *= fit.repeats.weight.T
    for rehearsal in rehearsals:
        chances[rehearsal.members] *= rehearsal.trained
    if CUTOFF in examples.outputs:
        cutoff = examples.outputs.index(CUTOFF)
        chances[:, cutoff] *= focal_weights(y[:, cutoff])
    networks = _starting_networks(count, len(own), expanded.shape[1], start, effort.rng)
    steps = effort.steps(trained.sum() / 2, 300, 2000)
    # Old held-out rows would favour stopping a warm start before it has learned the new runs.
    first_kept = steps if start else 10
    # Every member of a warm start must learn the few new runs, or the gate stays shut at them.
    can_spare = not start and setting_groups(examples.x[trained]).max() >= _SETTINGS_TO_SPARE
    spared = _spared_rows(examples.x, count, len(own), effort.rng) if can_spare else None
    networks = fit.descend(networks, chances.reshape(-1, len(y)), spared, steps, first_kept, effort)

    unit = input_map.to_unit(examples.x)
    mean, disagreement, log_noise = fit.rehearse(networks)
    truth = fit.target[fit.held]
    uninformative = np.isnan(truth) | (np.maximum(truth, mean) <= fit.floor + 1e-5)
    log_density, sparsest, novelty = _rehearse_support(unit, rehearsals, rejected_share, effort.rng)
    held = HeldOut(np.nan_to_num(truth - mean), disagreement, log_noise, uninformative, log_density)
    final = {name: array[: MEMBERS * len(own)].copy() for name, array in networks.items()}
    at_repeats = fit.ask(networks, slice(0, MEMBERS), fit.repeats.rows)[0]
    arrays = (
        with_prefix("features", standard)
        | with_prefix("outcomes", outcomes)
        | with_prefix("flux_rule", _flux_rule(examples, scales, fit.floor))
        | with_prefix("networks", final)
        | with_prefix("bumps", fit.repeats.bumps(unit, at_repeats))
        | with_prefix("support", new_support(unit[trained], effort.rng) | {"sparsest": sparsest})
        | with_prefix("calibration", calibrate(held, novelty, rejected_share))
    )
    predicted = np.full(y.shape, np.nan)
    predicted[fit.held] = outcomes["mean"] + outcomes["sd"] * mean
    return arrays, predicted


def _flux_rule(examples: Examples, scales: Mapping[str, Scale], floor: Floats) -> dict[str, Floats]:
    """What ties flux to cutoff, if the rows show that it counts only protons over the threshold."""
    columns = dict(zip(examples.outputs, examples.y.T, strict=True))
    if not (CUTOFF in columns and FLUX in columns and scales[CUTOFF].log and scales[FLUX].floor):
        return {}
    short = columns[FLUX][columns[CUTOFF] < FLUX_THRESHOLD_MEV]
    if not len(short) or (short > 0).any():
        return {}
    names = np.array(examples.outputs)
    no_flux = floor[names == FLUX] - 0.01
    return {
        "is_cutoff": 1.0 * (names == CUTOFF),
        "is_flux": 1.0 * (names == FLUX),
        "no_flux": no_flux,
    }


def _rehearse_support(
    unit: Floats, rehearsals: list[_Rehearsal], rejected_share: float, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """The held-out rows' log density, its lowest in-domain value, and the rows' novelty."""
    folds = [(new_support(unit[each.trained], rng), unit[each.held]) for each in rehearsals]
    log_density = np.concatenate(
        [Support(arrays).log_density(np.clip(held, 0, 1)) for arrays, held in folds]
    )
    sparsest = np.array([sparsest_density(log_density, rejected_share)], np.float32)
    novelty = [Support(arrays | {"sparsest": sparsest}).novelty(held) for arrays, held in folds]
    return log_density, sparsest, np.concatenate(novelty)
