"""Per-request samples: one row per attempted request, warm-up left out."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from infersweep.load.measurement import SAMPLES_FILE

Floats = NDArray[np.float64]

# Times are seconds from the start of the measurement. What a client didn't see is null.
SCHEMA = pa.schema(
    [
        ("scheduled_s", pa.float64()),  # under a rate or a trace
        ("sent_s", pa.float64()),
        ("first_token_s", pa.float64()),  # the first chunk with text, reasoning included
        ("first_answer_s", pa.float64()),
        ("last_token_s", pa.float64()),  # for a reply that isn't streamed, its end
        ("ended_s", pa.float64()),
        ("chunk_gaps_ms", pa.list_(pa.float32())),
        ("asked_input_tokens", pa.int32()),
        ("asked_output_tokens", pa.int32()),
        ("input_tokens", pa.int32()),
        ("output_tokens", pa.int32()),
        ("cached_tokens", pa.int32()),
        ("tokens_estimated", pa.bool_()),  # the server sent no usage
        ("turn", pa.int32()),  # from 1
        ("finish_reason", pa.string()),
        ("error", pa.string()),  # its kind; null for a request that succeeded
        ("error_message", pa.string()),
        ("client_lag_ms", pa.float32()),  # how long its first token waited to be read
    ]
)
_CHUNKS_PER_ROW_GROUP = 1 << 17


def write_samples(samples: pa.Table, folder: Path) -> None:
    # The writer needs many bytes for each chunk in a row group.
    chunks = samples.nbytes // 4
    rows = max(1, samples.num_rows * _CHUNKS_PER_ROW_GROUP // max(chunks, _CHUNKS_PER_ROW_GROUP))
    pq.write_table(
        samples,
        folder / SAMPLES_FILE,
        row_group_size=rows,
        compression="zstd",
        use_dictionary=False,
    )


def read_samples(folder: Path, columns: list[str] | None = None) -> pa.Table | None:
    """None for a point that has no samples: an offline or an imported one."""
    path = folder / SAMPLES_FILE
    return pq.ParquetFile(path).read(columns=columns, use_threads=False) if path.exists() else None


def numbers(samples: pa.Table, name: str) -> Floats:
    """A column of numbers or switches, with NaN for what is null or absent."""
    if name not in samples.column_names or (column := samples[name]).null_count == len(column):
        return np.full(samples.num_rows, np.nan)
    if column.null_count or pa.types.is_boolean(column.type):
        return np.array(column.to_pylist(), dtype=np.float64)
    # `to_numpy` would import pandas.
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks], dtype=np.float64)


def succeeded(samples: pa.Table) -> NDArray[np.bool_]:
    errors = samples["error"]
    if errors.null_count == len(errors):
        return np.ones(len(errors), np.bool_)
    return np.array([error is None for error in errors.to_pylist()], dtype=np.bool_)


def latencies_ms(sent: Floats, first: Floats, last: Floats, tokens: Floats) -> dict[str, Floats]:
    """Each request's, from when it was sent, when its first and last text came, and its tokens."""
    return {
        "ttft_ms": (first - sent) * 1e3,
        "tpot_ms": (last - first) * 1e3 / np.where(tokens > 1, tokens - 1, np.nan),
        "e2e_ms": (last - sent) * 1e3,
    }
