"""What passes between the client and its worker processes, and the socket that carries it."""

import socket
import struct
from collections.abc import Iterator

from msgspec import Struct, msgpack

_LENGTH = struct.Struct("<I")
_READ_BYTES = 1 << 18


class Script(Struct, array_like=True, gc=False):
    """One conversation, ready to send."""

    index: int
    at_s: float | None
    body: bytes
    input_tokens: int | None
    output_tokens: int
    later: list[tuple[str, int]]  # each further turn's text and output length


class Record(Struct, array_like=True, gc=False):
    """One request's sample. The fields after `reply` are the columns of the samples."""

    index: int
    reply: str | None  # only if the server didn't count its tokens
    scheduled_s: float | None
    sent_s: float
    first_token_s: float | None
    first_answer_s: float | None
    last_token_s: float | None
    ended_s: float
    chunk_gaps_ms: bytes | None  # float32
    asked_input_tokens: int | None
    asked_output_tokens: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    tokens_estimated: bool | None
    turn: int
    finish_reason: str | None
    error: str | None
    error_message: str | None
    client_lag_ms: float | None


class Address(Struct):
    family: int
    host: str  # numeric
    port: int
    tls_name: str | None


class Plan(Struct, tag=True):
    """Begins a phase: a warm-up or a measurement."""

    address: Address
    head: bytes  # of every request, up to the value of Content-Length
    stream: bool
    timeout_s: float
    streams: int | None  # None: no cap
    connections: int  # to open beforehand
    duration_s: float | None


class Batch(Struct, tag=True):
    scripts: list[Script]
    last: bool


class Connect(Struct, tag=True):
    pass


class Ready(Struct, tag=True):
    pass


class Start(Struct, tag=True):
    at: float  # by the monotonic clock, which the processes of a machine share


class Hungry(Struct, tag=True):
    pass


class Done(Struct, tag=True):
    resent: int
    unsent: int
    kernel_clock: bool


class Collect(Struct, tag=True):
    pass


class Records(Struct, tag=True):
    records: list[Record]
    last: bool


Message = Plan | Batch | Connect | Ready | Start | Hungry | Done | Collect | Records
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
