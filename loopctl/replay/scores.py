"""How good the predictions were, beside those of a running mean per setting."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from loopctl.optimiser.responses import Response
from loopctl.optimiser.space import Floats, Indices, Mask
from loopctl.problem import Z_95
from loopctl.replay.log import ShotLog


@dataclass(frozen=True)
class Predictions:
    """One outcome of some shots, each predicted from those before it, on the model's scale."""

    response: Response
    shots: Indices
    mean: Floats
    sd: Floats
    admitted: Mask

    def in_units(self) -> tuple[Floats, Floats, Floats]:
        """The central values, and the ends of their 95% intervals."""
        middle, low, high = (
            self.response.inverse(self.mean + z * self.sd) for z in (0, -Z_95, Z_95)
        )
        return middle, low, high


@dataclass(frozen=True)
class Score:
    """Over live shots. A log score is the mean log density, on the model's scale: more is better.

    Both log scores are over the same shots: those that the running mean can predict too.
    """

    shots: int
    median_error: float  # relative on a log scale, else in the outcome's unit
    coverage_95: float
    log_score: float | None
    running_mean_log_score: float | None


def graded_shots(log: ShotLog, predictions: Predictions, dead: Mask) -> pd.DataFrame:
    """For each live, predicted shot: its error, that in deviations, and both log densities."""
    response, shots = predictions.response, predictions.shots
    measured, (floor, ceiling) = log.outcomes[response.name], response.limits
    values = response.forward(measured)
    live = np.isfinite(values) & ~dead & (measured > floor) & (measured < ceiling)
    baseline, first = np.full(len(log), np.nan), np.zeros(len(log), bool)
    baseline[live], first[live] = _running_mean_density(values[live], log.grouping[1][live])
    error = np.where(live, values, np.nan)[shots] - predictions.mean
    graded = {
        "error": np.expm1(error) if response.log else error,
        "sigmas": error / predictions.sd,
        "density": stats.norm.logpdf(error, scale=predictions.sd),
        "baseline": baseline[shots],
        "first": first[shots],
    }
    return pd.DataFrame(graded, index=shots)[live[shots]]


def scores(graded: pd.DataFrame) -> dict[str, Score]:
    """For `all` the shots, each setting's `first`, and the `repeats`, where there are any."""
    parts = {"all": graded, "first": graded[graded["first"]], "repeats": graded[~graded["first"]]}
    return {name: _score(part) for name, part in parts.items() if len(part)}


def _score(graded: pd.DataFrame) -> Score:
    both = graded[np.isfinite(graded["baseline"])]
    return Score(
        len(graded),
        float(graded["error"].abs().median()),
        float((graded["sigmas"].abs() <= Z_95).mean()),
        float(both["density"].mean()) if len(both) else None,
        float(both["baseline"].mean()) if len(both) else None,
    )


def _running_mean_density(values: Floats, setting: Indices) -> tuple[Floats, Mask]:
    """Each value's log density given those before it, and whether it is its setting's first.

    A repeat is predicted by its setting's mean with the pooled scatter, and a first shot by the
    mean and scatter of all shots.
    """
    at_setting, earlier = _student_density(values, setting)
    overall, _ = _student_density(values, np.zeros_like(setting))
    return np.where(np.isnan(at_setting), overall, at_setting), earlier == 0


def _student_density(values: Floats, group: Indices) -> tuple[Floats, Indices]:
    by_group = pd.Series(values).groupby(group)
    earlier = by_group.cumcount().to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.where(earlier, (by_group.cumsum().to_numpy() - values) / earlier, np.nan)
        inflation = 1 + 1 / earlier
        squares = np.nan_to_num((values - mean) ** 2 / inflation)
        freedom = np.cumsum(earlier > 0) - (earlier > 0)
        variance = (np.cumsum(squares) - squares) / freedom
        return stats.t.logpdf(values, freedom, mean, np.sqrt(variance * inflation)), earlier
