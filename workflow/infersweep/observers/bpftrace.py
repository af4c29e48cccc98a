"""bpftrace, with the user's script or a small one of our own."""

import json
import os
import shutil
from collections.abc import Sequence
from typing import Any, ClassVar

from infersweep.config.passthrough import as_flags
from infersweep.launch.saved_text import plain_text
from infersweep.observers.gpu_processes import numbers_pids_as_the_host_does
from infersweep.observers.observer import Notes
from infersweep.observers.profiling import ECHO, Attaching

# These probes need neither tracefs nor the kernel's headers.
_BY_THREAD = """\
profile:hz:99 /{server}/ { @cpu_samples[comm] = count(); }
software:context-switches:1 /{server}/ { @context_switches[comm] = count(); }
software:page-faults:1 /{server}/ { @page_faults[comm] = count(); }
"""
_TOP_KEYS = 10


class Bpftrace(Attaching):
    kind = "bpftrace"
    keys = frozenset({"args", "script"})
    managed_flags: ClassVar = {
        "e": "put the program in a file, and name that as `script`",
        **dict.fromkeys(("o", "f"), "its output goes in the point's folder, as JSON"),
        **dict.fromkeys(("p", "c"), "filter with /{server}/ in the script"),
    }

    @classmethod
    def unmet_need(cls) -> str | None:
        if not shutil.which("bpftrace"):
            return "bpftrace is not on PATH; install the package bpftrace"
        if os.geteuid():
            return "bpftrace needs root; run as root, or use the `perf` profiler"
        if not numbers_pids_as_the_host_does():
            return "bpftrace sees the host's pids; start this container with --pid=host"
        return None

    def command(self, name: str, pids: Sequence[int]) -> list[str]:
        own = self.profiler.script
        script = plain_text(own.file.read_bytes()) if own else _BY_THREAD
        is_server = " || ".join(f"pid == {pid}" for pid in pids)
        self.file(name, "bt").write_text(script.replace("{server}", f"({is_server})"))
        return [
            "bpftrace",
            *as_flags(self.profiler.args),
            *("-f", "json", "-o", str(self.file(name, "jsonl")), "-c", ECHO),
            str(self.file(name, "bt")),
        ]

    def summarize(self, notes: Notes, name: str) -> None:
        output = self.file(name, "jsonl")
        notes.file(f"bpftrace output of {name}", output)
        for line in output.read_text(errors="replace").splitlines():
            event = json.loads(line) if line.startswith("{") else {}
            if event.get("type") == "map":
                for variable, content in event["data"].items():
                    figure = variable.lstrip("@") or "value"
                    for key, value in _largest(content):
                        notes.detail(self.kind, f"{name}: {key}" if key else name, {figure: value})


def _largest(content: Any) -> list[tuple[str, float]]:
    entries = content.items() if isinstance(content, dict) else [("", content)]
    numbers = [(key, value) for key, value in entries if isinstance(value, int | float)]
    return sorted(numbers, key=lambda entry: -entry[1])[:_TOP_KEYS]
