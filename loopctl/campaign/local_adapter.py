"""An adapter that a campaign starts for itself, in a process of its own, on loopback."""

from concurrent.futures import wait
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from adapters.link.address import ANY_PORT
from adapters.link.device import Device
from adapters.link.server import Server
from adapters.processes import Child
from loopctl.campaign.file import Adapter

_STOP_WITHIN_S = 20.0


class LocalAdapter:
    """The virtual laser or a PIC queue, which ends with the `with` block."""

    def __init__(self, adapter: Adapter, folder: Path) -> None:
        self._child = Child("adapter")
        self.pid = self._child.pid
        self._started = self._child.submit(_Hosted.start, adapter, folder)
        self._checked = self._child.submit(_Hosted.check)

    def address(self) -> str:
        """Wait for it to listen, or raise the error that kept it from doing so."""
        return self._started.result()

    def watch(self, status: object) -> None:
        """Raise if it has failed, since nobody else would bring it back."""
        if self._checked.done():
            self._checked.result()
            self._checked = self._child.submit(_Hosted.check)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            wait([self._child.submit(_Hosted.stop)], _STOP_WITHIN_S)
        finally:
            self._child.close()


class _Hosted:
    """The child's side."""

    stack = ExitStack()
    server: Server

    @classmethod
    def start(cls, adapter: Adapter, folder: Path) -> str:
        server = Server(_device(adapter, folder), ANY_PORT, folder / "journal")
        cls.server = cls.stack.enter_context(server)
        return server.address

    @classmethod
    def check(cls) -> None:
        if cls.server.stopping.is_set():
            cls.stop()  # raises the cause

    @classmethod
    def stop(cls) -> None:
        cls.stack.close()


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
