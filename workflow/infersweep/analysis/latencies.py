"""Per-request latencies, from a point's stored samples."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from infersweep.load.samples import Floats, latencies_ms, numbers, read_samples, succeeded

_NUMBERS = ["scheduled_s", "sent_s", "first_token_s", "last_token_s", "ended_s", "output_tokens"]


@dataclass(frozen=True)
class Latencies:
    """One element for each attempted request; NaN where the client didn't see it."""

    ms: dict[str, Floats]  # ttft_ms, tpot_ms, e2e_ms
    # As a user waits: under a rate from the scheduled time, also while the client holds back, and
    # for a reply without text until its end.
    waited_ms: dict[str, Floats]
    output_tokens: Floats
    failed: NDArray[np.bool_]

    def succeeded(self, name: str) -> Floats:
        values = self.ms[name]
        return values[~self.failed & ~np.isnan(values)]


def read_latencies(folder: Path) -> Latencies | None:
    """None for a point whose samples are absent, can't be read, or hold no times."""
    try:
        table = read_samples(folder, [*_NUMBERS, "error"])
    except (pa.ArrowException, OSError):
        return None
    if table is None:
        return None
    scheduled, sent, first, last, ended, tokens = (numbers(table, name) for name in _NUMBERS)
    textless = np.isnan(last)
    if textless.all() and np.isnan(np.fmax(first, ended)).all():
        return None
    ms = latencies_ms(sent, first, last, tokens)
    lag_ms, whole_ms = np.fmax((sent - scheduled) * 1e3, 0), (ended - sent) * 1e3
    waited = {
        name: np.where(textless & np.isnan(ms[name]), whole_ms, ms[name]) + lag_ms
        for name in ("ttft_ms", "e2e_ms")
    }
    return Latencies(ms, ms | waited, np.fmax(tokens, 0), ~succeeded(table))
