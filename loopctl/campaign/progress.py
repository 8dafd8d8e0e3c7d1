"""How far a campaign has come. This is the record's summary, and what `loopctl status` prints."""

import uuid
from dataclasses import dataclass, field
from typing import Any

from loopctl.campaign.file import CampaignFile

_FEWEST_SHOTS = 5  # to reach a value. Fewer may agree by chance, and seem free of scatter


@dataclass
class Progress:
    campaign_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    epoch: int = 0
    state: str = "starting"
    reason: str = ""  # why it is stopping, or ended
    paused: str = ""  # why; it outlasts a restart, until a person resumes
    pauses: int = 0
    shots: int = 0  # ordered, and fired or perhaps fired
    budget_shots: int | None = None
    statuses: dict[str, int] = field(default_factory=dict)  # of all shots, unasked ones too
    pending: int = 0
    rejected: int = 0
    shots_per_s: float = 0.0
    elapsed_s: float = 0.0
    core_hours: float = 0.0
    last_safe: dict[str, float] | None = None
    best: dict[str, float] | None = None
    goals: dict[str, dict[str, float]] = field(default_factory=dict)  # mean, lo and hi at `best`
    outcomes: dict[str, dict[str, float]] = field(default_factory=dict)
    feasible: bool = True
    pareto: list[dict[str, Any]] = field(default_factory=list)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)

    def count(self, status: str, change: int = 1) -> None:
        self.statuses[status] = self.statuses.get(status, 0) + change

    def reason_to_finish(self, file: CampaignFile) -> str:
        """Which stopping rule is met, or ""."""
        stop = file.stop
        if stop.shots and self.shots >= stop.shots:
            return f"{stop.shots} shots are fired"
        if stop.minutes and self.elapsed_s >= 60 * stop.minutes:
            return f"{stop.minutes:g} minutes have passed"
        if stop.core_hours and self.core_hours >= stop.core_hours:
            return f"{stop.core_hours:g} core-hours are spent"
        if stop.converged and self.diagnostics.get("converged"):
            return "the search has converged"
        if (
            stop.reached is not None
            and self.feasible
            and self.statuses.get("ok", 0) >= _FEWEST_SHOTS
        ):
            goal = file.goals[0]
            # The whole interval must be past the value, so that a lucky shot ends nothing.
            estimate = self.goals.get(goal.text)
            if estimate and all(
                goal.sign * (estimate[e] - stop.reached) >= 0 for e in ("lo", "hi")
            ):
                return f"{goal.text} has reached {stop.reached:g}"
        return ""
