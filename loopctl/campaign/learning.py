"""A campaign whose goal is to learn: the learner, and its retraining."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from adapters.protocol import Declaration
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.search import Search
from loopctl.learning.learner import Learner
from loopctl.learning.retrainer import Retrainer
from loopctl.problem import Observation
from loopctl.record.writer import RecordWriter
from surrogate.errors import InputError


class Learning(Search):
    chooser: Learner
    needs_spectra = True

    def __init__(self, file: CampaignFile, record: RecordWriter) -> None:
        super().__init__(file, record)
        self.chooser = Learner(file, file.seed)
        self._retrainer = Retrainer(self.chooser, record.folder)
        self._latest: dict[str, Any] = {}

    def begin(self, known: Iterable[Observation]) -> None:
        self.chooser.observe_many(known)
        if self.chooser.lesson_is_due:
            # So that a resumed campaign spends no run blindly. If the results cannot train a
            # model yet, the next retraining says why.
            with suppress(InputError):
                self.chooser.retrain()

    def meet(self, adapter: Declaration) -> None:
        self.chooser.meet(adapter)

    def step(self) -> None:
        if event := self._retrainer.step():
            self._log(event)

    def finish(self) -> None:
        self._log(self._retrainer.finish())

    def close(self) -> None:
        self._retrainer.close()

    def findings(self) -> dict[str, Any]:
        return super().findings() | {"diagnostics": self._latest}

    def _log(self, event: dict[str, Any]) -> None:
        self._record.add_event(event.pop("event"), event.pop("message", ""), **event)
        self._latest = event
