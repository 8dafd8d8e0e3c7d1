"""Transfer learning: correcting a model to a few 2D runs or measured shots.

Thirty shots cannot retrain a network, so the networks stay as they are. What is learned is small:
a shift of the inputs (a mis-set energy or thickness), an offset, a gain, slopes and a smooth
residual. The marginal likelihood decides how much of each the shots support.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.stats import median_abs_deviation

from surrogate.arrays import Array, Floats, under_prefix, with_prefix
from surrogate.correction import correction_features
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.evaluation import outcome_figures
from surrogate.examples import Examples, Table, as_frame, describe_table
from surrogate.features import FLUX
from surrogate.further_rows import read_further_rows
from surrogate.spectrum_branch import SPEEDS, SpectrumBranch, at_speeds
from surrogate.spectrum_runs import SpectrumRuns, counted_flux, follows_flux, normalised_shapes
from surrogate.spectrum_tables import has_shape, has_spectra, read_spectra, spectrum_floor
from surrogate.spectrum_training import calibrate_band
from surrogate.tables import source_of

logger = logging.getLogger(__name__)

MIN_ROWS, MAX_ROWS = 3, 200_000
_SEARCH_ROWS = 500
_WAVES, _WAVE_LENGTH = 64, 0.5  # the residual varies over half a range
_SHIFT_SD = 0.05  # of a range
_OFFSET_SD = 10.0
# Logarithms of the sizes expected of the gain, the slopes, the residual and the noise, in standard
# deviations of the outcome, and how far each may be off.
_EXPECTED, _LEEWAY = np.log([0.04, 0.025, 0.02, 0.12]), np.array([0.9, 0.8, 0.8, 0.6])
_OUTLIER_SD = 4.0
_SHAPE_KNOTS = 40


@dataclass(frozen=True)
class _Regression:
    """The posterior of one outcome's correction."""

    coefficients: Floats  # [p]
    root: Floats  # [p, p], of the covariance
    cost: float  # negative log marginal likelihood
    left_out: Floats  # [n], each row's error had it been left out
    left_out_sd: Floats


def _regress(features: Floats, residual: Floats, weight: Floats, log_sizes: Floats) -> _Regression:
    """`weight` scales each row's precision: zero if unmeasured, small for an outlier."""
    gain, slope, wave, noise = np.exp(log_sizes)
    slopes = features.shape[1] - 2 - _WAVES
    prior = np.r_[_OFFSET_SD, gain, [slope] * slopes, [wave * np.sqrt(2 / _WAVES)] * _WAVES]
    scaled, target = (
        features * prior * (weight**0.5 / noise)[:, None],
        residual * weight**0.5 / noise,
    )
    factor = np.linalg.cholesky(np.eye(len(prior)) + scaled.T @ scaled)
    root = np.linalg.inv(factor).T
    projected = scaled @ root
    explained = projected.T @ target
    cost = 0.5 * (target @ target - explained @ explained) + np.log(np.diag(factor)).sum()
    cost += (weight > 0).sum() * np.log(noise) + 0.5 * (
        ((log_sizes - _EXPECTED) / _LEEWAY) ** 2
    ).sum()
    coefficients = prior * (root @ explained)
    unexplained = np.maximum(1 - (projected**2).sum(1), 1e-9)
    left_out = (residual - features @ coefficients) / unexplained
    return _Regression(
        coefficients, prior[:, None] * root, cost, left_out, noise / unexplained**0.5
    )


def _tunable(rows: Examples) -> list[int]:
    """The outcomes that enough shots measure."""
    return [k for k, count in enumerate(np.isfinite(rows.y).sum(0)) if count >= MIN_ROWS]


class _Shots:
    """Shots on the model's standardised scale, and the search for the correction's sizes."""

    def __init__(self, base: Ensemble, rows: Examples, rng: np.random.Generator) -> None:
        self.base, self.unit = base, base.input_map.to_unit(rows.x)
        scaled = [
            base.scales[name].forward(y) for name, y in zip(rows.outputs, rows.y.T, strict=True)
        ]
        self.target = np.nan_to_num(self._standardised(np.stack(scaled, 1)))
        self.weight = np.isfinite(rows.y).astype(float)
        self.tuned = _tunable(rows)
        mean = self._standardised(base.mean(rows.x))
        # The offset's prior is centred here, so that no change of units lies beyond it.
        self.offset = pd.DataFrame(self.target - mean).where(self.weight > 0).median().to_numpy()
        self.basis = {
            "centre": self.unit.mean(0),
            "level": mean.mean(0),
            "waves": rng.normal(0, 1 / _WAVE_LENGTH, (self.unit.shape[1], _WAVES)),
            "phases": rng.uniform(0, 2 * np.pi, _WAVES),
        }
        self._searched = rng.permutation(len(rows.x))[:_SEARCH_ROWS]

    def _standardised(self, values: Floats) -> Floats:
        return np.asarray(
            (values - self.base.arrays["outcomes.mean"]) / self.base.arrays["outcomes.sd"]
        )

    def unpack(self, guess: Floats) -> tuple[Floats, Floats]:
        """The `[d]` shift and the `[tuned, 4]` log sizes."""
        shift, sizes = np.split(guess, [self.unit.shape[1]])
        return _SHIFT_SD * shift, _EXPECTED + sizes.reshape(-1, len(_EXPECTED))

    def regress(self, guess: Floats, rows: Array = slice(None)) -> list[_Regression]:
        """The posterior of each tuned outcome."""
        shift, log_sizes = self.unpack(guess)
        unit = self.unit[rows]
        mean = self._standardised(self.base.mean(self.base.input_map.from_unit(unit + shift)))
        features, residual = correction_features(unit, mean, self.basis), self.target[rows] - mean
        return [
            _regress(features[k], residual[:, k] - self.offset[k], self.weight[rows, k], sizes)
            for k, sizes in zip(self.tuned, log_sizes, strict=True)
        ]

    def search(self) -> Floats:
        """The likeliest shift and sizes, with outliers such as dead shots weighted down."""
        dimensions = self.unit.shape[1]

        def cost(guess: Floats) -> float:
            fits = self.regress(guess, self._searched)
            return float(
                sum(fit.cost for fit in fits) + 0.5 * guess[:dimensions] @ guess[:dimensions]
            )

        guess = np.zeros(dimensions + len(self.tuned) * len(_EXPECTED))
        for _ in range(3):
            for k, fit in zip(self.tuned, self.regress(guess), strict=True):
                known = self.weight[:, k] > 0
                scores = np.abs(fit.left_out / fit.left_out_sd)[known]
                limit = _OUTLIER_SD * max(1.48 * np.median(scores), 1.0)
                self.weight[known, k] = np.minimum(limit / (scores + 1e-12), 1) ** 4 + 1e-9
            # The networks run in single precision, so differences need a wide step.
            options = {"eps": 2e-3, "maxiter": 25}
            guess = minimize(cost, guess, bounds=[(-6, 6)] * len(guess), options=options).x
        return guess


def _read_shots(base: Ensemble, frame: pd.DataFrame, spectra: "pd.Series | None") -> Examples:
    rows = read_further_rows(base, frame)
    if spectra is not None and base.spectrum_branch.follows_flux:
        _count_missing_flux(base, rows, spectra)
    for name, column in zip(rows.outputs, rows.y.T, strict=True):
        if base.scales[name].log and (column <= 0).any():
            logger.info(
                "%d values of %s are below detection, and not used.", sum(column <= 0), name
            )
            column[column <= 0] = np.nan
    counts = np.isfinite(rows.y).sum(0)
    if not MIN_ROWS <= counts.max() <= MAX_ROWS:
        raise InputError(
            f"{source_of(frame)} has {counts.max()} measured rows. "
            f"Fine-tuning takes from {MIN_ROWS} to {MAX_ROWS}."
        )
    for name, count in zip(rows.outputs, counts, strict=True):
        if 0 < count < MIN_ROWS:
            logger.warning("%s is not tuned: that takes %d values, not %d.", name, MIN_ROWS, count)
    return rows


def _count_missing_flux(base: Ensemble, rows: Examples, spectra: "pd.Series") -> None:
    """Where the shots give no flux, fill in their spectra's, so that the two still agree."""
    k, usable = rows.outputs.index(FLUX), has_shape(rows, spectra)
    if k not in _tunable(rows) and usable.sum() >= MIN_ROWS:
        logger.info("%s is counted from the spectra, in their units.", FLUX)
        runs = SpectrumRuns.of(base, rows.where(usable), spectra)
        floor = spectrum_floor(runs.spectra, runs.cutoff_mev)
        rows.y[:, k] = np.nan
        rows.y[usable, k] = counted_flux(runs, *normalised_shapes(runs, floor))


def _overall_factor(measured: Floats, predicted: Floats) -> float:
    """What takes a linear outcome to the shots' size, unless an offset plainly does it better."""
    factor = float(np.median(np.abs(measured)) / np.median(np.abs(predicted)))
    scaled, plain = (median_abs_deviation(measured - each * predicted) for each in (factor, 1))
    return factor if factor > 0 and scaled <= 1.2 * plain else 1.0


def _on_scale_of(rows: Examples, base: Ensemble) -> Ensemble:
    """The model with no floor under the outcomes to be tuned, and at the shots' overall size."""
    outcomes = {name: array.copy() for name, array in under_prefix("outcomes", base.arrays).items()}
    scales, predicted = dict(base.scales), base.mean(rows.x)
    for k in _tunable(rows):
        name, known = rows.outputs[k], np.isfinite(rows.y[:, k])
        scales[name], outcomes["floor"][k] = replace(scales[name], floor=0.0), -np.inf
        if not scales[name].log:
            factor = _overall_factor(rows.y[known, k], predicted[known, k])
            outcomes["mean"][k] *= factor
            outcomes["sd"][k] *= factor
    card = base.card.model_copy(update={"scales": scales})
    return Ensemble(card, base.arrays | with_prefix("outcomes", outcomes))


def fine_tune(ensemble: Ensemble, table: Table, seed: int = 0, *, spectra: bool = True) -> Ensemble:
    """The model corrected and recalibrated to a table of its inputs and some of its outcomes.

    Outcomes that the table lacks keep their scale, and without `spectra` the spectrum keeps its
    shape. The domain and the gate stay as they were. An earlier tuning is replaced.
    """
    base = ensemble.untuned()
    if ensemble.is_fine_tuned:
        earlier = ensemble.card.provenance["tuned_on"]["name"]
        logger.warning("This replaces the tuning on %s. To keep its shots, give them too.", earlier)
    frame, rng = as_frame(table, spectra), np.random.default_rng(abs(seed))
    measured = read_spectra(frame) if spectra and base.has_spectrum and has_spectra(frame) else None
    rows = _read_shots(base, frame, measured)
    ensemble = _on_scale_of(rows, base)
    ensemble.warn_of_constants(frame)
    rejected = (~ensemble.gate.judge(rows.x).admitted).sum()
    if rejected:
        logger.warning("%d of %d rows lie outside what the model knows.", rejected, len(rows.x))
    shots = _Shots(ensemble, rows, rng)
    guess = shots.search()
    (shift, log_sizes), fits = shots.unpack(guess), shots.regress(guess)

    outcomes, size = len(rows.outputs), len(fits[0].coefficients)
    draws = rng.standard_normal((outcomes, size, ensemble.size))
    correction = shots.basis | {
        "shift": shift,
        "coefficients": np.zeros((outcomes, size, 1)),
        "root": np.zeros((outcomes, size, size)),
        "draws": draws - draws.mean(2, keepdims=True),
        "noise": np.zeros(outcomes),
    }
    dof = ensemble.arrays["calibration.dof"].copy()
    left_out = np.full(rows.y.shape, np.nan)
    for k, fit, sizes in zip(shots.tuned, fits, log_sizes, strict=True):
        count = (shots.weight[:, k] > 0.5).sum()
        # The noise and the shift are themselves estimated from few shots, which adds doubt.
        dof[k] = np.clip(count - 2, 3, 30)
        widening = np.sqrt(dof[k] / (dof[k] - 2)) * np.sqrt(1 + (len(shift) + 1) / max(count, 1))
        correction["coefficients"][k, :, 0] = fit.coefficients
        correction["coefficients"][k, 0, 0] += shots.offset[k]
        correction["root"][k] = fit.root * widening
        correction["noise"][k] = (np.exp(sizes[-1]) * widening) ** 2
        left_out[:, k] = shots.target[:, k] - fit.left_out
    left_out = ensemble.arrays["outcomes.mean"] + ensemble.arrays["outcomes.sd"] * left_out

    arrays = ensemble.arrays | with_prefix("correction", correction)
    arrays |= {"calibration.dof": dof, "tuned_on": rows.x, "tuned_to": rows.y}
    tuned = Ensemble(ensemble.card, arrays)
    tunes_spectrum = False
    if measured is not None and has_shape(rows, measured).sum() >= MIN_ROWS:
        tuned, tunes_spectrum = _tune_spectrum(tuned, rows, measured, left_out), True
    provenance = base.card.provenance | {
        "fine_tunes": base.hash,
        "untuned": base.card.model_dump(mode="json"),
        "tuned_on": describe_table(frame),
        "tuned_outputs": [rows.outputs[k] for k in shots.tuned],
        "tuned_spectrum": tunes_spectrum,
        "input_shifts": dict(zip(rows.inputs, shift.tolist(), strict=True)),
    }
    figures = {
        rows.outputs[k]: outcome_figures(tuned, k, rows.y[:, k], left_out) for k in shots.tuned
    }
    test_figures = {"one shot at a time": {"rows": len(rows.x), "outcomes": figures}}
    replaced = {name: old for name, old in base.arrays.items() if tuned.arrays[name] is not old}
    tuned = Ensemble(tuned.card, tuned.arrays | with_prefix("untuned", replaced))
    return tuned.described(provenance=provenance, test_figures=test_figures)


def _tune_spectrum(
    ensemble: Ensemble, rows: Examples, spectra: "pd.Series", left_out: Floats
) -> Ensemble:
    """Move the mean shape and the height to the measured spectra, and recalibrate the band."""
    usable = has_shape(rows, spectra)
    runs = SpectrumRuns.of(ensemble, rows.where(usable), spectra)
    arrays = under_prefix("spectrum", ensemble.arrays)
    branch = SpectrumBranch(arrays)
    floor = spectrum_floor(runs.spectra, runs.cutoff_mev)
    shapes, height = normalised_shapes(runs, floor)
    components, predicted_height, _ = branch.shapes(runs.expanded)
    gap = shapes - branch.curves(components.mean(0))
    height_gap = np.median(height - predicted_height.mean(0))
    smooth_gap = gap.mean(0).reshape(_SHAPE_KNOTS, -1).mean(1)
    arrays |= {
        "mean": arrays["mean"] + at_speeds(smooth_gap, SPEEDS).astype(np.float32),
        "height": arrays["height"] + np.array([height_gap, 0], np.float32),
        "floor": np.array([floor]),
        "follows_flux": np.array([float(follows_flux(runs, shapes, height))]),
    }
    members = ensemble.members(rows.x[usable])
    members += np.nan_to_num(left_out[usable] - members.mean(0))
    arrays |= calibrate_band(arrays, runs, *ensemble.cutoff_and_flux(members))
    return Ensemble(ensemble.card, ensemble.arrays | with_prefix("spectrum", arrays))
