"""One worker's share of a warm-up or a measurement: decides when each request goes."""

import heapq
import math
import select
from collections import deque
from itertools import count
from time import monotonic

from msgspec.structs import replace

from infersweep.load.builtin.dialogue import Dialogue
from infersweep.load.builtin.messages import Batch, Done, Payload, PhasePlan, SampleRow
from infersweep.load.builtin.pool import ConnectionPool
from infersweep.load.builtin.request import Request

_SENDS_PER_PASS, _BYTES_PER_PASS = 16, 1 << 18  # then the loop reads again
# Between the streams of the first wave. Sent faster, they would queue in the server's socket
# layer for a time that depends on this machine's speed.
_STAGGER_S = 50e-6
_OPENING_AT_ONCE = 64  # more could overflow a server's backlog, which costs a second each time
_OPENING_LIMIT_S = 10
_EXPIRY_EVERY_S = 0.1
_GLIMPSE_EVERY_S = 0.02
_GIVE_UP_AFTER = 1000  # failures with no success, when a duration would let them pile up


class Phase:
    def __init__(self, plan: PhasePlan, poller: select.epoll) -> None:
        self._plan = plan
        self.pool = ConnectionPool(plan, poller, self._on_end)
        self.records: list[SampleRow] = []
        self._stock: deque[Payload] = deque()
        self._later_turns: list[tuple[float, int, Request]] = []  # a heap, by when each is due
        self._arrivals = count()
        self._all_dealt = False
        self._low_stock = 0
        self._to_open = plan.connections
        self._open_until = math.inf
        self._free = math.inf if plan.streams is None else plan.streams
        self._begun = self._in_flight = 0
        self._any_succeeded = False
        self._unsent = 0
        self._start = self._end = math.inf
        self._next_expiry = 0.0
        self._glimpsed: list[SampleRow] = []
        self._next_glimpse = 0.0

    def add(self, batch: Batch) -> None:
        if not self._all_dealt:
            self._stock.extend(batch.payloads)
            self._all_dealt = batch.last

    def connect(self) -> bool:
        """Opens some more connections; true once they are all open, or never will be."""
        now = monotonic()
        self._open_until = min(self._open_until, now + _OPENING_LIMIT_S, now + self._plan.timeout_s)
        while self._to_open and self.pool.opening < _OPENING_AT_ONCE:
            self._to_open -= 1
            self.pool.open_spare()
        return not (self._to_open or self.pool.opening) or now > self._open_until

    def start(self, at: float) -> None:
        self._start, self._end = at, at + (self._plan.duration_s or math.inf)
        self._low_stock = len(self._stock) * 3 // 4 + 1

    @property
    def is_low_on_stock(self) -> bool:
        return not self._all_dealt and len(self._stock) < self._low_stock

    def take_glimpsed(self) -> list[SampleRow]:
        if not self._glimpsed or (now := monotonic()) < self._next_glimpse:
            return []
        taken, self._glimpsed, self._next_glimpse = self._glimpsed, [], now + _GLIMPSE_EVERY_S
        return taken

    def outcome(self) -> Done | None:
        if self._all_dealt and not self._stock:
            self.pool.stop_waiting(math.inf)
        if self._in_flight or self._stock or self._later_turns or not self._all_dealt:
            return None
        return Done(self.pool.resent, self._unsent, self.pool.kernel_clock)

    def send_due(self) -> float:
        """Returns the time at which there is more to send, if no reply ends before then."""
        now = monotonic()
        if now > self._next_expiry:
            self._next_expiry = now + _EXPIRY_EVERY_S
            self.pool.expire(now)
        if now > self._end:
            self._stop_unless_due()
        later, sent_bytes = self._later_turns, 0
        for _ in range(_SENDS_PER_PASS):
            next_turn = later[0][0] if later else math.inf
            if next_turn <= now:
                request = heapq.heappop(later)[2]
            elif not self._stock or self._free <= 0:
                return next_turn
            elif (due := self._start + self._due_s(self._stock[0])) > now:
                return min(due, next_turn)
            else:
                request = Request(self._stock.popleft())
                self._free -= 1
                self._begun += 1
            self._in_flight += 1
            self.pool.send(request)
            if (sent_bytes := sent_bytes + len(request.payload.body)) > _BYTES_PER_PASS:
                break
        return now

    def _due_s(self, payload: Payload) -> float:
        if payload.at_s is not None:
            return payload.at_s
        return self._begun * _STAGGER_S if self._begun < (self._plan.streams or 0) else 0

    def _stop_unless_due(self) -> None:
        """Time is up. Requests with a schedule still go, unless the cap has held them back."""
        is_scheduled = self._stock and self._stock[0].at_s is not None
        if not is_scheduled or self._free <= 0:
            self._unsent += len(self._stock) if is_scheduled else 0
            self.stop()

    def stop(self) -> None:
        self._stock.clear()
        self._all_dealt = True

    def _on_end(self, request: Request) -> None:
        self._in_flight -= 1
        self.records.append(record := request.record(self._start))
        if record.index < self._plan.glimpsed:
            self._glimpsed.append(replace(record, reply=None, chunk_gaps_ms=None, said=None))
        if dialogue := request.dialogue or (request.payload.later and Dialogue(request)):
            for due, following in dialogue.on_end(request, record, self._start, self._end):
                following.dialogue = dialogue
                heapq.heappush(self._later_turns, (due, next(self._arrivals), following))
        # A session keeps its stream through its pauses.
        self._free += not (dialogue and (dialogue.open or dialogue.outlasts_phase))
        self._any_succeeded |= request.reply.error is None
        hopeless = not self._any_succeeded and self._plan.duration_s
        if hopeless and len(self.records) > _GIVE_UP_AFTER and request.payload.at_s is None:
            self.stop()
