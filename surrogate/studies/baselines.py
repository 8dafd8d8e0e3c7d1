"""Ablations and baselines on a model's own data."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surrogate import plasma
from surrogate.arrays import Floats
from surrogate.descent import Descent
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.evaluation import Evaluation, SpectrumTruth, on_scale, outcome_figures
from surrogate.examples import CALIBRATION, TEST, TRAIN, Examples, Table
from surrogate.features import CUTOFF, standardisation, standardise
from surrogate.fitting import Effort, batches, plan_effort
from surrogate.networks import new_stack, run_stack
from surrogate.progress import ShowProgress
from surrogate.spectrum_branch import SpectrumBranch
from surrogate.spectrum_tables import has_shape
from surrogate.spectrum_training import DECAY, fit_shapes, principal_components, shape_steps
from surrogate.training import train

_GP_SEARCH_ROWS, _GP_ROWS = 800, 5000
_MLP_WIDTHS, _MLP_RATES, _MLP_COMPONENTS = (64, 128), (0.003, 0.01), 192
_TRIM_FACTORS = (1.5, 3.0, 10.0, 30.0, 100.0)

Figures = dict[str, Any]
CurveModel = Callable[[Examples], Floats]
"""From rows to their `[n, e]` ln(dN/dE)."""


def _scalar_figures(evaluation: Evaluation, predicted: Floats) -> Figures:
    return {
        name: outcome_figures(evaluation.ensemble, k, evaluation.rows.y[:, k], predicted)
        for name, k in evaluation.outputs.items()
        if np.isfinite(predicted[:, k]).any()
    }


def _model_figures(evaluation: Evaluation, ensemble: Ensemble) -> Figures:
    figures: Figures = {"outcomes": _scalar_figures(evaluation, ensemble.mean(evaluation.rows.x))}
    if len(evaluation.spectrum_rows):
        truth = evaluation.spectra[0]
        x = evaluation.rows.x[evaluation.spectrum_rows]
        figures["spectrum"] = truth.score(ensemble.spectra(x, truth.energy_mev).values())
    return figures


def wilks_scaling(ensemble: Ensemble, trained: Examples, x: Floats) -> Floats:
    """`[n, k]` predictions of a cutoff in proportion to the ponderomotive temperature."""
    a0, k = ensemble.inputs.index("a0"), ensemble.outputs.index(CUTOFF)
    factor = np.nanmedian(trained.y[:, k] / plasma.wilks_temperature_mev(trained.x[:, a0]))
    predicted = np.full((len(x), len(ensemble.outputs)), np.nan)
    predicted[:, k] = ensemble.scales[CUTOFF].forward(
        factor * plasma.wilks_temperature_mev(x[:, a0])
    )
    return predicted


def gaussian_process(ensemble: Ensemble, trained: Examples, x: Floats) -> Floats:
    """`[n, k]` predictions of BoTorch's exact GP with a Matern kernel, on the scaled inputs."""
    import gpytorch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP

    columns = []
    for k in range(len(ensemble.outputs)):
        known = np.flatnonzero(np.isfinite(trained.y[:, k]))
        rows = trained.where(np.random.default_rng(0).permutation(known)[:_GP_ROWS])
        unit = torch.tensor(ensemble.input_map.to_unit(rows.x))
        y = torch.tensor(on_scale(ensemble, k, rows.y[:, k]))
        target = (y - y.mean()) / y.std()
        kernel = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.MaternKernel(ard_num_dims=x.shape[1])
        )
        few = slice(_GP_SEARCH_ROWS)
        model = SingleTaskGP(
            unit[few], target[few, None], covar_module=kernel, outcome_transform=None
        )
        fit_gpytorch_mll(gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model))
        model.set_train_data(unit, target, strict=False)
        with torch.no_grad(), gpytorch.settings.max_cholesky_size(_GP_ROWS):
            mean = model(torch.tensor(ensemble.input_map.to_unit(x))).mean
        columns.append((y.mean() + y.std() * mean).numpy())
    return np.stack(columns, 1)


class _SpectrumBaselines:
    """Models of the whole spectrum on a fixed logarithmic axis, tuned on the calibration rows."""

    def __init__(self, evaluation: Evaluation, data: Evaluation, effort: Effort) -> None:
        self._evaluation, self._effort = evaluation, effort
        self._expand = evaluation.ensemble.input_map.expand
        self._trained, self._curves = self._on_test_axis(data, TRAIN)
        self._tuning, self._tuning_truth = self._on_test_axis(data, CALIBRATION)

    def _on_test_axis(self, data: Evaluation, split: int) -> tuple[Examples, SpectrumTruth]:
        spectra, test = data.all_spectra, self._evaluation.spectra[0]
        assert spectra is not None
        rows = data.everything.where(data.everything.split == split)
        rows = rows.where(has_shape(rows, spectra))
        cutoffs = rows.y[:, rows.outputs.index(CUTOFF)]
        return rows, SpectrumTruth.on_axis(
            list(spectra[rows.labels]), cutoffs, test.floor, test.energy_mev
        )

    def without_cutoff_branch(self) -> CurveModel:
        """The same VAE and experts, left to find the cutoff by themselves."""
        curves, expanded = self._curves.log_values.astype(np.float32), self._expand(self._trained.x)
        arrays = fit_shapes(
            expanded, curves, np.zeros(len(curves)), self._curves.cutoff_mev, self._effort
        )
        branch = SpectrumBranch(arrays | {"floor": np.zeros(1), "follows_flux": np.zeros(1)})
        return lambda rows: branch.curves(branch.shapes(self._expand(rows.x))[0].mean(0))

    def direct_mlp(self, width: int, rate: float) -> CurveModel:
        """Features in, every bin out. Its last layer is factored, which costs no accuracy."""
        effort, curves = self._effort, self._curves.log_values.astype(np.float32)
        mean, basis, components = principal_components(curves, _MLP_COMPONENTS, effort.rng)
        standard = standardisation(self._expand(self._trained.x))

        def features(rows: Examples) -> Floats:
            return np.asarray(standardise(self._expand(rows.x), standard), np.float32)

        x, y = (
            torch.tensor(v, device=effort.device) for v in (features(self._trained), components)
        )
        draw = batches(np.ones((1, len(x))), 256, effort)

        def loss(weights: dict[str, Tensor]) -> Tensor:
            drawn = draw()
            error: Tensor = ((run_stack(weights, x[drawn]) - y[drawn]) ** 2).sum(2)
            return (error + 1e-6).sqrt().mean()

        sizes = (x.shape[1], width, width, width, y.shape[1])
        descent = Descent(new_stack(1, sizes, effort.rng), effort.device)
        steps = shape_steps(len(x), effort)
        for step in descent.run(loss, steps, rate, DECAY / len(x)):
            effort.report(f"Direct MLP, {width} wide, rate {rate}", step, steps)
        weights = descent.arrays()
        return lambda rows: run_stack(weights, features(rows))[0] @ basis + mean

    def _values(self, model: CurveModel, rows: Examples, trim: float) -> Floats:
        """dN/dE, ended where it first falls, past its peak, below `trim` times the floor."""
        values = np.exp(model(rows).astype(float))
        past_peak = (
            np.arange(values.shape[1]) > (values * self._curves.energy_mev).argmax(1)[:, None]
        )
        ended = np.maximum.accumulate(past_peak & (values < trim * self._curves.floor), 1)
        return np.where(ended, 0.0, values)

    def best_figures(self, models: list[CurveModel], trims: tuple[float, ...]) -> Figures:
        """The test figures of the model and trim that had the least distance in tuning."""

        def distance(choice: tuple[CurveModel, float]) -> float:
            values = self._values(choice[0], self._tuning, choice[1])
            return self._tuning_truth.score(values)["median_wasserstein_mev"]

        model, trim = min(product(models, trims), key=distance)
        rows = self._evaluation.rows.where(self._evaluation.spectrum_rows)
        return {"spectrum": self._evaluation.spectra[0].score(self._values(model, rows, trim))}


def compare_baselines(
    evaluation: Evaluation,
    tables: Table,
    effort: str | float = "normal",
    progress: ShowProgress | None = None,
) -> dict[str, Figures]:
    """Figures of the model, its ablations and the baselines, on `evaluation`'s test rows.

    The rivals learn from the train rows of `tables`, and are tuned on their calibration rows.
    """
    ensemble, data = evaluation.ensemble, Evaluation(evaluation.ensemble, tables)
    rows = data.everything
    trained = rows.where(rows.split == TRAIN)
    if not set(rows.split) >= {TRAIN, CALIBRATION, TEST}:
        raise InputError(
            "Baselines need a column 'split' with train, calibration and test rows. Add one."
        )
    plan, x = plan_effort(effort, 0, "cpu", progress), evaluation.rows.x
    compared = {"the model": _model_figures(evaluation, ensemble)}
    if ensemble.card.features:
        columns = ensemble.inputs, ensemble.outputs, ensemble.has_spectrum
        raw = train(data.table, *columns, 0, effort, progress, physics_features=False)
        compared["raw inputs only"] = _model_figures(evaluation, raw)
    if len(evaluation.spectrum_rows):
        spectra = _SpectrumBaselines(evaluation, data, plan)
        ablated = [spectra.without_cutoff_branch()]
        direct = [spectra.direct_mlp(*choice) for choice in product(_MLP_WIDTHS, _MLP_RATES)]
        compared["no cutoff branch"] = spectra.best_figures(ablated, _TRIM_FACTORS)
        compared["direct MLP"] = spectra.best_figures(direct, (0.0,))
        compared["direct MLP, tail trimmed"] = spectra.best_figures(direct, _TRIM_FACTORS)
    predictions = {"Gaussian process": gaussian_process(ensemble, trained, x)}
    if "a0" in ensemble.inputs and CUTOFF in ensemble.outputs:
        predictions["Wilks scaling"] = wilks_scaling(ensemble, trained, x)
    return compared | {
        name: {"outcomes": _scalar_figures(evaluation, each)} for name, each in predictions.items()
    }
