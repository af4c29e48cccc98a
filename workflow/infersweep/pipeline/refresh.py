"""Keeps tables and reports up to date during a long run, without disturbing a measurement."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from infersweep.errors import UsageError
from infersweep.store.locks import lock_machine

LEAST_PAUSE_S = 60.0
_MOST_SHARE_OF_TIME = 0.05


class Refresher:
    def __init__(self, write_reports: Callable[[], None], *, shares_machine: bool) -> None:
        self.write_reports, self.shares_machine = write_reports, shares_machine
        self.due_at = time.monotonic() + LEAST_PAUSE_S
        self.shown = 0

    def tick(self, concluded: int, total: int) -> None:
        """Under the local profile, it writes only while no launch holds the machine."""
        began = time.monotonic()
        if began < self.due_at or concluded in (self.shown, total):
            return
        held = lock_machine(wait=False) if self.shares_machine else None
        if self.shares_machine and held is None:
            return
        try:
            with suppress(OSError, UsageError):  # the closing report meets it again, and tells
                self.write_reports()
        finally:
            if held is not None:
                os.close(held)
        took = time.monotonic() - began
        self.shown = concluded
        self.due_at = time.monotonic() + max(LEAST_PAUSE_S, took / _MOST_SHARE_OF_TIME)
