"""Any command of the user's, put before the server's."""

from dataclasses import replace
from pathlib import Path

from infersweep.config.experiment import PointSettings
from infersweep.config.observe import Profiler
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.launch.observers.observer import Notes
from infersweep.launch.observers.profiling import Profiling
from infersweep.launch.process import Process


class Wrapper(Profiling):
    kind = "wrapper"
    keys = frozenset({"command"})
    wraps = True

    @classmethod
    def check(cls, profiler: Profiler, settings: PointSettings, key: str) -> None:
        if not profiler.command:
            raise SettingError(key, "`wrapper` needs `command`, such as [strace, -c, -f]")

    @classmethod
    def wrap(cls, profiler: Profiler, process: Process, folder: Path) -> Process:
        output = str(folder / f"wrapper-{process.name}")
        prefix = [as_text(part).replace("{output}", output) for part in profiler.command]
        return replace(
            process, argv=(*prefix, *process.argv), stop_grace_s=max(process.stop_grace_s, 60)
        )

    @classmethod
    def runtime_program(cls, profiler: Profiler) -> str:
        return as_text(profiler.command[0])

    def report(self, notes: Notes) -> None:
        files = sorted(self.subject.folder.glob("wrapper-*"))
        for file in files:
            notes.file(file.name, file)
        if not files and any("{output}" in as_text(part) for part in self.profiler.command):
            notes.missed(self.kind, "it wrote nothing to {output}; see the server's log")
