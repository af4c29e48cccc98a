"""The errors that reach a user as a message, and the exit codes."""

from enum import IntEnum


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


class MeasurementError(Exception):
    """A point can't be measured. `kind` is a short code, stored with the message."""

    def __init__(self, kind: str, message: str, log_tail: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.log_tail = log_tail


class TimeLimitError(MeasurementError):
    def __init__(self, limit_s: float, key: str) -> None:
        super().__init__("timeout", f"not done within {limit_s:g} s ({key})")
        self.limit_s = limit_s
