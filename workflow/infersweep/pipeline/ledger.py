"""The runs on one results folder: the lock, and what finds their jobs after the driver has gone."""

import json
import os
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

from infersweep.disk import write_atomically
from infersweep.errors import UsageError
from infersweep.launch.process_table import still_running
from infersweep.schedulers import SCHEDULERS
from infersweep.schedulers.scheduler import ClusterJob
from infersweep.store.locks import WORK_FOLDER, blocks_lock, lock

_POLL_S = 2
_OUTAGE_PATIENCE_S = 60


@dataclass(frozen=True)
class RunEntry:
    id: str
    scheduler: str
    user_id: int  # a colleague may share the folder
    ray_addresses: list[str]  # of any scheduler; earlier releases stored them under this name
    blocks: dict[str, list[str]]  # block -> its targets, as EXPERIMENT/NAME
    launches: dict[str, list[list[str]]] = field(default_factory=dict)  # the same, by NAME
    least_s: dict[str, float] = field(default_factory=dict)  # by NAME, where the load tells it

    def active_jobs(self) -> list[ClusterJob]:
        return SCHEDULERS[self.scheduler].active_jobs(self.id, self.user_id, self.ray_addresses)


class Ledger:
    def __init__(self, results: Path) -> None:
        self.results = results
        self.work = results / WORK_FOLDER

    def run_folder(self, run: str) -> Path:
        return self.work / "runs" / run

    def take(self) -> None:
        """Holds the folder until this process, and any copy of it that detaches, has ended."""
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            held = lock(self.work / "lock", wait=False)
        except OSError as error:
            raise UsageError(f"can't write to {self.results}: {error.strerror}") from None
        if shutil.disk_usage(self.work).free == 0:
            raise UsageError(f"the disk of {self.results} is full; make room")
        if held is None:
            owner = self._owner()
            who = f" (process {owner['pid']} on {owner['host']})" if owner else ""
            raise UsageError(
                f"another run{who} is using {self.results}; wait for it, end it with "
                "`infersweep cancel`, or choose another results folder"
            )
        self.sign()

    def sign(self) -> None:
        me = psutil.Process()
        owner = {"host": socket.gethostname(), "pid": me.pid, "started": me.create_time()}
        write_atomically(self.work / "driver.json", json.dumps(owner), durable=False)

    def driver(self) -> psutil.Process | None:
        """The process that holds the folder, if it runs on this machine."""
        owner = self._owner()
        if owner and owner["host"] == socket.gethostname():
            return still_running(owner["pid"], owner["started"])
        return None

    def is_taken(self) -> bool:
        """Whether a run has the folder, on this machine or another."""
        owner = self._owner()
        if not owner or owner["host"] == socket.gethostname():
            return self.driver() is not None
        with suppress(OSError):  # a reader may have no right to the lock
            if (held := lock(self.work / "lock", wait=False)) is not None:
                os.close(held)
                return False
        return True

    def end_driver(self) -> bool:
        """Whether there was one. Local blocks end with it; a cluster's are left running."""
        if driver := self.driver():
            with suppress(psutil.NoSuchProcess):
                driver.kill()  # it holds nothing that needs tidying, and may be mid-submission
            while self.driver():
                time.sleep(0.05)
            return True
        if (owner := self._owner()) and self.is_taken():
            raise UsageError(f"the run is driven from {owner['host']}; cancel it there")
        return False

    def _owner(self) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.work / "driver.json").read_text()))
        except (OSError, ValueError):
            return None

    def enter(self, run: RunEntry) -> None:
        (self.run_folder(run.id) / "events").mkdir(parents=True)
        write_atomically(self.run_folder(run.id) / "run.json", json.dumps(asdict(run)))

    def forget_runs(self) -> None:
        """Only for the folder's holder, once it is idle."""
        shutil.rmtree(self.work / "runs", ignore_errors=True)

    def runs(self) -> list[RunEntry]:
        entries = []
        for file in sorted(self.work.glob("runs/*/run.json")):
            with suppress(FileNotFoundError):  # it has just ended
                entries.append(RunEntry(**json.loads(file.read_text())))
        return entries

    def active_jobs(self) -> list[ClusterJob]:
        return [job for run in self.runs() for job in run.active_jobs()]

    def cancel_jobs(self) -> list[ClusterJob]:
        jobs = self.active_jobs()
        for name, scheduler in SCHEDULERS.items():
            if its := [job for job in jobs if job.scheduler == name]:
                scheduler.cancel(its)
        return jobs

    def wait_until_idle(self, say: Callable[[str], None]) -> None:
        """Until no block runs: one may be measuring the very points that look missing."""
        told: set[str] = set()
        answered_at = time.monotonic()
        while True:
            try:
                waiting = {job.id for job in self.active_jobs()}
                answered_at = time.monotonic()
            except UsageError as error:
                if time.monotonic() - answered_at < _OUTAGE_PATIENCE_S:
                    say(f"{error}; trying again")
                    time.sleep(10)
                    continue
                raise UsageError(
                    f"an earlier run's jobs may still be running, and {error}. If they have "
                    f"ended, delete {self.work / 'runs'}"
                ) from None
            if not waiting:
                break
            if waiting != told:
                say(f"waiting for an earlier run's jobs: {', '.join(sorted(told := waiting))}")
            time.sleep(_POLL_S)
        if (held := lock(blocks_lock(self.results))) is not None:
            os.close(held)
