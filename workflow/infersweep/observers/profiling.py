"""What profilers share. One either wraps the server's command, or attaches during the window."""

import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from infersweep.config.observe import Profiler
from infersweep.launch.deployment import Engine
from infersweep.launch.process import Process
from infersweep.observers.observer import Notes, Observer, WatchedLaunch, Window
from infersweep.observers.processes import runs_here

# The command that an attached tool runs as its "workload"; see Attachment.
ECHO = "/bin/cat"
_ATTACH_TIMEOUT_S = 60
_DETACH_TIMEOUT_S = 120


def covers(profiler: Profiler, process: Process) -> bool:
    roles = profiler.roles or profiler.ranges
    return not roles or process.role in roles


class Profiling(Observer):
    """One file per profiler subclasses this; `profilers.PROFILERS` lists them."""

    kind: ClassVar[str]
    keys: ClassVar[frozenset[str]] = frozenset({"args"})  # beside `kind` and `roles`
    managed_flags: ClassVar[Mapping[str, str]] = {}  # flag -> what to do instead
    wraps: ClassVar[bool] = False

    def __init__(self, subject: WatchedLaunch, window: Window) -> None:
        super().__init__(subject, window)
        self.profiler = next(p for p in subject.observe.profilers if p.kind == self.kind)
        self.handles = [h for h in subject.handles if covers(self.profiler, h.process)]

    @classmethod
    def check(cls, profiler: Profiler, engine: Engine, key: str) -> None:
        """Raises SettingError for what this profiler can't do."""

    @classmethod
    def wrap(cls, profiler: Profiler, process: Process, folder: Path) -> Process:
        return process

    @classmethod
    def runtime_program(cls, profiler: Profiler) -> str | None:
        return None

    @classmethod
    def unmet_need(cls) -> str | None:
        return None


class Attachment:
    """A tool that watches other processes for as long as its own workload, `cat`, runs.

    The tool starts `cat` once it is attached, so an echo says that it is. Closing the pipe ends
    both, which also happens if this process is killed.
    """

    def __init__(self, argv: Sequence[str], log: Path) -> None:
        self.log = log
        self.error: str | None = None
        with log.open("wb") as errors:
            self._tool = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                env=os.environ | {"LC_ALL": "C"},
                start_new_session=True,
            )

    def wait_until_attached(self) -> None:
        assert self._tool.stdin and self._tool.stdout
        replies = select.poll()
        replies.register(self._tool.stdout, select.POLLIN)
        try:
            self._tool.stdin.write(b"\0")
        except OSError:
            self.error = "it didn't attach"
        while not self.error:
            if not replies.poll(_ATTACH_TIMEOUT_S * 1000) or not (
                said := self._tool.stdout.read(1)
            ):
                self.error = "it didn't attach"
            elif said == b"\0":
                return

    def release(self) -> None:
        assert self._tool.stdin
        self._tool.stdin.close()

    def wait(self, *, patient: bool) -> None:
        assert self._tool.stdout
        try:
            status = self._tool.wait(_DETACH_TIMEOUT_S if patient and not self.error else 2)
        except subprocess.TimeoutExpired:
            os.killpg(self._tool.pid, signal.SIGKILL)
            status = self._tool.wait()
        self._tool.stdout.close()
        said = self.log.read_text(errors="replace")
        if status or self.error:
            self.error = f"{self.error or f'it exited with {status}'}: {complaint(said)}"
        else:
            self.log.unlink()


class Attaching(Profiling):
    """Runs one tool for each process of the launch, on this node."""

    def __init__(self, subject: WatchedLaunch, window: Window) -> None:
        super().__init__(subject, window)
        self._attachments: dict[str, Attachment] = {}
        self._problems: list[str] = [] if self.handles else ["there is no process to attach to"]
        subject.folder.mkdir(parents=True, exist_ok=True)
        for handle in self.handles:
            name = handle.process.name
            if any(slot.node for slot in handle.process.slots):
                self._problems.append(f"{name}: what runs on other nodes is left out")
            if not runs_here(handle):
                continue
            try:
                if not (pids := handle.pids()):
                    raise ProcessLookupError("its processes can't be seen from here")
                argv = self.command(name, pids)
                self._attachments[name] = Attachment(argv, self.file(name, "log"))
            except OSError as error:
                self._problems.append(f"{name}: {error}")

    def command(self, name: str, pids: Sequence[int]) -> list[str]:
        """The tool's command, which must run ECHO as its workload."""
        raise NotImplementedError

    def summarize(self, notes: Notes, name: str) -> None:
        raise NotImplementedError

    def file(self, name: str, ending: str) -> Path:
        return self.subject.folder / f"{self.kind}-{name}.{ending}"

    def wait_until_ready(self) -> None:
        for attachment in self._attachments.values():
            attachment.wait_until_attached()

    def stop(self) -> None:
        for attachment in self._attachments.values():
            attachment.release()
        for attachment in self._attachments.values():
            attachment.wait(patient=not self.window.abandoned)

    def report(self, notes: Notes) -> None:
        for problem in self._problems:
            notes.missed(self.kind, problem)
        for name, attachment in self._attachments.items():
            if attachment.error:
                notes.missed(self.kind, f"{name}: {attachment.error}")
                notes.file(f"{self.kind} log of {name}", attachment.log)
                continue
            try:
                self.summarize(notes, name)
            except (OSError, ValueError, subprocess.SubprocessError) as error:
                notes.missed(self.kind, f"{name}: {error}")


def complaint(output: str) -> str:
    """Enough of a tool's complaint for one line of a report."""
    return " ".join(output.split())[:300] or "it said nothing"
