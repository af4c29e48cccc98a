"""What we know of an outside tool, and one of its runs in our terms."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from infersweep.load.apis import APIS
from infersweep.load.client import Client
from infersweep.model.deviations import Deviation
from infersweep.model.findings import Finding
from infersweep.model.measurement import Distribution, Metrics, Requests
from infersweep.model.metrics import DISTRIBUTIONS
from infersweep.model.settings import WorkloadFacts
from infersweep.tools.harness.documents import Refused, documents_in
from infersweep.tools.harness.replies import ReportedRequest, as_samples

if TYPE_CHECKING:
    import pyarrow as pa

RECORDS = "request records"  # where `Tool.regroup` puts the lines of a run's other file
_LATENCIES = [name for name, metric in DISTRIBUTIONS.items() if not metric.diagnostic]


@dataclass
class ToolRun:
    document: Any  # the part of the file that is this run; it tells a copy from another run
    settings: dict[str, Any]  # our dotted paths; None is unknown
    requests: Requests
    metrics: Metrics
    replies: list[ReportedRequest] = field(default_factory=list)
    replies_overrule: bool = False  # they know more than the tool's own counts do
    has_own_rates: bool = False  # its totals take in more than its duration does
    has_send_times: bool = True  # or each reply's times count from its own start
    deviations: list[Deviation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: WorkloadFacts = field(default_factory=WorkloadFacts)  # of a run that we made
    findings: list[Finding] = field(default_factory=list)
    samples: "pa.Table | None" = None
    total_tokens: int | None = None  # where the file doesn't split it
    gpu_count: int | None = None
    client_version: str | None = None
    engine_version: str | None = None

    @property
    def lists_all(self) -> bool:
        """Whether `replies` has every request that succeeded."""
        good = sum(not reply.error for reply in self.replies)
        return 0 < good == self.requests.succeeded

    def checked(self) -> Self:
        """For an import: refuses a run without a result, and works out its figures as ours."""
        if self.replies_overrule:
            errors = Counter(reply.error for reply in self.replies if reply.error)
            self.requests = request_counts(
                len(self.replies) - errors.total(), errors.total(), errors
            )
        if self.requests.succeeded == 0:
            tried = f" of {self.requests.attempted}" if self.requests.attempted else ""
            raise Refused(f"every request failed (0{tried} succeeded), so it is no result")
        if self.lists_all:
            self._take_samples()
        elif self.replies:
            self.notes.append("The file lists only some of its requests, so none is kept.")
        metrics = self.metrics
        for name in _LATENCIES:  # tools write zeros for what they didn't measure
            if not any(metrics.distribution(name).model_dump().values()):
                setattr(metrics, name, Distribution())
        if not self.has_own_rates:
            metrics.work_out_rates(self.requests.succeeded, self.total_tokens)
        if not (
            metrics.output_tokens_per_s or metrics.total_tokens_per_s or metrics.requests_per_s
        ):
            raise Refused("it reports no throughput, so it is no result")
        return self

    def _take_samples(self) -> None:
        """Their latencies follow our definitions, and have every percentile."""
        import pyarrow as pa

        from infersweep.model.summary import summarize

        try:  # an error's text may quote a key
            self.samples = as_samples([replace(r, error_message=None) for r in self.replies])
        except (pa.ArrowException, OverflowError) as error:
            raise Refused(f"its per-request values can't be right: {error}") from None
        _, measured = summarize(self.samples)
        if self.replies_overrule:
            duration_s = self.metrics.duration_s or measured.duration_s
            self.metrics = measured.model_copy(update={"duration_s": duration_s})
        for name in _LATENCIES:
            if (latency := measured.distribution(name)).mean:
                setattr(self.metrics, name, latency)


@dataclass(frozen=True)
class Tool:
    name: str  # it counts in the ids of imported points
    key: str  # its name in `load.client`
    matches: Callable[[dict[str, Any]], bool]
    read: Callable[[dict[str, Any]], ToolRun]
    client: type[Client] | None = None  # None: its results can only be imported
    # Turns a file's documents into one for each run, and passes other tools' unchanged.
    regroup: Callable[[list[Any], Path], list[Any]] = lambda documents, file: documents
    # Adds to an imported run what follows from its `load` settings, once `--set` has been applied.
    complete: Callable[[ToolRun, dict[str, Any]], None] = lambda run, load: None


def request_counts(succeeded: int | None, failed: int | None, errors: Any = None) -> Requests:
    """`errors` counts the failures by kind, where the file tells."""
    attempted = None if succeeded is None or failed is None else succeeded + failed
    kinds = dict(errors or ({"error": failed} if failed else {}))
    return Requests(attempted=attempted, succeeded=succeeded, failed=failed, errors=kinds)


def api_named_in(words: str | None) -> str | None:
    """Our name for a tool's back end or route."""
    # A chat route names completions too, so the first name in it decides.
    named = [api for api in APIS if api in (words or "")]
    return words and min(named, key=words.index, default="completions")


def beside(file: Path, own_end: str, other_end: str) -> list[Any]:
    """The documents of a run's other file, if it is there."""
    if file.name.endswith(own_end):
        with suppress(Refused):
            return documents_in(file.with_name(file.name.removesuffix(own_end) + other_end))
    return []
