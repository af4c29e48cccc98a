"""What a worker reads first, when it can't read every chunk as it comes.

The kernel joins the chunks that wait in a socket, and keeps only the last one's stamp. So a worker
that is more than a token behind would time no gap rightly. Instead it keeps up with every reply's
first and last chunk, and with all the chunks of a fixed sample of the replies. The rest it reads in
bulk, and their gaps are left out.
"""

import heapq
import re
import select
from collections.abc import Iterable
from itertools import count, islice

from infersweep.load.builtin.connection import Connection
from infersweep.load.builtin.request import Request

_SAMPLED_SHARE = 1 / 32
_GOLDEN = 0.6180339887498949  # its multiples fall in step with no order of requests or workers
_FEWEST_STREAMS = 256  # with fewer, the sample would be too small
_BEHIND_TOKENS = 0.75
# It gives up the other replies' gaps after being behind for this long, and this share of the time.
_BEHIND_S, _BEHIND_SHARE = 0.25, 0.03
_PACE_REPLIES, _PACE_GAPS = 32, 4

_TEXT = re.compile(rb'(?:[^"\\]++|\\.)++')
_TEXT_EVENT = re.compile(
    rb'((?:data|event):.*?(?:text|content)": ?")%b("[^\n]*+\n\n)' % _TEXT.pattern, re.DOTALL
)


def is_sampled(index: int) -> bool:
    """Whether this conversation's chunks are always read as they come."""
    return index * _GOLDEN % 1 < _SAMPLED_SHARE


class Triage:
    def __init__(self) -> None:
        self.urgent = select.epoll()  # replies before their first chunk, and the sample
        self.in_bulk = False  # once true, it stays so
        self._sample: dict[Request, None] = {}  # the oldest first
        self._pace_s = self._behind_s = 0.0
        self._began = self._reviewed = 0.0
        self._steps = 0.0  # how many chunks a stream has had up to the last review
        self._ends: list[tuple[float, int, Connection, Request]] = []  # a heap, by steps
        self._order = count()

    def on_first_chunk(self, connection: Connection, request: Request) -> None:
        if is_sampled(request.payload.index):
            self._sample[request] = None
            return
        self.urgent.unregister(connection.fd)
        if self.in_bulk:
            self._expect_end(connection, request)

    def on_release(self, connection: Connection, request: Request) -> None:
        if request in self._sample:
            del self._sample[request]
            self.urgent.unregister(connection.fd)

    def review(self, now: float, wait_s: float, connections: Iterable[Connection]) -> None:
        """`wait_s` is how long a reply now waits for its turn."""
        self._began = self._began or now
        self._steps = self._steps_at(now)
        elapsed_s, self._reviewed = now - (self._reviewed or now), now
        if not (wait_s or self.in_bulk):
            return
        recent = [each.reply.gaps_ms[-_PACE_GAPS:] for each in islice(self._sample, _PACE_REPLIES)]
        if paces := sorted(sum(gaps) / len(gaps) for gaps in recent if gaps):
            self._pace_s = paces[len(paces) // 2] / 1e3
        if self.in_bulk or not 0 < self._pace_s * _BEHIND_TOKENS < wait_s:
            return
        self._behind_s += elapsed_s
        if self._behind_s < max(_BEHIND_S, _BEHIND_SHARE * (now - self._began)):
            return
        busy = [(each, each.request) for each in connections if each.request]
        self.in_bulk = len(busy) >= _FEWEST_STREAMS
        for connection, request in busy if self.in_bulk else ():
            if request.reply.first is not None and request not in self._sample:
                self._expect_end(connection, request)

    def ending(self, now: float, most: int) -> list[tuple[int, int]]:
        """As events, the replies that should have ended by now, at the sample's pace."""
        ends, steps, events = self._ends, self._steps_at(now), list[tuple[int, int]]()
        while ends and ends[0][0] <= steps and len(events) < most:
            _, order, connection, request = heapq.heappop(ends)
            if connection.request is request:
                events.append((connection.fd, select.EPOLLIN))
                heapq.heappush(ends, (steps + 1, order, connection, request))
        return events

    def _expect_end(self, connection: Connection, request: Request) -> None:
        if limit := request.payload.output_tokens:
            steps = self._steps_at(request.reply.first or 0) + limit - 0.75
            heapq.heappush(self._ends, (steps, next(self._order), connection, request))

    def _steps_at(self, moment: float) -> float:
        return self._steps + ((moment - self._reviewed) / self._pace_s if self._pace_s else 0)


def joined(data: bytes) -> bytes:
    """Joins the opening events that differ only in their text into one, which is quicker to parse.

    It knows one event to each HTTP chunk, as engines send them, and leaves other bytes as they are.
    """
    lines = data.split(b"\r\n")  # each HTTP chunk's size, and then its content
    if len(lines) < 5 or lines[0] != b"%x" % len(lines[1]):
        return data
    if not (first := _TEXT_EVENT.fullmatch(lines[1])) or b"\n\n" in first[1]:
        return data
    head, tail = first.groups()
    begin, end, texts = len(head), -len(tail), []
    for event in lines[1:-1:2]:
        if not (event.startswith(head) and event.endswith(tail)):
            break
        texts.append(event[begin:end])
    if not _TEXT.fullmatch(text := b"".join(texts)):
        return data
    event = head + text + tail
    return b"\r\n".join([b"%x" % len(event), event, *lines[2 * len(texts) :]])
