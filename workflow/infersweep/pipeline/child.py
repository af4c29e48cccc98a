"""Makes a run in a process of its own, for a caller that goes on afterwards.

A run takes over signals, starts an event loop and ends by exiting. None of that suits a notebook,
or `bisect`, which makes many runs.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from infersweep.config.document import parse
from infersweep.errors import ExitCode, UsageError
from infersweep.pipeline.options import RunOptions


@dataclass(frozen=True)
class RunCall:
    """The arguments of `infersweep run`, as text."""

    experiments: list[str]
    results: str | None = None
    profile: str | None = None
    sets: list[str] = field(default_factory=list)
    sweeps: list[str] = field(default_factory=list)
    redo: list[str] = field(default_factory=list)
    skip_failed: bool = False
    detach: bool = False
    reports: bool = True
    text: str | None = None  # stands for the one experiment's file, which need not exist

    @property
    def request(self) -> RunOptions:
        return RunOptions.from_command_line(
            self.experiments,
            Path(self.results) if self.results else None,
            self.sets,
            self.sweeps,
            redo=tuple(self.redo),
            skip_failed=self.skip_failed,
            reports=self.reports,
            table=self.text and parse(self.text, self.experiments[0], Path.cwd(), numbered=False),
        )


def run_in_child(call: RunCall, say: Callable[[str], object]) -> int:
    """Returns the exit code, or raises the run's UsageError. `say` gets each line of its output."""
    with TemporaryDirectory(prefix="infersweep-") as folder:
        mistake = Path(folder, "mistake")
        # The call may hold secrets, so it goes through a pipe. That pipe's end also ends the run.
        reading, writing = os.pipe()
        with (
            os.fdopen(writing, "w") as lifeline,
            subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", __name__, str(reading), str(mistake)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[reading],
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            ) as child,
        ):
            os.close(reading)
            try:
                print(json.dumps(asdict(call)), file=lifeline, flush=True)
                for line in child.stdout or ():
                    say(line)
            except BaseException:
                # As a terminal would: the run cancels its jobs, and keeps what is finished.
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGINT)
                child.communicate()
                raise
        if mistake.exists():
            raise UsageError(mistake.read_text("utf-8"))
        return child.returncode


def _main(descriptor: int, mistake: Path) -> int:
    from infersweep.pipeline.driver import drive, scheduler_of
    from infersweep.pipeline.run import Run

    os.set_inheritable(descriptor, False)
    with os.fdopen(descriptor, closefd=False) as pipe:
        call = RunCall(**json.loads(pipe.readline()))

    def end_with_the_caller() -> None:
        os.read(descriptor, 1)
        os._exit(ExitCode.POINT_FAILED)

    threading.Thread(target=end_with_the_caller, daemon=True).start()
    try:
        request = call.request
        profile = call.profile or request.site.profile
        return drive(Run(request, scheduler_of(profile)), profile, detach=call.detach)
    except UsageError as error:
        mistake.write_text(str(error), "utf-8")
        return ExitCode.USAGE


if __name__ == "__main__":
    sys.exit(_main(int(sys.argv[1]), Path(sys.argv[2])))
