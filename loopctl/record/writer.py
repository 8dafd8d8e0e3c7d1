"""Adding to a record, in durable groups."""

import sqlite3
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import to_json

from loopctl.record.database import RECORD_FILE, create
from loopctl.record.entries import Kind, Result
from loopctl.record.reader import Record


class RecordWriter(Record):
    """The one writer of a record. It reads what it adds at once; others see it after `commit`."""

    def __init__(self, folder: Path) -> None:
        if not (folder / RECORD_FILE).exists():
            create(folder)
        super().__init__(folder, writable=True)
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA synchronous = FULL")
        self._axis: tuple[bytes, int] = (b"", 0)

    @property
    def unsaved(self) -> bool:
        return self._database.in_transaction

    def add(
        self,
        kind: Kind,
        body: object,
        shot_id: int | None = None,
        facility_shot: str | None = None,
        report_id: str | None = None,
    ) -> int:
        """Append an entry, and return its `seq`."""
        row = (time.time(), kind, shot_id, facility_shot, report_id, _json(body))
        return self._write("INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)

    def add_result(self, result: Result, report_id: str | None = None) -> None:
        self.add("result", result, result.shot_id, result.facility_shot, report_id)

    def add_event(self, name: str, message: str, **details: object) -> int:
        return self.add("event", {"name": name, "message": message, **details})

    def add_blob(self, data: bytes) -> int:
        return self._write("INSERT INTO blobs VALUES (NULL, ?)", (data,))

    def add_spectrum(
        self, spectrum: ArrayLike | None, energy_mev: ArrayLike | None
    ) -> dict[str, Any]:
        """Store a spectrum, and return the fields of a Result that refer to it."""
        if spectrum is None:
            return {}
        fields: dict[str, int | None] = {"spectrum": self.add_blob(_bytes(spectrum))}
        if energy_mev is None:
            return fields | {"energy_mev": None}
        # A spectrometer's axis seldom changes, so shots in a row share one copy.
        if (axis := _bytes(energy_mev)) != self._axis[0]:
            self._axis = (axis, self.add_blob(axis))
        return fields | {"energy_mev": self._axis[1]}

    def commit(self, summary: Mapping[str, Any]) -> None:
        """Put everything added so far on disk, all of it or none."""
        self._write("REPLACE INTO summary VALUES (1, ?)", (_json(summary),))
        self._write("COMMIT", ())

    def discard(self) -> None:
        """Drop what was added since the last commit."""
        self._database.rollback()
        self._axis = (b"", 0)

    def close(self) -> None:
        """Drop what is unsaved. With no reader left, the record becomes one file again."""
        with suppress(sqlite3.OperationalError):
            self.discard()
            self._database.execute("PRAGMA busy_timeout = 0")
            self._database.execute("PRAGMA journal_mode = DELETE")
        super().close()

    def _write(self, statement: str, parameters: tuple[object, ...]) -> int:
        try:
            if not self._database.in_transaction:
                self._database.execute("BEGIN IMMEDIATE")
            return self._database.execute(statement, parameters).lastrowid or 0
        except sqlite3.OperationalError as error:
            raise OSError(
                f"{self.folder / RECORD_FILE} could not be saved: {error}. No further shot was "
                "sent, and the earlier ones are whole. Make room, then run the campaign again."
            ) from error


def _bytes(array: ArrayLike) -> bytes:
    return np.asarray(array, "<f8").tobytes()


def _json(body: object) -> str:
    return to_json(body, inf_nan_mode="null", fallback=lambda numeric: numeric.tolist()).decode()
