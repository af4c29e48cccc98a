"""Sums up each reply's chunk gaps in a few numbers, so that no check has to hold them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from infersweep.model.arrays import Flags, Floats

KNOTS = 16
_GAPS_PER_BATCH = 1 << 16


class Closeness(NamedTuple):
    """The longest gap between two chunks of one delivery."""

    ms: float
    share: float  # of the reply's mean gap

    def holds(self, gaps_ms: Floats, mean_ms: Floats) -> Flags:
        limit = np.where(mean_ms > _LEAST_MEAN_MS, np.minimum(self.ms, self.share * mean_ms), -1)
        return gaps_ms <= limit[:, None]


_LEAST_MEAN_MS = 0.4
AT_ONCE = Closeness(0.8, 0.2)  # no model makes a token this soon after another
# A slow gateway takes this long over each chunk that it has held, but so may a small model.
IN_A_RUSH = Closeness(3, 0.4)


@dataclass(frozen=True)
class ChunkProfile:
    """One value for each request; NaN where its gaps were not recorded. Times are seconds."""

    count: Floats  # of chunks with text
    merged: Floats  # chunks that came together with the one before
    longest_burst: Floats  # the most that did so in a row
    rushed: Floats  # chunks that came only just later than that
    opening: Floats  # chunks in the first delivery
    closing: Floats  # chunks in the last
    closing_span: Floats  # how long the last took
    usual_gap: Floats  # the median between deliveries
    longest_inner_gap: Floats  # of all but the last
    first_gap: Floats  # after the first delivery
    last_gap: Floats  # before the last
    skipped: Floats  # usual gaps that fit into the longer ones, where tokens may have had no text
    knots: Floats  # by request, the time from the first chunk to each further 1/KNOTS of them

    @classmethod
    def of(cls, samples: pa.Table, closeness: Closeness = AT_ONCE) -> "ChunkProfile":
        parts = [_profile(*batch, closeness) for batch in _padded(samples["chunk_gaps_ms"])]
        return cls(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))

    @property
    def longest_gap(self) -> Floats:
        return np.fmax(self.longest_inner_gap, self.last_gap)


def _padded(column: pa.ChunkedArray) -> Iterator[tuple[Floats, Floats]]:
    """Batches of each request's count of gaps, and its gaps as a row that NaN fills up."""
    for chunk in filter(len, column.chunks):
        offsets = np.from_dlpack(chunk.offsets)  # `to_numpy` would import pandas
        lengths = np.diff(offsets)
        counts = lengths.astype(np.float64)
        if chunk.null_count:
            counts[[not gaps.is_valid for gaps in chunk]] = np.nan
        values = chunk.values
        flat = np.array(values.to_pylist(), np.float32) if values.null_count else None
        gaps_ms = np.from_dlpack(values) if flat is None and len(values) else flat
        step = max(1, _GAPS_PER_BATCH // max(1, int(lengths.max())))
        for start in range(0, len(chunk), step):
            some = lengths[start : start + step]
            gaps = np.full((len(some), max(1, int(some.max()))), np.nan)
            filled = np.arange(gaps.shape[1]) < some[:, None]
            if gaps_ms is not None:
                gaps[filled] = gaps_ms[offsets[start] : offsets[start + len(some)]]
            yield counts[start : start + step], gaps


def _profile(counts: Floats, gaps_ms: Floats, closeness: Closeness) -> tuple[Floats, ...]:
    rows, places = np.arange(len(gaps_ms)), np.arange(gaps_ms.shape[1])
    lengths = np.nan_to_num(counts).astype(np.intp)
    elapsed = np.nancumsum(gaps_ms, axis=1)
    mean = elapsed[:, -1] / np.maximum(lengths, 1)
    together = closeness.holds(gaps_ms, mean)
    apart = np.isfinite(gaps_ms) & ~together
    latest_apart = np.maximum.accumulate(np.where(apart, places, -1), axis=1)
    first, last = np.where(apart.any(axis=1), apart.argmax(axis=1), lengths), latest_apart[:, -1]
    spaced = np.where(apart, gaps_ms, np.nan)
    usual = np.sort(spaced, axis=1)[rows, np.maximum(apart.sum(axis=1) - 1, 0) // 2]
    # Between two chunks, progress is taken to be even.
    place = lengths[:, None] * np.arange(1, KNOTS + 1) / KNOTS
    after = np.maximum(np.ceil(place).astype(np.intp) - 1, 0)
    knots = elapsed[rows[:, None], after] - (after + 1 - place) * gaps_ms[rows[:, None], after]
    unknown = counts * 0
    return (
        counts + 1,
        together.sum(axis=1) + unknown,
        np.where(together, places - latest_apart, 0).max(axis=1) + unknown,
        (IN_A_RUSH.holds(gaps_ms, mean) & ~together).sum(axis=1) + unknown,
        first + 1 + unknown,
        lengths - last + unknown,
        (elapsed[:, -1] - np.where(last < 0, 0, elapsed[rows, last])) / 1e3 + unknown,
        usual / 1e3,
        np.fmax.reduce(np.where(places < last[:, None], spaced, np.nan), axis=1) / 1e3,
        spaced[rows, np.minimum(first, places[-1])] / 1e3,
        spaced[rows, last] / 1e3,
        np.nansum(np.maximum(np.round(spaced / usual[:, None]) - 1, 0), axis=1) + unknown,
        knots / 1e3,
    )
