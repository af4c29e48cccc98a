"""A dataset that was read once per tokenizer, and from which any row can be fetched at once.

The cached file holds the rows in MessagePack, then their index, then the index's offset.
"""

import mmap
import os
import secrets
import struct
from array import array
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from msgspec import Struct, msgpack

from infersweep.config.datasets import Dataset, DatasetFormat
from infersweep.disk import cache_folder
from infersweep.errors import SettingError
from infersweep.load.workloads.files import read_rows
from infersweep.load.workloads.rows import Row, as_row, format_of
from infersweep.load.workloads.tokenizer import Tokenizer

_LAYOUT_VERSION = 1
_OFFSET = struct.Struct("<q")
_ROW = msgpack.Decoder(Row)
_BLOCK_SIZES = (512, 1024, 256, 128, 64, 32, 16)  # Mooncake's own comes first


class _Index(Struct):
    format: DatasetFormat
    rows_read: int
    entries: bytes  # per row: start, end, first prompt's tokens, first reply's tokens, blocks
    times_ms: bytes  # NaN where a row has none


class PreparedDataset:
    def __init__(self, file: Path) -> None:
        with file.open("rb") as opened:
            self._bytes = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        (start,) = _OFFSET.unpack(self._bytes[-_OFFSET.size :])
        index = msgpack.decode(self._bytes[start : -_OFFSET.size], type=_Index)
        self.format = index.format
        self.rows_read = index.rows_read
        self.times_ms = np.frombuffer(index.times_ms, np.float64)
        columns = np.frombuffer(index.entries, np.int64).reshape(-1, 5).T
        self._starts, self._ends, self.input_tokens, self.output_tokens, self._blocks = columns

    def row(self, number: int) -> Row:
        return _ROW.decode(self._bytes[self._starts[number] : self._ends[number]])

    def block_tokens(self) -> int:
        """How many tokens one of a trace's `hash_ids` stands for: the size that fits most rows."""
        return max(
            _BLOCK_SIZES,
            key=lambda size: int(((self.input_tokens + size - 1) // size == self._blocks).sum()),
        )


def prepare_dataset(dataset: Dataset, tokenizer: Tokenizer) -> PreparedDataset:
    """Raises SettingError for a file that can't be read, or is in no known format."""
    name = f"{dataset.sha256[:32]}-{tokenizer.digest[:16]}-{dataset.format or 'any'}"
    return _opened(cache_folder() / "datasets" / f"{name}.{_LAYOUT_VERSION}", dataset, tokenizer)


@lru_cache(maxsize=32)
def _opened(file: Path, dataset: Dataset, tokenizer: Tokenizer) -> PreparedDataset:
    try:
        return PreparedDataset(file)
    except (OSError, ValueError, struct.error):  # missing or damaged
        _build(file, dataset, tokenizer)
    return PreparedDataset(file)


def _build(file: Path, dataset: Dataset, tokenizer: Tokenizer) -> None:
    partial = file.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as out:
                _write(dataset, tokenizer, out)
                out.flush()
                os.fsync(out.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SettingError(
            "load.dataset",
            f"can't write the prepared dataset in {file.parent}: {error.strerror}; "
            "set INFERSWEEP_CACHE to a folder with room",
        ) from None


def _write(dataset: Dataset, tokenizer: Tokenizer, out: BinaryIO) -> None:
    layout: DatasetFormat | None = None
    rows_read, end = 0, 0
    entries, times_ms = array("q"), array("d")
    for raw in read_rows(dataset.path):
        rows_read += 1
        layout = layout or _as_declared(format_of(raw), dataset)
        if layout and (row := as_row(raw, layout, tokenizer)):
            start, end, first = end, end + out.write(msgpack.encode(row)), row.exchanges[0]
            entries.extend((start, end, first.input_tokens, first.output_tokens, len(row.blocks)))
            times_ms.append(np.nan if row.timestamp_ms is None else row.timestamp_ms)
    if layout is None or not entries:
        raise SettingError(
            "load.dataset",
            f"none of the {rows_read} rows in {dataset.path} holds a prompt. A row needs a user's "
            "turn in `conversations` (ShareGPT) or `messages` (OpenAI), a `prompt`, or an "
            "`input_length` (Mooncake)",
        )
    out.write(msgpack.encode(_Index(layout, rows_read, entries.tobytes(), times_ms.tobytes())))
    out.write(_OFFSET.pack(end))


def _as_declared(found: DatasetFormat | None, dataset: Dataset) -> DatasetFormat | None:
    """Only the content counts in an id, so the content alone must decide how it is read."""
    if found and dataset.format and found != dataset.format:
        raise SettingError(
            "load.dataset",
            f"config/datasets.yaml gives {dataset.name} the format {dataset.format}, but its rows "
            f"are in the format {found}; correct the entry",
        )
    return found
