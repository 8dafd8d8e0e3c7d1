"""Judging a model on runs that it never saw."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from surrogate import metrics
from surrogate.arrays import Floats
from surrogate.calibration import LEVEL
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.examples import (
    TEST,
    Examples,
    Table,
    as_frame,
    read_examples,
    with_blank_outcomes,
)
from surrogate.features import CUTOFF
from surrogate.spectrum_branch import BINS, SpectrumForecast
from surrogate.spectrum_tables import Spectrum, has_shape, has_spectra, read_spectra, with_cutoffs
from surrogate.tables import find_columns, has_column, source_of

logger = logging.getLogger(__name__)

LOWEST_ENERGY_MEV = 0.1
WEAK_CUTOFF_MEV = 20.0
REGIMES = ("opaque", "onset", "transparent")
REGIME_EDGES = (0.01, 0.2)  # shares of the pulse that are transmitted
_MAX_SPECTRA = 1000


@dataclass(frozen=True)
class SpectrumTruth:
    """Spectra on one logarithmic axis of 2,000 bins, against which predictions are scored."""

    energy_mev: Floats  # [e]
    log_values: Floats  # [n, e] ln(dN/dE), at the floor past the cutoff
    measured: Any  # [n, e] from each spectrum's lowest energy up
    cutoff_mev: Floats
    floor: float

    @classmethod
    def on_axis(
        cls, spectra: list[Spectrum], cutoff_mev: Floats, floor: float, axis: Floats | None = None
    ) -> "SpectrumTruth":
        """Resample `spectra`. The default axis ends a quarter past the highest cutoff."""
        if axis is None:
            lowest = min(LOWEST_ENERGY_MEV, float(np.median(cutoff_mev)) / 10)
            axis = np.geomspace(lowest, 1.25 * cutoff_mev.max(), BINS)
        pairs = zip(spectra, cutoff_mev, strict=True)
        logged = np.array([spectrum.log_at(axis, cutoff, floor) for spectrum, cutoff in pairs])
        logged[axis > cutoff_mev[:, None]] = np.log(floor)
        measured = axis >= np.array([spectrum.energy_mev[:1] for spectrum in spectra])
        return cls(axis, logged, measured, cutoff_mev, floor)

    @property
    def below_cutoff(self) -> Any:
        """The `[n, e]` mask of measured bins that hold protons."""
        return self.measured & (self.energy_mev <= self.cutoff_mev[:, None])

    def read_cutoff(self, values: Floats) -> Floats:
        """The highest energy at which each of `[n, e]` spectra is clear of the floor."""
        return np.asarray(np.where(values > 1.5 * self.floor, self.energy_mev, 0.0).max(1))

    def score(self, values: Floats) -> dict[str, float]:
        """The figures of `[n, e]` predicted dN/dE."""
        logged = np.log(np.maximum(values, self.floor))
        signal = [
            np.where(each > np.log(self.floor) + 1e-6, np.exp(each), 0.0) * self.measured
            for each in (self.log_values, logged)
        ]
        by_row = {
            "median_r2_log": metrics.row_r_squared(self.log_values, logged, self.measured),
            "median_r2_log_below_cutoff": metrics.row_r_squared(
                self.log_values, logged, self.below_cutoff
            ),
            "median_wasserstein_mev": metrics.wasserstein_mev(self.energy_mev, *signal),
        }
        figures = {name: float(pd.Series(each).median()) for name, each in by_row.items()}
        return figures | {"cutoff_r2": metrics.r_squared(self.cutoff_mev, self.read_cutoff(values))}


def outcome_figures(
    ensemble: Ensemble, k: int, truth: Floats, predicted: Floats
) -> dict[str, float]:
    """The accuracy of outcome `k`, from `[n]` truth in its units and `[n, k]` model-scale means."""
    name = ensemble.outputs[k]
    known = np.isfinite(truth) & np.isfinite(predicted[:, k])
    truth, in_units = truth[known], ensemble.in_units(predicted[known])[:, k]
    figures = {
        "rows": len(truth),
        "r2": metrics.r_squared(truth, in_units),
        "median_relative_error": metrics.median_relative_error(truth, in_units),
    }
    if ensemble.scales[name].log:
        logged = on_scale(ensemble, k, truth)
        figures["r2_log"] = metrics.r_squared(logged, predicted[known, k])
        figures["tenfold_errors"] = int((np.abs(logged - predicted[known, k]) > np.log(10)).sum())
    if name == CUTOFF:
        weak = truth < WEAK_CUTOFF_MEV
        error = metrics.median_relative_error(truth[weak], in_units[weak])
        figures["median_relative_error_under_20_mev"] = error
    return figures


def on_scale(ensemble: Ensemble, k: int, truth: Floats) -> Floats:
    """Outcome `k` on the model's scale. If that has no floor, zero is half the weakest run."""
    scale = ensemble.scales[ensemble.outputs[k]]
    if scale.log and not scale.floor:
        weakest = np.nanmin(np.r_[truth[truth > 0], ensemble.arrays["runs.y"][:, k]])
        scale = replace(scale, floor=weakest / 2)
    return np.asarray(scale.forward(truth))


class Evaluation:
    """A model's predictions beside a table's test rows, or all its rows if it marks none."""

    def __init__(self, ensemble: Ensemble, table: Table) -> None:
        self.ensemble = ensemble
        frame = as_frame(table, CUTOFF in ensemble.outputs)
        spectra = read_spectra(frame) if ensemble.has_spectrum and has_spectra(frame) else None
        frame = with_cutoffs(frame) if CUTOFF in ensemble.outputs else frame
        ensemble.check_units(frame)
        frame = with_blank_outcomes(frame, ensemble.outputs)
        self.everything = read_examples(frame, ensemble.inputs, ensemble.outputs)
        is_test = self.everything.split == TEST
        self.rows: Examples = self.everything.where(is_test) if is_test.any() else self.everything
        if len(self.rows.x) < 2:
            raise InputError(
                f"{source_of(frame)} has under two complete rows to test on. Add more."
            )
        self.table = frame
        self.frame = frame.loc[self.rows.labels]
        self.all_spectra = spectra
        ensemble.warn_of_constants(self.frame)
        self.belief = ensemble.belief(self.rows.x)
        self.admitted = self.belief.spread <= ensemble.gate.threshold
        self.outputs = {
            name: k
            for k, name in enumerate(ensemble.outputs)
            if np.isfinite(self.rows.y[:, k]).any()
        }
        learned = ensemble.arrays.get("tuned_on", ensemble.arrays["runs.x"])
        trained = {row.tobytes() for row in learned}
        self.seen_rows = sum(row.tobytes() in trained for row in np.ascontiguousarray(self.rows.x))
        if self.seen_rows:
            logger.warning(
                "The model was trained on %d of these %d settings, so these figures flatter it.",
                self.seen_rows,
                len(self.rows.x),
            )

    def dof(self, k: int) -> float:
        """The degrees of freedom of outcome `k`'s errors."""
        return float(self.ensemble.arrays["calibration.dof"][k])

    def scores(self, k: int) -> Floats:
        """`[n]` errors in standard deviations. NaN if unmeasured, or rightly below detection."""
        truth = on_scale(self.ensemble, k, self.rows.y[:, k])
        error = truth - self.belief.mean[:, k]
        censored = (
            np.maximum(truth, self.belief.mean[:, k])
            < self.ensemble.arrays["outcomes.floor"][k] + 1e-4
        )
        return np.where(censored, np.nan, error / self.belief.total_sd[:, k])

    def covered(self, k: int) -> "pd.Series":
        """Whether the 95% interval holds each row's outcome `k`; NaN where that is not known."""
        truth = on_scale(self.ensemble, k, self.rows.y[:, k])
        floor = self.ensemble.arrays["outcomes.floor"][k]
        low, high = (end[:, k] for end in self.ensemble.interval(self.belief))
        inside = (np.maximum(low, floor) <= truth + 1e-9) & (truth <= high)
        return pd.Series(np.where(np.isnan(truth), np.nan, inside))

    def groups(self) -> dict[str, Any]:
        """Masks of the rows in each regime, and in each quartile of a0 or else the first input."""
        groups: dict[str, Any] = {}
        if has_column(self.frame, "transmission"):
            transmission = find_columns(self.frame, ["transmission"]).to_numpy()[:, 0]
            regime = np.where(np.isnan(transmission), -1, np.digitize(transmission, REGIME_EDGES))
            groups |= {name: regime == i for i, name in enumerate(REGIMES)}
        groups |= {f"{self.leading_input} quartile {i + 1}": self._quartile == i for i in range(4)}
        return {name: mask for name, mask in groups.items() if mask.any()}

    @property
    def leading_input(self) -> str:
        """The input by whose quartiles rows are grouped."""
        return "a0" if "a0" in self.rows.inputs else self.rows.inputs[0]

    @cached_property
    def _quartile(self) -> Any:
        column = self.rows.x[:, self.rows.inputs.index(self.leading_input)]
        return np.digitize(column, np.quantile(column, (0.25, 0.5, 0.75)), right=True)

    @property
    def top_quartile(self) -> Any:
        """The mask of the rows in the leading input's top quartile."""
        return self._quartile == 3

    def coverage_table(self) -> pd.DataFrame:
        """For each group: its rows, the coverage that chance allows, and what was observed."""
        records = []
        for group, mask in self.groups().items():
            low, high = metrics.binomial_interval(int(mask.sum()), LEVEL)
            covered = {name: self.covered(k)[mask].mean() for name, k in self.outputs.items()}
            record = {
                "group": group,
                "rows": int(mask.sum()),
                "expected_from": low,
                "expected_to": high,
            }
            records.append(record | covered | {"rejected": 1 - self.admitted[mask].mean()})
        return pd.DataFrame(records)

    @cached_property
    def spectrum_rows(self) -> Any:
        """The positions of the rows whose spectra are scored."""
        if self.all_spectra is None:
            return np.zeros(0, np.intp)
        return np.flatnonzero(has_shape(self.rows, self.all_spectra))[:_MAX_SPECTRA]

    @cached_property
    def spectra(self) -> tuple[SpectrumTruth, SpectrumForecast]:
        """The true and the predicted spectra of `spectrum_rows`."""
        assert self.all_spectra is not None
        rows = self.rows.where(self.spectrum_rows)
        truth = SpectrumTruth.on_axis(
            list(self.all_spectra.loc[rows.labels]),
            rows.y[:, rows.outputs.index(CUTOFF)],
            self.ensemble.spectrum_branch.floor,
        )
        return truth, self.ensemble.spectra(rows.x, truth.energy_mev)

    def spectrum_scores(self) -> Floats:
        """The errors of ln(dN/dE) below the true cutoffs, in standard deviations."""
        truth, forecast = self.spectra
        error = truth.log_values - np.maximum(forecast.centre, np.log(truth.floor))
        return np.asarray((error / forecast.sd)[truth.below_cutoff & (error != 0)])

    def figures(self) -> dict[str, Any]:
        """Accuracy and calibration of each outcome and of the spectrum, and the gate's share."""
        outcomes = {}
        for name, k in self.outputs.items():
            scores = self.scores(k)
            outcomes[name] = outcome_figures(
                self.ensemble, k, self.rows.y[:, k], self.belief.mean
            ) | {
                "coverage_95": float(self.covered(k).mean()),
                "calibration_error": metrics.calibration_error(
                    scores[~np.isnan(scores)], self.dof(k)
                ),
            }
        figures: dict[str, Any] = {
            "rows": len(self.rows.x),
            "rows_seen_in_training": self.seen_rows,
            "rejected_share": float(1 - self.admitted.mean()),
            "outcomes": outcomes,
        }
        if len(self.spectrum_rows):
            truth, forecast = self.spectra
            scores = self.spectrum_scores()
            figures["spectrum"] = truth.score(forecast.values()) | {
                "coverage_95": float(metrics.coverages(scores, forecast.dof)[-1]),
                "calibration_error": metrics.calibration_error(scores, forecast.dof),
            }
        return figures


def evaluate(ensemble: Ensemble, table: Table) -> dict[str, Any]:
    """A model's figures on a table's test rows, or on all its rows if it marks none."""
    return Evaluation(ensemble, table).figures()
