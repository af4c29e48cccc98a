"""One launch: a server that is started when first needed, and the measurements on it."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.config.datasets import Dataset
from infersweep.config.passthrough import files_in
from infersweep.config.runtime import HOST, Runtime
from infersweep.disk import file_sha256
from infersweep.errors import MeasurementError, TimeLimitError
from infersweep.launch.deployment import Setting
from infersweep.launch.endpoint import Endpoint, OfflineEngine
from infersweep.launch.engines import ENGINES
from infersweep.launch.observers import Watch, wraps_server
from infersweep.launch.ports import free_ports
from infersweep.launch.process import Checkpoint, Session
from infersweep.launch.runtimes import open_session
from infersweep.launch.serving import RunningServer, serve
from infersweep.load import accuracy
from infersweep.load.client import Client, LoadJob
from infersweep.load.clients import CLIENTS
from infersweep.load.measurement import Measurement, RanCommand
from infersweep.measure.blocks import needs_of
from infersweep.measure.cache_check import unexplained_hits
from infersweep.measure.describing import deployment_of, tokenizer_of, visible_paths
from infersweep.measure.events import EventLog
from infersweep.measure.fingerprints import fingerprint_at_launch, uses_this_machine
from infersweep.measure.provenance import Recorder, now
from infersweep.plan.targets import Target
from infersweep.store.folder import ExperimentFolder
from infersweep.store.record import AccuracyRecord, Fingerprint, PointRecord, Record, Validity

# A dying server drops its connections a moment before its exit can be seen.
_DEATH_SHOWS_WITHIN_S = 1.0


class LaunchRun:
    def __init__(
        self,
        name: str,
        folder: ExperimentFolder,
        recorder: Recorder,
        events: EventLog,
        keep_open: Sequence[int],
    ) -> None:
        self.base_name = self.name = name
        self.folder, self.recorder, self.events = folder, recorder, events
        self.keep_open = keep_open
        self.starts = 0
        self.start_error: MeasurementError | None = None
        self.stack = ExitStack()
        self.sessions: dict[str, Session] = {}
        self.clients: dict[str, Client] = {}
        self.running: RunningServer | None = None
        self.commands: list[RanCommand] = []
        self.fingerprint = Fingerprint()
        self.is_simulator = False

    def close(self) -> None:
        """Ends the server and its clients. A later measurement starts them afresh."""
        self.running, self.sessions, self.clients = None, {}, {}
        self.stack.close()

    def measure(self, target: Target, files: Path) -> Record:
        """Raises MeasurementError."""
        _refuse_changed_files(target)
        if target.settings.load.client == "offline":
            try:
                return self._measure_offline(target, files)
            finally:
                self.close()
        server = self.running or self._start(target, files)
        self.events.tell("measuring", target.title, name=target.name)
        try:
            with _logs_kept(server, files):
                if target.shelf == "accuracy":
                    return self._score(target, files, server)
                return self._measure_online(target, files, server)
        except MeasurementError as error:
            try:
                server.check_alive(within_s=_DEATH_SHOWS_WITHIN_S)
            finally:
                # Loading a model again takes minutes, so a server that still works is kept.
                if error.kind == "timeout" or not server.still_works():
                    self.close()
            raise
        finally:
            if wraps_server(target.settings.observe.profilers) or (
                target.settings.server.restart == "point"
            ):
                self.close()

    def fields(
        self,
        target: Target,
        started_at: str,
        commands: Sequence[RanCommand] = (),
        client_version: str | None = None,
    ) -> dict[str, Any]:
        fields = self.recorder.fields(
            target,
            started_at,
            **self.fingerprint.model_dump(),
            commands=[self.recorder.cleaned(command) for command in (*self.commands, *commands)],
            client_version=client_version,
            launch=self.name if self.starts else None,
        )
        return fields | {"simulated": fields["simulated"] or self.is_simulator}

    def _new_setting(self) -> Setting:
        self.starts += 1
        self.name = self.base_name + (f".{self.starts}" if self.starts > 1 else "")
        self.commands = []
        logs, scratch = self.folder.launch(self.name), self.folder.scratch(self.name)
        for folder in (logs, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        self.stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        return Setting(self.recorder.allocation, logs, scratch, free_ports)

    def _session(self, runtime: Runtime, target: Target) -> Session:
        visible = visible_paths(target.settings, self.folder.path)
        if (key := repr((runtime, visible))) not in self.sessions:
            session = open_session(
                runtime,
                self.recorder.allocation,
                visible=visible,
                secrets=self.recorder.secrets,
                keep_open=self.keep_open,
                say=lambda text: self.events.tell("note", text),
            )
            self.sessions[key] = self.stack.enter_context(session)
        return self.sessions[key]

    def _client(self, name: str) -> Client:
        if name not in self.clients:
            self.clients[name] = CLIENTS[name]()
            self.stack.callback(self.clients[name].close)
        return self.clients[name]

    def _start(self, target: Target, files: Path) -> RunningServer:
        server = target.settings.server
        self.events.tell("launching", target.title, engine=server.engine)
        try:
            where = self._new_setting()
            deployment = deployment_of(target.settings, where, files)
            session = self._session(server.runtime, target)
            serving = serve(
                deployment,
                session,
                where.folder,
                server.ready_timeout_s,
                on_start=lambda handle: self.commands.append(self.recorder.command_of(handle)),
            )
            self.running = self.stack.enter_context(serving)
            self.is_simulator = self.running.is_simulator
            # Only now is a hub's model sure to be on disk.
            self.fingerprint = fingerprint_at_launch(server, session)
        except BaseException as error:
            self.start_error = error if isinstance(error, MeasurementError) else None
            self.close()
            raise
        return self.running

    def _measure_online(self, target: Target, files: Path, server: RunningServer) -> PointRecord:
        settings = target.settings
        client = self._client(settings.load.client)
        runtime = settings.load.runtime or HOST
        session = self._session(runtime, target) if client.runs_as_process else None
        watch = self._watch(target, files, server)
        began = now()
        job = self._job(target, files, server.endpoint, session, watch, server)
        measurement = client.run(job)
        if measurement.requests.failed:
            server.check_alive(within_s=_DEATH_SHOWS_WITHIN_S)
        if wraps_server(settings.observe.profilers):
            server.stop()  # a profiler writes its file as the server ends
        return self._point(target, began, measurement, watch)

    def _measure_offline(self, target: Target, files: Path) -> PointRecord:
        settings = target.settings
        self.events.tell("measuring", target.title, name=target.name)
        engine = ENGINES[settings.server.engine].describe_offline(settings, self._new_setting())
        session = self._session(settings.server.runtime, target)
        watch = self._watch(target, files, None)
        began = now()
        job = self._job(target, files, engine, session, watch, None)
        measurement = self._client("offline").run(job)
        self.fingerprint = fingerprint_at_launch(settings.server, session)
        return self._point(target, began, measurement, watch)

    def _score(self, target: Target, files: Path, server: RunningServer) -> AccuracyRecord:
        settings, began = target.settings, now()
        assert settings.accuracy
        scores = accuracy.score(
            settings.accuracy,
            replace(server.endpoint, model=settings.load.model or server.endpoint.model),
            tokenizer_of(settings),
            files,
            self._session(settings.accuracy.runtime, target),
            _checkpoint(server, settings.accuracy.timeout_s, "accuracy.timeout_s"),
        )
        fields = self.fields(target, began, [scores.command], scores.version)
        return AccuracyRecord(**fields, scores=scores.scores, details=scores.details)

    def _watch(self, target: Target, files: Path, server: RunningServer | None) -> Watch:
        described, gpus = target.settings.server, needs_of(target.settings).gpus
        return Watch(
            target.settings.observe,
            files,
            handles=server.handles if server else (),
            metrics_urls=server.deployment.metrics_urls if server else {},
            allocation=self.recorder.allocation,
            api_key=server.endpoint.api_key if server else None,
            # How many GPUs a user's own command takes is unknown.
            uses_gpus=uses_this_machine(described)
            and (bool(gpus) or described.engine == "command"),
            gpu_count=gpus or None,
        )

    def _job(
        self,
        target: Target,
        files: Path,
        subject: Endpoint | OfflineEngine,
        session: Session | None,
        watch: Watch,
        server: RunningServer | None,
    ) -> LoadJob:
        limit_s = target.settings.control.point_timeout_s
        return LoadJob(
            load=target.settings.load,
            repeat=target.repeat,
            tokenizer=tokenizer_of(target.settings),
            target=subject,
            folder=files,
            session=session,
            window=watch.window,
            checkpoint=_checkpoint(server, limit_s, "control.point_timeout_s"),
            secrets=self.recorder.secrets,
        )

    def _point(
        self, target: Target, began: str, measurement: Measurement, watch: Watch
    ) -> PointRecord:
        observed, findings = watch.finish()
        findings += unexplained_hits(target.settings, measurement, observed)
        return PointRecord(
            **self.fields(target, began, measurement.commands, measurement.client_version),
            requests=measurement.requests,
            metrics=measurement.metrics,
            validity=Validity.of([*measurement.findings, *findings]),
            workload=measurement.workload,
            observed=observed,
        )


def _checkpoint(server: RunningServer | None, limit_s: float | None, key: str) -> Checkpoint:
    began = time.monotonic()

    def check() -> None:
        if server:
            server.check_alive()
        if limit_s and time.monotonic() - began > limit_s:
            raise TimeLimitError(limit_s, key)

    return check


def _refuse_changed_files(target: Target) -> None:
    """The id holds each file's digest from planning, which may have been hours ago."""
    planned = {file.file: file.sha256 for file in files_in(target.settings)}
    if isinstance(dataset := target.settings.load.dataset, Dataset):
        planned[dataset.path] = dataset.sha256
    for path, digest in planned.items():
        if file_sha256(path) != digest:
            raise MeasurementError(
                "file_changed", f"{path} has changed since this run was planned; run again"
            )


@contextmanager
def _logs_kept(server: RunningServer, files: Path) -> Iterator[None]:
    """Copies what each process logs meanwhile. The launch's folder has the whole logs."""
    starts = {handle.log: handle.log.stat().st_size for handle in server.handles}
    try:
        yield
    finally:
        for log, start in starts.items():
            with suppress(OSError), log.open("rb") as whole:  # a copy isn't worth a measurement
                whole.seek(start)
                if part := whole.read():
                    (files / log.name).write_bytes(part)
