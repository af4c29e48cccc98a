"""Reproducible benchmarks of LLM inference.

`read_points` and `read_samples` give stored results as DataFrames, and `run` measures.
"""

from typing import TYPE_CHECKING

from infersweep.errors import GateFailedError, PointFailedError, RunError, UsageError

if TYPE_CHECKING:
    from infersweep.api import read_points, read_samples, run
else:

    def __getattr__(name: str) -> object:
        """The functions need pandas, which the commands and the servers' wrappers don't."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from infersweep import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]


__version__ = "0.1.0"
__all__ = [
    "GateFailedError",
    "PointFailedError",
    "RunError",
    "UsageError",
    "read_points",
    "read_samples",
    "run",
]
