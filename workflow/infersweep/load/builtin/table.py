"""Turns the workers' records into the table of samples.

It fills Arrow's buffers itself: `pa.array` imports pandas, while the server waits.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from infersweep.load.builtin.messages import SampleRow
from infersweep.load.workloads.tokenizer import Tokenizer
from infersweep.model.samples import SCHEMA
from infersweep.secrecy import scrub

_GAP_BYTES = 4
_ROWS_PER_BATCH = 256
_BYTES_PER_BATCH = 100_000  # a larger one would get fresh pages, not those that its records freed
_LONGEST_MESSAGE = 500
_READERS = {name: attrgetter("class_name" if name == "class" else name) for name in SCHEMA.names}


def as_table(
    records: list[SampleRow],
    tokenizer_of: Callable[[str | None], Tokenizer],
    secrets: Iterable[str],
) -> pa.Table:
    """In the order of the conversations. Empties `records`, so that no gap is held twice."""
    records.sort(key=attrgetter("index", "turn"), reverse=True)
    batches = []
    while records:
        rows = min(_ROWS_PER_BATCH, _BYTES_PER_BATCH // len(records[-1].chunk_gaps_ms or b".") + 1)
        some = records[: -rows - 1 : -1]
        del records[-rows:]
        for record in some:
            _count_tokens(record, tokenizer_of(record.class_name))
            if record.error_message:
                record.error_message = scrub(record.error_message, secrets)[:_LONGEST_MESSAGE]
        columns = [_column(field.type, list(map(_READERS[field.name], some))) for field in SCHEMA]
        batches.append(pa.RecordBatch.from_arrays(columns, schema=SCHEMA))
    return pa.Table.from_batches(batches, SCHEMA)


def _count_tokens(record: SampleRow, tokenizer: Tokenizer) -> None:
    """Stands in for the counts that the server left out, and gives the audit a second opinion."""
    if record.tokens_estimated and record.input_tokens is None:
        record.input_tokens = record.asked_input_tokens
    if record.reply is None:
        return
    chunks = len(record.chunk_gaps_ms or b"") // _GAP_BYTES + 1
    counted = tokenizer.count(record.reply)
    if not record.output_tokens:
        # Text can encode to more tokens than made it, but never can a reply pass its limit.
        record.output_tokens = max(chunks, min(counted, record.asked_output_tokens or counted))
    if not record.reply or record.first_token_s is None:
        return
    if chunks == 1 or (tokenizer.is_exact and counted > max(1, chunks / 4)):
        record.text_tokens = counted
        in_first = tokenizer.count(record.first_chunk)
    else:  # the tokenizer doesn't fit this text, so go by the share of its characters
        in_first = round(len(record.first_chunk) / len(record.reply) * record.output_tokens)
    is_blank = not any(each.isprintable() for each in "".join(record.first_chunk.split()))
    record.first_chunk_tokens = 0 if is_blank else max(in_first, 1)


def _column(kind: pa.DataType, values: list[Any]) -> pa.Array:
    if values.count(None) == len(values):
        return pa.nulls(len(values), kind)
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
