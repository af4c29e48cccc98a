"""What a client is given, and what it must do."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from infersweep.config.load import Load
from infersweep.launch.endpoint import Endpoint, OfflineEngine
from infersweep.launch.process import Checkpoint, Process, Session
from infersweep.model.findings import Finding
from infersweep.model.measurement import Metrics, RanCommand, Requests
from infersweep.model.settings import WorkloadFacts

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Lookout:
    """May end a load early. The requests in flight then finish. A client may ignore it."""

    counts: list[int]  # it is shown the first so many requests, once they have all ended
    says_stop: "Callable[[pa.Table], bool]"


@dataclass(frozen=True)
class LoadJob:
    """One point's load."""

    load: Load
    repeat: int  # from 1
    tokenizer: str  # `words`, a hub name or an absolute path
    target: Endpoint | OfflineEngine
    folder: Path  # exists; for samples, logs and a client's own files
    session: Session | None = None  # for a client that runs as a process
    # Entered around the measured requests alone, as nearly as the client can: observers record
    # while it is open.
    window: Callable[[], AbstractContextManager[object]] = nullcontext
    checkpoint: Checkpoint = lambda: None
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    lookout: Lookout | None = None
    # For the classes of a mix that go by the server's counts, each with its own.
    class_tokenizers: dict[str, str] = field(default_factory=dict)


@dataclass
class Measurement:
    """What a client returns."""

    requests: Requests
    metrics: Metrics
    findings: list[Finding] = field(default_factory=list)  # those that no samples would show
    workload: WorkloadFacts = field(default_factory=WorkloadFacts)
    commands: list[RanCommand] = field(default_factory=list)
    client_version: str | None = None


@dataclass
class ServerHistory:
    """What one model of one launch has been sent."""

    prompts: set[bytes] = field(default_factory=set)  # since its cache was last emptied
    is_warm: bool = False


class Client:
    """One instance serves one launch, so it can remember what that server has seen.

    `check` and `describe` run while planning: keep heavy imports inside the other methods.
    """

    runs_as_process: ClassVar[bool] = False  # it needs `LoadJob.session`
    program: ClassVar[str | None] = None  # the executable that its runtime must have

    def __init__(self) -> None:
        # By `load.model`, since each model has its own cache.
        self.histories: dict[str | None, ServerHistory] = defaultdict(ServerHistory)

    def check(self, load: Load) -> None:
        """Raises SettingError for a setting that it can't honour. Reads no file."""

    def prepare(self, load: Load, tokenizer: str) -> None:
        """Before any GPU is held: gets the tokenizer and readies the dataset, once for all points.

        Raises UsageError if the load can't be made from them. It is cheap when called again.
        """

    def describe(self, job: LoadJob) -> list[Process]:
        """The commands that `run` would start. Writes nothing."""
        return []

    def run(self, job: LoadJob) -> Measurement:
        """Measures a point. A client of a server leaves all but the sending to `PointProtocol`.

        Raises MeasurementError if the client crashes or no request succeeds.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Ends whatever it kept running between points."""
