"""What passes between the client and its worker processes, and the socket that carries it."""

import socket
import struct
from collections.abc import Iterator

from msgspec import Struct, msgpack

_LENGTH = struct.Struct("<I")
_READ_BYTES = 1 << 18


class Payload(Struct, array_like=True, gc=False):
    """One conversation, ready to send."""

    index: int
    at_s: float | None
    body: bytes
    head: bytes  # up to the value of Content-Length
    api: str  # its name in `APIS`
    stream: bool
    input_tokens: int | None
    output_tokens: int
    cacheable_tokens: int | None = None
    is_checked: bool = False  # it offers tools or has a schema, so its reply is kept
    later: "list[LaterTurn]" = []
    shared: bytes = b""  # what the later steps' spans are of
    is_cut: bool = False


class LaterTurn(Struct, array_like=True, gc=False):
    """A later turn; see `Turn`. Its payload has no body yet."""

    payload: Payload
    text: str
    images: list[str]
    spans: list[tuple[int, int]]  # which make up its whole body, in place of `text`
    after: int | None
    pause_s: float
    joins: list[int]

    def body_in(self, shared: bytes) -> bytes:
        view = memoryview(shared)
        return b"".join([view[begin:end] for begin, end in self.spans])


class SampleRow(Struct, array_like=True, gc=False):
    """One request's sample. The fields from `scheduled_s` on are the columns of the samples."""

    index: int
    reply: str | None  # only if its tokens are to be counted
    first_chunk: str
    scheduled_s: float | None
    sent_s: float
    first_token_s: float | None
    first_answer_s: float | None
    last_token_s: float | None
    ended_s: float
    chunk_gaps_ms: bytes | None  # float32
    asked_input_tokens: int | None
    asked_output_tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    tokens_estimated: bool | None
    turn: int
    finish_reason: str | None
    error: str | None
    error_message: str | None
    client_lag_ms: float | None
    reasoning_tokens: int | None
    upload_ms: float | None = None
    cacheable_tokens: int | None = None
    session: int | None = None
    pause_s: float | None = None
    session_s: float | None = None
    class_name: str | None = None
    reply_check: str | None = None
    said: tuple[str, list[tuple[str, str]]] | None = None  # no column: its answer and its calls
    failed_api: str | None = None  # no column: where it was sent, if it failed
    text_tokens: int | None = None
    first_chunk_tokens: int | None = None


class Address(Struct):
    family: int
    host: str  # numeric
    port: int
    tls_name: str | None


class PhasePlan(Struct, tag=True):
    """Begins a phase: a warm-up or a measurement."""

    addresses: list[Address]
    timeout_s: float
    streams: int | None  # None: no cap
    connections: int  # to open beforehand
    duration_s: float | None
    glimpsed: int = 0  # this many of the first requests are reported as they end


class Batch(Struct, tag=True):
    payloads: list[Payload]
    last: bool


class Connect(Struct, tag=True):
    pass


class Ready(Struct, tag=True):
    pass


class Start(Struct, tag=True):
    at: float  # by the monotonic clock, which the processes of a machine share


class LowStock(Struct, tag=True):
    pass


class Done(Struct, tag=True):
    resent: int
    unsent: int
    kernel_clock: bool
    # The worker fills in the rest.
    in_bulk: bool = False  # see `Triage`
    sent_to: dict[str, int] = {}  # by address
    retry_wait_s: float = 0
    suspended_s: float = 0
    clock_step_s: float = 0


class Stop(Struct, tag=True):
    """Send no further request."""


class Collect(Struct, tag=True):
    pass


class SampleBatch(Struct, tag=True):
    records: list[SampleRow]
    last: bool


Message = (
    PhasePlan | Batch | Connect | Ready | Start | Stop | LowStock | Done | Collect | SampleBatch
)
_DECODER = msgpack.Decoder(Message)


def framed(message: Message) -> bytes:
    packed = msgpack.encode(message)
    return _LENGTH.pack(len(packed)) + packed


class Inbox:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._unread = bytearray()

    def receive(self) -> Iterator[Message]:
        """Reads once. Raises EOFError when the other process is gone."""
        try:
            data = self._channel.recv(_READ_BYTES)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        unread = self._unread
        unread += data
        while len(unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(unread)[0]
            if len(unread) < end:
                return
            message = _DECODER.decode(unread[_LENGTH.size : end])
            del unread[:end]
            yield message
