"""CPU, memory, threads and descriptors of each of a launch's processes, with their children."""

import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from infersweep.launch.process import Handle
from infersweep.launch.process_table import own_pids
from infersweep.observers.host import HostLoad
from infersweep.observers.observer import Notes, Observer, WatchedLaunch, Window, mean_and_max
from infersweep.observers.sampler import Reading, Sampler

CLIENT = "client"
_FIND_AGAIN_S = 5  # finding a process's children takes a walk through all of /proc
_NEARLY_ALL = 0.9
_GAUGES = {"memory_mb": "MB", "threads": "threads", "descriptors": "descriptors"}


@dataclass(frozen=True)
class ProcessUsage:
    cpu_s: float
    memory_mb: float
    threads: int
    descriptors: int | None  # another user's are hidden


Usages = dict[int, ProcessUsage]  # by pid


def runs_here(handle: Handle) -> bool:
    return any(slot.node == 0 for slot in handle.process.slots)


class ProcessObserver(Observer):
    def __init__(self, subject: WatchedLaunch, window: Window) -> None:
        super().__init__(subject, window)
        self._groups: dict[str, list[psutil.Process]] = {}
        self._found_at = -float("inf")
        self._limits: dict[int, tuple[int, list[int]]] = {}  # descriptors and CPUs, by pid
        self._host = HostLoad()
        self._sampler = Sampler(self._read, window, subject.observe.interval_s)

    def wait_until_ready(self) -> None:
        self._sampler.wait_until_ready()
        self._host = HostLoad()

    def stop(self) -> None:
        self._host.stop()
        self._sampler.join()

    def report(self, notes: Notes) -> None:
        readings = self._sampler.readings
        if not readings:
            notes.missed("processes", self._sampler.error)
            return
        for handle in self.subject.handles:
            name = handle.process.name
            if any(slot.node for slot in handle.process.slots):
                notes.missed("processes", f"{name}: what runs on other nodes is left out")
            elif not any(reading.value.get(name) for reading in readings):
                notes.missed("processes", f"{name}: its processes can't be seen from here")
        for name in self._groups:
            own = [Reading(r.t_s, r.value[name]) for r in readings if r.value.get(name)]
            if own:
                self._report_group(notes, name, own)
        groups = notes.observations.details.get("processes", {})
        if all(
            handle.process.name in groups for handle in self.subject.handles if runs_here(handle)
        ):
            self._host.report(notes, sum(figures.get("cpu_s", 0) for figures in groups.values()))

    def _find(self) -> None:
        pids = {h.process.name: h.pids() for h in self.subject.handles if runs_here(h)}
        pids[CLIENT] = sorted(own_pids().difference(*pids.values()))
        for name, group in pids.items():
            self._groups[name] = []
            for pid in group:
                with suppress(psutil.Error):
                    self._groups[name].append(process := psutil.Process(pid))
                    descriptors = process.rlimit(psutil.RLIMIT_NOFILE)[0]
                    self._limits[pid] = descriptors, process.cpu_affinity() or []
        self._found_at = time.monotonic()

    def _read(self) -> dict[str, Usages]:
        # A client may start its workers as the window opens, so the first tick looks again.
        if time.monotonic() - self._found_at > _FIND_AGAIN_S or self._is_first_tick():
            self._find()
        return {name: _usages(group) for name, group in self._groups.items()}

    def _is_first_tick(self) -> bool:
        return not self.window.closed.is_set() and self._found_at < self.window.start

    def _report_group(self, notes: Notes, name: str, readings: list[Reading[Usages]]) -> None:
        figures: dict[str, float] = {}
        steps = [(a.t_s, b.t_s, _cpu_s(a.value, b.value)) for a, b in pairwise(readings)]
        if steps and (span_s := steps[-1][1] - steps[0][0]) > 0:
            figures["cpu_s"] = sum(cpu_s for _, _, cpu_s in steps)
            figures["cpu_cores_mean"] = figures["cpu_s"] / span_s
        # The kernel counts CPU time in steps of 10 ms.
        cores = [(end, cpu_s / (end - start)) for start, end, cpu_s in steps if end - start > 0.04]
        notes.plot("cpu", name, "cores", cores)
        for gauge, unit in _GAUGES.items():
            points = _totals(readings, gauge)
            notes.plot(gauge.removesuffix("_mb"), name, unit, points)
            figures |= mean_and_max(gauge, [value for _, value in points])
        notes.detail("processes", name, figures)
        if name != CLIENT:  # which audits itself
            self._advise(notes, name, readings, figures)

    def _advise(
        self, notes: Notes, name: str, readings: list[Reading[Usages]], figures: dict[str, float]
    ) -> None:
        cpus: set[int] = set()
        fullest = (0.0, 0, 0)
        for reading in readings:
            for pid in reading.value.keys() & self._limits.keys():
                limit, allowed = self._limits[pid]
                cpus.update(allowed)
                if (used := reading.value[pid].descriptors) and limit > 0:
                    fullest = max(fullest, (used / limit, used, limit))
        if fullest[0] >= _NEARLY_ALL:
            notes.advise(
                f"{name}: it had {fullest[1]} of its {fullest[2]} file descriptors open; at the "
                "limit it refuses connections. Raise the limit with `ulimit -n`."
            )
        cores = figures.get("cpu_cores_mean", 0)
        if cpus and cores >= _NEARLY_ALL * len(cpus) and self.window.duration_s >= 1:
            notes.advise(
                f"{name}: it kept {cores:.1f} of its {len(cpus)} CPUs busy, so they may limit the "
                "load. Give it more."
            )


def _usages(processes: list[psutil.Process]) -> Usages:
    usages = {}
    for process in processes:
        with suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            usages[process.pid] = ProcessUsage(
                cpu_s=times.user + times.system,
                memory_mb=process.memory_info().rss / 1e6,
                threads=process.num_threads(),
                descriptors=_descriptors(process),
            )
    return usages


def _descriptors(process: psutil.Process) -> int | None:
    try:
        # Since Linux 6.2 the folder's size is the count, which saves listing thousands of sockets.
        return Path(f"/proc/{process.pid}/fd").stat().st_size or process.num_fds()
    except (OSError, psutil.AccessDenied):
        return None


def _cpu_s(before: Usages, after: Usages) -> float:
    return sum(max(0, after[pid].cpu_s - before[pid].cpu_s) for pid in before.keys() & after.keys())


def _totals(readings: list[Reading[Usages]], gauge: str) -> list[tuple[float, float]]:
    points = []
    for reading in readings:
        values = [getattr(usage, gauge) for usage in reading.value.values()]
        if None not in values:
            points.append((reading.t_s, sum(values)))
    return points
