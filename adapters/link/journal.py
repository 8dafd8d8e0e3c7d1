"""The adapter's memory on disk: an append-only file that is rewritten before it grows large.

An entry reaches the operating system before its shot fires, so it survives any kill. It reaches
the disk within `sync`'s period, on another thread, so that a paced laser never waits for the disk.
A power cut can therefore lose the last entries, and after a reboot the journal no longer vouches
that a shot was never fired.
"""

import contextlib
import os
import struct
import threading
import zlib
from collections.abc import Iterator, Sequence
from io import FileIO
from pathlib import Path

import psutil
from filelock import FileLock, Timeout
from pydantic import BaseModel

from adapters.link.memory import Entry, Memory
from adapters.protocol import encode
from surrogate.errors import InputError

FORMAT = 1
SEGMENT_BYTES = 16 << 20
_PREFIX = struct.Struct("<II")  # length and CRC-32 of a record
_LENGTH = struct.Struct("<I")


class _Header(BaseModel):
    format: int
    boot_time_s: float = 0.0
    snapshot_entries: int = 0


def _pack(frames: Sequence[bytes]) -> bytes:
    body = b"".join([part for frame in frames for part in (_LENGTH.pack(len(frame)), frame)])
    return _PREFIX.pack(len(body), zlib.crc32(body)) + body


def _records(data: bytes) -> Iterator[list[bytes]]:
    """The frames of each whole record, up to the first torn one."""
    start = 0
    while start + _PREFIX.size <= len(data):
        length, checksum = _PREFIX.unpack_from(data, start)
        start += _PREFIX.size
        body = data[start : start + length]
        if not length or len(body) < length or zlib.crc32(body) != checksum:
            return
        start += length
        frames, place = [], 0
        while place < length:
            (size,) = _LENGTH.unpack_from(body, place)
            place += _LENGTH.size + size
            frames.append(body[place - size : place])
        yield frames


class Journal:
    """Owns a folder. `memory` is what it held; `write` stores each entry applied to that since."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._owner = FileLock(folder / "lock", thread_local=False)
        try:
            self._owner.acquire(timeout=2)  # a killed adapter may still be on its way out
        except Timeout:
            raise InputError(
                f"{folder}: another adapter is using this journal. Stop it, or name another folder."
            ) from None
        self._boot_time_s = psutil.boot_time()
        self._handover = threading.Lock()
        self._retired: list[FileIO] = []
        self._synced_bytes = 0
        try:
            segments = sorted(folder.glob("[0-9]" * 12 + ".journal"))
            self._number = int(segments[-1].stem) if segments else 0
            self.memory = self._load(segments)
            self._file = self._start_segment()
            os.fsync(self._file.fileno())
            for path in segments:
                path.unlink()
        except BaseException:
            self._owner.release()
            raise

    def _load(self, segments: list[Path]) -> Memory:
        memory = Memory()
        for path in reversed(segments):
            data = path.read_bytes()
            records = list(_records(data))
            if not records:
                continue
            header = _Header.model_validate_json(records[0][0])
            if header.format > FORMAT:
                raise InputError(f"{path}: a newer loopctl wrote this journal. Upgrade loopctl.")
            if len(records) <= header.snapshot_entries:
                continue  # the adapter died while it was starting this segment
            for frames in records[1:]:
                memory.apply(Entry.model_validate_json(frames[0], context=frames))
            whole = path == segments[-1] and sum(len(_pack(r)) for r in records) == len(data)
            if not whole or abs(header.boot_time_s - self._boot_time_s) > 2:
                for ledger in memory.ledgers.values():
                    ledger.last_begun = None
            break
        return memory

    def _start_segment(self) -> FileIO:
        entries = list(self.memory.snapshot())
        header = _Header(
            format=FORMAT, boot_time_s=self._boot_time_s, snapshot_entries=len(entries)
        )
        data = b"".join(_pack(encode(record)) for record in (header, *entries))
        self._number += 1
        file = FileIO(self._folder / f"{self._number:012d}.journal", "x")
        try:
            _write_all(file, data)
        except OSError:
            file.close()
            raise
        self._bytes = len(data)
        self._limit_bytes = SEGMENT_BYTES + 2 * len(data)
        return file

    def write(self, entry: Entry) -> None:
        """Append an entry that has just been applied. Calls must not overlap."""
        data = _pack(encode(entry))
        _write_all(self._file, data)
        self._bytes += len(data)
        if self._bytes > self._limit_bytes:
            fresh = self._start_segment()
            with self._handover:
                self._retired.append(self._file)
                self._file = fresh

    def sync(self) -> None:
        """Put what is written on the disk, then drop older segments. May overlap with `write`."""
        with self._handover:
            file, retired, self._retired = self._file, self._retired, []
        if retired or self._bytes != self._synced_bytes:
            self._synced_bytes = self._bytes
            os.fsync(file.fileno())
        for old in retired:
            old.close()
            Path(str(old.name)).unlink()

    def close(self) -> None:
        with contextlib.closing(self._file):
            try:
                self.sync()
            finally:
                self._owner.release()


def _write_all(file: FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]
