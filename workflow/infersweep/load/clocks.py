"""Notices what would bend every time that is being taken: a suspension, or a step of the clock."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SCHEDULER_COUNTS = Path("/proc/thread-self/schedstat")
_LOOK_EVERY_S = 0.05
_LEAST_STEP_S = 0.002
# The client's own process also waits for its other threads and for the disk.
_LEAST_PAUSE_S, _LEAST_THREAD_PAUSE_S = 0.25, 1.0


class ClockWatch:
    """Call `look` several times a second, from one thread."""

    def __init__(self, least_pause_s: float = _LEAST_PAUSE_S) -> None:
        self._least_pause_s = least_pause_s
        self.suspended_s = self.clock_step_s = 0.0
        self._idle_s: float | None = None
        self._wall_ahead = 0.0

    def look(self) -> None:
        idle_s, ahead = _idle_s(), wall_ahead()[0]
        if self._idle_s is not None:
            if idle_s - self._idle_s > self._least_pause_s:
                self.suspended_s += idle_s - self._idle_s
            if abs(ahead - self._wall_ahead) > _LEAST_STEP_S:
                self.clock_step_s += abs(ahead - self._wall_ahead)
        self._idle_s, self._wall_ahead = idle_s, ahead


@contextmanager
def clocks_watched() -> Iterator[ClockWatch]:
    watch, ended = ClockWatch(_LEAST_THREAD_PAUSE_S), threading.Event()

    def keep_looking() -> None:
        watch.look()
        while not ended.wait(_LOOK_EVERY_S):
            watch.look()
        watch.look()

    (thread := threading.Thread(target=keep_looking, daemon=True)).start()
    try:
        yield watch
    finally:
        ended.set()
        thread.join()


def wall_ahead() -> tuple[float, float]:
    """How far the wall clock is ahead of the monotonic one, and how far off that may be."""
    readings = [(time.monotonic(), time.time(), time.monotonic()) for _ in range(3)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) / 2, after - before


def _idle_s() -> float:
    """A clock that stands while this works or waits for a CPU: a busy machine is no suspension."""
    queued_s = 0.0
    # A kernel need not keep this count.
    with suppress(OSError, IndexError), _SCHEDULER_COUNTS.open("rb", 0) as counts:
        queued_s = int(counts.read(128).split()[1]) / 1e9
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.process_time() - queued_s
