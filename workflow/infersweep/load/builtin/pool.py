"""A worker's connections: sends requests over them, and times what comes back."""

import errno
import select
import ssl
from collections import deque
from collections.abc import Callable
from time import monotonic

import httptools

from infersweep.load.builtin.backlog import Backlog
from infersweep.load.builtin.connection import READ_BYTES, STAMP_BYTES, TIMESPEC, Connection
from infersweep.load.builtin.messages import Address, PhasePlan
from infersweep.load.builtin.request import Request
from infersweep.load.builtin.retry_after import asked_wait_s
from infersweep.load.builtin.triage import Triage, is_sampled, joined
from infersweep.load.clocks import wall_ahead

# A reset this soon after sending, on a connection that had stood idle for this long, is the
# server dropping it as idle.
_RESET_WITHIN_S = 0.25
_IDLE_FOR_S = 0.02
_LARGE_BYTES = 1 << 16  # the upload of such a body is timed
_SEVERAL_EVENTS_BYTES = 600
_LINGER_S = 0.25  # for a server that says [DONE] and leaves the reply open
_HTTP_ERRORS = (httptools.HttpParserError, httptools.HttpParserUpgrade)


class ConnectionPool:
    def __init__(
        self, plan: PhasePlan, poller: select.epoll, on_end: Callable[[Request], None]
    ) -> None:
        self._plan, self._poller, self._on_end = plan, poller, on_end
        self._connections: dict[int, Connection] = {}
        self._addresses = deque(plan.addresses)  # the one whose turn is next comes first
        self._idle: dict[str, dict[int, Connection]] = {each.host: {} for each in plan.addresses}
        self._closed: list[Connection] = []
        self._waiting: list[tuple[float, Request]] = []  # refused, and until when
        self._ending: set[Connection] = set()  # with a `done_at` or a `closed_at`
        self._first_limit = 0.0  # no request's time is up before then
        self._left_open = 0  # how many more replies stayed open after [DONE] than ended
        self.triage = Triage()
        self.sent_to = dict.fromkeys(self._idle, 0)
        self.retry_wait_s = 0.0
        self._wall_ahead = 0.0
        self.opening = 0
        self.resent = 0
        self.kernel_clock = False
        self._match_clocks()

    def open_spare(self) -> None:
        """One that fails is no request's failure; the request that needs it will try again."""
        try:
            self._connect(self._next_address())
        except OSError:
            return

    def send(self, request: Request) -> None:
        body = request.payload.body
        data = b"%b%d\r\n\r\n%b" % (request.payload.head, len(body), body)
        is_new = not request.sent
        address = self._next_address(among_idle=is_new)
        self.sent_to[address.host] += is_new
        idle = self._idle[address.host]
        connection = idle.popitem()[1] if idle and is_new else None
        try:
            request.sent = request.sent or monotonic()
            connection = connection or self._connect(address)
            connection.request, connection.done_at = request, None
            try:
                connection.send(data)
                if len(body) > _LARGE_BYTES and not connection.writing:
                    request.uploaded = monotonic()
            finally:  # only now, so that as little as can be lies between stamp and sending
                self.triage.urgent.register(connection.fd, select.EPOLLIN)
        except OSError as error:
            if connection:
                return self._lose(connection, error)
            request.reply.fail(*_described(error, was_open=False))
            request.reply.now = monotonic()
            self._end(request)
        return None

    def review(self, now: float, backlog: Backlog) -> None:
        self.triage.review(now, backlog.wait_s, self._connections.values())

    def read(self, events: list[tuple[int, int]], backlog: Backlog) -> None:
        connections, wall_ahead, unpack = self._connections, self._wall_ahead, TIMESPEC.unpack
        in_bulk = self.triage.in_bulk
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
            if in_bulk and len(data) > _SEVERAL_EVENTS_BYTES and _is_untimed(request):
                data = joined(data)
            try:
                reply.feed(data)
            except _HTTP_ERRORS as error:
                reply.keep_alive = False
                if not reply.complete:
                    reply.fail("protocol", f"not an HTTP reply ({error}): {data[:80]!r}")
                    reply.complete = True
            if request.lag_s is None:
                if not request.heard:
                    request.heard, connection.wait_s = True, asked_wait_s(data)
                if reply.first is not None or reply.complete:
                    self._note_lag(request, bool(stamps), backlog)
                    self.triage.on_first_chunk(connection, request)
            if reply.complete:
                self._left_open -= 1
                self._release(connection, request)
            elif reply.done:
                connection.done_at = connection.done_at or reply.now
                self._ending.add(connection)
                if self._left_open > 0:
                    self._release(connection, request)
        # Only now, or a new connection could take the number of one that has events above.
        while self._closed:
            self._closed.pop().socket.close()

    def expire(self, now: float) -> None:
        """Ends the requests whose time is up."""
        self._match_clocks()
        self.stop_waiting(now)
        limit_s = self._plan.timeout_s
        self._ending = {c for c in self._ending if c.request and (c.done_at or c.closed_at)}
        overdue = set(self._ending)
        if now > self._first_limit:
            sent = {each: each.request.sent for each in self._connections.values() if each.request}
            overdue.update(each for each, at in sent.items() if now > at + limit_s)
            self._first_limit = min(sent.values(), default=now) + limit_s
        for connection in overdue:
            request = connection.request
            assert request
            reply = request.reply
            if connection.done_at:
                if now < connection.done_at + _LINGER_S:
                    continue
                reply.now = connection.done_at
                self._left_open += 1
            elif not connection.closed_at:
                reply.now = now
                reply.fail("timeout", f"no whole reply in load.request_timeout_s ({limit_s:g} s)")
            elif now < reply.now + _RESET_WITHIN_S:
                continue
            self._drop(connection)
            self._end(request)

    def stop_waiting(self, until: float) -> None:
        """Frees the streams that a server asked to wait no longer than that."""
        if waiting := self._waiting:
            self._waiting = [entry for entry in waiting if entry[0] > until]
            for request in [request for due, request in waiting if due <= until]:
                self.retry_wait_s += monotonic() - request.reply.now
                self._on_end(request)

    def close(self) -> None:
        for connection in [*self._connections.values(), *self._closed]:
            connection.socket.close()
            if connection.request:
                connection.request.reply.close()
        self._connections.clear()
        self._idle.clear()
        self.triage.urgent.close()

    def _next_address(self, among_idle: bool = False) -> Address:
        """Each in turn. One with no idle connection is passed over, if another has one."""
        addresses = self._addresses
        for _ in range(len(addresses) if among_idle else 0):
            if self._idle[addresses[0].host]:
                break
            addresses.rotate(-1)
        addresses.rotate(-1)
        return addresses[-1]

    def _connect(self, address: Address) -> Connection:
        connection = Connection(address, self._poller)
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
            request = connection.request
            if request and not connection.writing and len(request.payload.body) > _LARGE_BYTES:
                request.uploaded = monotonic()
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
                self._idle[connection.host][connection.fd] = connection

    def _note_lag(self, request: Request, stamped: bool, backlog: Backlog) -> None:
        reply = request.reply
        self.kernel_clock |= stamped
        # Chunks that queued up share the stamp of the last, so the first may be older.
        is_exact = stamped and not reply.gaps_ms
        arrived = reply.now if is_exact else min(reply.now, backlog.read_until)
        # Its later chunks must wait their turn.
        request.lag_s = max(backlog.wait_s, monotonic() - max(arrived, request.sent))

    def _release(self, connection: Connection, request: Request) -> None:
        if request.reply.keep_alive and not connection.writing:
            self.triage.on_release(connection, request)
            connection.request = None
            connection.idle_since = request.reply.now
            self._idle[connection.host][connection.fd] = connection
        else:
            self._drop(connection)
        self._end(request, connection.wait_s)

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
                self._ending.add(connection)
                for poller in (self._poller, self.triage.urgent):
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
        self._end(request, connection.wait_s if request.heard else 0)

    def _drop(self, connection: Connection) -> None:
        del self._connections[connection.fd]
        self._idle[connection.host].pop(connection.fd, None)
        if connection.request:
            self.triage.on_release(connection, connection.request)
            connection.request = None
        self._closed.append(connection)
        self.opening -= not connection.is_open

    def _end(self, request: Request, wait_s: float = 0) -> None:
        request.reply.close()
        # A schedule stands for users who don't know of each other's refusals.
        if wait_s and self._plan.streams and request.payload.at_s is None:
            self._waiting.append((request.reply.now + min(wait_s, self._plan.timeout_s), request))
        else:
            self._on_end(request)

    def _match_clocks(self) -> None:
        """The kernel stamps by the wall clock, which can be set at any time."""
        ahead, error = wall_ahead()
        if abs(ahead - self._wall_ahead) > error + 1e-6:
            self._wall_ahead = ahead


def _is_untimed(request: Request) -> bool:
    return request.lag_s is not None and not is_sampled(request.payload.index)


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
