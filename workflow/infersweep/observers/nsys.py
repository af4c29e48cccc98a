"""Nsight Systems, round each rank of the server."""

import csv
import re
import shutil
import signal
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from infersweep.config.observe import Profiler
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.launch.deployment import Engine
from infersweep.launch.process import Process
from infersweep.observers.observer import Notes
from infersweep.observers.profiling import Profiling, complaint

_ALWAYS = {
    "force-overwrite": True,
    "cuda-graph-trace": "node",
    "discard-environment": True,  # or the profile would hold every token in it
}
_WHOLE_RUN = {"trace": "cuda,nvtx,osrt"}
_RANGE = {
    "trace": "cuda,nvtx,python-gil",
    "capture-range": "cudaProfilerApi",
    "capture-range-end": "stop",
}
_LONG_NAMES = {"-t": "trace", "-c": "capture-range", "-f": "force-overwrite"}
_TIME_TO_WRITE_S = 600
_TOP_KERNELS = 10


class Nsys(Profiling):
    kind = "nsys"
    keys = frozenset({"args", "ranges"})
    managed_flags: ClassVar = dict.fromkeys(("o", "output"), "profiles go in the point's folder")
    wraps = True

    @classmethod
    def check(cls, profiler: Profiler, engine: Engine, key: str) -> None:
        if profiler.ranges and not engine.counts_iterations:
            raise SettingError(
                f"{key}.ranges", "this engine counts no iterations for nsys; leave this key out"
            )
        if profiler.ranges and profiler.roles:
            raise SettingError(f"{key}.roles", "`ranges` already names the roles; keep one key")
        if "router" in profiler.ranges:
            raise SettingError(f"{key}.ranges", "a router has no iterations to capture")
        for role, span in profiler.ranges.items():
            ends = re.fullmatch(r"(\d+)-(\d+)", span)
            if not ends or int(ends[1]) >= int(ends[2]):
                raise SettingError(
                    f"{key}.ranges.{role}", f"expected FIRST-LAST, such as 10-30, not {span}"
                )

    @classmethod
    def wrap(cls, profiler: Profiler, process: Process, folder: Path) -> Process:
        span = profiler.ranges.get(process.role)
        output = str(folder / f"nsys-{process.name}").replace("%", "%%")
        if process.task_per_gpu:
            output += ".rank%q{SLURM_PROCID}"
        flags: dict[str, Any] = {"output": output, **_ALWAYS, **(_RANGE if span else _WHOLE_RUN)}
        flags |= {_LONG_NAMES.get(name, name): value for name, value in profiler.args.items()}
        if as_text(flags["discard-environment"]) == "false":  # older releases lack the flag
            del flags["discard-environment"]
        return replace(
            process,
            argv=("nsys", "profile", *_as_arguments(flags), *process.argv),
            stop_signal=signal.SIGINT,  # on any other, nsys ends without writing its file
            stop_grace_s=max(process.stop_grace_s, _TIME_TO_WRITE_S),
        )

    @classmethod
    def runtime_program(cls, profiler: Profiler) -> str:
        return "nsys"

    def report(self, notes: Notes) -> None:
        if not self.handles:
            notes.missed(self.kind, "no process with one of its roles was started")
        for process in (handle.process for handle in self.handles):
            profiles = sorted(self.subject.folder.glob(f"nsys-{process.name}.*nsys-rep"))
            for profile in profiles:
                notes.file(profile.name, profile)
            if not profiles:
                notes.missed(
                    self.kind,
                    f"{process.name}: no profile was written; see its log, and whether the load "
                    "reaches the iterations in `ranges`",
                )
            elif not shutil.which("nsys"):
                notes.missed(self.kind, "no summary, since the host has no nsys to read profiles")
            elif process.role != "router":
                self._summarize(notes, process.name, profiles[0])

    def _summarize(self, notes: Notes, name: str, profile: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            argv = ["nsys", "stats", "--report=cuda_gpu_kern_sum", "--format=csv", "--output=-"]
            argv += [f"--sqlite={scratch}/profile.sqlite", str(profile)]
            stats = subprocess.run(
                argv, capture_output=True, text=True, errors="replace", timeout=_TIME_TO_WRITE_S
            )
        _, header, table = stats.stdout.partition("Time (%),")
        for kernel in list(csv.DictReader((header + table).splitlines()))[:_TOP_KERNELS]:
            if kernel.get("Name"):
                figures = {
                    "time_share": float(kernel["Time (%)"]) / 100,
                    "total_ms": float(kernel["Total Time (ns)"]) / 1e6,
                    "calls": float(kernel["Instances"]),
                }
                notes.detail(self.kind, f"{name}: {kernel['Name']}", figures)
        if not header:
            said = complaint(stats.stderr or stats.stdout)
            notes.missed(self.kind, f"{name}: no kernels to summarise: {said}")


def _as_arguments(flags: dict[str, Any]) -> list[str]:
    """nsys takes `true` and `false` as values, and lists with commas."""
    arguments = []
    for name, value in flags.items():
        text = ",".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
        arguments += [name, text] if name.startswith("-") else [f"--{name}={text}"]
    return arguments
