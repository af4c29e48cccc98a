"""Per-request samples: one row per attempted request, warm-up left out."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from infersweep.model.arrays import Flags, Floats
from infersweep.model.measurement import SAMPLES_FILE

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
        ("asked_output_tokens", pa.int32()),  # 0 for an API that generates nothing
        ("input_tokens", pa.int32()),
        ("output_tokens", pa.int32()),
        ("cached_tokens", pa.int32()),
        ("tokens_estimated", pa.bool_()),  # the server sent no usage
        ("turn", pa.int32()),  # from 1
        ("finish_reason", pa.string()),
        ("error", pa.string()),  # its kind; null for a request that succeeded
        ("error_message", pa.string()),
        ("client_lag_ms", pa.float32()),  # how long its first token waited to be read
        ("reasoning_tokens", pa.int32()),  # by the server's count
        # By the client's tokenizer, for some of the replies. A blank first chunk counts as 0.
        ("text_tokens", pa.int32()),
        ("first_chunk_tokens", pa.int32()),
        ("upload_ms", pa.float32()),  # of a large body: until the system had taken its last byte
        ("cacheable_tokens", pa.int32()),  # that an earlier request began with too
        ("session", pa.int32()),  # the same for the requests of one session
        ("pause_s", pa.float64()),  # after its reply, before what follows it in its session was due
        ("session_s", pa.float64()),  # on the last reply of a session that was sent whole
        ("class", pa.string()),  # in a mix
        ("reply_check", pa.string()),  # see `ReplyCheck`
    ]
)
_CHUNKS_PER_ROW_GROUP = 1 << 17
_TIMED = [name for name in SCHEMA.names if name.endswith(("_s", "_tokens"))] + ["error"]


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


class Samples:
    """A table of samples, whose columns read as `numbers`."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._chosen = np.arange(table.num_rows)  # the rows of `table` that these are
        self._columns: dict[str, Floats] = {}

    def __getitem__(self, name: str) -> Floats:
        if name not in self._columns:
            self._columns[name] = numbers(self.table, name)[self._chosen]
        return self._columns[name]

    @classmethod
    def read(cls, folder: Path, columns: list[str] = _TIMED) -> "Samples | None":
        """None for a point whose samples are absent, can't be read, or hold no times."""
        try:
            table = read_samples(folder, columns)
        except (pa.ArrowException, OSError):
            return None
        return rows if table is not None and (rows := cls(table)).has_times else None

    @property
    def has_times(self) -> bool:
        ends = np.fmax(np.fmax(self["first_token_s"], self["last_token_s"]), self["ended_s"])
        return bool(np.isfinite(ends - self["sent_s"]).any())

    def with_columns(self, **columns: Floats) -> "Samples":
        """The same requests, with other values in some columns."""
        changed = Samples(self.table)
        changed._columns, changed._chosen = self._columns | columns, self._chosen
        return changed

    def select(self, chosen: Flags) -> "Samples":
        """Some of the requests. It copies no chunk gaps."""
        some = Samples(self.table)
        some._chosen = self._chosen[chosen]
        some._columns = {name: values[chosen] for name, values in self._columns.items()}
        return some

    def as_waited(self) -> "Samples":
        """As a user waits: from the scheduled time, and for a reply without text until its end."""
        textless = np.isnan(self["last_token_s"])
        return self.with_columns(
            sent_s=np.fmin(self["sent_s"], self["scheduled_s"]),
            first_token_s=np.where(textless, self["ended_s"], self["first_token_s"]),
            last_token_s=np.where(textless, self["ended_s"], self["last_token_s"]),
            output_tokens=np.where(textless, np.nan, self["output_tokens"]),
        )

    @cached_property
    def succeeded(self) -> NDArray[np.bool_]:
        return succeeded(self.table)[self._chosen]

    @property
    def generates(self) -> bool:
        """False if no request asked for output, as with embeddings."""
        asked = self["asked_output_tokens"]
        return not (len(asked) and (asked == 0).all())

    @property
    def tokens_after_first(self) -> Floats:
        """NaN for a reply of one token."""
        return np.where(self["output_tokens"] > 1, self["output_tokens"] - 1, np.nan)

    def chunk_gaps_ms(self) -> NDArray[Any]:
        """A fresh array with those of all the requests that succeeded."""
        column = self.table["chunk_gaps_ms"]
        wanted = np.zeros(len(column), np.bool_)
        wanted[self._chosen] = self.succeeded
        edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).tolist()
        pieces: list[NDArray[Any]] = [np.empty(0, np.float32)]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            for chunk in filter(len, column.slice(start, end - start).chunks):
                # `flatten` would import pyarrow.compute, which takes longer than a small point.
                gaps = chunk.values[chunk.offsets[0].as_py() : chunk.offsets[-1].as_py()]
                if len(gaps := gaps.drop_null() if gaps.null_count else gaps):
                    pieces.append(np.from_dlpack(gaps))  # `to_numpy` would import pandas
        return np.concatenate(pieces)
