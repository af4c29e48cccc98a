"""What each kind of runtime provides: it turns a described process into a command to guard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from infersweep.launch.process import Allocation, Process
from infersweep.runtimes.guarded import Invocation
from infersweep.runtimes.session import GuardedSession
from infersweep.schedulers import SCHEDULERS
from infersweep.schedulers.scheduler import Scheduler

Say = Callable[[str], None]
Overrides = Mapping[str, str | None]
SettingsT = TypeVar("SettingsT")


@dataclass
class Runner(Generic[SettingsT]):
    """One file per runtime subclasses this; `runtimes.RUNNERS` lists them."""

    settings: SettingsT
    allocation: Allocation = field(default_factory=Allocation)
    visible: Sequence[Path] = ()

    @property
    def scheduler(self) -> Scheduler:
        return SCHEDULERS[self.allocation.scheduler]

    def check(self, key: str, nodes: int) -> None:
        """Raises SettingError for what can't work. Probes nothing."""

    def unmet_needs(self, program: str | None) -> list[str]:
        return []

    def prepare(self, say: Say) -> None:
        """Does the slow work that needs no GPU."""

    def installed_version(self, package: str) -> str | None:
        return None

    def image_digest(self) -> str | None:
        return None

    @contextmanager
    def opened(self, session: GuardedSession, say: Say) -> Iterator[None]:
        yield

    def command(self, process: Process) -> Invocation:
        """The command that runs the process in this runtime. Raises MeasurementError."""
        raise NotImplementedError

    def shown(self, process: Process) -> tuple[str, ...]:
        """The arguments that `command` would record, even if nothing is installed here."""
        raise NotImplementedError


def with_overrides(environment: Mapping[str, str], overrides: Overrides) -> dict[str, str]:
    merged = {**environment, **overrides}
    return {name: value for name, value in merged.items() if value is not None}


def wanted_overrides(process: Process) -> dict[str, str | None]:
    """Python holds back what it prints to a pipe, and loses it in a crash."""
    return {"PYTHONUNBUFFERED": "1", **process.env}
