"""Retraining a learner's ensemble as results arrive, and reporting its held-out error."""

import logging
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import pandas as pd

from loopctl.learning.learner import Learner
from loopctl.learning.lesson import Lesson, held_out_errors
from loopctl.learning.survey import Survey
from loopctl.learning.trainer import Trainer
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.storage import check_destination
from surrogate.tables import find_columns, has_column, read_table

logger = logging.getLogger(__name__)


def _study(lesson: Lesson, model: Path) -> Survey:
    survey = lesson.study()
    survey.ensemble.save(model)
    return survey


class Retrainer:
    """Keeps the latest model in the campaign's `folder`.

    The error is measured on the table `learn.test`. Without one, each model is judged by the runs
    that came after it; those are chosen for being hard, so that error is on the high side.
    """

    def __init__(self, learner: Learner, folder: Path | str) -> None:
        self._learner = learner
        self.model = Path(folder) / learner.goal.model
        check_destination(self.model)
        self._test = _read_test_runs(learner)
        self._trainer = Trainer()
        self._job: tuple[Lesson, Future[Survey]] | None = None

    def step(self) -> dict[str, Any] | None:
        """Start a retraining that is due, or hand over a finished one and describe it."""
        if self._job is None:
            if self._learner.lesson_is_due:
                lesson = self._learner.lesson()
                self._job = lesson, self._trainer.submit(_study, lesson, self.model)
            return None
        lesson, future = self._job
        if not future.done():
            return None
        self._job = None
        if error := future.exception():
            logger.warning("Retraining failed; the campaign goes on and will try again. %s", error)
            return {"event": "retraining_failed", "runs": len(lesson.runs), "error": str(error)}
        event = self._describe("retrained", future.result().ensemble, len(lesson.runs))
        self._learner.adopt(lesson, future.result())
        return event

    def finish(self) -> dict[str, Any]:
        """Train on all results, with their spectra, and write the model."""
        self.close()
        lesson = self._learner.lesson()
        try:
            ensemble = lesson.train(final=True)
        except InputError as error:
            logger.warning("No model could be trained; raise the budget and resume. %s", error)
            return {"event": "retraining_failed", "runs": len(lesson.runs), "error": str(error)}
        ensemble.save(self.model)
        event = self._describe("model_written", ensemble, len(lesson.runs))
        self._learner.adopt(lesson, lesson.survey(ensemble))
        logger.info("The model is in %s", self.model)
        return event

    def _describe(self, event: str, ensemble: Ensemble, runs: int) -> dict[str, Any]:
        learner, errors = self._learner, {}
        if self._test is not None:
            errors = held_out_errors(ensemble, self._test, learner.outputs)
        elif learner.ensemble is not None and len(unseen := learner.runs(unseen=True)):
            errors = held_out_errors(learner.ensemble, unseen, learner.outputs)
        held_out = "test table" if self._test is not None else "later runs"
        figures = [
            f"{name} {error['rms']:{'.1%' if error['relative'] else '.3g'}}"
            for name, error in errors.items()
        ]
        told = f" RMS error on the {held_out}: {', '.join(figures)}." if errors else ""
        logger.info("Trained on %d runs.%s", runs, told)
        return {
            "event": event,
            "runs": runs,
            "model": ensemble.hash,
            "folder": str(self.model),
            "held_out": held_out,
            "errors": errors,
        }

    def close(self) -> None:
        self._trainer.close()
        self._job = None


def _read_test_runs(learner: Learner) -> pd.DataFrame | None:
    if learner.goal.test is None:
        return None
    table = read_table(Path(learner.goal.test))
    if "split" in table and (table["split"] == "test").any():
        table = table[table["split"] == "test"]
    problem = learner.problem
    given = [*problem.knobs, *(name for name in problem.constants if has_column(table, name))]
    runs = find_columns(table, [*given, *learner.outputs], learner.goal.test).dropna(subset=given)
    if runs.empty:
        raise InputError(f"learn.test: {learner.goal.test} has no complete row. Name another.")
    return runs.assign(**{k: v for k, v in problem.constants.items() if k not in given})
