"""How much of this machine's CPU time went to processes that are no part of the point."""

import os
import time

import psutil

from infersweep.model.findings import Problem
from infersweep.observers.observer import Notes

_MOST_FOREIGN_SHARE = 0.6
_SHORTEST_S = 1.0


class HostLoad:
    """Covers the CPUs that this process may use, from its making until `stop`."""

    def __init__(self) -> None:
        self._cpus = os.sched_getaffinity(0)
        self._began = self._ended = self._read()

    def stop(self) -> None:
        self._ended = self._read()

    def report(self, notes: Notes, own_cpu_s: float) -> None:
        span_s, busy_s = (end - start for start, end in zip(self._began, self._ended, strict=True))
        if span_s < _SHORTEST_S:
            return
        cores = max(0, busy_s - own_cpu_s) / span_s
        notes.detail("processes", "all others", {"cpu_cores_mean": cores})
        if cores > _MOST_FOREIGN_SHARE * len(self._cpus):
            cause = (
                f"The host was busy: other processes took {cores:.1f} of its {len(self._cpus)} "
                "CPUs, which can slow both the server and the client."
            )
            notes.findings.append(Problem.BUSY_HOST.found(cause))

    def _read(self) -> tuple[float, float]:
        """The time, and the CPU seconds spent so far. A hypervisor's share counts as spent."""
        ours = [t for cpu, t in enumerate(psutil.cpu_times(percpu=True)) if cpu in self._cpus]
        return time.monotonic(), sum(t.user + t.nice + t.system + t.steal for t in ours)
