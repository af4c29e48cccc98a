"""The stored formats. A released field is never renamed or removed; a new one has a default."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from infersweep.launch.observation import ADVICE, Finding, Observations
from infersweep.load.measurement import Metrics, RanCommand, Requests

SCHEMA_VERSION = 1


class Validity(BaseModel):
    valid: bool
    findings: list[Finding]

    @property
    def faults(self) -> list[Finding]:
        """The findings that make it invalid."""
        return [finding for finding in self.findings if finding.code not in ADVICE]

    @classmethod
    def of(cls, findings: list[Finding]) -> "Validity":
        return cls(valid=all(finding.code in ADVICE for finding in findings), findings=findings)


class Fingerprint(BaseModel):
    """What can change under unchanged settings. A point is stale once any of it has."""

    engine_version: str | None = None
    image_digest: str | None = None
    model_revision: str | None = None
    gpus: list[str] | None = None  # the GPU models, each once


class Provenance(Fingerprint):
    commands: list[RanCommand] = Field(default_factory=list)
    infersweep_version: str | None = None
    client_version: str | None = None
    gpu_driver: str | None = None
    gpu_count: int | None = None  # the GPUs that the server's settings call for
    cpu: str | None = None
    hosts: list[str] = Field(default_factory=list)
    scheduler: str | None = None
    job: str | None = None  # Slurm's or Ray's id
    git_commit: str | None = None
    git_dirty: bool | None = None
    block: str | None = None  # points that share it ran back to back on the same nodes
    launch: str | None = None  # its folder under launches/
    started_at: str | None = None  # ISO 8601, UTC
    ended_at: str | None = None


class Imported(BaseModel):
    tool: str
    file: str
    sha256: str
    notes: list[str] = Field(default_factory=list)  # what was translated, or left null
    # The metrics whose definition in that tool differs from ours: `ttft_ms` -> how.
    unlike_metrics: dict[str, str] = Field(default_factory=dict)


class Record(BaseModel):
    schema_version: int = SCHEMA_VERSION
    id: str
    experiment: str
    variant: str  # as it was named when measured
    repeat: int
    simulated: bool
    settings: dict[str, Any]  # hardware, server, load: resolved, without secrets
    identity: dict[str, Any] = Field(default_factory=dict)  # the data that `id` is the hash of
    provenance: Provenance = Field(default_factory=Provenance)


class PointRecord(Record):
    requests: Requests
    metrics: Metrics
    validity: Validity
    workload: dict[str, Any] = Field(default_factory=dict)
    observed: Observations = Field(default_factory=Observations)
    imported: Imported | None = None


class FailureRecord(Record):
    status: Literal["failed", "skipped"] = "failed"
    kind: str
    error: str
    log_tail: str | None = None
    limit_s: float | None = None  # the time limit that ended it, if one did


class Probed(BaseModel):
    value: float
    point: str  # its name
    meets_slo: bool


class SearchRecord(Record):
    over: str
    best: float | None  # None: not even the lowest value meets the SLO
    best_point: str | None
    at_limit: bool  # the highest value allowed meets it, so the true capacity is higher
    probes: list[Probed]
    timed_out: list[float] = Field(default_factory=list)  # tried, and over the point's time limit


class AccuracyRecord(Record):
    scores: dict[str, float]  # task -> its main score
    details: dict[str, dict[str, float]] = Field(default_factory=dict)  # task -> metric -> value
