"""Tells a launch's own processes on a GPU from other people's, where that can be told.

Drivers list a card's processes as the host numbers them. Not all of a launch's processes are
known by number: Ray starts some, and so do Slurm and Docker.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel fixes this number
# These work on behalf of others, and may be older than the launch that they serve.
_AGENTS = ("ray::", "nvidia-cuda-mps", "nv-hostengine")
_START_TIME_ERROR_S = 2

Ours = Mapping[int, bool]  # each pid that we started, and whether it is part of the engine


def numbers_pids_as_the_host_does() -> bool:
    try:
        return str(Path("/proc/self/ns/pid").readlink()) == _HOST_PID_NAMESPACE
    except OSError:
        return False


def age_s(process: psutil.Process) -> float:
    return time.time() - process.create_time()


@dataclass(frozen=True)
class GpuProcess:
    name: str
    ours: bool  # known by its number as part of the engine
    older: bool  # than the job that started the launch
    agent: bool
    hidden: bool = False  # another user's, of which /proc tells nothing (`hidepid`)


class GpuProcessReader:
    """Looks at each pid once, when it is first seen on a card and so still lives.

    Our own client or router is left out: it may open a card just by importing its libraries.
    """

    def __init__(self, find_ours: Callable[[], Ours], job_age_s: float) -> None:
        self.comparable = numbers_pids_as_the_host_does()
        self._find_ours = find_ours
        self._job_began = time.time() - job_age_s
        self._seen: dict[int, GpuProcess | None] = {}

    def of(self, pids: Sequence[int] | None) -> list[GpuProcess] | None:
        """The processes with these pids; None if they can't be told apart."""
        if pids is None or not self.comparable:
            return None
        new = set(pids) - self._seen.keys()
        ours = self._find_ours() if new else {}
        for pid in new:
            self._seen[pid] = None
            if pid in ours and not ours[pid]:
                continue
            try:
                process = psutil.Process(pid)
                self._seen[pid] = GpuProcess(
                    name=f"{process.name()} (pid {pid})",
                    ours=pid in ours,
                    older=process.create_time() < self._job_began - _START_TIME_ERROR_S,
                    agent=_is_agent(process),
                )
            except psutil.Error:
                if _is_another_users(pid):
                    name = f"another user's process (pid {pid})"
                    self._seen[pid] = GpuProcess(name, False, False, False, hidden=True)
        return [each for pid in sorted(pids) if (each := self._seen[pid])]


def _is_agent(process: psutil.Process) -> bool:
    """vLLM renames the Ray workers that it is given, so they are also known by their parent."""
    with suppress(psutil.Error):  # its parent may be hidden
        if (parent := process.parent()) and parent.name() == "raylet":
            return True
    return process.name().startswith(_AGENTS)


def _is_another_users(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # this sends nothing, and tells a hidden process from one that has ended
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def outsiders(processes: list[GpuProcess]) -> list[str]:
    """A card's processes that are surely not ours: they came first, or ours are accounted for."""
    accounted_for = any(each.ours for each in processes)
    # Under Docker our own are root's, and so hidden too. Beside a visible one of ours, none is.
    sees_ours = accounted_for or any(not (each.hidden or each.older) for each in processes)
    return [
        each.name
        for each in processes
        if not each.ours
        and not each.agent
        and (each.older or accounted_for or (each.hidden and sees_ours))
    ]
