"""What an adapter must remember across a restart. It changes only by entries, which replay."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from adapters.protocol import Report

MAX_CAMPAIGNS = 64
MAX_UNSTORED_REPORTS = 16_384
MAX_UNSTORED_BYTES = 256 << 20
MAX_TEXT = 16_384


class Entry(BaseModel):
    kind: Literal["claimed", "begun", "reported", "stored", "moved"]
    campaign: str = ""
    epoch: int | None = None
    link: str | None = None
    highest: int | None = None
    shot_id: int | None = None
    setpoint: dict[str, float] | None = None
    report: Report | None = None
    count: int | None = None


def size_bytes(report: Report) -> int:
    """An upper estimate of a report's size on the wire."""
    values = len(report.outcomes) + len(report.readback) + len(report.context)
    size = 2048 + 160 * (values + len(report.saturated) + len(report.undetected))
    size += 6 * len(report.message) + (MAX_TEXT if report.details else 0)
    for array in (report.spectrum, report.energy_mev):
        if array is not None:
            size += array.nbytes
    return size


@dataclass
class Ledger:
    """One campaign's shots.

    Shots begin in the order of their ids, so one above `last_begun` has never fired. None means
    that this adapter cannot vouch for the campaign's past.
    """

    epoch: int = 0
    link: str = ""
    highest: int = -1  # no order with an id up to this is taken
    last_begun: int | None = None
    unfinished: dict[int, dict[str, float]] = field(default_factory=dict)
    unstored: deque[Report] = field(default_factory=deque)
    unstored_results: set[int | None] = field(default_factory=set)
    unstored_bytes: int = 0

    @property
    def full(self) -> bool:
        return (
            len(self.unstored) >= MAX_UNSTORED_REPORTS or self.unstored_bytes >= MAX_UNSTORED_BYTES
        )


class Memory:
    def __init__(self) -> None:
        self.ledgers: dict[str, Ledger] = {}  # the latest owner's is last
        self.position: dict[str, float] = {}

    def apply(self, entry: Entry) -> None:
        if entry.setpoint is not None:
            self.position = dict(entry.setpoint)
        if entry.kind == "claimed":
            self._claim(entry)
        if (ledger := self.ledgers.get(entry.campaign)) is None:
            return
        if entry.kind == "begun":
            assert entry.shot_id is not None and entry.setpoint is not None
            ledger.unfinished[entry.shot_id] = entry.setpoint
            ledger.last_begun = max(entry.shot_id, ledger.last_begun or 0)
            ledger.highest = max(ledger.highest, entry.shot_id)
        elif (report := entry.report) is not None:
            ledger.unstored.append(report)
            ledger.unstored_bytes += size_bytes(report)
            if report.kind == "result" and report.shot_id is not None:
                ledger.unstored_results.add(report.shot_id)
                ledger.unfinished.pop(report.shot_id, None)
                ledger.highest = max(ledger.highest, report.shot_id)
        elif entry.kind == "stored":
            for _ in range(entry.count or 0):
                report = ledger.unstored.popleft()
                ledger.unstored_bytes -= size_bytes(report)
                if report.kind == "result":
                    ledger.unstored_results.discard(report.shot_id)

    def _claim(self, entry: Entry) -> None:
        assert entry.epoch is not None and entry.link is not None and entry.highest is not None
        ledger = self.ledgers.pop(entry.campaign, None) or Ledger()
        ledger.epoch, ledger.link = entry.epoch, entry.link
        ledger.highest, ledger.last_begun = entry.highest, entry.shot_id
        self.ledgers[entry.campaign] = ledger
        if len(self.ledgers) > MAX_CAMPAIGNS:
            older = list(self.ledgers)[:-1]
            del self.ledgers[min(older, key=lambda name: bool(self.ledgers[name].unstored))]

    def snapshot(self) -> Iterator[Entry]:
        """The fewest entries that rebuild this memory."""
        for campaign, ledger in self.ledgers.items():
            claim = Entry(
                kind="claimed",
                campaign=campaign,
                epoch=ledger.epoch,
                link=ledger.link,
                highest=ledger.highest,
                shot_id=ledger.last_begun,
            )
            yield claim
            for shot_id, setpoint in ledger.unfinished.items():
                yield Entry(kind="begun", campaign=campaign, shot_id=shot_id, setpoint=setpoint)
            for report in ledger.unstored:
                yield Entry(kind="reported", campaign=campaign, report=report)
            yield claim  # again, because replaying unfinished shots moved `last_begun`
        yield Entry(kind="moved", setpoint=self.position)
