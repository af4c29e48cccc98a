"""Finds the highest load that meets an SLO, by bisection on a log scale."""

from collections.abc import Callable

from infersweep.audit.limits import Limits
from infersweep.config.judging import Search
from infersweep.engines import ENGINES
from infersweep.errors import Cause, MeasurementError, SettingError
from infersweep.launch.hangs import SERVER_HUNG
from infersweep.launch.serving import SERVER_DIED
from infersweep.measure.kinds.online import OnlineKind
from infersweep.measure.launch_run import LaunchRun
from infersweep.measure.provenance import now
from infersweep.model.judgement import Judgement
from infersweep.model.records import FailureRecord, PointRecord, Probed, Record, SearchRecord
from infersweep.plan.targets import Target
from infersweep.plan.tuned import between
from infersweep.store.folder import read_record
from infersweep.store.searches import unknown_probe

INVALID_PROBE = "invalid_probe"  # the kind of failure of a search that met one
_FATAL_LOAD = "fatal_load"  # the kind of failure of a probe whose load the server does not survive


class SearchKind(OnlineKind):
    """Each of its probes is an online point."""

    category = "searches"
    resumes = True

    def check(self, target: Target) -> None:
        super().check(target)
        assert target.search
        settings, heaviest = target.settings, target.probe(target.search.max).settings
        launch_key = ENGINES[settings.server.engine].launch_key
        if launch_key(settings) != launch_key(heaviest) and settings.server.restart != "point":
            raise SettingError(
                "server.restart", "this server is set up for one load, so a search needs `point`"
            )

    def run(self, target: Target, launch: LaunchRun) -> Record:
        assert target.search
        outcomes, over = launch.outcomes, target.search.over
        began, probes, records = now(), list[Probed](), list[Record]()
        overloaded: list[float] = []
        unknown: dict[float, str] = {}

        def passes(value: float) -> bool:
            probe = target.probe(value)
            try:
                record, judgement = self.probed(
                    probe, launch, is_redo=target.name in outcomes.spec.redo
                )
            except MeasurementError as error:
                raise error.reworded(f"at {value:g}: {error}") from error
            if isinstance(record, FailureRecord) and record.kind == _FATAL_LOAD and not records:
                launch.folder.failure(probe.name).unlink()  # so that the next run tries again
                raise MeasurementError(
                    SERVER_DIED, f"at {value:g}, the lowest load: {record.error}"
                )
            records.append(record)
            if not (judgement and (slo := judgement.slo)):
                overloaded.append(value)
                return False
            probes.append(Probed(value=value, point=probe.name, meets_slo=slo.met))
            if slo.met is None:
                unknown[value] = unknown_probe(over, value, "; ".join(slo.problems))
            return bool(slo.met)  # a lower load is more likely to give a clear answer

        best = highest_passing(target.search, passes)
        above = [
            value for value in (*overloaded, *(p.value for p in probes)) if value > (best or 0)
        ]
        fields = launch.recorder.fields(target, began)
        # It is as stale as its oldest probe.
        oldest = min(records, key=lambda record: record.provenance.ended_at or "")
        changes = {"block": outcomes.spec.id, "commands": []}
        fields["simulated"] = oldest.simulated
        fields["provenance"] = oldest.provenance.model_copy(update=changes)
        return SearchRecord(
            **fields,
            over=target.search.over,
            best=best,
            best_point=next((probe.point for probe in probes if probe.value == best), None),
            at_limit=best == target.search.max,
            probes=probes,
            timed_out=overloaded,
            unsettled=unknown.get(min(above, default=0)),
        )

    def probed(
        self, probe: Target, launch: LaunchRun, *, is_redo: bool
    ) -> tuple[PointRecord | FailureRecord, Judgement | None]:
        """A failure means that the load was too much. Any other says nothing of capacity."""
        from infersweep.audit.judge import judge_stored  # planning must not import numpy

        def stored() -> tuple[PointRecord, Judgement]:
            record = read_record(launch.folder.result(probe.name), PointRecord)
            files = launch.folder.run(probe.name)
            return record, judge_stored(record, files, Limits.of(probe.settings))

        is_due = not launch.outcomes.is_stored(probe) or (is_redo and _is_spoiled(stored()[1]))
        if is_due and (timed_out := self.measure_probe(probe, launch, is_redo=is_redo)):
            return timed_out, None
        record, judgement = stored()
        if not judgement.valid and _is_spoiled(judgement):
            doubts = " ".join(str(finding) for finding in judgement.findings if finding.spoils)
            raise MeasurementError(
                INVALID_PROBE,
                f"the probe is invalid, so it can't tell whether the SLO is met. {doubts} "
                "Then run with --redo invalid.",
            )
        return record, judgement

    def measure_probe(
        self, probe: Target, launch: LaunchRun, *, is_redo: bool
    ) -> FailureRecord | None:
        """Its failure if it ends the server or runs out of time, or already has."""
        outcomes = launch.outcomes
        earlier, limit_s = outcomes.last_failure(probe), probe.settings.control.point_timeout_s
        if earlier and limit_s and not is_redo and (earlier.limit_s or 0) >= limit_s:
            return earlier
        if earlier and earlier.kind == _FATAL_LOAD and not is_redo:
            return earlier
        try:
            outcomes.publish(probe, self.survived(probe, launch), is_probe=True)
        except MeasurementError as error:
            if error.kind not in ("timeout", _FATAL_LOAD):
                raise
            failure = outcomes.failure_of(probe, error, launch.fields(probe, now()))
            outcomes.events.tell("note", f"{probe.title} misses the SLO: {failure.error}")
            launch.folder.fail(probe.name, failure)
            return failure
        return None

    def survived(self, probe: Target, launch: LaunchRun, *, is_retry: bool = False) -> Record:
        """A server may end by chance, so the load is blamed only if a new one ends under it too."""
        try:
            return super().run(probe, launch)
        except MeasurementError as error:
            if error.kind not in (SERVER_DIED, SERVER_HUNG):
                raise
            if is_retry or error.cause == Cause.MEMORY:
                error.kind = _FATAL_LOAD
                raise
        return self.survived(probe, launch, is_retry=True)


def highest_passing(search: Search, passes: Callable[[float], bool]) -> float | None:
    """Assumes that whatever fails at some load fails at every higher one.

    The same answers always lead to the same probes, so an interrupted search resumes.
    """
    if not passes(search.min):
        return None
    low, high, high_fails = search.min, search.max, False
    while high > low * (1 + search.tolerance):
        middle = between(low, high, whole=search.over == "load.concurrency")
        if not low < middle < high:
            break
        if passes(middle):
            low = middle
        else:
            high, high_fails = middle, True
    # The top of the range is tried last: far past capacity, a probe is slow.
    return high if not high_fails and passes(high) else low


def _is_spoiled(probe: Judgement) -> bool:
    """Whether a fault leaves its outcome unknown. Failed requests do say something."""
    is_unknown = probe.slo is not None and probe.slo.met is None
    return is_unknown and any(finding.spoils for finding in probe.findings)
