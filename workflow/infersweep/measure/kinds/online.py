"""One load, sent to a running server."""

from pathlib import Path

from infersweep.audit.limits import Limits
from infersweep.config.experiment import PointSettings
from infersweep.config.limits import check_limits
from infersweep.config.runtime import HOST, Runtime
from infersweep.engines import ENGINES
from infersweep.launch.endpoint import Endpoint, OfflineEngine
from infersweep.launch.process import Process
from infersweep.load.client import LoadJob, Lookout, Measurement
from infersweep.measure.describing import (
    tokenizer_of,
    usable_tokenizer,
)
from infersweep.measure.kinds.kind import Kind, Program
from infersweep.measure.launch_run import DEATH_SHOWS_WITHIN_S, LaunchRun
from infersweep.measure.provenance import now
from infersweep.measure.tries import Tries
from infersweep.model.findings import Problem
from infersweep.model.records import PointRecord, Record, Validity
from infersweep.observers import Watch, wraps_server
from infersweep.plan.targets import Target
from infersweep.tools.clients import CLIENTS


class OnlineKind(Kind):
    def runtime(self, settings: PointSettings) -> Runtime:
        """Where the client runs."""
        return settings.load.runtime or HOST

    def check(self, target: Target) -> None:
        check_limits(target.settings.load)
        CLIENTS[target.settings.load.client]().check(target.settings.load)

    def programs(self, settings: PointSettings) -> list[Program]:
        client = CLIENTS[settings.load.client]
        return (
            [("load.runtime", self.runtime(settings), client.program)]
            if client.runs_as_process
            else []
        )

    def describe(
        self, target: Target, subject: Endpoint | OfflineEngine, files: Path
    ) -> list[tuple[Process, Runtime]]:
        settings = target.settings
        job = LoadJob(settings.load, target.repeat, tokenizer_of(settings), subject, files)
        processes = CLIENTS[settings.load.client]().describe(job)
        return [(process, self.runtime(settings)) for process in processes]

    def run(self, target: Target, launch: LaunchRun) -> Record:
        tries = Tries(lambda text: launch.outcomes.events.tell("note", f"{target.title}: {text}"))
        return tries.until_undisturbed(lambda: self.try_once(target, launch, tries))

    def try_once(self, target: Target, launch: LaunchRun, tries: Tries) -> PointRecord:
        settings = target.settings
        if tries.earlier and settings.load.prefix_cache == "cold":
            _forget_prompts(target, launch, tries)
        with launch.turn(target) as files, launch.serving(target, files) as server:
            watch = launch.watch(target, files, server)
            began, measurement = self.send(target, launch, files, server.endpoint, watch, tries)
            if measurement.requests.failed:
                server.check_alive(within_s=DEATH_SHOWS_WITHIN_S)
            if wraps_server(settings.observe.profilers):
                server.stop()  # a profiler writes its file as the server ends
            record = self.record(target, launch, files, began, measurement, watch)
            # The time limit may come before a hang is noticed, and a process outlive its engine.
            errors = measurement.requests.errors
            is_suspect = errors.get("timeout") or (server.handles and errors.get("http_500"))
            if is_suspect and not server.still_works():
                launch.close()
            return record

    def send(
        self,
        target: Target,
        launch: LaunchRun,
        files: Path,
        subject: Endpoint | OfflineEngine,
        watch: Watch,
        tries: Tries,
    ) -> tuple[str, Measurement]:
        """Returns when the load began, and what the client measured."""
        settings = target.settings
        client = launch.client(settings.load.client)
        session = launch.session(self.runtime(settings), target) if client.runs_as_process else None
        job = LoadJob(
            load=settings.load,
            repeat=target.repeat + tries.other_draw,
            tokenizer=usable_tokenizer(settings),
            target=subject,
            folder=files,
            session=session,
            window=lambda: tries.watching(watch.window()),
            checkpoint=launch.checkpoint(
                settings.control.point_timeout_s, "control.point_timeout_s"
            ),
            secrets=launch.recorder.secrets,
            lookout=self.lookout(target),
        )
        began, measurement = now(), client.run(job)
        tries.add_facts(measurement.workload)
        return began, measurement

    def lookout(self, target: Target) -> Lookout | None:
        """Asked once the server is ready."""
        return None

    def record(
        self,
        target: Target,
        launch: LaunchRun,
        files: Path,
        began: str,
        measurement: Measurement,
        watch: Watch,
    ) -> PointRecord:
        from infersweep.audit.judge import judge_stored  # planning must not import numpy

        observed, findings = watch.finish()
        findings += map(Problem.OBSERVATION.found, launch.caveats)
        record = PointRecord(
            **launch.fields(target, began, measurement.commands, measurement.client_version),
            requests=measurement.requests,
            metrics=measurement.metrics,
            validity=Validity.of([*measurement.findings, *findings]),
            workload=measurement.workload,
            observed=observed,
        )
        judgement = judge_stored(record, files, Limits.of(target.settings))
        record.validity = Validity(valid=judgement.valid, findings=judgement.findings)
        return record


def _forget_prompts(target: Target, launch: LaunchRun, tries: Tries) -> None:
    """The server must not answer the next try from what the last one left in its cache."""
    server = launch.running
    if server and server.endpoint.reset_cache():
        return
    if not ENGINES[target.settings.server.engine].starts_server:
        tries.draw_other_prompts()
    else:
        launch.close()
