"""A non-blocking HTTP connection that learns from the kernel when each piece of a reply arrived.

The kernel stamps a packet as it comes in, so the time that the client takes to get round to it
is no part of any latency, and can itself be measured.
"""

import errno
import fcntl
import os
import select
import socket
import ssl
import struct
import termios
from contextlib import suppress
from functools import cache

from infersweep.load.builtin.messages import Address
from infersweep.load.builtin.request import Request

SO_TIMESTAMPNS = 35  # the socket module lacks it
TIMESPEC = struct.Struct("ll")
STAMP_BYTES = socket.CMSG_SPACE(TIMESPEC.size)
READ_BYTES = 1 << 16


@cache
def tls_context() -> ssl.SSLContext:
    """Verifies against the system's certificates, or those in SSL_CERT_FILE."""
    return ssl.create_default_context()


class Connection:
    """Its methods raise OSError."""

    __slots__ = (
        "_incoming", "_outgoing", "_poller", "_unsent", "_waiting", "closed_at", "done_at", "fd",
        "host", "idle_since", "is_open", "request", "socket", "tls", "wait_s", "writing",
    )  # fmt: skip

    def __init__(self, address: Address, poller: select.epoll) -> None:
        self.socket = socket.socket(address.family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self.fd, self.host = self.socket.fileno(), address.host
        self.request: Request | None = None
        self.is_open = False
        self.idle_since: float | None = None  # None until it has stood idle
        self.closed_at: float | None = None  # by the server, with no word of a reply
        self.done_at: float | None = None  # when the stream said so, with the reply still open
        self.wait_s = 0.0  # that the reply asks for, before the next request
        self.writing = True  # it waits for the socket to take more
        self._poller = poller
        self._waiting = b""  # a request, until the connection is open
        self._unsent = memoryview(b"")
        self.tls: ssl.SSLObject | None = None
        if address.tls_name:
            self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
            self.tls = tls_context().wrap_bio(
                self._incoming, self._outgoing, server_hostname=address.tls_name
            )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):  # then the client's own clock is used, and the result says so
            self.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        if (code := self.socket.connect_ex((address.host, address.port))) not in _UNDER_WAY:
            self.socket.close()
            raise OSError(code, os.strerror(code))
        poller.register(self.fd, select.EPOLLIN | select.EPOLLOUT)

    def send(self, data: bytes) -> None:
        if not self.is_open:
            self._waiting = data
        elif self.tls:
            self.tls.write(data)
            self._write(self._outgoing.read())
        else:
            self._write(data)

    def on_writable(self) -> None:
        if not self.is_open:
            if code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
            self._finish_opening()
        self._write(b"")

    def decrypt(self, data: bytes) -> bytes | None:
        """The plain text so far, which is empty at the end of the stream; None if there is none."""
        assert self.tls
        self._incoming.write(data)
        if not self.is_open:
            self._finish_opening()
        plain = b""
        try:
            while self.is_open and (self._incoming.pending or self.tls.pending()):
                if not (piece := self.tls.read(READ_BYTES)):
                    return plain
                plain += piece
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            return plain
        return plain or None

    def was_left_unread(self) -> bool:
        """After the server closed: true if its machine never took, or threw away, what was sent."""
        try:
            was_reset = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            return bool(was_reset) or any(fcntl.ioctl(self.fd, termios.TIOCOUTQ, bytes(4)))
        except OSError:
            return False

    def _finish_opening(self) -> None:
        if self.tls:
            try:
                self.tls.do_handshake()
            except ssl.SSLWantReadError:
                return self._write(self._outgoing.read())
            self._write(self._outgoing.read())
        self.is_open = True
        waiting, self._waiting = self._waiting, b""
        return self.send(waiting) if waiting else None

    def _write(self, data: bytes) -> None:
        if data:
            self._unsent = memoryview(bytes(self._unsent) + data if self._unsent else data)
        if self._unsent:
            try:
                sent = self.socket.send(self._unsent)
            except BlockingIOError:
                sent = 0
            self._unsent = self._unsent[sent:] or _NOTHING
        if self.writing != bool(self._unsent):
            self.writing = not self.writing
            self._poller.modify(self.fd, select.EPOLLIN | (select.EPOLLOUT if self.writing else 0))


_UNDER_WAY = (0, errno.EINPROGRESS)
_NOTHING = memoryview(b"")
