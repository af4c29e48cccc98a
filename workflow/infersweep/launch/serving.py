"""Brings a deployment up, watches it, and takes it down."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.disk import write_atomically
from infersweep.errors import MeasurementError
from infersweep.launch.causes import explained, log_tail
from infersweep.launch.deployment import Deployment
from infersweep.launch.endpoint import Endpoint, ask
from infersweep.launch.ports import claimed
from infersweep.launch.process import Handle, Session
from infersweep.launch.readiness import ProbedApi, Readiness

SERVER_DIED = "server_died"
_RECOVERY_S = 20


@dataclass
class RunningServer:
    deployment: Deployment
    apis: Collection[ProbedApi]
    handles: list[Handle] = field(default_factory=list)
    ready: bool = False
    is_simulator: bool = False
    start_s: float = 0.0
    probe_s: float = 0.0  # the time of its first reply
    probed_api: ProbedApi | None = None
    log_starts: dict[Path, int] = field(default_factory=dict)  # where the present point's part is

    @property
    def endpoint(self) -> Endpoint:
        return self.deployment.endpoint

    def probe(self, timeout_s: float) -> None:
        """Returns once a request for one token has had any reply."""
        api, endpoint = self.probed_api, self.endpoint
        assert api
        headers = endpoint.headers(api.headers(endpoint.api_key))
        ask(endpoint.address(api.path), api.probe_body(endpoint.model), headers, timeout_s)

    def still_works(self) -> bool:
        """Whether the server is alive and generates, after a point has failed on it."""
        with Readiness(self.deployment, self.apis, _RECOVERY_S) as readiness:
            deadline = time.monotonic() + _RECOVERY_S
            while not self._exited() and time.monotonic() < deadline:
                if readiness.wait(0.05):
                    return True
        return False

    def _exited(self) -> bool:
        return any(handle.poll() is not None for handle in self.handles)

    def check_alive(self, within_s: float = 0) -> None:
        """Raises MeasurementError, naming the process, if one has exited or does so in time."""
        deadline = time.monotonic() + within_s
        while time.monotonic() < deadline and self.handles and not self._exited():
            time.sleep(0.02)
        for handle in self.handles:
            if (status := handle.poll()) is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                when = "while serving" if self.ready else "before it was ready"
                kind, name = SERVER_DIED if self.ready else "server_start", handle.process.name
                raise self.failure(kind, f"{name} {how} {when}", name)

    def failure(self, kind: str, message: str, suspect: str = "") -> MeasurementError:
        """With the first cause. One process often fails for what another's log tells."""
        handles = sorted(self.handles, key=lambda handle: handle.process.name != suspect)
        logs = {handle.log: self.log_starts.get(handle.log, 0) for handle in handles}
        return explained(kind, message, logs, self.deployment.known_errors)

    def stop(self) -> None:
        if len(self.handles) == 1:
            self.handles[0].stop()
        elif self.handles:  # side by side, so that their grace periods don't add up
            with ThreadPoolExecutor(len(self.handles)) as pool:
                list(pool.map(lambda handle: handle.stop(), self.handles))


@contextmanager
def serve(
    deployment: Deployment,
    session: Session,
    folder: Path,
    ready_timeout_s: float,
    apis: Collection[ProbedApi],
    on_start: Callable[[Handle], None] = lambda _: None,
) -> Iterator[RunningServer]:
    """Yields once every probe passes and one of `apis` has answered a real request."""
    server = RunningServer(deployment, apis)
    with ExitStack() as stack:
        for port in deployment.ports:
            if not stack.enter_context(claimed(port)):
                raise MeasurementError(
                    "port_in_use",
                    f"port {port} is taken by another program or launch; stop that one, or leave "
                    "out server.port to get a free port",
                )
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in deployment.files.items():
            write_atomically(path, content)
        stack.callback(server.stop)
        for process in deployment.processes:
            server.handles.append(session.start(process, folder / f"{process.name}.log"))
            on_start(server.handles[-1])
        _wait_until_ready(server, ready_timeout_s)
        yield server


def _wait_until_ready(server: RunningServer, timeout_s: float) -> None:
    began = time.monotonic()
    deadline, logs_read = began + timeout_s, _StartUpLogs(server)
    with Readiness(server.deployment, server.apis, timeout_s) as readiness:
        while not readiness.wait(0.02):
            server.check_alive()
            logs_read.refuse_fatal_lines()
            if readiness.refused or time.monotonic() > deadline:
                how_long = "" if readiness.refused else f" within {timeout_s:g} s"
                advice = "" if readiness.refused else "; server.ready_timeout_s sets the limit"
                who, problem = readiness.waiting_for, readiness.problem
                message = f"{who} was not ready{how_long} ({problem}){advice}"
                raise server.failure("server_start", message, who)
    server.check_alive()  # so that the answer came from our server, not from one in its place
    logs_read.refuse_fatal_lines()
    server.ready, server.is_simulator = True, readiness.is_simulator
    server.start_s, server.probe_s = time.monotonic() - began, readiness.probe_s
    server.probed_api = readiness.working_api


class _StartUpLogs:
    """Looks through what is new in the logs for the lines that an engine calls fatal."""

    def __init__(self, server: RunningServer) -> None:
        logs = {handle.process.name: handle.log for handle in server.handles}
        self.watched = [(fatal, logs[fatal.process]) for fatal in server.deployment.fatal_lines]
        self.offsets = [0] * len(self.watched)

    def refuse_fatal_lines(self) -> None:
        for index, (fatal, log) in enumerate(self.watched):
            text = fatal.text.encode()
            with log.open("rb") as file:
                file.seek(max(0, self.offsets[index] - len(text)))
                if text in file.read():
                    problem = f"{fatal.process}: {fatal.problem}"
                    raise MeasurementError("server_start", problem, log_tail(log), log=log)
                self.offsets[index] = file.tell()
