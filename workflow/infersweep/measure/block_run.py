"""Works through a block: decides what to measure, and stores each outcome."""

import shutil
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from infersweep.analysis.slo import meets_slo
from infersweep.errors import MeasurementError, TimeLimitError, UsageError
from infersweep.launch.allocation import find_allocation
from infersweep.measure.events import EventLog, Kind, Streaks
from infersweep.measure.launch_run import LaunchRun
from infersweep.measure.order import Order
from infersweep.measure.provenance import Recorder, now
from infersweep.measure.search import INVALID_PROBE, highest_passing
from infersweep.plan.targets import Target
from infersweep.secrecy import scrub
from infersweep.store.folder import CorruptRecordError, ExperimentFolder, read_record
from infersweep.store.record import FailureRecord, PointRecord, Probed, Record, SearchRecord

_LEAST_FREE_BYTES = 1 << 20  # with less, a measurement would be made only to be lost


class BlockRun:
    def __init__(self, order: Order, events: EventLog, keep_open: Sequence[int]) -> None:
        self.order, self.events, self.keep_open = order, events, keep_open
        self.folder = ExperimentFolder(order.results / order.block.experiment)
        self.streaks = Streaks(order.run_folder, order.block.experiment)
        self.recorder = Recorder(order)
        self.cool_until = 0.0

    def run(self) -> None:
        block = self.order.block
        try:
            allocation = find_allocation(self.order.scheduler, block.settings.cluster, block.needs)
        except MeasurementError as error:
            for target in block.targets:
                if not self.is_stored(target):
                    self.fail(target, error, None)
            return
        self.recorder.allocation = allocation
        for number, targets in enumerate(block.launches, 1):
            name = f"{self.order.id}-{number}"
            launch = LaunchRun(name, self.folder, self.recorder, self.events, self.keep_open)
            with closing(launch):
                for target in targets:
                    self.attempt(target, launch)

    def is_stored(self, target: Target) -> bool:
        """Asked again just before measuring: this job may have been requeued."""
        try:
            record = read_record(self.folder.result(target.name, target.shelf), Record)
        except (FileNotFoundError, CorruptRecordError):
            return False
        return target.name not in self.order.redo or record.provenance.block == self.order.id

    def attempt(self, target: Target, launch: LaunchRun) -> None:
        # A search is always worked through: it measures only the probes that it lacks.
        if target.shelf != "searches" and self.is_stored(target):
            return self.tell("kept", target)
        if launch.start_error:  # one failed start answers for the whole launch
            return self.fail(target, launch.start_error, launch)
        if reason := self.streaks.reason_to_skip(target):
            return self.fail(target, MeasurementError("skipped", reason), None)
        try:
            with _as_measurement_error():
                (self.search if target.shelf == "searches" else self.measure)(target, launch)
        except MeasurementError as error:
            # A point that is known to fail must not get the untried ones skipped in every run.
            if launch.start_error or not self.last_failure(target):
                self.streaks.note(target, scrub(str(error), self.recorder.secrets))
            return self.fail(target, error, launch)
        return self.streaks.note(target, None)

    def last_failure(self, target: Target) -> FailureRecord | None:
        try:
            failure = read_record(self.folder.failure(target.name), FailureRecord)
        except (OSError, CorruptRecordError):
            return None
        return failure if failure.status == "failed" else None

    def measure(self, target: Target, launch: LaunchRun, *, is_probe: bool = False) -> None:
        time.sleep(max(0, self.cool_until - time.monotonic()))
        if shutil.disk_usage(self.order.results).free < _LEAST_FREE_BYTES:
            raise MeasurementError("disk_full", f"no room is left in {self.order.results}")
        try:
            record = launch.measure(target, self.folder.begin(target.name))
            self.folder.publish(target.name, record, target.shelf)
        finally:
            self.cool_until = time.monotonic() + target.settings.control.cooldown_s
        details: dict[str, object] = {"probe": is_probe}
        if isinstance(record, PointRecord):
            details |= {
                "valid": record.validity.valid,
                "findings": [finding.code for finding in record.validity.faults],
                "output_tokens_per_s": record.metrics.output_tokens_per_s,
                "ttft_ms": record.metrics.ttft_ms.p50,
            }
        self.tell("measured", target, **details)

    def search(self, target: Target, launch: LaunchRun) -> None:
        assert target.search
        began, probes, records = now(), list[Probed](), list[Record]()
        overloaded: list[float] = []

        def passes(value: float) -> bool:
            probe = target.probe(value)
            try:
                record = self.probed(probe, launch, is_redo=target.name in self.order.redo)
            except MeasurementError as error:
                problem = f"at {value:g}: {error}"
                raise MeasurementError(error.kind, problem, error.log_tail) from error
            records.append(record)
            if isinstance(record, FailureRecord):
                overloaded.append(value)
                return False
            assert probe.settings.slo
            meets = meets_slo(record, self.folder.run(probe.name), probe.settings.slo)
            probes.append(Probed(value=value, point=probe.name, meets_slo=meets))
            return meets

        best = highest_passing(target.search, passes)
        fields = self.recorder.fields(target, began)
        # It is as stale as its oldest probe.
        oldest = min(records, key=lambda record: record.provenance.ended_at or "")
        changes = {"block": self.order.id, "commands": []}
        fields["simulated"] = oldest.simulated
        fields["provenance"] = oldest.provenance.model_copy(update=changes)
        summary = SearchRecord(
            **fields,
            over=target.search.over,
            best=best,
            best_point=next((probe.point for probe in probes if probe.value == best), None),
            at_limit=best == target.search.max,
            probes=probes,
            timed_out=overloaded,
        )
        self.folder.publish(target.name, summary, target.shelf)
        self.tell("measured", target, best=best, over=target.search.over)

    def probed(
        self, probe: Target, launch: LaunchRun, *, is_redo: bool
    ) -> PointRecord | FailureRecord:
        """A failure means that it ran out of time. Any other says nothing of capacity."""
        path = self.folder.result(probe.name)
        is_due = not self.is_stored(probe) or (is_redo and _doubts(read_record(path, PointRecord)))
        if is_due and (timed_out := self.measure_probe(probe, launch, is_redo=is_redo)):
            return timed_out
        record = read_record(path, PointRecord)
        if doubts := _doubts(record):
            raise MeasurementError(
                INVALID_PROBE,
                f"the probe is invalid, so it can't tell whether the SLO is met. {doubts} "
                "Then run with --redo invalid.",
            )
        return record

    def measure_probe(
        self, probe: Target, launch: LaunchRun, *, is_redo: bool
    ) -> FailureRecord | None:
        """Its failure if it runs out of time, or already has under a limit that was no shorter."""
        earlier, limit_s = self.last_failure(probe), probe.settings.control.point_timeout_s
        if earlier and limit_s and not is_redo and (earlier.limit_s or 0) >= limit_s:
            return earlier
        try:
            self.measure(probe, launch, is_probe=True)
        except MeasurementError as error:
            if error.kind != "timeout":
                raise
            self.folder.fail(probe.name, failure := self.failure_of(probe, error, launch))
            return failure
        return None

    def failure_of(
        self, target: Target, error: MeasurementError, launch: LaunchRun | None
    ) -> FailureRecord:
        secrets = self.recorder.secrets
        fields = launch.fields(target, now()) if launch else self.recorder.fields(target, now())
        return FailureRecord(
            **fields,
            status="skipped" if error.kind == "skipped" else "failed",
            kind=error.kind,
            error=scrub(str(error), secrets),
            log_tail=scrub(error.log_tail, secrets) if error.log_tail else None,
            limit_s=error.limit_s if isinstance(error, TimeLimitError) else None,
        )

    def fail(self, target: Target, error: MeasurementError, launch: LaunchRun | None) -> None:
        record = self.failure_of(target, error, launch)
        self.tell(record.status, target, error=record.error, log_tail=record.log_tail)
        if record.status == "skipped" and self.last_failure(target):
            return  # its own failure says more
        with suppress(OSError):  # a full disk: the event above, or the exit code, still tells
            self.folder.fail(target.name, record)

    def tell(self, kind: Kind, target: Target, **details: object) -> None:
        self.events.tell(kind, target.title, name=target.name, **details)


@contextmanager
def _as_measurement_error() -> Iterator[None]:
    try:
        yield
    except MeasurementError:
        raise
    except (UsageError, OSError) as error:
        raise MeasurementError("environment", str(error)) from error
    except Exception as error:  # a fault of ours must not cost the block's other points
        raise MeasurementError("internal", repr(error), traceback.format_exc()) from error


def _doubts(probe: PointRecord) -> str:
    """Why it says nothing of the server's capacity. Failed requests do say something."""
    findings = probe.validity.faults
    if any(finding.code == "errors" for finding in findings):
        return ""
    return " ".join(f"{finding.code}: {finding.message}" for finding in findings)
