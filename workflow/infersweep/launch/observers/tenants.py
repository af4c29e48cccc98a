"""Tells a launch's own processes on a GPU from other people's, where that can be told.

Drivers list a card's processes as the host numbers them. Not all of a launch's processes are
known by number: Ray starts some, and so do Slurm and Docker.
"""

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
class Tenant:
    name: str
    ours: bool  # known by its number as part of the engine
    older: bool  # than the job that started the launch
    agent: bool


class Tenants:
    """Looks at each pid once, when it is first seen on a card and so still lives.

    Our own client or router is no tenant: it may open a card just by importing its libraries.
    """

    def __init__(self, find_ours: Callable[[], Ours], job_age_s: float) -> None:
        self.comparable = numbers_pids_as_the_host_does()
        self._find_ours = find_ours
        self._job_began = time.time() - job_age_s
        self._seen: dict[int, Tenant | None] = {}

    def of(self, pids: Sequence[int] | None) -> list[Tenant] | None:
        """None if they can't be told apart."""
        if pids is None or not self.comparable:
            return None
        new = set(pids) - self._seen.keys()
        ours = self._find_ours() if new else {}
        for pid in new:
            self._seen[pid] = None
            if pid in ours and not ours[pid]:
                continue
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                self._seen[pid] = Tenant(
                    name=f"{process.name()} (pid {pid})",
                    ours=pid in ours,
                    older=process.create_time() < self._job_began - _START_TIME_ERROR_S,
                    agent=_is_agent(process),
                )
        return [tenant for pid in sorted(pids) if (tenant := self._seen[pid])]


def _is_agent(process: psutil.Process) -> bool:
    """vLLM renames the Ray workers that it is given, so they are also known by their parent."""
    parent = process.parent()
    return process.name().startswith(_AGENTS) or bool(parent and parent.name() == "raylet")


def strangers(tenants: list[Tenant]) -> list[str]:
    """Those on a card that are surely not ours: they came first, or ours are accounted for."""
    accounted_for = any(tenant.ours for tenant in tenants)
    return [
        tenant.name
        for tenant in tenants
        if not tenant.ours and not tenant.agent and (tenant.older or accounted_for)
    ]
