"""A bounded picture of a record: its first and latest shots, and an even sample of the rest."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from adapters.protocol import NEVER_FIRED
from loopctl.campaign import control
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.observations import finite
from loopctl.campaign.recorded import file_at
from loopctl.monitor.lookup import Lookup
from loopctl.record.entries import Entry, Kind, Result
from surrogate.arrays import Floats

END_SHOTS = 500  # kept whole, at the start and at the end
SAMPLE_SHOTS = 1600  # at most, and at least half as many
_EVENTS = 200

Span = Literal["all", "first", "latest"]
Kept = TypeVar("Kept")


def even_sample(count: int, size: int = SAMPLE_SHOTS) -> list[int]:
    """At most `size` of the ids from 1 to `count`: one from each block of equal length.

    The pick within a block is scrambled, so that it cannot keep step with bursts. When the blocks
    double in length, the new picks are among the old, so a growing record is never read twice.
    """
    doublings = max(-(-count // size) - 1, 0).bit_length()
    picks = np.arange(-(-count // 2**doublings), dtype=np.uint64)
    for level in range(doublings, 0, -1):
        scrambled = (picks + np.uint64(level << 40)) * np.uint64(0x9E3779B97F4A7C15)
        picks = 2 * picks + (scrambled >> np.uint64(63))
    ids: list[int] = (picks[picks < count] + 1).tolist()
    return ids


class Intent(NamedTuple):
    """What the figures need of a decision. Spreads are in units of the gate's threshold."""

    prediction: dict[str, list[float | None]]
    spread: float
    supported: bool
    rejections: list[tuple[float, str]]

    @classmethod
    def of(cls, body: dict[str, Any]) -> "Intent":
        def relative(verdict: dict[str, Any]) -> float:
            return float((verdict["spread"] or np.nan) / (verdict["threshold"] or np.nan))

        rejections = [(relative(each), each["blame"]) for each in body["rejections"]]
        return cls(body["prediction"], relative(body), body["supported"], rejections)


class _Entries(Generic[Kept]):
    """The newest entry of one kind for each wanted shot. Only new or corrected ones are read."""

    def __init__(self, kind: Kind, parse: Callable[[dict[str, Any]], Kept]) -> None:
        self._kind, self._parse = kind, parse
        self._by_seq: dict[int, Kept] = {}

    def read(self, record: Lookup, shot_ids: Iterable[int]) -> dict[int, Kept]:
        seqs = record.newest_seqs(self._kind, shot_ids)
        for entry in record.at(set(seqs.values()) - self._by_seq.keys()):
            self._by_seq[entry.seq] = self._parse(entry.body)
        self._by_seq = {seq: self._by_seq[seq] for seq in seqs.values()}
        return {shot_id: self._by_seq[seqs[shot_id]] for shot_id in sorted(seqs)}


def _result(body: dict[str, Any]) -> Result:
    del body["details"], body["message"]  # these can be of any size
    return Result(**body)


class Shots:
    """Some fired shots, in order, as columns. What is missing is NaN."""

    def __init__(
        self, file: CampaignFile, results: Iterable[Result], intents: Mapping[int, Intent]
    ) -> None:
        self._file = file
        results = list(results)
        self.from_the_start = not results or results[-1].shot_id == len(results)  # with no gap
        self.results = [r for r in results if r.status not in NEVER_FIRED]
        self.ids = np.array([result.shot_id for result in self.results], int)
        self.intents = [intents.get(result.shot_id) for result in self.results]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _rows(self) -> list[dict[str, float | None]]:
        return [
            {**self._file.constants, **r.context, **r.setpoint, **finite(r.readback)}
            | ({**r.outcomes, **r.derived} if r.status == "ok" else {})
            for r in self.results
        ]

    def values(self, text: str) -> Floats:
        """A knob as read back, a context value, an outcome, or an expression of them."""
        expression = self._file.expression(text)
        columns = {n: np.array([row.get(n) for row in self._rows], float) for n in expression.names}
        values = expression.evaluate(columns) + np.zeros(len(self))
        return np.where(np.isfinite(values), values, np.nan)

    def settings(self) -> NDArray[np.float64]:
        """`[n, size]`: the knobs as read back, then the context."""
        names = (*self._file.knobs, *self._file.context)
        return np.column_stack([self.values(name) for name in names]).astype(np.float64)

    def setpoints(self, name: str) -> Floats:
        return np.array([result.setpoint.get(name) for result in self.results], float)

    def predictions(self, name: str) -> Floats:
        """`[3, n]`: the forecast before each shot, and the ends of its 95% interval."""
        rows = [(i and i.prediction.get(name)) or [None] * 3 for i in self.intents]
        return np.array(rows, float).reshape(-1, 3).T

    def sides(self, name: str) -> NDArray[np.int_]:
        """+1 where the truth is at least the value, -1 where it is at most that, else 0."""
        sides = np.array(
            [(name in r.saturated) - (name in r.undetected) for r in self.results], int
        )
        if outcome := self._file.outcomes.get(name):
            values = self.values(name)
            if outcome.floor is not None:
                sides[values <= outcome.floor] = -1
            if outcome.ceiling is not None:
                sides[values >= outcome.ceiling] = 1
        return sides


class Digest:
    """What the figures are drawn from. `refresh` reads only what has changed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.status: dict[str, Any] = {}
        self._forget()

    def _forget(self) -> None:
        self.head = -1
        self.start: Entry | None = None
        self.recipe: bytes | None = None
        self.events: list[Entry] = []
        self.lessons: list[Entry] = []
        self.results: dict[int, Result] = {}
        self.earlier: dict[int, Result] = {}
        self.highest_shot = 0
        self._intents: dict[int, Intent] = {}
        self._declared_units: dict[str, str] = {}
        self._read_results = _Entries("result", _result)
        self._read_earlier = _Entries("earlier", _result)
        self._read_intents = _Entries("intent", Intent.of)

    def refresh(self) -> bool:
        """Catch up with the record, and say whether anything has changed."""
        before, self.status = self.status, control.status(self.folder)
        if before.get("campaign_id") != self.status.get("campaign_id"):
            self._forget()
        with Lookup(self.folder) as record:
            head = record.head()
            if head != self.head and (start := record.last("start")):
                self._read(record, start)
        changed, self.head = (head, self.status) != (self.head, before), head
        return changed

    def _read(self, record: Lookup, start: Entry) -> None:
        if start != self.start:
            self._declared_units = _declared_units(record.events(_EVENTS, after=start.seq))
            warm_start = even_sample(record.highest_shot("earlier"))
            self.earlier = self._read_earlier.read(record, warm_start)
            self.file, self.start = file_at(start, self.folder), start
        self.highest_shot = record.highest_shot("result")
        wanted = {*self._ids("first"), *self._ids("all"), *self._ids("latest")}
        self.results = self._read_results.read(record, wanted)
        self._intents = self._read_intents.read(record, wanted)
        self.events = record.events(_EVENTS)
        plan = record.last("plan")
        self.recipe = record.blob(plan.body["recipe"]) if plan and plan.seq > start.seq else None
        if self.file.learn:
            later = record.entries("event", after=self.lessons[-1].seq if self.lessons else 0)
            self.lessons += [event for event in later if "errors" in event.body]

    def _ids(self, span: Span) -> Iterable[int]:
        if span == "all":
            return even_sample(self.highest_shot)
        first = 1 if span == "first" else max(self.highest_shot - END_SHOTS, 0) + 1
        return range(first, first + END_SHOTS)

    def shots(self, span: Span) -> Shots:
        results = (self.results[i] for i in self._ids(span) if i in self.results)
        return Shots(self.file, results, self._intents)

    def label(self, name: str) -> str:
        """A name with its unit: the campaign file's, or else the adapter's."""
        unit = self.file.units.get(name) or self._declared_units.get(name)
        return f"{name} ({unit})" if unit else name


def _declared_units(events: Iterable[Entry]) -> dict[str, str]:
    adapter = next((e.body["adapter"] for e in events if e.body["name"] == "connected"), None)
    if adapter is None:
        return {}
    knobs = {name: knob["unit"] for name, knob in adapter["knobs"].items()}
    return {**knobs, **adapter["outcomes"], **adapter["context"]}
