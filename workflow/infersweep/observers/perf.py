"""Linux's perf: event counts, and sampled stacks for a flame graph."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from infersweep.config.passthrough import as_flags
from infersweep.observers.flame_graph import Stacks, draw
from infersweep.observers.observer import Notes
from infersweep.observers.profiling import ECHO, Attaching

_MANAGED = {
    **dict.fromkeys(("o", "output"), "its files go in the point's folder"),
    **dict.fromkeys(("p", "pid", "t", "tid", "a", "all-cpus"), "choose processes with `roles`"),
}
_FRAME = re.compile(r"\s+[0-9a-f]+ (.*) \((.*)\)")
_TOP_FUNCTIONS = 10


class Perf(Attaching):
    @classmethod
    def unmet_need(cls) -> str | None:
        if not shutil.which("perf"):
            return "perf is not on PATH; install linux-perf (Debian) or linux-tools (Ubuntu)"
        with suppress(OSError):
            if os.geteuid() and int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
                return "only root may use perf here; set the sysctl kernel.perf_event_paranoid=2"
        return None

    def targets(self, name: str, pids: Sequence[int], ending: str) -> list[str]:
        return [
            *as_flags(self.profiler.args),
            *("--output", str(self.file(name, ending))),
            *("--pid", ",".join(map(str, pids))),
            *("--", ECHO),
        ]


class PerfStat(Perf):
    kind = "perf"
    managed_flags: ClassVar = _MANAGED | dict.fromkeys(
        ("x", "field-separator", "I", "interval-print", "j", "json-output", "per-thread"),
        "it reads one total for each event",
    )

    def command(self, name: str, pids: Sequence[int]) -> list[str]:
        return ["perf", "stat", "--field-separator", ";", *self.targets(name, pids, "csv")]

    def summarize(self, notes: Notes, name: str) -> None:
        file = self.file(name, "csv")
        counts, uncounted = read_counts(file.read_text())
        notes.file(f"perf stat of {name}", file)
        notes.detail(self.kind, name, counts)
        if uncounted:
            notes.missed(self.kind, f"not counted: {', '.join(uncounted)}")


class FlameGraph(Perf):
    kind = "flamegraph"
    managed_flags: ClassVar = _MANAGED

    def command(self, name: str, pids: Sequence[int]) -> list[str]:
        defaults = ["-g", "--freq", "99", "--no-buildid", "--no-buildid-cache"]
        return ["perf", "record", *defaults, *self.targets(name, pids, "data")]

    def summarize(self, notes: Notes, name: str) -> None:
        stacks = self._read_stacks(self.file(name, "data"))
        if not stacks:
            raise ValueError("it was never sampled on a CPU")
        folded = "".join(f"{';'.join(stack)} {count}\n" for stack, count in sorted(stacks.items()))
        self.file(name, "folded").write_text(folded)
        self.file(name, "svg").write_text(draw(stacks, name))
        notes.file(f"flame graph of {name}", self.file(name, "svg"))
        notes.file(f"folded stacks of {name}", self.file(name, "folded"))
        leaves: Counter[str] = Counter()
        for stack, count in stacks.items():
            leaves[stack[-1]] += count
        for function, count in leaves.most_common(_TOP_FUNCTIONS):
            figures = {"samples": count, "own_time_share": count / leaves.total()}
            notes.detail(self.kind, f"{name}: {function}", figures)

    def _read_stacks(self, data: Path) -> Stacks:
        argv = ["perf", "script", "--input", str(data), "--fields", "comm,ip,sym,dso"]
        try:
            with subprocess.Popen(
                argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, errors="replace"
            ) as script:
                stacks = fold(script.stdout or ())
        finally:
            data.unlink(missing_ok=True)  # it is large, and may hold copies of the server's memory
        if script.returncode:
            raise ValueError(f"perf script exited with {script.returncode}")
        return stacks


def read_counts(text: str) -> tuple[dict[str, float], list[str]]:
    """The counts in the output of `perf stat --field-separator ';'`, and the events without one."""
    counts, uncounted = {}, []
    for line in text.splitlines():
        fields = line.split(";")
        if len(fields) < 3 or not fields[0]:
            continue
        value, unit, event = fields[:3]
        if value.startswith("<"):
            uncounted.append(event)
        else:
            name = re.sub(r"\W+", "_", event.removesuffix(":u")).strip("_")
            counts[name + {"": "", "msec": "_ms"}.get(unit, f"_{unit.lower()}")] = float(value)
    if counts.get("cycles") and "instructions" in counts:
        counts["instructions_per_cycle"] = counts["instructions"] / counts["cycles"]
    return counts, uncounted


def fold(lines: Iterable[str]) -> Stacks:
    """Counts the stacks of `perf script`, which gives a thread's name and then leaf to root."""
    stacks: Stacks = Counter()
    thread, frames = "", list[str]()

    def count() -> None:
        if thread:
            stacks[tuple(name.replace(";", ":") for name in (thread, *reversed(frames)))] += 1

    for line in lines:
        if line.startswith("\t") and (frame := _FRAME.match(line)):
            symbol, library = frame.groups()
            unnamed = f"[{Path(library).name.strip('[]')}]"
            frames.append(unnamed if symbol == "[unknown]" else symbol)
        elif line.strip():
            count()
            thread, frames = line.strip(), []
    count()
    return stacks
