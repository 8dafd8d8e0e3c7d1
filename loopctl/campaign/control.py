"""Who owns a campaign's folder, and how other programs inspect and steer it.

A request is a file in the folder, so the right to steer a campaign is the right to write there.
"""

import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from loopctl.record.database import RECORD_FILE, connect, name_damage, read_summary
from surrogate.errors import InputError

Request = Literal["pause", "resume", "stop"]
ENDED = ("finished", "stopped", "failed", "interrupted")
_REQUESTS = "requests"
_ANSWER_WITHIN_S = 30.0


@contextmanager
def ownership(folder: Path) -> Iterator[None]:
    """Hold the folder for one run. The system frees it however the process ends."""
    from filelock import FileLock, Timeout

    (folder / _REQUESTS).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "record.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise InputError(f"{folder} is already running. End it with `loopctl stop`.") from None
    try:
        for action in ("resume", "stop"):  # meant for an earlier run; a pause stands
            for path in (folder / _REQUESTS).glob(f"{action}.*"):
                path.unlink()
        yield
    finally:
        lock.release()


def status(folder: Path) -> dict[str, Any]:
    """State, counts and best setting. docs/record.md lists the keys."""
    with closing(connect(folder)) as database:
        try:
            summary = read_summary(database)
        except sqlite3.DatabaseError as error:
            name_damage(error, folder)
            raise
        if summary.get("state") not in ENDED and not _is_owned(folder):
            summary = read_summary(database)  # it may have ended in between
            if summary.get("state") not in ENDED:
                summary |= {"state": "interrupted", "reason": "its process ended without warning"}
    return {"state": "starting"} | summary | {"record": str(folder / RECORD_FILE)}


def request(folder: Path, action: Request) -> dict[str, Any]:
    """Ask the running campaign, wait until it has acted, and return its status."""
    before = status(folder)
    if before.get("state") in ENDED:
        raise InputError(f"{folder} is not running. `loopctl run` starts it again.")
    if action == "resume" and not before.get("paused"):
        raise InputError(f"{folder} is not paused, so there is nothing to resume.")
    # A resume names the pause that the person saw, so that it cannot clear a later one.
    path = folder / _REQUESTS / f"{action}.{before.get('pauses', 0)}.{uuid.uuid4().hex}"
    path.touch()
    deadline_s = time.monotonic() + _ANSWER_WITHIN_S
    while True:
        time.sleep(0.05)
        taken = not path.exists()  # asked first, since the file goes once its effect is on disk
        now = status(folder)
        acted = {
            "pause": now.get("paused") and not now["pending"],
            "resume": not now.get("paused") or now["pauses"] > before.get("pauses", 0),
            "stop": False,
        }[action]
        if (acted and taken) or now.get("state") in ENDED:
            return now
        if time.monotonic() > deadline_s:
            if taken:
                return now
            raise InputError(
                f"{folder} has not answered within {_ANSWER_WITHIN_S:g} s. The request stands, and "
                "is read before any further shot is ordered. See `loopctl status`."
            )


def take_requests(folder: Path) -> Iterator[tuple[str, str]]:
    """The waiting requests, oldest first: each one's action, and the pause it saw.

    Each is removed when the next is asked for, so that a crash cannot lose one half-way.
    """
    for path in sorted((folder / _REQUESTS).glob("*.*.*"), key=lambda p: p.stat().st_mtime_ns):
        action, pauses, *_ = path.name.split(".")
        yield action, pauses
        path.unlink()


def _is_owned(folder: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / "record.lock", timeout=0):
            return False
    except (Timeout, PermissionError):
        return True
