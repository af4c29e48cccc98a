"""Turns the workers' records into the table of samples.

It fills Arrow's buffers itself: `pa.array` imports pandas, while the server waits.
"""

from collections.abc import Iterable
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from infersweep.load.clients.builtin.messages import Record
from infersweep.load.samples import SCHEMA
from infersweep.load.workloads.tokenizer import Tokenizer
from infersweep.secrecy import scrub

_GAP_BYTES = 4
_ROWS_PER_BATCH = 256
_BYTES_PER_BATCH = 100_000  # a larger one would get fresh pages, not those that its records freed
_LONGEST_MESSAGE = 500


def as_table(records: list[Record], tokenizer: Tokenizer, secrets: Iterable[str]) -> pa.Table:
    """In the order of the conversations. Empties `records`, so that no gap is held twice."""
    records.sort(key=attrgetter("index", "turn"), reverse=True)
    batches = []
    while records:
        rows = min(_ROWS_PER_BATCH, _BYTES_PER_BATCH // len(records[-1].chunk_gaps_ms or b".") + 1)
        some = records[: -rows - 1 : -1]
        del records[-rows:]
        for record in some:
            if record.tokens_estimated:
                _estimate_tokens(record, tokenizer)
            if record.error_message:
                record.error_message = scrub(record.error_message, secrets)[:_LONGEST_MESSAGE]
        columns = [_column(field.type, list(map(attrgetter(field.name), some))) for field in SCHEMA]
        batches.append(pa.RecordBatch.from_arrays(columns, schema=SCHEMA))
    return pa.Table.from_batches(batches, SCHEMA)


def _estimate_tokens(record: Record, tokenizer: Tokenizer) -> None:
    if record.input_tokens is None:
        record.input_tokens = record.asked_input_tokens
    if record.reply is not None:
        chunks = len(record.chunk_gaps_ms or b"") // _GAP_BYTES + 1
        # Text can encode to more tokens than made it, but never can a reply pass its limit.
        counted = min(tokenizer.count(record.reply), record.asked_output_tokens)
        record.output_tokens = max(chunks, counted)


def _column(kind: pa.DataType, values: list[Any]) -> pa.Array:
    known = _bits([value is not None for value in values])
    if pa.types.is_list(kind):
        gaps = b"".join(filter(None, values))
        child = pa.Array.from_buffers(
            kind.value_type, len(gaps) // _GAP_BYTES, [None, pa.py_buffer(gaps)]
        )
        offsets = _offsets(len(value or b"") // _GAP_BYTES for value in values)
        return pa.Array.from_buffers(kind, len(values), [known, offsets], children=[child])
    if pa.types.is_string(kind):
        texts = [(value or "").encode() for value in values]
        data = [_offsets(map(len, texts)), pa.py_buffer(b"".join(texts))]
    elif pa.types.is_boolean(kind):
        data = [_bits([bool(value) for value in values])]
    else:
        dtype = f"{'i' if pa.types.is_integer(kind) else 'f'}{kind.byte_width}"
        data = [pa.py_buffer(np.array([value or 0 for value in values], dtype))]
    return pa.Array.from_buffers(kind, len(values), [known, *data])


def _bits(flags: list[bool]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _offsets(lengths: Iterable[int]) -> pa.Buffer:
    return pa.py_buffer(np.array(list(accumulate(lengths, initial=0)), np.int32))
