"""The table of profilers, and what must hold before a server starts under them."""

from collections.abc import Sequence
from pathlib import Path

from infersweep.config.experiment import PointSettings
from infersweep.config.observe import Profiler
from infersweep.config.passthrough import refuse_managed
from infersweep.config.server import Server
from infersweep.errors import SettingError
from infersweep.launch.deployment import Engine
from infersweep.launch.process import Process
from infersweep.observers.bpftrace import Bpftrace
from infersweep.observers.nsys import Nsys
from infersweep.observers.perf import FlameGraph, PerfStat
from infersweep.observers.profiling import Profiling, covers
from infersweep.observers.wrapper import Wrapper

PROFILERS: dict[str, type[Profiling]] = {
    profiling.kind: profiling for profiling in (Nsys, PerfStat, FlameGraph, Bpftrace, Wrapper)
}


def check_profilers(settings: PointSettings, engine: Engine) -> None:
    """Raises SettingError for what can't work. Probes nothing."""
    profilers = settings.observe.profilers
    if profilers and not engine.starts_server:
        raise SettingError("observe.profilers", "only a server that infersweep starts is profiled")
    for index, profiler in enumerate(profilers):
        key, profiling = f"observe.profilers.{index}", PROFILERS[profiler.kind]
        if any(earlier.kind == profiler.kind for earlier in profilers[:index]):
            raise SettingError(key, f"`{profiler.kind}` is listed twice; keep one")
        for name, value in profiler:
            if value and name not in {"kind", "roles", *profiling.keys}:
                raise SettingError(f"{key}.{name}", f"`{profiler.kind}` doesn't take this key")
        refuse_managed(profiler.args, profiling.managed_flags, f"{key}.args")
        _check_roles(settings.server, engine, profiler.roles, f"{key}.roles")
        _check_roles(settings.server, engine, tuple(profiler.ranges), f"{key}.ranges")
        profiling.check(profiler, engine, key)


def wraps_server(profilers: Sequence[Profiler]) -> bool:
    """Whether the server must start under these profilers, afresh for each point."""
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


def unmet_by_profilers(profilers: Sequence[Profiler]) -> list[str]:
    """The needs of the host's profilers that this machine doesn't meet, each with its remedy."""
    return list(dict.fromkeys(filter(None, (PROFILERS[p.kind].unmet_need() for p in profilers))))


def _check_roles(server: Server, engine: Engine, named: Sequence[str], key: str) -> None:
    if server.roles:
        present = ["prefill", "decode", "router"] if server.roles.prefill else ["decode", "router"]
    elif server.replicas > 1 or engine.always_has_router:
        present = ["server", "router"]
    else:
        present = ["server"]
    for role in named:
        if role not in present:
            raise SettingError(key, f"no process has the role {role}; use {', '.join(present)}")
