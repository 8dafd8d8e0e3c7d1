"""Every result so far, as an append-only table of numbers."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from loopctl.optimiser.pools import Pools
from loopctl.optimiser.space import Floats, Mask

DEAD_RUN_LENGTH = 3
_NEVER = np.iinfo(np.int64).max
SUCCESS = "(success)"
"""The name of the outcome that is +1 for a shot that gave a whole result, and else -1."""


@dataclass(frozen=True)
class Results:
    """A stretch of the history. Columns of `values` follow `names`."""

    names: tuple[str, ...]
    start: int
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def pools(self, name: str, start: int, end: int) -> Pools:
        """One pool for each shot from `start` to `end` that measured `name` and still stands."""
        column = self.names.index(name)
        clock = self.start + np.arange(len(self), dtype=float)
        standing = self.rows["replaced_at"] >= self.start + len(self)
        kept = standing & (clock >= start) & (clock < end)
        kept &= np.isfinite(self.rows["values"][:, column])
        if name == SUCCESS:
            kept &= ~_in_runs(self.rows["dead"])  # the machine's fault, and not the setting's
        rows = self.rows[kept]
        return Pools(
            points=rows["point"],
            clock=clock[kept],
            value=rows["values"][:, column],
            count=rows["success_weight"] if name == SUCCESS else np.ones(len(rows)),
            side=rows["sides"][:, column].astype(float),
            earlier=rows["earlier"].astype(float),
            scatter=np.zeros(len(rows)),
            width=np.zeros(len(rows)),
        )


def _in_runs(dead: Mask) -> Mask:
    edges = np.flatnonzero(np.diff(dead, prepend=False, append=False))
    lengths = np.diff(edges)[::2]
    in_runs = dead.copy()
    in_runs[dead] = np.repeat(lengths >= DEAD_RUN_LENGTH, lengths)
    return in_runs


class History:
    """A correction is a new row, so that any earlier state can be read back for a replay."""

    def __init__(self, size: int, outcomes: tuple[str, ...]) -> None:
        self.names = (*outcomes, SUCCESS)
        columns = (len(self.names),)
        self._rows = np.zeros(
            64,
            [
                ("shot_id", np.int64),
                ("replaced_at", np.int64),
                ("point", float, (size,)),
                ("values", float, columns),
                ("success_weight", float),
                ("sides", np.int8, columns),
                ("counted", bool, columns),  # already told to the model by the row it corrects
                ("earlier", bool),
                ("dead", bool),
            ],
        )
        self._failure = [math.nan] * len(outcomes) + [-1]
        self._length = 0
        self._highest_id = -1
        self._corrections: list[tuple[int, int]] = []
        self._dead_ids: deque[int] = deque(maxlen=DEAD_RUN_LENGTH)
        self.dead_runs: deque[tuple[int, int]] = deque(maxlen=100)
        self.failures = self.dead_shots = 0
        self.failures_in_a_row = 0
        self._comes_in_parts = False  # then a missing outcome may only be late
        self.revisions = 0  # corrections that changed a value, and rows from earlier campaigns

    def __len__(self) -> int:
        return self._length

    @property
    def shots(self) -> int:
        return self._length - len(self._corrections)

    @property
    def last_was_dead(self) -> bool:
        return bool(self._dead_ids)

    def results(self, start: int, end: int) -> Results:
        return Results(self.names, start, self._rows[start:end].copy())

    def latest(self, count: int) -> np.ndarray:
        return self._rows[max(self._length - count, 0) : self._length]

    def dead_ids(self) -> list[int]:
        rows = self.latest(self._length)
        ids: list[int] = rows["shot_id"][rows["dead"] & (rows["replaced_at"] > len(rows))].tolist()
        return ids

    def corrected_since(self, start: int, end: int) -> bool:
        """Whether a row from `start` to `end` corrects one before `start`."""
        return any(old < start <= new < end for old, new in self._corrections)

    def append(
        self,
        shot_ids: list[int],
        points: Floats,
        values: Floats,
        sides: Floats,
        dead: Mask,
        earlier: list[bool],
        lacking: list[bool],
    ) -> None:
        """Add `n` shots. `values` and `sides` are `[n, outcomes]`; the unmeasured are NaN.

        A shot that is `lacking` an outcome counts as a failure, but its other values are kept.
        """
        start, end = self._length, self._length + len(shot_ids)
        if end > len(self._rows):
            # As bytes: a copy by fields is 20 times slower, and would miss triggers.
            old, self._rows = self._rows, np.zeros(2 * end, self._rows.dtype)
            self._rows[: len(old)].view(np.uint8)[:] = old.view(np.uint8)
        rows = self._rows[start:end]
        rows["shot_id"], rows["earlier"], rows["point"] = shot_ids, earlier, points
        rows["dead"], rows["replaced_at"] = dead, _NEVER
        rows["sides"][:, :-1] = sides
        table = [
            [*row, 1] if not is_dead and any(map(math.isfinite, row)) else self._failure
            for row, is_dead in zip(values.tolist(), dead.tolist(), strict=True)
        ]
        rows["values"] = table
        flags = zip(shot_ids, table, dead.tolist(), earlier, lacking, strict=True)
        weights = []
        for row, (shot_id, outcomes, is_dead, is_earlier, lacks) in enumerate(flags, start):
            has_failed = gave_nothing = outcomes is self._failure
            # An earlier campaign may have had other diagnostics.
            if lacks and not (self._comes_in_parts or is_earlier):
                has_failed, self._rows["values"][row, -1] = True, -1
            self.failures += has_failed
            self.dead_shots += is_dead
            self.failures_in_a_row = self.failures_in_a_row + 1 if has_failed else 0
            # The longer a run of failures, the likelier that the machine is at fault.
            weights.append(1 / max(self.failures_in_a_row, 1))
            if is_earlier:
                self.revisions += 1
            elif shot_id > self._highest_id or not self._replace(shot_id, row):
                self._highest_id = max(self._highest_id, shot_id)
                self._follow_dead_run(shot_id, is_dead, gave_nothing)
        rows["success_weight"] = weights
        self._length = end

    def _replace(self, shot_id: int, row: int) -> bool:
        """Let `row` replace an older one of the same shot, if there is one."""
        for start in (max(row - 1024, 0), 0):
            before = self._rows[start:row]
            found = np.flatnonzero((before["shot_id"] == shot_id) & ~before["earlier"])
            if len(found):
                old, new = before[found[-1]], self._rows[row]
                old["replaced_at"] = row
                new["counted"] = counted = np.isfinite(old["values"])
                if counted[:-1].any() and (np.isfinite(new["values"]) > counted).any():
                    self._comes_in_parts = True
                changed = (old["values"] != new["values"])[counted].any()
                self.revisions += bool(changed or (old["point"] != new["point"]).any())
                self._corrections.append((start + int(found[-1]), row))
                return True
        return False

    def _follow_dead_run(self, shot_id: int, dead: bool, failed: bool) -> None:
        if not failed:
            self._dead_ids.clear()
        elif dead:
            ongoing = len(self._dead_ids) == DEAD_RUN_LENGTH
            self._dead_ids.append(shot_id)
            if len(self._dead_ids) == DEAD_RUN_LENGTH:
                first = self.dead_runs.pop()[0] if ongoing else self._dead_ids[0]
                self.dead_runs.append((first, shot_id))
