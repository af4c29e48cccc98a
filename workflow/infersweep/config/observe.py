"""`observe`: what is recorded beside the load."""

from typing import Any, Literal

from pydantic import model_validator

from infersweep.config.base import Positive, Settings, setting
from infersweep.config.passthrough import Args, Command, args_identity, command_identity
from infersweep.config.paths import File


class Profiler(Settings):
    """A profiler. Its name alone stands for `{kind: NAME}`."""

    kind: Literal["nsys", "perf", "flamegraph", "bpftrace", "wrapper"] = setting(..., "Which one.")
    args: Args = setting({}, "More flags for it.")
    command: Command = setting((), "`wrapper`: the arguments put before the server's.")
    ranges: dict[str, str] = setting({}, "`nsys`: the iterations to capture per role: `10-30`.")
    script: File | None = setting(None, "`bpftrace`: a program; `{server}` tests for its pids.")
    roles: tuple[Literal["server", "prefill", "decode", "router"], ...] = setting(
        (), "The processes to profile; by default all."
    )

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else value

    def identity(self) -> Any:
        parts = super().identity()
        if "args" in parts:
            parts["args"] = args_identity(self.args)
        if "command" in parts:
            parts["command"] = command_identity(self.command)
        if "roles" in parts:
            parts["roles"] = sorted(set(self.roles))
        return parts


class Observe(Settings):
    metrics: bool = setting(True, "Scrape `/metrics` of every process.", in_id=False)
    processes: bool = setting(True, "Record CPU, memory, threads and descriptors.", in_id=False)
    gpu: bool = setting(True, "Record GPU use and power.", in_id=False)
    interval_s: Positive = setting(1, "The time between samples.", in_id=False)
    profilers: tuple[Profiler, ...] = setting((), "Such points are marked `profiled`.")
