"""Questions to a record that its index answers, in the same time however long it is."""

import json
from collections.abc import Iterable

from loopctl.record.entries import Entry, Kind
from loopctl.record.reader import Record

_AMONG = "(SELECT value FROM json_each(?))"


class Lookup(Record):
    """Each answer is one short statement, so no transaction is left open against the writer."""

    def highest_shot(self, kind: Kind) -> int:
        query = "SELECT coalesce(max(shot_id), 0) FROM log WHERE kind = ?"
        return int(self._database.execute(query, (kind,)).fetchone()[0])

    def head(self) -> int:
        """The `seq` of the newest entry."""
        return int(self._database.execute("SELECT coalesce(max(seq), 0) FROM log").fetchone()[0])

    def newest_seqs(self, kind: Kind, shot_ids: Iterable[int]) -> dict[int, int]:
        """For each of these shots that has an entry of this kind, the `seq` of its newest."""
        query = (
            "SELECT shot_id, max(seq) FROM log INDEXED BY log_by_kind "
            f"WHERE kind = ? AND shot_id IN {_AMONG} GROUP BY shot_id"
        )
        return dict(self._database.execute(query, (kind, json.dumps(list(shot_ids)))))

    def at(self, seqs: Iterable[int]) -> list[Entry]:
        return list(self._select(f"WHERE seq IN {_AMONG}", json.dumps(list(seqs))))

    def events(self, count: int, after: int | None = None) -> list[Entry]:
        """The newest events, newest first; or else the first ones past the `seq` given."""
        order = "DESC" if after is None else "ASC"
        clauses = f"WHERE kind = 'event' AND shot_id IS NULL AND seq > ? ORDER BY seq {order}"
        return list(self._select(f"{clauses} LIMIT ?", after or 0, count))

    def fired_times_s(self, count: int) -> list[float]:
        """When those of the last `count` shots that fired were first recorded, oldest first."""
        query = (
            "SELECT min(time_s) FROM log WHERE kind = 'result' AND shot_id > ? AND "
            "json_extract(body, '$.status') NOT IN ('withdrawn', 'refused') GROUP BY shot_id"
        )
        rows = self._database.execute(query, (self.highest_shot("result") - count,))
        return sorted(time_s for (time_s,) in rows)
