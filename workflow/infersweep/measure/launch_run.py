"""One launch: a server that is started when first needed, with its sessions and clients."""

import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from infersweep.config.datasets import content_digest
from infersweep.config.headers import headers_to_send
from infersweep.config.load import Load
from infersweep.config.passthrough import files_in
from infersweep.config.runtime import Runtime
from infersweep.config.server import Server
from infersweep.disk import file_sha256
from infersweep.engines import ENGINES, METRIC_NAMES
from infersweep.errors import MeasurementError, SettingError, TimeLimitError
from infersweep.launch.causes import logged_caveats, with_remedy
from infersweep.launch.deployment import LaunchContext
from infersweep.launch.hangs import SERVER_HUNG, HangWatch
from infersweep.launch.ports import free_ports, is_free
from infersweep.launch.process import Checkpoint, Session
from infersweep.launch.serving import RunningServer, serve
from infersweep.load.apis.probes import probes_of
from infersweep.load.client import Client
from infersweep.measure.blocks import needs_of
from infersweep.measure.describing import deployment_of, visible_paths
from infersweep.measure.fingerprints import fingerprint_at_launch
from infersweep.measure.outcomes import Outcomes
from infersweep.model.measurement import RanCommand
from infersweep.model.records import Fingerprint
from infersweep.observers import Watch, WatchedLaunch, wraps_server
from infersweep.plan.targets import Target
from infersweep.runtimes import open_session
from infersweep.tools.clients import CLIENTS

# A dying server drops its connections a moment before its exit can be seen.
DEATH_SHOWS_WITHIN_S = 1.0
_UNSTATED_OUTPUT_TOKENS = 1024  # what a dataset's or an evaluation's reply may run to
_LEAST_FREE_BYTES = 1 << 20  # with less, a measurement would be made only to be lost


class LaunchRun:
    def __init__(self, name: str, outcomes: Outcomes, keep_open: Sequence[int]) -> None:
        self.base_name = self.name = name
        self.outcomes, self.keep_open = outcomes, keep_open
        self.folder, self.recorder = outcomes.folder, outcomes.recorder
        self.starts = 0
        self.start_error: MeasurementError | None = None
        self.stack = ExitStack()
        self.sessions: dict[str, Session] = {}
        self.clients: dict[str, Client] = {}
        self.running: RunningServer | None = None
        self.caveats: list[str] = []
        self.hangs: HangWatch | None = None
        self.check_for_hang: Checkpoint = lambda: None
        self.commands: list[RanCommand] = []
        self.fingerprint = Fingerprint()
        self.is_simulator = False

    def close(self) -> None:
        """Ends the server and its clients. A later measurement starts them afresh."""
        self.running, self.sessions, self.clients = None, {}, {}
        self.stack.close()

    @contextmanager
    def turn(self, target: Target) -> Iterator[Path]:
        """Surrounds one measurement, and gives the folder for its files."""
        time.sleep(max(0, self.outcomes.cool_until - time.monotonic()))
        if shutil.disk_usage(results := self.outcomes.spec.results).free < _LEAST_FREE_BYTES:
            raise MeasurementError("disk_full", f"no room is left in {results}")
        if closed := self.folder.unwritable():
            raise MeasurementError("environment", f"{closed} can't be written to")
        try:
            files = self.folder.begin(target.name)
            _refuse_changed_files(target)
            yield files
        finally:
            self.outcomes.cool_until = time.monotonic() + target.settings.control.cooldown_s

    @contextmanager
    def serving(self, target: Target, files: Path) -> Iterator[RunningServer]:
        """Gives the server, started if need be, and ends it afterwards if it can't be kept."""
        server = self.running or self._start(target, files)
        self.outcomes.tell("measuring", target)
        self.check_for_hang = self._hang_checkpoint(target)
        try:
            with _logs_kept(server, files):
                yield server
        except MeasurementError as error:
            failure = with_remedy(error, server.deployment.known_errors)
            try:
                server.check_alive(within_s=DEATH_SHOWS_WITHIN_S)
            finally:
                # Loading a model again takes minutes, so a server that still works is kept.
                if error.kind in ("timeout", SERVER_HUNG) or not server.still_works():
                    # Its process lives, so only its log can tell why it no longer works.
                    if error.kind == "no_success" and server.handles and not failure.cause:
                        failure = server.failure(error.kind, str(failure))
                    self.close()
            raise failure from None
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

    def new_context(self) -> LaunchContext:
        self.starts += 1
        self.name = self.base_name + (f".{self.starts}" if self.starts > 1 else "")
        self.commands = []
        logs, scratch = self.folder.launch(self.name), self.folder.scratch(self.name)
        for folder in (logs, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        self.stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        return LaunchContext(self.recorder.allocation, logs, scratch, free_ports, is_free)

    def session(self, runtime: Runtime, target: Target) -> Session:
        visible = visible_paths(target.settings, self.folder.path)
        if (key := repr((runtime, visible))) not in self.sessions:
            session = open_session(
                runtime,
                self.recorder.allocation,
                visible=visible,
                secrets=self.recorder.secrets,
                keep_open=self.keep_open,
                say=lambda text: self.outcomes.events.tell("note", text),
            )
            self.sessions[key] = self.stack.enter_context(session)
        return self.sessions[key]

    def client(self, name: str) -> Client:
        if name not in self.clients:
            self.clients[name] = CLIENTS[name]()
            self.stack.callback(self.clients[name].close)
        return self.clients[name]

    def _start(self, target: Target, files: Path) -> RunningServer:
        server = target.settings.server
        self.outcomes.events.tell("launching", target.title, engine=server.engine)
        try:
            load = _with_its_headers(target.settings.load.parts[0])
            where = self.new_context()
            deployment = deployment_of(target.settings, where, files)
            session = self.session(server.runtime, target)
            serving = serve(
                deployment,
                session,
                where.folder,
                server.ready_timeout_s,
                probes_of(load, ENGINES[server.engine].starts_server),
                on_start=lambda handle: self.commands.append(self.recorder.command_of(handle)),
            )
            self.running = self.stack.enter_context(serving)
            self.hangs = HangWatch(self.running, partial(self.outcomes.events.tell, "note"))
            self.note_caveats(server, [handle.log for handle in self.running.handles])
            self.is_simulator = self.running.is_simulator
            # Only now is a hub's model sure to be on disk.
            self.fingerprint = fingerprint_at_launch(server, session)
        except BaseException as error:
            self.start_error = error if isinstance(error, MeasurementError) else None
            self.close()
            raise
        return self.running

    def note_caveats(self, server: Server, logs: Iterable[Path]) -> None:
        self.caveats = logged_caveats(logs, ENGINES[server.engine].caveats)
        for caveat in self.caveats:
            self.outcomes.events.tell("note", caveat)

    def watch(self, target: Target, files: Path, server: RunningServer | None) -> Watch:
        described, gpus = target.settings.server, needs_of(target.settings).gpus
        engine = ENGINES[described.engine]
        launch = WatchedLaunch(
            target.settings.observe,
            files,
            handles=server.handles if server else (),
            metrics_urls=server.deployment.metrics_urls if server else {},
            metric_names=METRIC_NAMES,
            allocation=self.recorder.allocation,
            api_key=server.endpoint.api_key if server else None,
            uses_gpus=engine.uses_this_machine and (bool(gpus) or engine.may_use_unstated_gpus),
            gpu_count=gpus or None,
        )
        return Watch(launch)

    def _hang_checkpoint(self, target: Target) -> Checkpoint:
        assert self.hangs
        load, is_scored = target.settings.load, target.category == "accuracy"
        stated = None if is_scored else load.output_tokens
        return self.hangs.checkpoint(
            stated.max if stated else _UNSTATED_OUTPUT_TOKENS,
            streams=load.stream and not is_scored,
            most_s=load.request_timeout_s,
            fixed_s=target.settings.control.hang_timeout_s,
        )

    def checkpoint(self, limit_s: float | None, key: str) -> Checkpoint:
        began, server = time.monotonic(), self.running

        def check() -> None:
            if server:
                server.check_alive()
                self.check_for_hang()
            if limit_s and time.monotonic() - began > limit_s:
                raise TimeLimitError(limit_s, key)

        return check


def _with_its_headers(load: Load) -> Load:
    """A cluster's node may lack a variable that the driver had."""
    try:
        headers_to_send(load.headers)
    except SettingError as error:
        raise MeasurementError("load_refused", str(error)) from None
    return load


def _refuse_changed_files(target: Target) -> None:
    """The id holds each file's digest from planning, which may have been hours ago."""
    planned = {file.file: file.sha256 for file in files_in(target.settings)}
    planned |= {dataset.path: dataset.sha256 for dataset in target.settings.load.datasets}
    for path, digest in planned.items():
        if (content_digest if path.is_dir() else file_sha256)(path) != digest:
            raise MeasurementError(
                "file_changed", f"{path} has changed since this run was planned; run again"
            )


@contextmanager
def _logs_kept(server: RunningServer, files: Path) -> Iterator[None]:
    """Copies what each process logs meanwhile. The launch's folder has the whole logs."""
    starts = server.log_starts = {
        handle.log: handle.log.stat().st_size for handle in server.handles
    }
    try:
        yield
    finally:
        for log, start in starts.items():
            with suppress(OSError), log.open("rb") as whole:  # a copy isn't worth a measurement
                whole.seek(start)
                if part := whole.read():
                    (files / log.name).write_bytes(part)
