"""A proxy on loopback that drops, repeats, delays and reorders the link's messages."""

import heapq
import itertools
import json
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, Self

import zmq

from adapters.link import wire

FAULTS = ("drop", "repeat", "delay", "reorder")
Message = dict[str, Any]
# The delay in seconds of each copy of a message: () drops it, and (0,) passes it on.
Rule = Callable[[Message], tuple[float, ...]]


class FaultProxy:
    """Stands between one loop at a time and an adapter, and notes what the loop acknowledges.

    `rule` decides each message's fate while no fault is under way.
    """

    def __init__(self, adapter_address: str, seed: int = 0, rule: Rule = lambda _: (0,)) -> None:
        self.acknowledged: dict[int, Message] = {}  # each shot's first result that the loop stored
        self.spoilt: Counter[str] = Counter()
        self._rule = rule
        self._random = random.Random(seed)
        self._faults: deque[str] = deque()
        self._unstored: dict[str, dict[int, Message]] = {}
        self._closing = threading.Event()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._front, self._back = self._context.socket(zmq.ROUTER), self._context.socket(zmq.DEALER)
        self.address = f"tcp://127.0.0.1:{self._front.bind_to_random_port('tcp://127.0.0.1')}"
        self._back.connect(adapter_address)
        self._thread = threading.Thread(target=self._relay, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._thread.join()
        self._context.destroy(linger=0)

    @property
    def calm(self) -> bool:
        return not self._faults

    def spoil(self, fault: str, messages: int) -> None:
        """Apply a fault to about every other message, in both directions, until so many are hit."""
        self._faults.extend([fault] * messages)

    def _delays_s(self, message: Message) -> tuple[float, ...]:
        if not self._faults or self._random.random() < 0.5:
            return self._rule(message)
        fault = self._faults.popleft()
        self.spoilt[fault] += 1
        late_s = 10 ** self._random.uniform(-1.5, 1)  # up to twice the link's timeout
        overtaken_s = self._random.uniform(0.01, 0.05)
        fates = {
            "drop": (),
            "repeat": (0, 0, late_s),
            "delay": (late_s,),
            "reorder": (overtaken_s,),
        }
        return fates[fault]

    def _relay(self) -> None:
        held: list[tuple[float, int, bool, list[bytes]]] = []
        serial, loop = itertools.count(), b"nobody"
        while not self._closing.is_set():
            zmq.zmq_poll([(self._front, zmq.POLLIN), (self._back, zmq.POLLIN)], 5 if held else 50)
            for socket in (self._front, self._back):
                for frames in wire.waiting_messages(socket):
                    if to_adapter := socket is self._front:
                        loop, *frames = frames
                    self._note(message := json.loads(frames[0]))
                    for delay_s in self._delays_s(message):
                        due_s = time.monotonic() + delay_s
                        heapq.heappush(held, (due_s, next(serial), to_adapter, frames))
            while held and held[0][0] <= time.monotonic():
                _, _, to_adapter, frames = heapq.heappop(held)
                if to_adapter:
                    wire.send(self._back, frames)
                else:
                    wire.send(self._front, [loop, *frames])

    def _note(self, message: Message) -> None:
        if message["type"] == "reply":
            unstored = self._unstored.setdefault(message["session"], {})
            unstored.update(enumerate(message["reports"], message["first"]))
        elif message["type"] == "request":
            unstored = self._unstored.get(message["session"], {})
            for number in sorted(number for number in unstored if number < message["stored"]):
                if (report := unstored.pop(number))["kind"] == "result":
                    self.acknowledged.setdefault(report["shot_id"], report)
