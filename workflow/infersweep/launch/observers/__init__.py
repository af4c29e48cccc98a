"""Records what happens beside a load: `/metrics`, processes, GPUs and profiles."""

from infersweep.launch.observers.profilers import (
    check_profilers,
    profiler_lacks,
    profiler_programs,
    with_profilers,
    wraps_server,
)
from infersweep.launch.observers.watch import Watch

__all__ = [
    "Watch",
    "check_profilers",
    "profiler_lacks",
    "profiler_programs",
    "with_profilers",
    "wraps_server",
]
