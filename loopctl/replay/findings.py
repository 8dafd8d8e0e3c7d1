"""All that a replay found, as data."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from loopctl.problem import Estimate, Recommendation
from loopctl.replay.decisions import SAME_SETTING, TIE, Decisions
from loopctl.replay.log import ShotLog
from loopctl.replay.scores import graded_shots, scores
from loopctl.replay.searches import Archive, Trial
from loopctl.replay.walk import Walk

_DRIFT_SHOTS = 1000


@dataclass(frozen=True)
class Findings:
    """The answers to a replay's three questions. `summary()` is what `--json` prints."""

    log: ShotLog
    walk: Walk
    archive: Archive
    searches: dict[str, Trial]
    decisions: Decisions | None
    recommendation: Recommendation
    notices: list[str]  # how the log was read, and what was left out

    @property
    def best(self) -> dict[str, float]:
        """The recommended setting."""
        return self.recommendation.setting

    @cached_property
    def graded(self) -> dict[str, pd.DataFrame]:
        return {
            name: graded_shots(self.log, predictions, self.walk.dead)
            for name, predictions in self.walk.predictions.items()
        }

    @property
    def measured(self) -> int:
        return int(np.isfinite(self.log.values(self.log.problem.goals[0].text)).sum())

    @property
    def drifting(self) -> list[str]:
        """The outcomes in which the model found drift. A short log may hide it in the others."""
        return [name for name, wander in self.walk.diagnostics.drift.items() if wander]

    @property
    def drift(self) -> dict[str, float | None]:
        """The wander in 1,000 shots, where the log is that long and shows any."""
        is_long = len(self.log) >= _DRIFT_SHOTS
        wanders = self.walk.diagnostics.drift.items()
        return {name: wander if wander and is_long else None for name, wander in wanders}

    def summary(self) -> dict[str, Any]:
        log, walk, gate = self.log, self.walk, self.walk.gate
        return {
            "shots": log.rows,
            "used": len(log),
            "measured": self.measured,
            "notices": self.notices,
            "settings": len(walk.settings),
            "knobs": list(log.problem.knobs),
            "constants": log.problem.constants,
            "best": self.best,
            "goals": _estimates(self.recommendation.goals),
            "peak": walk.peak
            and {"setting": walk.peak.setting, "goals": _estimates(walk.peak.goals)},
            "next": [decision.setpoint for decision in walk.next_shots],
            "prediction": {
                name: {part: asdict(score) for part, score in scores(graded).items()}
                for name, graded in self.graded.items()
            },
            "gate": gate and {"judged": len(gate.admitted), "admitted": int(gate.admitted.sum())},
            "scatter": walk.settings.goal.scatter,
            "drifting": self.drifting,
            "drift": self.drift,
            "trust": walk.diagnostics.trust,
            "dead": int(walk.dead.sum()),
            "dead_shots": log.numbers[walk.dead][:1000].tolist(),
            "dead_runs": [log.numbers[list(run)].tolist() for run in walk.dead_runs],
            "searches": {name: trial.summary() for name, trial in self.searches.items()},
            "decisions": self.decisions and _decisions(self.decisions),
        }

    def shot_table(self) -> pd.DataFrame:
        """A row for each shot that was predicted, with what the model said before it."""
        log = self.log
        shots = np.unique(np.concatenate([p.shots for p in self.walk.predictions.values()]))
        table = pd.DataFrame(log.setpoints[shots], shots, list(log.problem.knobs))
        for name, predictions in self.walk.predictions.items():
            table[name] = log.outcomes[name][shots]
            for suffix, values in zip(("", "_lo", "_hi"), predictions.in_units(), strict=True):
                table[f"{name}_predicted{suffix}"] = pd.Series(values, predictions.shots)
        # As in an export, a user's name that is one of ours gets an underscore.
        ours = (log.counted_by, "admitted", "dead")
        table = table.rename(columns={name: f"{name}_" for name in ours})
        table.insert(0, log.counted_by, log.numbers[shots])
        if self.walk.gate:
            table["admitted"] = pd.Series(predictions.admitted, predictions.shots)
        return table.assign(dead=self.walk.dead[shots])


def _estimates(estimates: dict[str, Estimate]) -> dict[str, dict[str, float]]:
    return {name: estimate._asdict() for name, estimate in estimates.items()}


def _decisions(found: Decisions) -> dict[str, Any]:
    explained = found.explanation
    return {
        "decisions": found.decisions,
        "repeated": found.repeated,
        "ties": found.ties,
        "different": found.different,
        "tolerance": SAME_SETTING,
        "tie_tolerance": TIE,
        "plans": found.plans,
        "rejected": found.rejected,
        "reasons": dict(found.reasons),
        "explained": explained.decision
        | {
            name: getattr(explained, name)
            for name in ("shot_id", "repeated", "results_known", "pending", "physics_inputs")
        },
    }
