"""What an engine is asked, and what it answers. An engine describes processes and runs none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.server import Server
from infersweep.errors import SettingError
from infersweep.launch.causes import SHARED_ERRORS, KnownError
from infersweep.launch.endpoint import Endpoint, OfflineEngine
from infersweep.launch.metric_names import MetricNames
from infersweep.launch.process import Allocation, Process
from infersweep.launch.weights import HubModel


@dataclass(frozen=True)
class Needs:
    """The resources to ask a scheduler for."""

    nodes: int = 1
    gpus_per_node: int = 0  # on the fullest node
    gpus: int = 0  # in all: the divisor of every per-GPU figure
    takes_gpus_from_ray: bool = False  # a Ray job that held them would starve the engine


@dataclass(frozen=True)
class LaunchContext:
    """The machines, folders and ports of a launch. A dry run fills in placeholders."""

    allocation: Allocation
    folder: Path  # the launch's own, seen by every node: logs and generated files
    scratch: Path  # likewise, but removed when the launch ends: caches and discovery files
    free_ports: Callable[[int], Sequence[int]]  # gives that many, all different
    is_free: Callable[[int], bool] = lambda _: True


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
    known_errors: tuple[KnownError, ...] = SHARED_ERRORS
    answers_lone_request: bool = True  # False: it waits for a batch, so the probes alone decide

    @property
    def metrics_urls(self) -> dict[str, str]:
        """All that can be scraped, by the name of its source."""
        own = {each.name: each.metrics_url for each in self.processes if each.metrics_url}
        return {**own, **self.outside_metrics_urls}


class Engine:
    """An engine subclasses this in `engines/NAME.py`, as `Name`; `EngineName` lists the names."""

    # Of the `server` keys that only some engines take, those that this one does.
    keys: ClassVar[frozenset[str]] = frozenset()
    # By `load.endpoint`: the APIs that it lacks, and those on which it drops `ignore_eos`.
    lacks_apis: ClassVar[tuple[str, ...]] = ()
    stops_early_on: ClassVar[tuple[str, ...]] = ()
    managed_flags: ClassVar[Mapping[str, str]] = {}  # flag -> what to do instead
    program: ClassVar[str | None] = None  # the executable that its runtime must have
    package: ClassVar[str | None] = None  # the Python distribution that gives its version
    # Text in a starting server's log that bears on its figures -> what its points then say.
    caveats: ClassVar[Mapping[str, str]] = {}
    version_argv: ClassVar[tuple[str, ...] | None] = None  # prints it, where no package does
    metric_names: ClassVar[MetricNames | None] = None
    known_errors: ClassVar[tuple[KnownError, ...]] = ()  # in its logs and its refusals
    starts_server: ClassVar[bool] = True  # False: the server outlives its launches
    model_is_only_a_name: ClassVar[bool] = False  # which need not be one on the hub
    uses_this_machine: ClassVar[bool] = True  # False: no GPU or software here bears on its figures
    may_use_unstated_gpus: ClassVar[bool] = False  # so GPUs are watched even if `needs` has none
    always_has_router: ClassVar[bool] = False  # even before one worker
    router_reads_config: ClassVar[bool] = False
    # The flag that picks its router's policy, its default, and a policy that spreads load evenly.
    router_policy: ClassVar[tuple[str, str, str] | None] = None
    counts_transfers_as_cached: ClassVar[bool] = False  # in the usage from a decode worker
    runs_offline: ClassVar[bool] = False  # it has `describe_offline`
    counts_iterations: ClassVar[bool] = False  # it starts and stops nsys by a profiler's `ranges`

    def check(self, settings: PointSettings) -> None:
        """Raises SettingError for what this engine can't do. Probes no hardware."""

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return Needs()

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        raise NotImplementedError

    def describe_offline(self, settings: PointSettings, where: LaunchContext) -> OfflineEngine:
        raise SettingError("load.client", f"`offline` can't run {settings.server.engine}")

    def launch_key(self, settings: PointSettings) -> object:
        """A JSON-like value that points must share, beside `server`, to share a launch."""
        return None

    def hub_models(self, server: Server) -> list[HubModel]:
        """What to download before the server starts."""
        return []

    def worker_package(self, server: Server) -> str | None:
        """The Python distribution of another engine that does this one's work."""
        return None

    def is_simulated(self, server: Server) -> bool:
        return False

    def default_tokenizer(self, server: Server) -> str | None:
        return server.model.source if server.model else None
