"""An adapter that a campaign starts for itself, in a process of its own, on loopback."""

import multiprocessing
import signal
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Self

from adapters.link.device import Device
from adapters.link.server import Server
from adapters.processes import exit_with_parent
from loopctl.campaign.file import Adapter
from surrogate.errors import InputError


class LocalAdapter:
    """The virtual laser or a PIC queue, which ends with the `with` block."""

    def __init__(self, adapter: Adapter, folder: Path) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(adapter, folder, theirs), name="adapter")
        self._process.start()
        theirs.close()

    def address(self) -> str:
        """Wait for it to listen, or raise the error with which it ended."""
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise OSError("The adapter's process has ended. Run the campaign again.") from None
        if isinstance(answer, Exception):
            raise answer
        return str(answer)

    def watch(self, status: object) -> None:
        """Raise if it has ended, since nobody else would bring it back."""
        if self._pipe.poll():
            self.address()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pipe.close()
        self._process.join(20)
        self._process.kill()


def _serve(adapter: Adapter, folder: Path, parent: Connection) -> None:
    exit_with_parent()
    # Ctrl-C reaches the whole terminal, and the loop still needs its last results.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with Server(_device(adapter, folder), "tcp://127.0.0.1:0", folder / "journal") as server:
            parent.send(server.address)
            while not (server.stopping.is_set() or wait([parent], 0.2)):
                pass
    except (InputError, OSError) as error:
        with suppress(OSError):
            parent.send(error)


def _device(adapter: Adapter, folder: Path) -> Device:
    if adapter.pic:
        from adapters.pic.queue.device import PicQueue
        from adapters.pic.queue.settings import QueueSettings

        file = Path(adapter.pic.file) if adapter.pic.file else None
        settings = QueueSettings.load(file, workers=adapter.pic.workers)
        return PicQueue(settings.code, settings.executor(folder), folder / "runs")
    from adapters.laser.device import LaserDevice

    assert adapter.laser
    return LaserDevice(adapter.laser)
