"""The stored formats. A released field is never renamed or removed; a new one has a default."""

from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field

from infersweep.model.deviations import Deviation, in_words, stored_deviations
from infersweep.model.findings import EVERYTHING, Finding, Printable
from infersweep.model.measurement import Metrics, RanCommand, Requests
from infersweep.model.observations import Observations
from infersweep.model.settings import SettingsView, WorkloadFacts

SCHEMA_VERSION = 1


class Validity(BaseModel, defer_build=True):
    valid: bool
    findings: list[Finding]

    @property
    def faults(self) -> list[Finding]:
        """The findings that spoil some figure."""
        return [finding for finding in self.findings if finding.spoils]

    @classmethod
    def of(cls, findings: list[Finding]) -> "Validity":
        return cls(valid=not any(EVERYTHING in each.spoils for each in findings), findings=findings)


class Fingerprint(BaseModel, defer_build=True):
    """What can change under unchanged settings. A point is stale once any of it has."""

    engine_version: str | None = None
    worker_version: str | None = None  # of another engine that does the work: vLLM under Dynamo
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
    conditions: dict[str, str] | None = None  # see store/conditions.py; None if not recorded
    git_commit: str | None = None
    git_dirty: bool | None = None
    block: str | None = None  # points that share it ran back to back on the same nodes
    launch: str | None = None  # its folder under launches/
    started_at: str | None = None  # ISO 8601, UTC
    ended_at: str | None = None


class Imported(BaseModel, defer_build=True):
    tool: str
    file: str
    sha256: str
    dated: str | None = None  # ISO 8601: when it ran, as its file says, perhaps without a zone
    imported_at: str | None = None  # ISO 8601, UTC
    notes: list[str] = Field(default_factory=list)  # what was translated, or left null
    deviations: list[str] = Field(default_factory=list)  # their codes; see `Deviation`
    # The same in words, for people: `ttft_ms` -> how that tool's definition differs from ours.
    unlike_metrics: dict[str, str] = Field(default_factory=dict)


class Record(BaseModel, defer_build=True):
    schema_version: int = SCHEMA_VERSION
    id: str
    experiment: str
    variant: str  # as it was named when measured
    repeat: int
    simulated: bool
    settings: dict[str, Any]  # hardware, server, load: resolved, without secrets
    identity: dict[str, Any] = Field(default_factory=dict)  # the data that `id` is the hash of
    provenance: Provenance = Field(default_factory=Provenance)

    @property
    def view(self) -> SettingsView:
        """`settings`, typed."""
        return msgspec.convert(self.settings, SettingsView, strict=False)

    @property
    def origin(self) -> str:
        return "simulated" if self.simulated else "measured"


class PointRecord(Record):
    requests: Requests
    metrics: Metrics
    validity: Validity
    workload: WorkloadFacts = Field(default_factory=WorkloadFacts)
    observed: Observations = Field(default_factory=Observations)
    imported: Imported | None = None

    @property
    def origin(self) -> str:
        return "imported" if self.imported and not self.simulated else super().origin

    @property
    def unlike_metrics(self) -> dict[str, str]:
        """The metrics that the point's client defines differently from us, and how."""
        known, sentences = self._deviations()
        return sentences | in_words(known)

    @property
    def definitions(self) -> dict[str, str]:
        """The code of each such metric's deviation. One that isn't in the table keeps its words."""
        known, sentences = self._deviations()
        return sentences | {metric: each.code for each in known for metric, _ in each.value}

    def _deviations(self) -> tuple[list[Deviation], dict[str, str]]:
        told = self.workload if self.imported is None else vars(self.imported)
        sentences = told.get("unlike_metrics", {})
        return stored_deviations(
            told.get("deviations", []), sentences
        ) if sentences else [], sentences


class FailureRecord(Record):
    status: Literal["failed", "skipped"] = "failed"
    kind: str
    error: Printable
    cause: str | None = None  # one of `errors.Cause`, if the log shows a known one
    log: str | None = None  # its path from the experiment's folder
    log_tail: Printable | None = None
    limit_s: float | None = None  # the time limit that ended it, if one did


class Probed(BaseModel, defer_build=True):
    value: float
    point: str  # its name
    meets_slo: bool | None  # None is unknown


class SearchRecord(Record):
    over: str
    best: float | None  # the highest value that met the SLO, if any did
    best_point: str | None
    at_limit: bool  # the highest value allowed meets it, so the true capacity is higher
    probes: list[Probed]
    timed_out: list[float] = Field(default_factory=list)  # tried: over the time limit, or fatal
    unsettled: str | None = None  # why a higher value than `best` may meet the SLO too


class AccuracyRecord(Record):
    scores: dict[str, float]  # task -> its main score
    details: dict[str, dict[str, float]] = Field(default_factory=dict)  # task -> metric -> value
