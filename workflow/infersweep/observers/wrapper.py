"""Any command of the user's, put before the server's."""

import signal
from dataclasses import replace
from pathlib import Path

from infersweep.config.observe import Profiler
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.launch.deployment import Engine
from infersweep.launch.process import Process
from infersweep.observers.observer import Notes
from infersweep.observers.profiling import Profiling

# Runs its arguments, with the one at position $0 as its full path. Some wrappers, perf among them,
# put /usr/bin first on PATH, and would start the system's Python in place of the runtime's.
_LOOK_UP_FIRST = (
    'n=$0; for a; do shift; [ $n = 0 ] && a=$(command -v "$a" || echo "$a"); n=$((n-1));'
    ' set -- "$@" "$a"; done; exec "$@"'
)


class Wrapper(Profiling):
    kind = "wrapper"
    keys = frozenset({"command"})
    wraps = True

    @classmethod
    def check(cls, profiler: Profiler, engine: Engine, key: str) -> None:
        if not profiler.command:
            raise SettingError(key, "`wrapper` needs `command`, such as [strace, -c, -f]")

    @classmethod
    def wrap(cls, profiler: Profiler, process: Process, folder: Path) -> Process:
        output = str(folder / f"wrapper-{process.name}")
        prefix = [as_text(part).replace("{output}", output) for part in profiler.command]
        argv = ("/bin/sh", "-c", _LOOK_UP_FIRST, str(len(prefix)), *prefix, *process.argv)
        grace_s = max(process.stop_grace_s, 60)
        # Such tools write their results on Ctrl-C, and many only then.
        return replace(process, argv=argv, stop_signal=signal.SIGINT, stop_grace_s=grace_s)

    @classmethod
    def runtime_program(cls, profiler: Profiler) -> str:
        return as_text(profiler.command[0])

    def report(self, notes: Notes) -> None:
        files = [f for f in sorted(self.subject.folder.glob("wrapper-*")) if f.stat().st_size]
        for file in files:
            notes.file(file.name, file)
        if not files and any("{output}" in as_text(part) for part in self.profiler.command):
            notes.missed(self.kind, "it wrote nothing to {output}; see the server's log")
