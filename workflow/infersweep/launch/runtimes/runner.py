"""What each kind of runtime provides: it turns a described process into a command to guard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from infersweep.launch.process import Allocation, Process, Scheduler

if TYPE_CHECKING:
    from infersweep.launch.runtimes.session import GuardedSession

Say = Callable[[str], None]
Overrides = Mapping[str, str | None]
SettingsT = TypeVar("SettingsT")


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    environment: Mapping[str, str]  # the whole of it
    overrides: Overrides = field(default_factory=dict)  # as they are recorded
    shown: tuple[str, ...] | None = None  # recorded in place of `argv`
    cpus: tuple[int, ...] = ()
    # Set when `argv` only relays, and the process itself runs elsewhere, under keeper.sh.
    keeper_tag: str | None = None
    keeper_orders: str | None = None


@dataclass
class Runner(Generic[SettingsT]):
    """One file per runtime subclasses this; `runtimes.RUNNERS` lists them."""

    settings: SettingsT
    allocation: Allocation = field(default_factory=Allocation)
    visible: Sequence[Path] = ()

    def check(self, scheduler: Scheduler, key: str, nodes: int) -> None:
        """Raises SettingError for what can't work. Probes nothing."""

    def lacks(self, program: str | None, scheduler: Scheduler) -> list[str]:
        return []

    def prepare(self, say: Say, scheduler: Scheduler) -> None:
        """The slow work that needs no GPU."""

    def installed_version(self, package: str) -> str | None:
        return None

    def image_digest(self) -> str | None:
        return None

    @contextmanager
    def opened(self, session: "GuardedSession", say: Say) -> Iterator[None]:
        yield

    def command(self, process: Process) -> Command:
        """Raises MeasurementError."""
        raise NotImplementedError

    def shown(self, process: Process) -> tuple[str, ...]:
        """What `command` would record, even if nothing is installed here."""
        raise NotImplementedError


def with_overrides(environment: Mapping[str, str], overrides: Overrides) -> dict[str, str]:
    merged = {**environment, **overrides}
    return {name: value for name, value in merged.items() if value is not None}


def wanted_overrides(process: Process) -> dict[str, str | None]:
    """Python holds back what it prints to a pipe, and loses it in a crash."""
    return {"PYTHONUNBUFFERED": "1", **process.env}
