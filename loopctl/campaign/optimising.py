"""A campaign with goals: the optimiser, its planner, and perhaps a simulator that scouts ahead."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from loopctl.campaign.file import CampaignFile
from loopctl.campaign.guards import without_figures
from loopctl.campaign.recorded import with_model
from loopctl.campaign.search import Search, describe
from loopctl.optimiser import BackgroundPlanner, Optimiser, Plan, PlanFailure
from loopctl.problem import Observation
from loopctl.record.entries import Result
from loopctl.record.writer import RecordWriter
from surrogate.storage import SHIPPED_MODEL, load_model, save_model

if TYPE_CHECKING:
    from loopctl.learning.scout import Scout

logger = logging.getLogger(__name__)


class Optimising(Search):
    chooser: Optimiser

    def __init__(self, file: CampaignFile, record: RecordWriter) -> None:
        super().__init__(file, record)
        self.model_hash = _keep_model(file, record)
        self.chooser = Optimiser(with_model(file, record.folder, self.model_hash), file.seed)
        self._background = ExitStack()
        # More threads round otherwise, and a replay must make the same decisions.
        self._background.enter_context(threadpool_limits(1, "blas"))
        self._scout: Scout | None = None
        self._told: set[str] = set()

    def begin(self, known: Iterable[Observation]) -> None:
        self._planner = BackgroundPlanner(self.chooser)
        self._background.callback(self._planner.close)
        self.chooser.observe_many(known)
        if simulator := self._file.simulator:
            from loopctl.learning.scout import Scout

            self._scout = Scout(
                self.chooser,
                simulator.address,
                self._record.folder,
                simulator.keys,
                simulator.max_runs,
            )
            self._background.callback(self._scout.close)
        self._tell(self.chooser.preflight())
        self._planner.wait_ready()
        if len(self.chooser.history):
            self._log_planning(self._planner.finish())

    def step(self) -> None:
        self._log_planning(self._planner.step())
        if self._scout and (event := self._scout.step()):
            if "folder" in event:
                extended = _copy_model(Path(event.pop("folder")), self._record.folder)
                event |= {"extends": self.model_hash, "model_hash": extended}
                self.model_hash = extended
            self._record.add_event(event.pop("event"), event.pop("message", ""), **event)

    def spare_a_core(self) -> bool:
        self._planner.spare_a_core()
        return True

    def finish(self) -> None:
        self._log_planning(self._planner.finish())

    def close(self) -> None:
        self._background.close()

    def derive(self, seen: Observation) -> dict[str, float | None]:
        return dict(self.chooser.measure(seen))

    def forget(self, result: Result) -> None:
        self.chooser.withdraw(result.shot_id, refused=result.declined)

    def move_to(self, position: Mapping[str, float]) -> None:
        self._record.add("move", {"position": position})
        self.chooser.move_to(position)

    def findings(self) -> dict[str, Any]:
        diagnostics = self.chooser.diagnostics()
        self._tell(diagnostics.notices)
        found = super().findings() | {"diagnostics": dataclasses.asdict(diagnostics)}
        if len(self._file.goals) > 1:
            found["pareto"] = [describe(point) for point in self.chooser.pareto()]
        return found

    def _log_planning(self, outcome: Plan | PlanFailure | None) -> None:
        if isinstance(outcome, Plan):
            self._record.add("plan", {"recipe": self._record.add_blob(outcome.recipe())})
        elif outcome is not None:
            message = f"Planning failed, so the last good plan goes on. {outcome.message}"
            logger.warning("%s", message)
            self._record.add_event("planning_failed", message)

    def _tell(self, notices: Iterable[str]) -> None:
        """Say each notice once, however its figures change."""
        for notice in notices:
            if (wording := without_figures(notice)) not in self._told:
                self._told.add(wording)
                logger.info("%s", notice)
                self._record.add_event("notice", notice)


def _keep_model(file: CampaignFile, record: RecordWriter) -> str | None:
    """The hash of the model to start from: the file's, or what a simulator has made of it."""
    if file.prior is None:
        return None
    source = SHIPPED_MODEL if file.prior.model == "shipped" else Path(file.prior.model)
    model_hash = _copy_model(source, record.folder)
    for event in record.entries("event"):
        if event.body.get("extends") == model_hash:
            model_hash = event.body["model_hash"]
    return model_hash


def _copy_model(source: Path, folder: Path) -> str:
    """Keep a model with the record, since a replay needs it after the original has changed."""
    card, arrays = load_model(source)
    if source.resolve() != (copy := (folder / "models" / card.hash).resolve()):
        save_model(copy, card, arrays)
    return card.hash
