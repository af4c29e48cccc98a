"""Runtimes run described processes, and see to it that none outlives its session."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from infersweep.config.runtime import Runtime
from infersweep.launch.process import Allocation, Process, Session
from infersweep.runtimes import steps
from infersweep.runtimes.apptainer import ApptainerRunner
from infersweep.runtimes.docker import DockerRunner
from infersweep.runtimes.host import HostRunner
from infersweep.runtimes.pyxis import PyxisRunner
from infersweep.runtimes.runner import Runner, Say
from infersweep.runtimes.session import GuardedSession
from infersweep.runtimes.venv import VenvRunner
from infersweep.schedulers import SCHEDULERS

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
    """Opens the runtime, or raises MeasurementError.

    A container sees the `visible` files and folders at the same place. The `keep_open`
    descriptors stay open until all that the session started is gone, even if we die first.
    """
    runner = RUNNERS[runtime.kind](runtime, allocation, visible)
    session = GuardedSession(runner.command, secrets, keep_open)
    with runner.opened(session, say):
        try:
            yield session
        finally:
            session.stop_all()


def check_runtime(runtime: Runtime, scheduler: str, key: str, nodes: int = 1) -> None:
    """Raises SettingError, under the runtime's dotted `key`, for what can't work."""
    RUNNERS[runtime.kind](runtime, Allocation(scheduler)).check(key, nodes)


def prepare_runtime(runtime: Runtime, say: Say = _say_nothing, scheduler: str = "local") -> None:
    """Does the slow work that needs no GPU. Raises MeasurementError."""
    RUNNERS[runtime.kind](runtime, Allocation(scheduler)).prepare(say)


def shown_argv(
    runtime: Runtime, allocation: Allocation, process: Process, visible: Sequence[Path] = ()
) -> tuple[str, ...]:
    """The command for a dry run. Starts nothing, and needs nothing installed."""
    return RUNNERS[runtime.kind](runtime, allocation, visible).shown(process)


def unmet_needs(runtime: Runtime, program: str | None, scheduler: str) -> list[str]:
    """The needs of `program` and its runtime that this machine doesn't meet, with remedies."""
    found = RUNNERS[runtime.kind](runtime, Allocation(scheduler)).unmet_needs(program)
    return found + steps.unmet_needs() if SCHEDULERS[scheduler].runs_steps else found


def installed_version(runtime: Runtime, package: str) -> str | None:
    """The package's version, if files tell it: nothing is started or built."""
    return RUNNERS[runtime.kind](runtime).installed_version(package)


def local_image_digest(runtime: Runtime) -> str | None:
    """The digest that a session would record now, if that is cheap to tell."""
    return RUNNERS[runtime.kind](runtime).image_digest()
