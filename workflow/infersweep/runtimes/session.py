"""An open runtime, and the processes that it has started."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from infersweep.errors import MeasurementError
from infersweep.launch.process import Process
from infersweep.runtimes.guarded import GuardedProcess, Invocation


class GuardedSession:
    def __init__(
        self,
        command: Callable[[Process], Invocation],
        secrets: frozenset[str],
        keep_open: Sequence[int],
    ) -> None:
        self.image_digest: str | None = None
        self._command = command
        self._secrets = secrets
        self._keep_open = tuple(keep_open)
        self._handles: list[GuardedProcess] = []

    def start(self, process: Process, log: Path) -> GuardedProcess:
        self._handles = [handle for handle in self._handles if handle.poll() is None]
        self._handles.append(self.guard(process, self._command(process), log))
        return self._handles[-1]

    def guard(self, process: Process, command: Invocation, log: Path) -> GuardedProcess:
        """Starts a command that its caller must stop."""
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            return GuardedProcess(process, command, log, self._secrets, self._keep_open)
        except OSError as error:
            message = f"{process.name} could not be started: {error}"
            raise MeasurementError("start_failed", message) from error

    def output(self, argv: tuple[str, ...], timeout_s: float = 60) -> str | None:
        try:
            status, printed = self.run(Process("query", argv, stop_grace_s=0), timeout_s)
        except MeasurementError:
            return None
        return printed if status == 0 else None

    def run(
        self, process: Process, timeout_s: float, command: Invocation | None = None
    ) -> tuple[int | None, str]:
        """The exit status, or None after a time-out, and what was printed."""
        with tempfile.TemporaryDirectory(prefix="infersweep-") as folder:
            log = Path(folder, "output.log")
            handle = self.guard(process, command or self._command(process), log)
            try:
                status = handle.wait(timeout_s)
            finally:
                handle.stop()
            return status, log.read_text(errors="replace")

    def stop_all(self) -> None:
        with ExitStack() as stops:  # the graces run side by side
            for handle in self._handles:
                stops.callback(handle.stop)
                handle.ask_to_stop()


def tail(printed: str) -> str:
    return "\n".join(printed.splitlines()[-30:])
