"""Ends the wait when Snakemake has lost track of a cluster's jobs.

Its Slurm plugin waits for ever for a job that was pre-empted, or that left the queue unseen.
"""

import os
import signal
import time
from collections.abc import Callable

from infersweep.errors import UsageError
from infersweep.pipeline.ledger import RunEntry

ASK_EVERY_S = 30.0
# The plugin may sleep for 180 s before it sees that a job has ended and submits the next.
PATIENCE_S = 420.0


class Watchdog:
    def __init__(self, run: RunEntry, say: Callable[[str], None]) -> None:
        self.run, self.say = run, say
        self.asked_at = self.busy_at = time.monotonic()
        self.outage: str | None = None

    def tick(self) -> None:
        now = time.monotonic()
        if self.run.scheduler == "local" or now - self.asked_at < ASK_EVERY_S:
            return
        self.asked_at = now
        try:
            idle, self.outage = not self.run.active_jobs(), None
        except UsageError as error:
            if not self.outage:
                self.say(f"the state of this run's jobs is unknown for now: {error}")
            idle, self.outage = False, str(error)
        if not idle:
            self.busy_at = now
        elif now - self.busy_at > PATIENCE_S:
            self.say(f"{self.run.scheduler} has no job of this run any more; ending the wait")
            self.busy_at = now
            os.kill(os.getpid(), signal.SIGINT)
