"""A worker's connections: sends requests over them, and times what comes back."""

import errno
import select
import ssl
import time
from collections.abc import Callable
from time import monotonic

import httptools

from infersweep.load.clients.builtin.backlog import Backlog
from infersweep.load.clients.builtin.connection import READ_BYTES, STAMP_BYTES, TIMESPEC, Connection
from infersweep.load.clients.builtin.messages import Plan
from infersweep.load.clients.builtin.request import Request

# A reset this soon after sending, on a connection that had stood idle for this long, is the
# server dropping it as idle.
_RESET_WITHIN_S = 0.25
_IDLE_FOR_S = 0.02
_LINGER_S = 1  # for a server that says [DONE] and leaves the reply open
_HTTP_ERRORS = (httptools.HttpParserError, httptools.HttpParserUpgrade)


class Pool:
    def __init__(self, plan: Plan, poller: select.epoll, on_end: Callable[[Request], None]) -> None:
        self._plan, self._poller, self._on_end = plan, poller, on_end
        self._connections: dict[int, Connection] = {}
        self._idle: dict[int, Connection] = {}
        self._closed: list[Connection] = []
        self._before_first_chunk = select.epoll()
        self._wall_ahead = 0.0
        self.opening = 0
        self.resent = 0
        self.kernel_clock = False
        self._match_clocks()

    def open_spare(self) -> None:
        """One that fails is no request's failure; the request that needs it will try again."""
        try:
            self._connect()
        except OSError:
            return

    def send(self, request: Request) -> None:
        body = request.script.body
        data = b"%b%d\r\n\r\n%b" % (self._plan.head, len(body), body)
        connection = self._idle.popitem()[1] if self._idle and not request.sent else None
        request.sent = request.sent or monotonic()
        try:
            connection = connection or self._connect()
            connection.request = request
            self._before_first_chunk.register(connection.fd, select.EPOLLIN)
            connection.send(data)
        except OSError as error:
            if connection:
                return self._lose(connection, error)
            request.reply.fail(*_described(error, was_open=False))
            request.reply.now = monotonic()
            self._end(request)
        return None

    def read_first_chunks(self, backlog: Backlog) -> None:
        """Out of turn: one that lay unread until the next came would get that one's stamp."""
        self.read(self._before_first_chunk.poll(0), backlog)

    def read(self, events: list[tuple[int, int]], backlog: Backlog) -> None:
        connections, wall_ahead, unpack = self._connections, self._wall_ahead, TIMESPEC.unpack
        for fd, ready in events:
            connection = connections.get(fd)
            if connection is None:
                continue
            try:
                if connection.writing and not self._write(connection, ready):
                    continue
                data, stamps, _, _ = connection.socket.recvmsg(READ_BYTES, STAMP_BYTES)
                if connection.tls and data:
                    if (plain := self._decrypt(connection, data)) is None:
                        continue
                    data = plain
            except BlockingIOError:
                continue
            except OSError as error:
                self._lose(connection, error)
                continue
            request = connection.request
            if not data or request is None:
                self._lose(connection, None)
                continue
            reply = request.reply
            if stamps:
                seconds, nanoseconds = unpack(stamps[0][2])
                reply.now = seconds - wall_ahead + nanoseconds * 1e-9
            else:
                reply.now = monotonic()
            try:
                reply.feed(data)
            except _HTTP_ERRORS as error:
                reply.keep_alive = False
                if not reply.complete:
                    reply.fail("protocol", f"not an HTTP reply ({error}): {data[:80]!r}")
                    reply.complete = True
            if request.lag_s is None:
                self._note_lag(fd, request, bool(stamps), backlog)
            if reply.complete:
                self._release(connection, request)
        # Only now, or a new connection could take the number of one that has events above.
        while self._closed:
            self._closed.pop().socket.close()

    def expire(self, now: float) -> None:
        """Ends the requests whose time is up."""
        self._match_clocks()
        limit_s = self._plan.timeout_s
        overdue = [
            (connection, request)
            for connection in self._connections.values()
            if (request := connection.request)
            and (now > request.sent + limit_s or request.reply.done or connection.closed_at)
        ]
        for connection, request in overdue:
            reply = request.reply
            if not reply.done and not connection.closed_at:
                reply.now = now
                reply.fail("timeout", f"no whole reply in load.request_timeout_s ({limit_s:g} s)")
            elif now < reply.now + (_LINGER_S if reply.done else _RESET_WITHIN_S):
                continue
            self._drop(connection)
            self._end(request)

    def close(self) -> None:
        for connection in [*self._connections.values(), *self._closed]:
            connection.socket.close()
            if connection.request:
                connection.request.reply.close()
        self._connections.clear()
        self._idle.clear()
        self._before_first_chunk.close()

    def _connect(self) -> Connection:
        connection = Connection(self._plan.address, self._poller)
        self._connections[connection.fd] = connection
        self.opening += 1
        return connection

    def _write(self, connection: Connection, ready: int) -> bool:
        """True if there is something to read too."""
        was_open = connection.is_open
        # A server that refuses a long request can answer before it has taken all of it.
        if not (was_open and ready & select.EPOLLIN):
            connection.on_writable()
            self._note_opening(connection, was_open)
        return bool(ready & ~select.EPOLLOUT)

    def _decrypt(self, connection: Connection, data: bytes) -> bytes | None:
        was_open = connection.is_open
        plain = connection.decrypt(data)
        self._note_opening(connection, was_open)
        return plain

    def _note_opening(self, connection: Connection, was_open: bool) -> None:
        if connection.is_open and not was_open:
            self.opening -= 1
            if connection.request is None:
                connection.idle_since = monotonic()
                self._idle[connection.fd] = connection

    def _note_lag(self, fd: int, request: Request, stamped: bool, backlog: Backlog) -> None:
        request.heard = True
        reply = request.reply
        if reply.first is None and not reply.complete:
            return
        self._before_first_chunk.unregister(fd)
        self.kernel_clock |= stamped
        # Chunks that queued up share the stamp of the last, so the first may be older.
        is_exact = stamped and not reply.gaps_ms
        arrived = reply.now if is_exact else min(reply.now, backlog.read_until)
        # Its later chunks must wait their turn.
        request.lag_s = max(backlog.wait_s, monotonic() - max(arrived, request.sent))

    def _release(self, connection: Connection, request: Request) -> None:
        if request.reply.keep_alive and not connection.writing:
            connection.request = None
            connection.idle_since = request.reply.now
            self._idle[connection.fd] = connection
        else:
            self._drop(connection)
        self._end(request)

    def _lose(self, connection: Connection, error: OSError | None) -> None:
        request = connection.request
        if request and not request.heard and connection.idle_since is not None:
            if _closed_unread(connection, request, error):
                self._drop(connection)
                self.resent += 1
                self.send(request)
                return
            if not error and connection.closed_at is None:
                # If the request lies unread, a reset will follow. Until then, wait for that alone.
                connection.closed_at = request.reply.now = monotonic()
                for poller in (self._poller, self._before_first_chunk):
                    poller.modify(connection.fd, 0)
                return
        self._drop(connection)
        if request is None:
            return
        reply = request.reply
        if not (reply.done or reply.finish_reason):
            reply.now = monotonic()
        if not request.heard and (error or not connection.is_open):
            cause = error or ConnectionError("the server closed the connection as it opened")
            reply.fail(*_described(cause, connection.is_open))
        self._end(request)

    def _drop(self, connection: Connection) -> None:
        del self._connections[connection.fd]
        self._idle.pop(connection.fd, None)
        self._closed.append(connection)
        self.opening -= not connection.is_open

    def _end(self, request: Request) -> None:
        request.reply.close()
        self._on_end(request)

    def _match_clocks(self) -> None:
        """The kernel stamps by the wall clock, which can be set at any time."""
        readings = [(monotonic(), time.time(), monotonic()) for _ in range(3)]
        before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
        if abs((ahead := wall - (before + after) / 2) - self._wall_ahead) > after - before + 1e-6:
            self._wall_ahead = ahead


def _closed_unread(connection: Connection, request: Request, error: OSError | None) -> bool:
    """True if the server let go of a kept connection without reading this request."""
    assert connection.idle_since is not None
    if isinstance(error, ConnectionResetError):
        idle_s, waited_s = request.sent - connection.idle_since, monotonic() - request.sent
        return idle_s > _IDLE_FOR_S and waited_s < _RESET_WITHIN_S
    return isinstance(error, BrokenPipeError) or (not error and connection.was_left_unread())


def _described(error: OSError, was_open: bool) -> tuple[str, str]:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "tls", f"{error.verify_message}; SSL_CERT_FILE names a private authority's file"
    if isinstance(error, ssl.SSLError):
        return "tls", str(error)
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return "open_files", "the client reached its open-file limit; raise it with `ulimit -n`"
    return "disconnected" if was_open else "connect", error.strerror or str(error)
