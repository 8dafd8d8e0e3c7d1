"""The shot loop's view of whatever chooses the shots. Every call on it is logged, in order."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from adapters.protocol import Declaration
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.observations import observation, with_spectrum
from loopctl.problem import Decision, Observation, Recommendation
from loopctl.record.entries import Result
from loopctl.record.writer import RecordWriter


class Proposer(Protocol):
    def propose(self, shot_id: int, context: Mapping[str, float] | None = None) -> Decision: ...
    def observe(self, observation: Observation) -> None: ...
    def withdraw(self, shot_id: int) -> None: ...
    def best(self) -> Recommendation | None: ...


class Search(ABC):
    """An optimiser or a learner, with its background work and the record."""

    chooser: Proposer
    model_hash: str | None = None
    needs_spectra = False

    def __init__(self, file: CampaignFile, record: RecordWriter) -> None:
        self._file = file
        self._record = record

    @abstractmethod
    def begin(self, known: Iterable[Observation]) -> None:
        """Take in all that earlier runs found, and get ready for the first shot."""

    @abstractmethod
    def step(self) -> None:
        """Take over what the background has finished."""

    @abstractmethod
    def finish(self) -> None:
        """Make the most of all the results, now that no more are coming."""

    @abstractmethod
    def close(self) -> None:
        """End the background work."""

    def meet(self, adapter: Declaration) -> None:  # noqa: B027
        """Raise InputError if this adapter's results would mislead the search."""

    def spare_a_core(self) -> bool:
        """Keep the planner off one core. False if there is no planner."""
        return False

    def derive(self, seen: Observation) -> dict[str, float | None]:
        """The outcomes that are taken from a shot's spectrum."""
        return {}

    def forget(self, result: Result) -> None:
        """A shot is no longer pending, and has nothing to teach."""
        self.chooser.withdraw(result.shot_id)

    def move_to(self, position: Mapping[str, float]) -> None:  # noqa: B027
        """The machine is not where the last shot should have left it."""

    def propose(
        self, shot_id: int, context: Mapping[str, float], constants: Mapping[str, float]
    ) -> tuple[Decision, dict[str, float]]:
        """The next decision, and the setpoint to send, which includes the adapter's constants."""
        decision = self.chooser.propose(shot_id, context)
        setpoint = {**decision.setpoint, **constants}
        body = {name: getattr(decision, name) for name in Decision.__slots__}
        self._record.add("intent", body | {"setpoint": setpoint, "context": context}, shot_id)
        return decision, setpoint

    def apply(self, result: Result, report_id: str | None = None) -> None:
        """Record a shot's result, and learn from it."""
        if result.spectrum is not None and self._file.derives_outcomes:
            shot = Observation(result.shot_id, result.setpoint)
            result.derived = self.derive(with_spectrum(shot, result, self._record))
        if result.status == "ok" and not result.measures_any(self._file.outcomes):
            result.status = "no_data"
        self._record.add_result(result, report_id)
        if seen := observation(result, self._file):
            self.chooser.observe(
                with_spectrum(seen, result, self._record) if self.needs_spectra else seen
            )
        else:
            self.forget(result)

    def findings(self) -> dict[str, Any]:
        """The present answer, as fields of `Progress`."""
        best = self.chooser.best()
        return describe(best) if best else {}


def describe(best: Recommendation) -> dict[str, Any]:
    return {
        "best": best.setting,
        "goals": {name: estimate._asdict() for name, estimate in best.goals.items()},
        "outcomes": {name: estimate._asdict() for name, estimate in best.outcomes.items()},
        "feasible": best.feasible,
    }
