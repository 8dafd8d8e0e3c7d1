"""What a log measured at each of its settings."""

from dataclasses import dataclass

import numpy as np

from loopctl.optimiser.space import Floats, Indices, Mask
from loopctl.replay.log import ShotLog

MAX_CHOICES = 2000  # settings that a search over the log is offered


@dataclass(frozen=True)
class BySetting:
    """An expression at each of a log's settings, from its live shots alone."""

    live: Indices
    mean: Floats  # NaN with no live shot
    sd: Floats  # NaN with fewer than two

    @classmethod
    def of(cls, log: ShotLog, text: str, dead: Mask) -> "BySetting":
        points, group = log.grouping
        values = log.values(text)
        is_live = np.isfinite(values) & ~dead
        values, group = values[is_live], group[is_live]
        live = np.bincount(group, minlength=len(points))
        mean = np.bincount(group, values, len(points)) / np.where(live, live, np.nan)
        squares = np.bincount(group, (values - mean[group]) ** 2, len(points))
        return cls(live, mean, np.sqrt(squares / np.where(live > 1, live - 1, np.nan)))

    @property
    def scatter(self) -> float | None:
        """The median relative scatter at one setting, if some were fired three times or more."""
        repeated = (self.live >= 3) & (self.mean != 0)
        if not repeated.any():
            return None
        return float(np.median(self.sd[repeated] / np.abs(self.mean[repeated])))

    @property
    def usual_error(self) -> Floats:
        """Each mean's standard error by the scatter of all settings. NaN if none was repeated."""
        repeated = self.live > 1
        if not repeated.any():
            return np.full(len(self.live), np.nan)
        size = self.mean if np.nanmin(self.mean) > 0 else np.ones(len(self.mean))
        variance = np.average((self.sd / size)[repeated] ** 2, weights=self.live[repeated] - 1)
        return np.asarray(size * np.sqrt(variance / np.maximum(self.live, 1)))

    @property
    def standard_error(self) -> Floats:
        """By each setting's own scatter, where it has one."""
        return np.where(
            self.live > 1, self.sd / np.sqrt(np.maximum(self.live, 1)), self.usual_error
        )


@dataclass(frozen=True)
class Settings:
    """A log's `s` settings, ranked by the first goal."""

    points: Floats  # [s, knobs]
    shots: Indices
    goal: BySetting
    worth: Floats  # the mean, signed so that more is better; the worst where it cannot be used
    in_range: Mask

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def of(cls, log: ShotLog, dead: Mask) -> "Settings":
        points, group = log.grouping
        goal = log.problem.goals[0]
        pooled = BySetting.of(log, goal.text, dead)
        usable = pooled.live > 0
        for rule in log.problem.constraints:
            kept = BySetting.of(log, rule.keep, dead).mean
            usable &= ~((kept < rule.bounds[0]) | (kept > rule.bounds[1]))
        worth = goal.sign * pooled.mean
        worth[~usable] = np.nanmin(worth) if pooled.live.any() else 0
        low, high = np.array([knob.bounds for knob in log.problem.knobs.values()]).T
        dust = 1e-9 * (high - low)
        in_range = ((points >= low - dust) & (points <= high + dust)).all(axis=1)
        return cls(points, np.bincount(group), pooled, worth, in_range)

    def leading(self, count: int) -> Indices:
        """The best settings inside the knobs' ranges, the best first."""
        ranked = np.argsort(-self.worth, kind="stable")
        return ranked[self.in_range[ranked]][:count]
