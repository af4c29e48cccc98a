"""The table of profilers, and what must hold before a server starts under them."""

from collections.abc import Sequence
from pathlib import Path

from infersweep.config.experiment import PointSettings
from infersweep.config.observe import Profiler
from infersweep.config.passthrough import refuse_managed
from infersweep.errors import SettingError
from infersweep.launch.observers.bpftrace import Bpftrace
from infersweep.launch.observers.nsys import Nsys
from infersweep.launch.observers.perf import FlameGraph, PerfStat
from infersweep.launch.observers.profiling import Profiling, covers
from infersweep.launch.observers.wrapper import Wrapper
from infersweep.launch.process import Process

PROFILERS: dict[str, type[Profiling]] = {
    profiling.kind: profiling for profiling in (Nsys, PerfStat, FlameGraph, Bpftrace, Wrapper)
}


def check_profilers(settings: PointSettings) -> None:
    """Raises SettingError for what can't work. Probes nothing."""
    profilers = settings.observe.profilers
    if profilers and settings.server.engine == "external":
        raise SettingError("observe.profilers", "only a server that infersweep starts is profiled")
    if profilers and settings.load.client == "offline":
        raise SettingError("observe.profilers", "`offline` starts no server to profile")
    for index, profiler in enumerate(profilers):
        key, profiling = f"observe.profilers.{index}", PROFILERS[profiler.kind]
        if any(earlier.kind == profiler.kind for earlier in profilers[:index]):
            raise SettingError(key, f"`{profiler.kind}` is listed twice; keep one")
        for name, value in profiler:
            if value and name not in {"kind", "roles", *profiling.keys}:
                raise SettingError(f"{key}.{name}", f"`{profiler.kind}` doesn't take this key")
        refuse_managed(profiler.args, profiling.managed_flags, f"{key}.args")
        _check_roles(settings, profiler.roles, f"{key}.roles")
        _check_roles(settings, tuple(profiler.ranges), f"{key}.ranges")
        profiling.check(profiler, settings, key)


def wraps_server(profilers: Sequence[Profiler]) -> bool:
    """True if the server must start under them, afresh for each point."""
    return any(PROFILERS[profiler.kind].wraps for profiler in profilers)


def with_profilers(
    processes: Sequence[Process], profilers: Sequence[Profiler], folder: Path
) -> tuple[Process, ...]:
    """The processes under the wrapping profilers, the first of those outermost.

    Creates nothing, so that a dry run can show the commands; the profiles go straight into
    `folder`, the point's.
    """
    wrapped = []
    for process in processes:
        for profiler in reversed(profilers):
            if covers(profiler, process):
                process = PROFILERS[profiler.kind].wrap(profiler, process, folder)
        wrapped.append(process)
    return tuple(wrapped)


def profiler_programs(profilers: Sequence[Profiler]) -> list[str]:
    """The executables that the server's runtime must have."""
    programs = (PROFILERS[profiler.kind].runtime_program(profiler) for profiler in profilers)
    return list(dict.fromkeys(filter(None, programs)))


def profiler_lacks(profilers: Sequence[Profiler]) -> list[str]:
    """What this machine lacks for the profilers that run on the host, each with its remedy."""
    return list(dict.fromkeys(filter(None, (PROFILERS[p.kind].lack() for p in profilers))))


def _check_roles(settings: PointSettings, named: Sequence[str], key: str) -> None:
    server = settings.server
    if server.roles:
        present = ["prefill", "decode", "router"] if server.roles.prefill else ["decode", "router"]
    elif server.replicas > 1 or server.engine == "dynamo":
        present = ["server", "router"]
    else:
        present = ["server"]
    for role in named:
        if role not in present:
            raise SettingError(key, f"no process has the role {role}; use {', '.join(present)}")
