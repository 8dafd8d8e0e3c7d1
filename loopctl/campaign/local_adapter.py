"""An adapter that a campaign starts for itself, in a process of its own, on loopback."""

import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from adapters.link.device import Device
from adapters.link.server import Server
from adapters.processes import exit_with_parent
from loopctl.campaign.file import Adapter
from surrogate.errors import InputError


@contextmanager
def adapter_address(adapter: Adapter, folder: Path) -> Iterator[str]:
    """Where the campaign's adapter listens. One that is started here ends with the block."""
    if adapter.address:
        yield adapter.address
        return
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    process = spawn.Process(target=_serve, args=(adapter, folder, theirs), name="adapter")
    process.start()
    theirs.close()
    try:
        try:
            address = ours.recv()
        except EOFError:
            raise InputError("The adapter ended as it started. Its message is above.") from None
        if isinstance(address, Exception):
            raise address
        yield address
    finally:
        ours.close()
        process.join(20)
        process.kill()


def _serve(adapter: Adapter, folder: Path, parent: Connection) -> None:
    exit_with_parent()
    # Ctrl-C reaches the whole terminal, and the loop still needs its last results.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with Server(_device(adapter, folder), "tcp://127.0.0.1:0", folder / "journal") as server:
            parent.send(server.address)
            with suppress(EOFError):
                parent.recv()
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
