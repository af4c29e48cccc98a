"""Tells a launch's own processes on a GPU from other people's, where that can be told.

Drivers list a card's processes as the host numbers them. Not all of a launch's processes are
known by number: Ray starts some, and so does Docker for an offline benchmark.
"""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from infersweep.launch.observers.processes import own_pids
from infersweep.launch.process import Handle

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel fixes this number
# These work on behalf of others, and may be older than the launch that they serve.
_AGENTS = ("ray::", "nvidia-cuda-mps", "nv-hostengine")


def numbers_pids_as_the_host_does() -> bool:
    try:
        return str(Path("/proc/self/ns/pid").readlink()) == _HOST_PID_NAMESPACE
    except OSError:
        return False


@dataclass(frozen=True)
class Tenant:
    name: str
    ours: bool = False
    older: bool = False  # than the launch
    agent: bool = False


class Tenants:
    """Looks at each pid once, when it is first seen on a card and so still lives."""

    def __init__(self, handles: Sequence[Handle]) -> None:
        self.comparable = numbers_pids_as_the_host_does()
        self._handles = handles
        self._created_at = time.time()
        self._seen: dict[int, Tenant | None] = {}

    def meet(self, pids: Iterable[int]) -> None:
        new = set(pids) - self._seen.keys()
        if not new or not self.comparable:
            return
        launched = {pid for handle in self._handles for pid in handle.pids()}
        ours = launched | own_pids()
        began = min(map(_started_at, launched), default=self._created_at)
        for pid in new:
            self._seen[pid] = None
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                name = process.name()
                self._seen[pid] = Tenant(
                    name=f"{name} (pid {pid})",
                    ours=pid in ours,
                    # Start times are only good to a second.
                    older=process.create_time() < began - 2,
                    agent=name.startswith(_AGENTS),
                )

    def ours_among(self, pids: Iterable[int]) -> bool:
        return any(tenant.ours for tenant in self._known(pids))

    def maybe_ours_among(self, pids: Iterable[int]) -> bool:
        return any(tenant.agent or not tenant.older for tenant in self._known(pids))

    def strangers_among(self, pids: Iterable[int]) -> list[str]:
        """Those that are surely not ours: they came first, or ours are accounted for."""
        tenants = self._known(pids)
        accounted_for = any(tenant.ours for tenant in tenants)
        return [
            tenant.name
            for tenant in tenants
            if not tenant.ours and not tenant.agent and (tenant.older or accounted_for)
        ]

    def _known(self, pids: Iterable[int]) -> list[Tenant]:
        return [tenant for pid in sorted(pids) if (tenant := self._seen.get(pid))]


def _started_at(pid: int) -> float:
    try:
        return psutil.Process(pid).create_time()
    except psutil.Error:
        return psutil.Process(os.getpid()).create_time()
