"""Times how far a worker is behind, by putting a marker at the end of epoll's queue."""

import os
import select
from time import monotonic


class Backlog:
    def __init__(self, poller: select.epoll) -> None:
        self.marker = os.eventfd(0)
        poller.register(self.marker, select.EPOLLIN | select.EPOLLET)
        self._marked_at: float | None = None
        self.wait_s = 0.0  # how long a reply now waits for its turn
        self.read_until = monotonic()  # all that came before then has been read

    def clear(self, at: float) -> None:
        self._marked_at, self.wait_s, self.read_until = None, 0.0, at

    def note_full_pass(self, met_marker: bool) -> None:
        now = monotonic()
        if self._marked_at is not None:
            waited_s = now - self._marked_at
            if not met_marker:
                self.wait_s = max(self.wait_s, waited_s)
                return
            self.wait_s, self.read_until = waited_s, self._marked_at
        self._marked_at = now
        os.eventfd_write(self.marker, 1)
