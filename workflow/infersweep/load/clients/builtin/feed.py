"""Encodes a phase's requests: a stock before the clock starts, and the rest on demand."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from infersweep.launch.process import Checkpoint
from infersweep.load.clients.builtin.bodies import as_script
from infersweep.load.clients.builtin.messages import Script
from infersweep.load.workloads.conversation import Conversation

_STOCK_BYTES = 64 << 20
_ENDLESS_STOCK_BYTES = 1 << 20  # the server waits while it is made, and it may never be sent
_BATCH_BYTES = 1 << 17  # a worker takes one in without a noticeable pause


class Feed:
    def __init__(
        self, conversations: Iterator[Conversation], shared: dict[str, Any], chat: bool
    ) -> None:
        self._conversations, self._shared, self._chat = conversations, shared, chat
        self._batches: deque[list[Script]] = deque()
        self._exhausted = False
        self.fingerprints: list[bytes] = []  # by index

    def stock_up(self, streams: int, endless: bool, checkpoint: Checkpoint) -> None:
        limit = (_ENDLESS_STOCK_BYTES if endless else _STOCK_BYTES) // _BATCH_BYTES
        while not self._exhausted and (
            len(self._batches) < limit or len(self.fingerprints) < 3 * streams
        ):
            self._batches.append(self._encode())
            checkpoint()

    @property
    def has_stock(self) -> bool:
        return bool(self._batches)

    def take(self) -> tuple[list[Script], bool]:
        """Some requests, and whether they are the last."""
        batch = self._batches.popleft() if self._batches else self._encode()
        return batch, self._exhausted and not self._batches

    def _encode(self) -> list[Script]:
        batch, size = [], 0
        for conversation in self._conversations:
            script = as_script(len(self.fingerprints), conversation, self._shared, self._chat)
            self.fingerprints.append(conversation.fingerprint)
            batch.append(script)
            size += len(script.body) + sum(len(text) for text, _ in script.later)
            if size >= _BATCH_BYTES:
                return batch
        self._exhausted = True
        return batch
