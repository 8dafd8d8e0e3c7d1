"""Reading a record, also while its campaign runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from loopctl.record.database import connect, name_damage, read_summary
from loopctl.record.entries import Entry, Kind, Result

_ENTRIES = "SELECT seq, time_s, kind, shot_id, body FROM log"


class Record:
    """The record in a campaign's folder."""

    def __init__(self, folder: Path, writable: bool = False) -> None:
        self.folder = folder
        self._database = connect(folder, writable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        name_damage(error, self.folder)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Let several reads see the same moment of a running campaign."""
        self._database.execute("BEGIN")
        try:
            yield
        finally:
            self._database.execute("ROLLBACK")

    def summary(self) -> dict[str, Any]:
        return read_summary(self._database)

    def entries(self, *kinds: Kind, after: int = 0) -> Iterator[Entry]:
        """The log in order, from past the `seq` given: all of it, or only some kinds."""
        of_kinds = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        return self._select(f"WHERE seq > ? {of_kinds} ORDER BY seq", after, *kinds)

    def last(self, kind: Kind, shot_id: int | None = None) -> Entry | None:
        """The newest entry of a kind. Intents and results need their shot's id."""
        newest = "WHERE kind = ? AND shot_id IS ? ORDER BY seq DESC LIMIT 1"
        return next(self._select(newest, kind, shot_id), None)

    def holds(self, kind: Kind) -> bool:
        """Whether there is any entry of a kind."""
        return next(self._select("WHERE kind = ? LIMIT 1", kind), None) is not None

    def entries_of(self, kind: Kind, shot_id: int) -> list[Entry]:
        """A shot's entries of a kind, oldest first."""
        return list(self._select("WHERE kind = ? AND shot_id = ? ORDER BY seq", kind, shot_id))

    def results(self, before: int = 2**62) -> Iterator[Result]:
        """Each shot's newest result, in the log's order, as it stood before the `seq` given."""
        newest = "SELECT max(seq) FROM log WHERE kind = 'result' AND seq < ? GROUP BY shot_id"
        query = f"SELECT body FROM log WHERE seq IN ({newest}) ORDER BY seq"
        for (body,) in self._database.execute(query, (before,)):
            yield Result(**from_json(body))

    def id_blocks(self, size: int) -> Iterator[range]:
        """Ranges that cover every shot. Ids may leap, as after a record is restored."""
        query = "SELECT min(shot_id) FROM log WHERE kind = ? AND shot_id >= ?"
        end = 0
        while True:
            rows = (self._database.execute(query, (kind, end)) for kind in ("intent", "result"))
            if not (starts := [start for row in rows for (start,) in row if start is not None]):
                return
            yield range(min(starts), end := min(starts) + size)

    def bodies(self, kind: Kind, shot_ids: range) -> Iterator[tuple[int, dict[str, Any]]]:
        """These shots' entries of a kind, by id and then oldest first."""
        query = "SELECT shot_id, body FROM log WHERE kind = ? AND shot_id BETWEEN ? AND ?"
        found = self._database.execute(
            f"{query} ORDER BY shot_id, seq", (kind, shot_ids[0], shot_ids[-1])
        )
        return ((shot_id, from_json(body)) for shot_id, body in found)

    def facility_result(self, facility_shot: str) -> Result | None:
        """The newest result of the last shot that the facility gave this number."""
        newest = "WHERE facility_shot = ? AND +kind = 'result' ORDER BY +shot_id DESC, seq DESC"
        return next((Result(**entry.body) for entry in self._select(newest, facility_shot)), None)

    def facility_parts(self, facility_shot: str) -> list[Entry]:
        """The updates with this number that had to wait for their shot."""
        return list(self._select("WHERE facility_shot = ? AND +kind = 'part'", facility_shot))

    def open_intents(self) -> list[Entry]:
        """Shots that were ordered, and whose fate is not yet recorded."""
        settled = "SELECT 1 FROM log AS r WHERE r.kind = 'result' AND r.shot_id = log.shot_id"
        return list(self._select(f"WHERE kind = 'intent' AND NOT EXISTS ({settled})"))

    def next_shot_id(self) -> int:
        query = "SELECT coalesce(max(shot_id), 0) FROM log WHERE kind = ?"
        highest = (self._database.execute(query, [k]).fetchone()[0] for k in ("intent", "result"))
        return int(max(highest)) + 1

    def report_ids(self) -> list[str]:
        """The ids of the unasked shots and updates that are recorded."""
        query = "SELECT report_id FROM log WHERE report_id IS NOT NULL"
        return [report_id for (report_id,) in self._database.execute(query)]

    def blob(self, blob_id: int) -> bytes:
        query = "SELECT data FROM blobs WHERE id = ?"
        return bytes(self._database.execute(query, (blob_id,)).fetchone()[0])

    def array(self, blob_id: int | None) -> NDArray[np.float64] | None:
        """A spectrum or an energy axis."""
        return None if blob_id is None else np.frombuffer(self.blob(blob_id), "<f8")

    def _select(self, clauses: str, *parameters: object) -> Iterator[Entry]:
        for seq, time_s, kind, shot_id, body in self._database.execute(
            f"{_ENTRIES} {clauses}", parameters
        ):
            yield Entry(seq, time_s, kind, shot_id, from_json(body))
