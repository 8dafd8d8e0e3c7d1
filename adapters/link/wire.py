"""Sending and receiving without blocking, for both ends."""

import logging
import math
import time
from collections.abc import Iterator, Sequence

import zmq

logger = logging.getLogger(__name__)
# Plain integers: pyzmq's enum arithmetic would cost more than the send itself.
_NOW = int(zmq.DONTWAIT)
_NOW_AND_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_BURST = 64


def send(socket: zmq.Socket[bytes], frames: Sequence[bytes]) -> None:
    """Send a message, or drop it if the buffer is full: the protocol repeats what matters."""
    try:
        for frame in frames[:-1]:
            socket.send(frame, _NOW_AND_MORE)
        socket.send(frames[-1], _NOW)
    except zmq.Again:
        pass


def waiting_messages(socket: zmq.Socket[bytes]) -> Iterator[list[bytes]]:
    """The messages that have arrived, but few enough that a flood cannot hold the caller."""
    for _ in range(_BURST):
        try:
            frame = socket.recv(_NOW, copy=False)
        except zmq.Again:
            return
        frames = [frame.bytes]
        while frame.more:
            frame = socket.recv(_NOW, copy=False)
            frames.append(frame.bytes)
        yield frames


class Complaints:
    """Counts bad messages, and logs one every ten seconds at most."""

    def __init__(self) -> None:
        self.count = 0
        self.last = ""
        self._logged_s = -math.inf

    def add(self, error: Exception) -> None:
        self.count += 1
        self.last = str(error)
        if time.monotonic() > self._logged_s + 10:
            self._logged_s = time.monotonic()
            logger.warning("A malformed message (%d so far): %r", self.count, self.last)
