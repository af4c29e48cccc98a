"""Tells a launch's own processes on a GPU from other people's, where that can be told.

Drivers list a card's processes as the host numbers them. Not all of a launch's processes are
known by number: Ray starts some, and so do Slurm and Docker.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel fixes this number
# These work on behalf of others, and may be older than the launch that they serve.
_AGENTS = ("ray::", "nvidia-cuda-mps", "nv-hostengine")
_START_TIME_ERROR_S = 2


def numbers_pids_as_the_host_does() -> bool:
    try:
        return str(Path("/proc/self/ns/pid").readlink()) == _HOST_PID_NAMESPACE
    except OSError:
        return False


def age_s(process: psutil.Process) -> float:
    return time.time() - process.create_time()


@dataclass(frozen=True)
class Tenant:
    name: str
    ours: bool  # known by its number
    older: bool  # than the job that started the launch
    agent: bool


class Tenants:
    """Looks at each pid once, when it is first seen on a card and so still lives."""

    def __init__(self, find_ours: Callable[[], set[int]], job_age_s: float) -> None:
        self.comparable = numbers_pids_as_the_host_does()
        self._find_ours = find_ours
        self._job_began = time.time() - job_age_s
        self._seen: dict[int, Tenant | None] = {}

    def of(self, pids: Sequence[int] | None) -> list[Tenant] | None:
        """None if they can't be told apart."""
        if pids is None or not self.comparable:
            return None
        new = set(pids) - self._seen.keys()
        ours = self._find_ours() if new else set()
        for pid in new:
            self._seen[pid] = None
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                self._seen[pid] = Tenant(
                    name=f"{process.name()} (pid {pid})",
                    ours=pid in ours,
                    older=process.create_time() < self._job_began - _START_TIME_ERROR_S,
                    agent=process.name().startswith(_AGENTS),
                )
        return [tenant for pid in sorted(pids) if (tenant := self._seen[pid])]


def strangers(tenants: list[Tenant]) -> list[str]:
    """Those on a card that are surely not ours: they came first, or ours are accounted for."""
    accounted_for = any(tenant.ours for tenant in tenants)
    return [
        tenant.name
        for tenant in tenants
        if not tenant.ours and not tenant.agent and (tenant.older or accounted_for)
    ]
