"""Takes readings on a thread: before the window, at intervals within it, and after it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from infersweep.observers.observer import Window

Value = TypeVar("Value")

_LONGEST_WAIT_S = 30
TOO_SHORT = "the window was shorter than half of `observe.interval_s`; lower that, or run longer"


@dataclass(frozen=True)
class Reading(Generic[Value]):
    t_s: float
    value: Value


class Sampler(Generic[Value]):
    """`first` and `last` see an idle server, so they serve counters; gauges come from `within`.

    A tick falls in the middle of its interval, so that a plain mean is a mean over time.
    """

    def __init__(
        self,
        read: Callable[[], Value],
        window: Window,
        interval_s: float,
        *,
        read_edge: Callable[[], Value] | None = None,
        close: Callable[[], None] = lambda: None,
    ) -> None:
        self.first: Reading[Value] | None = None
        self.within: dict[int, Reading[Value]] = {}  # by tick, which all samplers count alike
        self.last: Reading[Value] | None = None
        self.failures = 0
        self.error = "it gave no answer in time"
        self._read, self._read_edge, self._close = read, read_edge or read, close
        self._window, self._interval_s = window, interval_s
        self._ready = threading.Event()
        self._thread = threading.Thread(target=self._run, name="observer", daemon=True)
        self._thread.start()

    @property
    def readings(self) -> list[Reading[Value]]:
        return [reading for reading in (self.first, *self.within.values(), self.last) if reading]

    def wait_until_ready(self) -> None:
        self._ready.wait(_LONGEST_WAIT_S)

    def join(self) -> None:
        self._thread.join(1 if self._window.abandoned else _LONGEST_WAIT_S)

    def _run(self) -> None:
        window = self._window
        try:
            first = self._try(self._read_edge)
            if first is not None and not window.opened.is_set():
                self.first = Reading(0, first)
            self._ready.set()
            window.opened.wait()
            self._sample_until_closed()
            if not window.abandoned and (last := self._try(self._read_edge)) is not None:
                self.last = Reading(window.duration_s, last)
        finally:
            self._close()

    def _sample_until_closed(self) -> None:
        window, tick = self._window, -1
        while not window.closed.is_set():
            # A slow reading skips ticks rather than bunching the next ones.
            tick = max(tick + 1, int((time.monotonic() - window.start) / self._interval_s + 0.5))
            due = window.start + (tick + 0.5) * self._interval_s
            if window.closed.wait(due - time.monotonic()):
                return
            value = self._try(self._read)
            if value is not None and not window.closed.is_set():
                self.within[tick] = Reading(time.monotonic() - window.start, value)

    def _try(self, read: Callable[[], Value]) -> Value | None:
        try:
            return read()
        except Exception as error:  # whatever goes wrong, the measurement goes on
            self.failures += 1
            self.error = str(error) or type(error).__name__
            return None
