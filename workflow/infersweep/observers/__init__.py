"""Records what happens beside a load: `/metrics`, processes, GPUs and profiles."""

from infersweep.observers.observer import WatchedLaunch
from infersweep.observers.profilers import (
    check_profilers,
    profiler_programs,
    unmet_by_profilers,
    with_profilers,
    wraps_server,
)
from infersweep.observers.watch import Watch

__all__ = [
    "Watch",
    "WatchedLaunch",
    "check_profilers",
    "profiler_programs",
    "unmet_by_profilers",
    "with_profilers",
    "wraps_server",
]
