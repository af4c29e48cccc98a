"""What an engine is asked, and what it answers. An engine describes processes and runs none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.server import Server
from infersweep.errors import SettingError
from infersweep.launch.endpoint import Endpoint, OfflineEngine
from infersweep.launch.process import Allocation, Process


@dataclass(frozen=True)
class Needs:
    """What to ask a scheduler for."""

    nodes: int = 1
    gpus_per_node: int = 0  # on the fullest node
    gpus: int = 0  # in all: the divisor of every per-GPU figure
    takes_gpus_from_ray: bool = False  # a Ray job that held them would starve the engine


@dataclass(frozen=True)
class Setting:
    """Where a launch happens. A dry run fills it with placeholders."""

    allocation: Allocation
    folder: Path  # the launch's own, seen by every node: logs and generated files
    scratch: Path  # likewise, but removed when the launch ends: caches and discovery files
    free_ports: Callable[[int], Sequence[int]]  # gives that many, all different


@dataclass(frozen=True)
class Probe:
    """A GET that must answer 200, and pass `accepts`, before the server is tried."""

    process: str  # who is being waited for
    url: str
    accepts: Callable[[str], bool] | None = None


@dataclass(frozen=True)
class FatalLine:
    """Text in a process's log which means that it will never be ready, though it runs on."""

    process: str
    text: str
    problem: str  # the cause, then the remedy


@dataclass(frozen=True)
class Deployment:
    endpoint: Endpoint
    processes: tuple[Process, ...] = ()  # started together, in this order
    files: Mapping[Path, str] = field(default_factory=dict)  # written before they start
    probes: tuple[Probe, ...] = ()
    ports: tuple[int, ...] = ()  # on the first node; each must be free beforehand
    outside_metrics_urls: Mapping[str, str] = field(default_factory=dict)  # of what we don't start
    fatal_lines: tuple[FatalLine, ...] = ()
    answers_lone_request: bool = True  # False: it waits for a batch, so the probes alone decide

    @property
    def metrics_urls(self) -> dict[str, str]:
        """All that can be scraped, by the name of its source."""
        own = {each.name: each.metrics_url for each in self.processes if each.metrics_url}
        return {**own, **self.outside_metrics_urls}


class Engine:
    """One file per engine subclasses this; `engines.ENGINES` lists them."""

    # Of the `server` keys that only some engines take, those that this one does.
    keys: ClassVar[frozenset[str]] = frozenset()
    managed_flags: ClassVar[Mapping[str, str]] = {}  # flag -> what to do instead
    program: ClassVar[str | None] = None  # the executable that its runtime must have
    package: ClassVar[str | None] = None  # the Python distribution that gives its version
    version_argv: ClassVar[tuple[str, ...] | None] = None  # prints it, where no package does

    def check(self, settings: PointSettings) -> None:
        """Raises SettingError for what this engine can't do. Probes no hardware."""

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return Needs()

    def describe(self, settings: PointSettings, where: Setting) -> Deployment:
        raise NotImplementedError

    def describe_offline(self, settings: PointSettings, where: Setting) -> OfflineEngine:
        raise SettingError("load.client", f"`offline` can't run {settings.server.engine}")

    def launch_key(self, settings: PointSettings) -> object:
        """What else, beside `server`, points must share to share a launch; JSON-like."""
        return None

    def is_simulated(self, server: Server) -> bool:
        return False

    def default_tokenizer(self, server: Server) -> str | None:
        return server.model.source if server.model else None
