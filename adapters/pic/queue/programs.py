"""Running another program for a back end, and ending it together with its children."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from adapters.pic.queue.result import LOG_NAME, RunError
from adapters.processes import kill_descendants


def run_program(
    command: Sequence[str],
    folder: Path,
    *,
    stall_s: float,
    stdin: str = "",
    environment: Mapping[str, str] | None = None,
) -> None:
    """Run an argument list in `folder`, without a shell, and append what it prints to the log.

    It counts as hung once nothing in the folder has changed for `stall_s`.
    """
    with (folder / LOG_NAME).open("ab") as log:
        try:
            program = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**os.environ, **(environment or {})},
            )
        except OSError as error:
            raise RunError("crashed", f"Could not start {command[0]!r}: {error}") from error
    # A thread sees the end at once, where a wait with a time-out would poll for it.
    waiter = threading.Thread(target=program.communicate, args=(stdin.encode(),), daemon=True)
    waiter.start()
    last_activity, last_change = None, time.monotonic()
    while True:
        waiter.join(min(stall_s / 4, 60))
        if not waiter.is_alive():
            break
        if (activity := _activity(folder)) != last_activity:
            last_activity, last_change = activity, time.monotonic()
        elif time.monotonic() - last_change > stall_s:
            with contextlib.suppress(psutil.NoSuchProcess):
                kill_descendants(psutil.Process(program.pid))
            program.kill()
            waiter.join()
            raise RunError("hung", f"{command[0]} wrote nothing for {stall_s:g} s (stall_s).")
    if program.returncode:
        raise RunError("crashed", f"{command[0]} ended with status {program.returncode}.")


def _activity(folder: Path) -> set[tuple[Path, int, int]]:
    """Sizes and times of the files. They are compared with each other, since clocks may differ."""
    seen = set()
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            seen.add((path, status.st_size, status.st_mtime_ns))
    return seen
