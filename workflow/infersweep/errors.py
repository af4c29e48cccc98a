"""The errors that reach a user as a message, and the exit codes."""

import re
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame


class ExitCode(IntEnum):
    OK = 0
    POINT_FAILED = 1
    USAGE = 2
    GATE_FAILED = 3


class UsageError(Exception):
    """Bad config or usage, found before anything starts."""


class SettingError(UsageError):
    """A setting that can't work. Whoever knows the file adds the line that `key` stands on."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key = key
        self.problem = problem


class Cause(StrEnum):
    """Why a server failed, where its log tells."""

    MEMORY = "memory"  # the model, its KV cache or a batch doesn't fit
    HOST_MEMORY = "host_memory"
    CONTEXT_TOO_LONG = "context_too_long"
    GATED_MODEL = "gated_model"
    MISSING_MODEL = "missing_model"
    MISSING_TOOLKIT = "missing_toolkit"
    UNKNOWN_FLAG = "unknown_flag"
    PARALLEL_SIZE = "parallel_size"


class MeasurementError(Exception):
    """A point can't be measured. `kind` is a short code, stored with the message."""

    def __init__(
        self,
        kind: str,
        message: str,
        log_tail: str | None = None,
        *,
        log: Path | None = None,
        cause: Cause | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.log_tail = log_tail
        self.log = log
        self.cause = cause

    def reworded(self, message: str) -> "MeasurementError":
        return MeasurementError(self.kind, message, self.log_tail, log=self.log, cause=self.cause)


class TimeLimitError(MeasurementError):
    def __init__(self, limit_s: float, key: str) -> None:
        super().__init__("timeout", f"not done within {limit_s:g} s ({key})")
        self.limit_s = limit_s


TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]|\r(?!\n)")


def printable(text: str) -> str:
    """Another program's words, which a terminal or an SVG then shows and doesn't obey."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], TERMINAL_CODE.sub("", text))


class RunError(Exception):
    """`infersweep.run` ended badly. `points` has the experiment's points that are stored."""

    def __init__(self, message: str, points: "DataFrame") -> None:
        super().__init__(message)
        self.points = points


class PointFailedError(RunError):
    """A point failed, was skipped or was cut short."""


class GateFailedError(RunError):
    """All is measured, and a gate failed."""
