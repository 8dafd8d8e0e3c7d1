"""Opening a record. Only the standard library loads here, so that a status is instant."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from surrogate.errors import InputError
from surrogate.files import atomic_path

FORMAT = 1
RECORD_FILE = "record.sqlite"
_APPLICATION_ID = int.from_bytes(b"LOOP")


def create(folder: Path) -> None:
    """Make an empty record. A crash leaves either all of it or nothing."""
    schema = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
    stamp = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
    with atomic_path(folder / RECORD_FILE) as path, closing(sqlite3.connect(path)) as database:
        database.executescript(f"BEGIN; {stamp} {schema} COMMIT;")


def connect(folder: Path, writable: bool = False) -> sqlite3.Connection:
    """Open the record in a campaign's folder, and check that this release can read it."""
    path = folder / RECORD_FILE
    if not path.is_file():
        raise InputError(
            f"{folder} holds no {RECORD_FILE}. Give the folder of a campaign that ran."
        )
    uri = f"{path.resolve().as_uri()}?mode={'rw' if writable else 'ro'}"
    try:
        database = sqlite3.connect(uri, uri=True, timeout=10, isolation_level=None)
        query = "SELECT * FROM pragma_application_id, pragma_user_version"
        application_id, version = database.execute(query).fetchone()
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be opened as a record: {error}.") from error
    if application_id == _APPLICATION_ID and version <= FORMAT:
        return database
    database.close()
    if application_id != _APPLICATION_ID:
        raise InputError(f"{path} is not a loopctl record. Choose another folder.")
    raise InputError(f"{path} has format {version}, but this release reads {FORMAT}. Upgrade it.")


def name_damage(error: BaseException | None, folder: Path) -> None:
    """Raise InputError in place of SQLite's own complaint about a damaged file."""
    if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT:
        raise InputError(
            f"{folder / RECORD_FILE} is damaged. Copy it again once its campaign has stopped, or "
            "save what is left with the `.recover` command of sqlite3."
        ) from error


def read_summary(database: sqlite3.Connection) -> dict[str, Any]:
    """Counts, state and best setting as of the last commit. Empty before the first."""
    row = database.execute("SELECT body FROM summary").fetchone()
    return json.loads(row[0]) if row else {}
