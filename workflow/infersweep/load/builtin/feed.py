"""Encodes a phase's requests: a stock before the clock starts, and the rest on demand."""

from collections import deque
from collections.abc import Iterator

from infersweep.config.load import Load
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.process import Checkpoint
from infersweep.load.apis.api import Body
from infersweep.load.builtin.bodies import BodyWriter
from infersweep.load.builtin.messages import Payload, SampleRow
from infersweep.load.conversation import Conversation
from infersweep.load.reply_checks import ReplyChecks

_STOCK_BYTES = 64 << 20
_ENDLESS_STOCK_BYTES = 1 << 20  # the server waits while it is made, and it may never be sent
_SPARE_BYTES = 192 << 20  # the most that waits behind the first request of each stream
_BATCH_BYTES = 1 << 17  # a worker takes one in without a noticeable pause


class Feed:
    def __init__(
        self, conversations: Iterator[Conversation], load: Load, endpoint: Endpoint
    ) -> None:
        self._conversations, self._checks = conversations, ReplyChecks()
        self._writers = {
            name: BodyWriter(part, endpoint, self._checks)
            for name, part in (load.classes or {"": load}).items()
        }
        self._batches: deque[list[Payload]] = deque()
        self._exhausted = False
        self._bytes = 0  # encoded so far
        self._class_names: list[str | None] = []  # by index
        self.fingerprints: list[bytes] = []  # by index

    @property
    def shared_fields(self) -> Body:
        """Of a mix, by class."""
        fields = {name: writer.shared_fields for name, writer in self._writers.items()}
        return fields.get("", fields)

    def stock_up(self, streams: int, endless: bool, checkpoint: Checkpoint) -> None:
        least, opening = _ENDLESS_STOCK_BYTES if endless else _STOCK_BYTES, 0
        while not self._exhausted and (self._bytes < least or len(self.fingerprints) < 3 * streams):
            is_opening = len(self.fingerprints) < streams
            self._batches.append(self._encode())
            checkpoint()
            if is_opening:
                opening = self._bytes
            elif self._bytes > opening + _SPARE_BYTES:
                return

    @property
    def has_stock(self) -> bool:
        return bool(self._batches)

    def take(self) -> tuple[list[Payload], bool]:
        """Some requests, and whether they are the last."""
        batch = self._batches.popleft() if self._batches else self._encode()
        return batch, self._exhausted and not self._batches

    def complete(self, records: list[SampleRow]) -> None:
        """Fills in what no worker knows. Replies are checked only now, when no clock runs."""
        for record in records:
            record.class_name = self._class_names[record.index]
            if record.said:
                record.reply_check = self._checks.outcome(record.index, record.turn, *record.said)
                record.said = None

    def _encode(self) -> list[Payload]:
        batch, full = [], self._bytes + _BATCH_BYTES
        for conversation in self._conversations:
            writer = self._writers[conversation.class_name or ""]
            batch.append(payload := writer.payload(conversation, len(self.fingerprints)))
            self.fingerprints.append(conversation.fingerprint)
            self._class_names.append(conversation.class_name)
            self._bytes += len(payload.head) + len(payload.body) + len(payload.shared)
            for step in payload.later:
                self._bytes += len(payload.head) + len(step.text) + sum(map(len, step.images))
            if self._bytes >= full:
                return batch
        self._exhausted = True
        return batch
