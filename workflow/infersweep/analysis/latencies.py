"""Per-request latencies, from a point's stored samples."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from infersweep.load.samples import numbers, read_samples, succeeded

Floats = NDArray[np.float64]
_NUMBERS = ["scheduled_s", "sent_s", "first_token_s", "last_token_s", "output_tokens"]


@dataclass(frozen=True)
class Latencies:
    """One element for each attempted request; NaN where the client didn't see it."""

    ms: dict[str, Floats]  # ttft_ms, tpot_ms, e2e_ms
    send_lag_ms: Floats
    output_tokens: Floats
    failed: NDArray[np.bool_]

    def as_waited(self, name: str) -> Floats:
        """Under a rate a user waits from the scheduled time, also while the client holds back."""
        return self.ms[name] if name == "tpot_ms" else self.ms[name] + self.send_lag_ms

    def succeeded(self, name: str) -> Floats:
        values = self.ms[name]
        return values[~self.failed & ~np.isnan(values)]


def read_latencies(folder: Path) -> Latencies | None:
    """None for a point without samples, or whose samples can't be read."""
    try:
        table = read_samples(folder, [*_NUMBERS, "error"])
    except (pa.ArrowException, OSError):
        return None
    if table is None or not table.num_rows:
        return None
    scheduled, sent, first, last, tokens = (_floats(table, name) for name in _NUMBERS)
    any_failed = table["error"].null_count < table.num_rows
    return Latencies(
        {
            "ttft_ms": (first - sent) * 1000,
            "tpot_ms": (last - first) * 1000 / np.where(tokens > 1, tokens - 1, np.nan),
            "e2e_ms": (last - sent) * 1000,
        },
        np.fmax((sent - scheduled) * 1000, 0),
        np.fmax(tokens, 0),
        ~succeeded(table) if any_failed else np.zeros(table.num_rows, np.bool_),
    )


def _floats(table: pa.Table, name: str) -> Floats:
    """Most columns are full or empty, and need not pass through Python objects."""
    column = table[name]
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if column.null_count:
        return numbers(table, name)
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks], dtype=np.float64)
