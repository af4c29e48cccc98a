"""Runtimes run described processes, and see to it that none outlives its session."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from infersweep.config.runtime import Runtime
from infersweep.launch.process import Allocation, Process, Scheduler, Session
from infersweep.launch.runtimes import steps
from infersweep.launch.runtimes.apptainer import ApptainerRunner
from infersweep.launch.runtimes.docker import DockerRunner
from infersweep.launch.runtimes.host import HostRunner
from infersweep.launch.runtimes.pyxis import PyxisRunner
from infersweep.launch.runtimes.runner import Runner, Say
from infersweep.launch.runtimes.session import GuardedSession
from infersweep.launch.runtimes.venv import VenvRunner

RUNNERS: dict[str, type[Runner[Any]]] = {
    "host": HostRunner,
    "venv": VenvRunner,
    "docker": DockerRunner,
    "pyxis": PyxisRunner,
    "apptainer": ApptainerRunner,
}


def _say_nothing(_: str) -> None:
    pass


@contextmanager
def open_session(
    runtime: Runtime,
    allocation: Allocation,
    *,
    visible: Sequence[Path] = (),
    secrets: frozenset[str] = frozenset(),
    keep_open: Sequence[int] = (),
    say: Say = _say_nothing,
) -> Iterator[Session]:
    """Raises MeasurementError.

    A container sees the `visible` files and folders at the same place. The `keep_open`
    descriptors stay open until all that the session started is gone, even if we die first.
    """
    runner = RUNNERS[runtime.kind](runtime, allocation, visible)
    session = GuardedSession(runner, secrets, keep_open)
    with runner.opened(session, say):
        try:
            yield session
        finally:
            session.stop_all()


def check_runtime(runtime: Runtime, scheduler: Scheduler, key: str, nodes: int = 1) -> None:
    """Raises SettingError, under the runtime's dotted `key`, for what can't work."""
    RUNNERS[runtime.kind](runtime).check(scheduler, key, nodes)


def prepare_runtime(
    runtime: Runtime, say: Say = _say_nothing, scheduler: Scheduler = "local"
) -> None:
    """Does the slow work that needs no GPU. Raises MeasurementError."""
    RUNNERS[runtime.kind](runtime).prepare(say, scheduler)


def shown_argv(
    runtime: Runtime, allocation: Allocation, process: Process, visible: Sequence[Path] = ()
) -> tuple[str, ...]:
    """The command for a dry run. Starts nothing, and needs nothing installed."""
    return RUNNERS[runtime.kind](runtime, allocation, visible).shown(process)


def lacks(runtime: Runtime, program: str | None, scheduler: Scheduler) -> list[str]:
    """What this machine lacks to run `program` in the runtime, each with its remedy."""
    found = RUNNERS[runtime.kind](runtime).lacks(program, scheduler)
    return found + steps.lacks() if scheduler == "slurm" else found


def installed_version(runtime: Runtime, package: str) -> str | None:
    """None unless files tell it: nothing is started or built."""
    return RUNNERS[runtime.kind](runtime).installed_version(package)


def local_image_digest(runtime: Runtime) -> str | None:
    """What a session would record now, if that is cheap to tell."""
    return RUNNERS[runtime.kind](runtime).image_digest()
