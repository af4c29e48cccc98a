"""Per-request latencies, from a point's stored samples."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from infersweep.load.samples import Floats, latencies_ms, numbers, read_samples, succeeded

_NUMBERS = ["scheduled_s", "sent_s", "first_token_s", "last_token_s", "output_tokens"]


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
    if (table := _read(folder, [*_NUMBERS, "error"])) is None:
        return None
    scheduled, sent, first, last, tokens = (numbers(table, name) for name in _NUMBERS)
    ms, failed = latencies_ms(sent, first, last, tokens), ~succeeded(table)
    ttft, e2e, textless = ms["ttft_ms"], ms["e2e_ms"], np.isnan(last)
    # Such replies are rare, and a large report reads thousands of these files.
    if (textless & ~failed).any() and (ends := _read(folder, ["ended_s"])):
        whole = np.where(textless, (numbers(ends, "ended_s") - sent) * 1e3, np.nan)
        ttft, e2e = np.fmin(ttft, whole), np.fmin(e2e, whole)
        if np.isnan(np.fmin(ttft, e2e)).all():
            return None
    lag = np.fmax((sent - scheduled) * 1e3, 0)
    waited = ms | {"ttft_ms": ttft + lag, "e2e_ms": e2e + lag}
    return Latencies(ms, waited, np.fmax(tokens, 0), failed)


def _read(folder: Path, columns: list[str]) -> pa.Table | None:
    try:
        table = read_samples(folder, columns)
    except (pa.ArrowException, OSError):
        return None
    return table if table is not None and table.num_rows else None
