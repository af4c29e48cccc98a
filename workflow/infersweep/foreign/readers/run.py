"""One run of another tool, in our terms."""

from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa

from infersweep.launch.observation import Finding
from infersweep.load.measurement import Distribution, Metrics, Requests
from infersweep.load.samples import SCHEMA
from infersweep.load.summary import summarize

LATENCIES = ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms", "first_answer_ms")


class Refused(Exception):
    """Why a file, or one run in it, gives no point."""


@dataclass
class ForeignRun:
    tool: str
    document: Any  # the part of the file that is this run; it tells a copy from another run
    settings: dict[str, Any]  # our dotted paths; None is unknown
    requests: Requests
    metrics: Metrics
    notes: list[str] = field(default_factory=list)
    unlike: dict[str, str] = field(default_factory=dict)  # see `Imported.unlike_metrics`
    findings: list[Finding] = field(default_factory=list)
    samples: pa.Table | None = None
    total_tokens: int | None = None  # where the file doesn't split it
    gpu_count: int | None = None
    client_version: str | None = None
    engine_version: str | None = None

    def take_samples(self, rows: list[dict[str, Any]]) -> Metrics | None:
        """Keeps rows of `samples.SCHEMA` if they are all the requests, and takes their latencies.

        Those follow our definitions, and have every percentile.
        """
        good = sum(row.get("error") is None for row in rows)
        if not good or good != self.requests.succeeded:
            if rows:
                self.notes.append("The file lists only some of its requests, so none is kept.")
            return None
        try:
            self.samples = pa.Table.from_pylist(rows, SCHEMA)
        except (pa.ArrowException, OverflowError) as error:
            raise Refused(f"its per-request values can't be right: {error}") from None
        _, measured = summarize(self.samples)
        for name in LATENCIES:
            if (latency := getattr(measured, name)).mean:
                setattr(self.metrics, name, latency)
        return measured

    def checked(self) -> Self:
        """Refuses a run without a result, and works out the rates as we define them."""
        requests, metrics = self.requests, self.metrics
        if requests.succeeded == 0:
            tried = f" of {requests.attempted}" if requests.attempted else ""
            raise Refused(f"every request failed (0{tried} succeeded), so it is no result")
        for name in LATENCIES:  # tools write zeros for what they didn't measure
            if not any(getattr(metrics, name).model_dump().values()):
                setattr(metrics, name, Distribution())
        self.work_out_rates()
        if not (
            metrics.output_tokens_per_s or metrics.total_tokens_per_s or metrics.requests_per_s
        ):
            raise Refused("it reports no throughput, so it is no result")
        return self

    def work_out_rates(self) -> None:
        metrics = self.metrics
        if metrics.input_tokens is not None and metrics.output_tokens is not None:
            self.total_tokens = metrics.input_tokens + metrics.output_tokens
        amounts = {
            "requests_per_s": self.requests.succeeded,
            "output_tokens_per_s": metrics.output_tokens,
            "total_tokens_per_s": self.total_tokens,
        }
        for name, amount in amounts.items():
            if amount is not None and metrics.duration_s:
                setattr(metrics, name, amount / metrics.duration_s)


def counted(succeeded: int | None, failed: int | None, errors: Any = None) -> Requests:
    """`errors` counts the failures by kind, where the file tells."""
    attempted = None if succeeded is None or failed is None else succeeded + failed
    kinds = dict(errors or ({"error": failed} if failed else {}))
    return Requests(attempted=attempted, succeeded=succeeded, failed=failed, errors=kinds)
