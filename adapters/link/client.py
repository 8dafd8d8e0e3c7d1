"""The loop's end of the link."""

import math
import secrets
import socket
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import zmq

from adapters.link import wire
from adapters.link.address import checked_address
from adapters.link.conversation import Conversation, LinkError
from adapters.link.salvage import salvage_reply
from adapters.link.security import Keys, dial
from adapters.protocol import (
    Declaration,
    Hello,
    Limit,
    ProtocolError,
    Report,
    ToLoop,
    decode_for_loop,
    encode,
)

REDIAL_S = 2.0
_READABLE = int(zmq.POLLIN)


class Link:
    """A campaign's connection to an adapter. It has no thread: call `poll` often.

    `epoch` is one more than in the campaign's last run. An adapter that hears nothing for
    `timeout_s` withdraws its queue, and one that answers nothing for as long is not `alive`.
    """

    def __init__(
        self,
        address: str,
        campaign_id: str,
        epoch: int,
        keys: Path | str | None = None,
        critical: Mapping[str, Limit] | None = None,
        timeout_s: float = 5.0,
    ) -> None:
        self._keys = None if keys is None else Keys.load(keys)
        self.address = checked_address(address, encrypted=keys is not None)
        hello = Hello(
            campaign=campaign_id,
            epoch=epoch,
            link=secrets.token_hex(8),
            timeout_s=timeout_s,
            critical=dict(critical or {}),
        )
        self._conversation = Conversation(hello)
        self.complaints = wire.Complaints()
        self._unanswered_since_s = math.inf
        self._dialled_s = time.monotonic()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        try:
            self._socket = dial(self._context, self.address, self._keys)
        except BaseException:
            self._context.destroy(linger=0)
            raise

    def connect(
        self, open_shots: Iterable[int] = (), known_reports: Iterable[str] = (), wait_s: float = 10
    ) -> Declaration:
        """Take ownership of the adapter.

        `open_shots` are the shots that earlier runs ordered and hold no result for; `poll` will
        settle each. Any other old result is taken to be on disk, as are `known_reports` (ids).
        """
        conversation = self._conversation
        conversation.recall(open_shots, known_reports)
        deadline_s = time.monotonic() + wait_s
        while conversation.declaration is None or not conversation.caught_up:
            if time.monotonic() > deadline_s:
                raise LinkError(self._why_unreachable())
            self._exchange(deadline_s, None)
        self.flush()
        return conversation.declaration

    def _why_unreachable(self) -> str:
        where = f"adapter at {self.address}"
        if objection := self._conversation.objection:
            return f"The {where} is busy: {objection}. Stop that campaign first."
        if self.complaints.count:
            return f"The {where} breaks the protocol ({self.complaints.last}). Try `loopctl check`."
        keys = "that it allows these keys" if self._keys else "whether it needs keys"
        return f"No answer from an {where}. Start it, or check the address and {keys}."

    @property
    def alive(self) -> bool:
        """Whether the adapter answers. A slow shot does not make this false."""
        silence_s = time.monotonic() - self._unanswered_since_s
        conversation = self._conversation
        return conversation.session is not None and silence_s < conversation.hello.timeout_s

    @property
    def free(self) -> int:
        """How many more orders the adapter takes now.

        None while it is down or halted. Where knobs have a largest move, also none between a shot
        that was not fired and the last one planned from it.
        """
        return self._conversation.free if self.alive else 0

    @property
    def open(self) -> Collection[int]:
        """The shots that have no result yet."""
        return self._conversation.open.keys()

    @property
    def position(self) -> Mapping[str, float]:
        """From where the next order's move is judged. It lacks knobs that nobody has located."""
        return self._conversation.position

    @property
    def context(self) -> Mapping[str, float]:
        """The adapter's latest context values."""
        return self._conversation.context

    @property
    def next_shot_id(self) -> int:
        """The lowest id that the adapter has not yet seen in this campaign."""
        return self._conversation.next_shot_id

    @property
    def halted(self) -> str:
        """Why the adapter fires nothing until `resume`, or ""."""
        return self._conversation.halted

    def send(self, shot_id: int, setpoint: Mapping[str, float], ttl_s: float | None = None) -> None:
        """Order a shot, whose intent is on disk. It leaves with the next `poll` or `flush`.

        Ids ascend. A shot that has not begun within `ttl_s` is withdrawn.
        """
        self._conversation.send(shot_id, setpoint, ttl_s, time.monotonic())

    def withdraw(self, shot_ids: Iterable[int] | None = None) -> None:
        """Take back shots, by default all. Each one's result says whether that was in time."""
        self._conversation.withdraw(self.open if shot_ids is None else shot_ids)

    def resume(self) -> None:
        """Clear a halt."""
        self._conversation.resume()

    def acknowledge(self, count: int) -> None:
        """Say that the `count` oldest reports not yet acknowledged are on disk."""
        self._conversation.acknowledge(count)

    def flush(self, goodbye: bool = False) -> None:
        """Send what is waiting, and a heartbeat if one is due."""
        now_s = time.monotonic()
        declaration = self._conversation.declaration
        if declaration and not declaration.repeatable and not self.alive:
            self.withdraw()  # or an order would be repeated, long stale, when the line is back
        for message in self._conversation.outgoing(now_s, goodbye):
            wire.send(self._socket, encode(message))
            self._unanswered_since_s = min(self._unanswered_since_s, now_s)

    def poll(self, timeout_s: float, wake: socket.socket | int | None = None) -> list[Report]:
        """New reports, in order and each once, waiting up to `timeout_s` for the first.

        The wait also ends when `wake` is readable; the caller reads it.
        """
        deadline_s = time.monotonic() + timeout_s
        woken = False
        while not (reports := self._conversation.take_reports()) and not woken:
            woken = self._exchange(deadline_s, wake) or time.monotonic() >= deadline_s
        return reports

    def _exchange(self, deadline_s: float, wake: socket.socket | int | None) -> bool:
        """Send, wait for one event, and receive. True if `wake` was readable."""
        self.flush()
        watched = [(self._socket, _READABLE), *([] if wake is None else [(wake, _READABLE)])]
        wait_s = min(deadline_s, self._conversation.due_s) - time.monotonic()
        ready: dict[Any, int] = dict(zmq.zmq_poll(watched, max(math.ceil(wait_s * 1000), 0)))
        now_s = time.monotonic()
        if ready.pop(self._socket, False):
            for frames in wire.waiting_messages(self._socket):
                message = self._decode(frames)
                if message and self._conversation.hear(message, time.monotonic()):
                    self._unanswered_since_s = math.inf
        elif now_s > max(self._unanswered_since_s, self._dialled_s) + REDIAL_S:
            # ZeroMQ does not reconnect after an oversized message, and is slow to see a dead host.
            self._socket.close()
            self._socket = dial(self._context, self.address, self._keys)
            self._dialled_s = now_s
        return bool(ready)

    def _decode(self, frames: list[bytes]) -> ToLoop | None:
        try:
            return decode_for_loop(frames)
        except ProtocolError as error:
            self.complaints.add(error)
            return salvage_reply(frames)

    def close(self) -> None:
        """Give the adapter up. It withdraws what has not begun, and keeps unstored reports."""
        if not self._context.closed:
            linger_ms = 500 if self.alive else 0
            self.flush(goodbye=True)
            self._context.destroy(linger=linger_ms)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
