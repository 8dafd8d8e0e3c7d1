"""A loop that says exactly what it is told to, for the contract suite."""

import math
import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import zmq

from adapters.link import wire
from adapters.link.address import checked_address
from adapters.link.security import Keys, dial
from adapters.link.stream import unseen
from adapters.protocol import (
    Command,
    Hello,
    Order,
    ProtocolError,
    Refusal,
    Report,
    Request,
    ToAdapter,
    ToLoop,
    Welcome,
    decode_for_loop,
    encode,
)

PATIENCE_S = 5.0
_BEAT_S = 0.05


class Breach(Exception):
    """The adapter did not do what the protocol says."""


class Probe:
    def __init__(self, address: str, keys: Path | str | None, shot_timeout_s: float) -> None:
        self._keys = None if keys is None else Keys.load(keys)
        self.address = checked_address(address, encrypted=keys is not None)
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self.socket = self.another_socket()
        self._shot_timeout_s = shot_timeout_s
        self._campaign = f"check-{secrets.token_hex(6)}"
        self._epoch = self._shot_id = 0
        self.setpoint: dict[str, float] = {}
        self.reports: list[Report] = []  # of this session
        self.sent = self.confirmed = 0  # commands

    def another_socket(self) -> zmq.Socket[bytes]:
        return dial(self._context, self.address, self._keys)

    def close(self) -> None:
        self._context.destroy(linger=200)

    def new_hello(self, **changes: Any) -> Hello:
        self._epoch += 1
        fields = {"campaign": self._campaign, "epoch": self._epoch, "link": secrets.token_hex(8)}
        return Hello.model_validate(fields | changes)

    def say(self, message: ToAdapter) -> None:
        wire.send(self.socket, encode(message))

    def listen(
        self,
        wanted: Callable[[ToLoop], object],
        what: str,
        beat: Callable[[], None],
        patience_s: float = PATIENCE_S,
    ) -> ToLoop:
        """The first wanted message, calling `beat` now and then while waiting for it."""
        deadline_s, beat_s = time.monotonic() + patience_s, -math.inf
        while (now_s := time.monotonic()) < deadline_s:
            if now_s > beat_s + _BEAT_S:
                beat_s = now_s
                beat()
            if self.socket.poll(round(_BEAT_S * 1000)):
                try:
                    message = decode_for_loop(self.socket.recv_multipart())
                except ProtocolError as error:
                    raise Breach(f"it sent a malformed message: {error}") from None
                if wanted(message):
                    return message
        raise Breach(f"no {what} within {patience_s:g} s")

    def greet(self, hello: Hello) -> Welcome | Refusal:
        def answers(message: ToLoop) -> bool:
            if message.type == "welcome":
                return message.link == hello.link
            return message.type == "refusal" and message.to == hello.link

        answer = self.listen(answers, "answer to hello", lambda: self.say(hello))
        assert answer.type != "reply"
        return answer

    def start(self, **changes: Any) -> Welcome:
        """Begin a session in a new epoch."""
        self.hello = self.new_hello(**changes)
        answer = self.greet(self.hello)
        if answer.type == "refusal":
            raise Breach(f"hello was refused as {answer.code}: {answer.message[:300]}")
        self.welcome = answer
        self._offset_s = answer.clock_s - time.monotonic()
        self.reports, self.sent, self.confirmed = [], 0, 0
        return answer

    @property
    def clock_s(self) -> float:
        return time.monotonic() + self._offset_s

    def new_id(self) -> int:
        self._shot_id += 1
        return self._shot_id

    def order(self, changes: Mapping[str, float] = {}, expires_s: float | None = None) -> Order:
        setpoint = {**self.setpoint, **changes}
        return Order(shot_id=self.new_id(), setpoint=setpoint, expires_s=expires_s)

    def request(self, *commands: Command, **changes: Any) -> Request:
        """The session's next request. It stores every report unless `changes` says otherwise."""
        fields = {
            "session": self.welcome.session,
            "clock_s": self.clock_s,
            "received": len(self.reports),
            "stored": len(self.reports),
            "first": self.sent,
            "commands": list(commands),
        }
        if "first" not in changes:
            self.sent += len(commands)
        return Request.model_validate(fields | changes)

    def wait(self, done: Callable[[], object], what: str, slow: bool = False, **beat: Any) -> None:
        """Take in replies, sending heartbeats, until `done` after one of them."""

        def take(message: ToLoop) -> object:
            if message.type != "reply" or message.session != self.welcome.session:
                return False
            self.confirmed = message.received
            self.reports += unseen(message.first, message.reports, len(self.reports))
            return done()

        patience_s = self._shot_timeout_s if slow else PATIENCE_S
        self.listen(take, what, lambda: self.say(self.request(**beat)), patience_s)

    def linger(self, duration_s: float, **beat: Any) -> None:
        """Listen for a while, to see that something does not happen."""
        until_s = time.monotonic() + duration_s
        self.wait(lambda: time.monotonic() > until_s, "heartbeat", **beat)

    def results(self, shot_id: int) -> list[Report]:
        return [r for r in self.reports if r.kind == "result" and r.shot_id == shot_id]

    def result(self, shot_id: int, **beat: Any) -> Report:
        if not self.results(shot_id):
            self.wait(lambda: self.results(shot_id), f"result of shot {shot_id}", True, **beat)
        return self.results(shot_id)[0]
