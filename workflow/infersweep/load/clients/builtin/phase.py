"""One worker's share of a warm-up or a measurement: decides when each request goes."""

import math
import select
from collections import deque
from time import monotonic

from infersweep.load.clients.builtin.messages import Batch, Done, Plan, Record, Script
from infersweep.load.clients.builtin.pool import Pool
from infersweep.load.clients.builtin.request import Request

_SENDS_PER_PASS = 16  # then the loop reads again
# Between the streams of the first wave. Sent faster, they would queue in the server's socket
# layer for a time that depends on this machine's speed.
_STAGGER_S = 50e-6
_OPENING_AT_ONCE = 64  # more could overflow a server's backlog, which costs a second each time
_OPENING_LIMIT_S = 10
_EXPIRY_EVERY_S = 0.1
_GIVE_UP_AFTER = 1000  # failures with no success, when a duration would let them pile up


class Phase:
    def __init__(self, plan: Plan, poller: select.epoll) -> None:
        self._plan = plan
        self.pool = Pool(plan, poller, self._on_end)
        self.records: list[Record] = []
        self._stock: deque[Script] = deque()
        self._later_turns: deque[Request] = deque()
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

    def add(self, batch: Batch) -> None:
        if not self._all_dealt:
            self._stock.extend(batch.scripts)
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
    def is_hungry(self) -> bool:
        return not self._all_dealt and len(self._stock) < self._low_stock

    def outcome(self) -> Done | None:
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
        for _ in range(_SENDS_PER_PASS):
            if self._later_turns:
                request = self._later_turns.popleft()
            elif not self._stock or self._free <= 0:
                return math.inf
            elif (due := self._start + self._due_s(self._stock[0])) > now:
                return due
            else:
                request = Request(self._stock.popleft(), self._plan.stream)
                self._free -= 1
                self._begun += 1
            self._in_flight += 1
            self.pool.send(request)
        return now

    def _due_s(self, script: Script) -> float:
        if script.at_s is not None:
            return script.at_s
        return self._begun * _STAGGER_S if self._begun < (self._plan.streams or 0) else 0

    def _stop_unless_due(self) -> None:
        """Time is up. Requests with a schedule still go, unless the cap has held them back."""
        is_scheduled = self._stock and self._stock[0].at_s is not None
        if not is_scheduled or self._free <= 0:
            self._unsent += len(self._stock) if is_scheduled else 0
            self._stop()

    def _stop(self) -> None:
        self._stock.clear()
        self._all_dealt = True

    def _on_end(self, request: Request) -> None:
        self._in_flight -= 1
        self.records.append(request.record(self._start, self._plan.stream))
        if request.reply.now < self._end and (following := request.next_turn()):
            self._later_turns.append(following)
        else:
            self._free += 1
        self._any_succeeded |= request.reply.error is None
        hopeless = not self._any_succeeded and self._plan.duration_s
        if hopeless and len(self.records) > _GIVE_UP_AFTER and request.script.at_s is None:
            self._stop()
