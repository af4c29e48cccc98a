"""A dataset that was read once per tokenizer, and from which any row can be fetched at once.

The cached file holds the rows in MessagePack, then their index, then the index's offset.
"""

import mmap
import struct
from array import array
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

import numpy as np
from msgspec import Struct, msgpack

from infersweep.config.datasets import Dataset, DatasetFormat
from infersweep.config.load import Load
from infersweep.disk import cache_folder, replacing
from infersweep.errors import SettingError
from infersweep.load.apis import APIS
from infersweep.load.workloads.layouts import TRACES
from infersweep.load.workloads.reader import DatasetReader, ReadOptions
from infersweep.load.workloads.rows import Row
from infersweep.load.workloads.tokenizer import Tokenizer

_LAYOUT_VERSION = 2
_OFFSET = struct.Struct("<q")
_ROW = msgpack.Decoder(Row)
_BLOCK_SIZES = (512, 1024, 256, 128, 64, 32, 16)  # Mooncake's own comes first
_BAILIAN_BLOCK = 16


class Contents(Struct):
    """What the reader found; see `DatasetReader`."""

    format: DatasetFormat
    rows_read: int
    block_tokens: int | None
    has_local_blocks: bool
    time_problem: str | None
    left_out: dict[str, int]
    apis: list[str]  # that whole requests are for


class _Index(Struct):
    contents: Contents
    entries: bytes  # per row: start, end, first prompt's and first reply's tokens, blocks, session
    times_ms: bytes  # NaN where a row has none


class PreparedDataset:
    def __init__(self, file: Path) -> None:
        with file.open("rb") as opened:
            self._bytes = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
        (start,) = _OFFSET.unpack(self._bytes[-_OFFSET.size :])
        index = msgpack.decode(self._bytes[start : -_OFFSET.size], type=_Index)
        self.contents = index.contents
        self.format, self.rows_read = index.contents.format, index.contents.rows_read
        self.is_trace = self.format in TRACES
        self.times_ms = np.frombuffer(index.times_ms, np.float64)
        columns = np.frombuffer(index.entries, np.int64).reshape(-1, 6).T
        self._starts, self._ends, self.input_tokens, self.output_tokens = columns[:4]
        self.block_counts, self.sessions = columns[4:]  # a row that is in no session has -1

    def row(self, number: int) -> Row:
        return _ROW.decode(self._bytes[self._starts[number] : self._ends[number]])

    @cached_property
    def block_tokens(self) -> int:
        """How many tokens one of a trace's `hash_ids` stands for: the size that fits most rows."""
        if self.contents.block_tokens or self.format == "bailian":
            return self.contents.block_tokens or _BAILIAN_BLOCK
        return max(
            _BLOCK_SIZES,
            key=lambda size: int((-(-self.input_tokens // size) == self.block_counts).sum()),
        )


def prepare_dataset(load: Load, tokenizer: Tokenizer) -> PreparedDataset:
    """Raises SettingError for a file that can't be read, or is in no known format."""
    dataset = load.dataset
    assert isinstance(dataset, Dataset)
    # A body with `messages` is never meant for the default API.
    names_api = load.whole_requests and load.endpoint != "completions"
    reading = ReadOptions(load.columns, load.whole_requests, load.endpoint if names_api else None)
    way = repr((dataset.format, dataset.path.suffixes, reading, list(APIS), _LAYOUT_VERSION))
    name = f"{dataset.sha256[:32]}-{tokenizer.digest[:16]}-{sha256(way.encode()).hexdigest()[:12]}"
    return _opened(cache_folder() / "datasets" / name, dataset, reading, tokenizer)


@lru_cache(maxsize=32)
def _opened(
    file: Path, dataset: Dataset, reading: ReadOptions, tokenizer: Tokenizer
) -> PreparedDataset:
    try:
        return PreparedDataset(file)
    except (OSError, ValueError, struct.error):  # missing or damaged
        _build(file, DatasetReader(dataset, reading, tokenizer))
    return PreparedDataset(file)


def _build(file: Path, reader: DatasetReader) -> None:
    try:
        with replacing(file) as out:
            _write(reader, out)
    except OSError as error:
        raise SettingError(
            "load.dataset",
            f"can't write the prepared dataset in {file.parent}: {error.strerror}; "
            "set INFERSWEEP_CACHE to a folder with room",
        ) from None


def _write(reader: DatasetReader, out: BinaryIO) -> None:
    entries, times_ms, apis, end = array("q"), array("d"), set[str](), 0
    for session, row in reader.rows():
        start, end, first = end, end + out.write(msgpack.encode(row)), row.exchanges[0]
        lengths = first.input_tokens, first.output_tokens, len(row.blocks)
        entries.extend((start, end, *lengths, session))
        times_ms.append(np.nan if first.time_ms is None else first.time_ms)
        apis.update(filter(None, [row.api]))
    contents = Contents(
        format=reader.format or "openai",
        rows_read=reader.rows_read,
        block_tokens=reader.block_tokens,
        has_local_blocks=reader.has_local_blocks,
        time_problem=reader.time_problem,
        left_out=dict(reader.left_out),
        apis=sorted(apis),
    )
    out.write(msgpack.encode(_Index(contents, entries.tobytes(), times_ms.tobytes())))
    out.write(_OFFSET.pack(end))
