"""One direction of a session: numbered items that arrive once and in order, whatever is dropped."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Generic, TypeVar

from adapters.protocol import MAX_BATCH, MAX_REPLY_BYTES

RESEND_S = 0.2
Item = TypeVar("Item")


class Sender(Generic[Item]):
    """Holds items until the far end has counted them, and goes back when its count stalls."""

    def __init__(self, size_bytes: Callable[[Item], int], max_bytes: int = MAX_REPLY_BYTES) -> None:
        self._size_bytes = size_bytes
        self._max_bytes = max_bytes
        self._items: deque[Item] = deque()
        self._in_flight = 0
        self._progress_s = 0.0
        self.received = 0

    @property
    def has_unsent(self) -> bool:
        return self._in_flight < len(self._items)

    @property
    def added(self) -> int:
        return self.received + len(self._items)

    def add(self, item: Item) -> None:
        self._items.append(item)

    def take(self, now_s: float) -> tuple[int, list[Item]]:
        """The next batch to send, and the number of its first item."""
        first = self.received + self._in_flight
        batch: list[Item] = []
        room = self._max_bytes - 4096  # for the envelope
        for item in islice(self._items, self._in_flight, self._in_flight + MAX_BATCH):
            room -= self._size_bytes(item)
            if room < 0 and batch:
                break
            batch.append(item)
        if not self._in_flight:
            self._progress_s = now_s
        self._in_flight += len(batch)
        return first, batch

    def confirm(self, received: int, now_s: float) -> None:
        """Take in the far end's count."""
        arrived = min(received - self.received, len(self._items))
        if arrived > 0:
            for _ in range(arrived):
                self._items.popleft()
            self.received += arrived
            self._in_flight = max(self._in_flight - arrived, 0)
            self._progress_s = now_s
        elif now_s - self._progress_s > RESEND_S:
            self._in_flight = 0


def unseen(first: int, items: Sequence[Item], received: int) -> Sequence[Item]:
    """The items of a batch that come next. After a gap there are none: they will be sent again."""
    return items[received - first :] if first <= received else ()
