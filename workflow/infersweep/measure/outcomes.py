"""Stores what comes of a block's targets, and tells the driver."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from infersweep.errors import MeasurementError, TimeLimitError
from infersweep.measure.events import EventKind, EventLog
from infersweep.measure.provenance import Recorder, now
from infersweep.measure.spec import BlockSpec
from infersweep.model.figures import point_values
from infersweep.model.records import FailureRecord, PointRecord, Record, SearchRecord
from infersweep.model.withholding import in_brief
from infersweep.plan.targets import Target
from infersweep.secrecy import scrub
from infersweep.store.folder import CorruptRecordError, ExperimentFolder, read_record, unpublished


class Outcomes:
    def __init__(self, spec: BlockSpec, events: EventLog) -> None:
        self.spec, self.events, self.recorder = spec, events, Recorder(spec)
        self.folder = ExperimentFolder(spec.results / spec.block.experiment)
        self.cool_until = 0.0  # the next measurement waits for it, whichever launch it is in

    def is_stored(self, target: Target) -> bool:
        """Asked again just before measuring: this job may have been requeued."""
        with suppress(OSError):  # the attempt to measure it meets this again, and tells
            self.folder.resume_publishing(target.name)
        try:
            record = read_record(self.folder.result(target.name, target.category), Record)
        except (FileNotFoundError, CorruptRecordError):
            return False
        return target.name not in self.spec.redo or record.provenance.block == self.spec.id

    def last_failure(self, target: Target) -> FailureRecord | None:
        try:
            failure = read_record(self.folder.failure(target.name), FailureRecord)
        except (OSError, CorruptRecordError):
            return None
        return failure if failure.status == "failed" else None

    def publish(self, target: Target, record: Record, *, is_probe: bool = False) -> None:
        try:
            self.folder.publish(target.name, record, target.category)
        except OSError as error:
            if not self.folder.is_waiting(target.name):
                raise
            raise MeasurementError("unpublished", unpublished(self.folder.path, error)) from error
        details: dict[str, object] = {"probe": is_probe}
        if isinstance(record, PointRecord):
            values = point_values(record)
            details |= {
                "valid": record.validity.valid,
                "findings": [finding.code for finding in record.validity.faults],
                "withheld": in_brief(record.validity.faults),
                "output_tokens_per_s": values.get("output_tokens_per_s"),
                "ttft_ms": values.get("ttft_ms.p50"),
            }
            if not target.settings.load.generates:
                details["requests_per_s"] = values.get("requests_per_s")
                details["e2e_ms"] = values.get("e2e_ms.p50")
        elif isinstance(record, SearchRecord):
            details |= {"best": record.best, "over": record.over, "unsettled": record.unsettled}
        self.tell("measured", target, **details)

    def failure_of(
        self, target: Target, error: MeasurementError, fields: dict[str, Any]
    ) -> FailureRecord:
        secrets, log = self.recorder.secrets, error.log
        if log and not log.is_relative_to(self.folder.launch("")):
            log = self.folder.failed_run(target.name) / log.name  # where it will move
        message = f"{str(error).rstrip('.')}. The log is {log}" if log else str(error)
        return FailureRecord(
            **fields,
            status="skipped" if error.kind == "skipped" else "failed",
            kind=error.kind,
            error=scrub(message, secrets),
            cause=error.cause,
            log=str(log.relative_to(self.folder.path)) if log else None,
            log_tail=scrub(error.log_tail, secrets) if error.log_tail else None,
            limit_s=error.limit_s if isinstance(error, TimeLimitError) else None,
        )

    def fail(
        self, target: Target, error: MeasurementError, fields: dict[str, Any] | None = None
    ) -> None:
        """`fields` are a launch's, if there was one."""
        record = self.failure_of(target, error, fields or self.recorder.fields(target, now()))
        self.tell(record.status, target, error=record.error, log_tail=record.log_tail)
        if record.status == "skipped" and self.last_failure(target):
            return  # its own failure says more
        with suppress(OSError):  # a full disk: the event above, or the exit code, still tells
            self.folder.fail(target.name, record)

    def fail_unstored(self, targets: Iterable[Target], error: MeasurementError) -> None:
        if self.spec.block.tuned:  # it owes no point, and its points' own failures are answers
            self.events.tell("note", f"FAILED: {scrub(str(error), self.recorder.secrets)}")
            return
        for target in targets:
            if self.is_stored(target):
                self.tell("kept", target)
            else:
                self.fail(target, error)

    def tell(self, kind: EventKind, target: Target, **details: object) -> None:
        self.events.tell(kind, target.title, name=target.name, **details)
