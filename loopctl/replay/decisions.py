"""Why did it fire that shot? Each decision of a record, made again without refitting."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from loopctl.campaign.file import CampaignFile
from loopctl.campaign.observations import observation, observations_before
from loopctl.campaign.recorded import file_at
from loopctl.optimiser import Optimiser
from loopctl.problem import Z_95, Recommendation
from loopctl.record.entries import Entry, Result
from loopctl.record.reader import Record
from surrogate.errors import InputError
from surrogate.notices import Notices

logger = Notices(__name__)

SAME_SETTING = 1e-6  # of each knob's range
TIE = 0.01  # of one shot's 95% interval


@dataclass
class Explanation:
    """A recorded decision, and what the optimiser knew when it made it."""

    shot_id: int
    decision: dict[str, Any]  # the intent, as recorded
    result: Result | None
    repeated: bool | None = None  # None if it was not made again, as in a learning campaign
    results_known: int = 0
    results_planned: int = 0  # those that the plan in use had been fitted to
    pending: int = 0
    best_then: Recommendation | None = None
    physics_inputs: dict[str, float] = field(default_factory=dict)


@dataclass
class Decisions:
    explanation: Explanation
    decisions: int = 0
    same: int = 0
    ties: int = 0  # another setting, of which the model expects the same
    different: list[int] = field(default_factory=list)  # shot ids
    plans: int = 0
    rejected: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    best: Recommendation | None = None  # at the record's end

    @property
    def repeated(self) -> int:
        return self.same + self.ties


def repeat_decisions(folder: Path, explain: int | None = None) -> Decisions | None:
    """Make every decision again, and explain that for one shot: by default, the last."""
    # The shot loop and the planner have one thread too. More would round otherwise.
    with Record(folder) as record, record.snapshot(), threadpool_limits(1, "blas"):
        if explain is None:
            explain = max(
                (intent.shot_id or 0 for intent in record.entries("intent")), default=None
            )
            if explain is None:
                return None
        intent, result = record.last("intent", explain), record.last("result", explain)
        if intent is None:
            raise InputError(
                f"{folder}: loopctl did not order a shot {explain}. "
                f"Its shots are numbered from 1 to {record.next_shot_id() - 1}."
            )
        explanation = Explanation(explain, intent.body, Result(**result.body) if result else None)
        repeater = _Repeater(record, Decisions(explanation))
        for entry in record.entries():
            repeater.follow(entry)
        return repeater.finish()


class _Repeater:
    """Makes the same calls on an optimiser as the shot loop did, in the same order."""

    _file: CampaignFile

    def __init__(self, record: Record, found: Decisions) -> None:
        self._record, self._found = record, found
        self._optimiser: Optimiser | None = None
        self._pending: set[int] = set()
        self._planned = 0

    def follow(self, entry: Entry) -> None:
        optimiser, body = self._optimiser, entry.body
        if entry.kind == "start":
            self._start(entry)
        elif entry.kind == "intent":
            self._found.decisions += 1
            self._found.rejected += len(body["rejections"])
            self._found.reasons[body["reason"]] += 1
            if optimiser:
                self._decide(optimiser, entry.shot_id or 0, body)
        elif optimiser is None:
            return
        elif entry.kind == "result":
            result = Result(**body)
            self._pending.discard(result.shot_id)
            if seen := observation(result, self._file):
                optimiser.observe(seen)
            else:
                optimiser.withdraw(result.shot_id, refused=result.declined)
        elif entry.kind == "move":
            optimiser.move_to(body["position"])
        elif entry.kind == "plan":
            self._adopt(optimiser, self._record.blob(body["recipe"]))
        elif entry.kind == "event" and "extends" in body:
            optimiser.swap_ensemble(self._record.folder / "models" / body["model_hash"])

    def finish(self) -> Decisions:
        self._found.best = self._optimiser.best() if self._optimiser else None
        return self._found

    def _start(self, start: Entry) -> None:
        self._file = file = file_at(start, self._record.folder)
        self._pending.clear()
        self._optimiser = None if file.learn else Optimiser(file, file.seed)
        if self._optimiser:
            known = observations_before(self._record, start.seq, file, start.body["spectra"])
            self._optimiser.observe_many(known)
            if not len(self._optimiser.history):
                self._optimiser.best()  # as in the run, the first plan comes before any context

    def _adopt(self, optimiser: Optimiser, recipe: bytes) -> None:
        try:
            plan = optimiser.rebuild(recipe)
        except (ValueError, KeyError) as error:
            logger.warning(
                "%s holds a plan that this release cannot rebuild (%r), so the decisions of that "
                "run are shown as recorded. The release that ran it can repeat them.",
                *(self._record.folder, error),
            )
            self._optimiser = None
            return
        optimiser.adopt(plan)
        self._planned = plan.contents.covered
        self._found.plans += 1

    def _decide(self, optimiser: Optimiser, shot_id: int, recorded: dict[str, Any]) -> None:
        found, explanation = self._found, self._found.explanation
        sent, context = recorded["setpoint"], recorded["context"] or {}
        if shot_id == explanation.shot_id:
            explanation.results_known = optimiser.history.shots
            explanation.results_planned = self._planned
            explanation.pending = len(self._pending)
            explanation.best_then = optimiser.best()
            explanation.physics_inputs = optimiser.physics_inputs(sent | context)
        # Going on from the shot that was sent keeps one difference from causing more.
        chosen = optimiser.propose(shot_id, context, sent).setpoint
        self._pending.add(shot_id)
        if self._is_same_setting(chosen, sent):
            found.same += 1
        elif _is_tie(optimiser, chosen, sent):
            found.ties += 1
        else:
            found.different.append(shot_id)
        if shot_id == explanation.shot_id:
            explanation.repeated = shot_id not in found.different[-1:]

    def _is_same_setting(self, chosen: dict[str, float], sent: dict[str, float]) -> bool:
        return all(
            abs(chosen[name] - sent[name]) <= SAME_SETTING * (knob.bounds[1] - knob.bounds[0])
            for name, knob in self._file.knobs.items()
        )


def _is_tie(optimiser: Optimiser, chosen: dict[str, float], sent: dict[str, float]) -> bool:
    """Whether every outcome's interval has nearly the same ends at both settings."""
    forecasts = optimiser.predict([chosen, sent]).outcomes.values()
    return bool(forecasts) and all(
        np.ptp(each.mean) + Z_95 * np.ptp(each.shot_sd) <= TIE * 2 * Z_95 * each.shot_sd[0]
        for each in forecasts
    )
