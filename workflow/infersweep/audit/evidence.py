"""What a point recorded, as the checks read it. A check that needs what is null finds nothing."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from infersweep.audit.chunks import IN_A_RUSH, ChunkProfile
from infersweep.audit.classes import split_by_class
from infersweep.audit.limits import Limits
from infersweep.load.apis import APIS
from infersweep.model.arrays import Flags, Floats
from infersweep.model.records import PointRecord
from infersweep.model.samples import Samples

# Seconds per token. No model is as quick as the first, and none that took so long to begin is as
# quick as the second.
IMPOSSIBLE_PACE_S, _SUSPECT_PACE_S = 0.00025, 0.0007
_SUSPECT_SHARE = 0.1
_SHORTEST_HOLD_S = 0.01  # a stand-in that answers at once has held nothing
_LEAST_RUSH = 2  # gaps in a row
_SPECULATION = re.compile(r"specul|[-_\"]draft|mtp|eagle", re.IGNORECASE)
_Values = TypeVar("_Values", Flags, Floats)


class Evidence:
    def __init__(self, record: PointRecord, rows: Samples, limits: Limits) -> None:
        self.record, self.rows, self.limits = record, rows, limits
        self.load, self.facts, self.metrics = record.view.load, record.workload, record.metrics
        self.good = rows.succeeded

    @cached_property
    def chunks(self) -> ChunkProfile:
        at_once = ChunkProfile.of(self.rows.table)
        if 2 * (self.streamed & (at_once.rushed >= _LEAST_RUSH)).sum() <= self.streamed.sum():
            return at_once
        rushed = ChunkProfile.of(self.rows.table, IN_A_RUSH)
        return rushed if self._were_released_in_a_rush(rushed) else at_once

    def _were_released_in_a_rush(self, chunks: ChunkProfile) -> bool:
        """A quick model's tokens come in rushes too, but only between other requests' prefills."""
        opens_with_one = self.streamed & (chunks.opening > _LEAST_RUSH)
        if 2 * opens_with_one.sum() <= self.streamed.sum():
            return False
        is_even_after = chunks.merged - (chunks.opening - 1) < chunks.count / 10
        is_even_after &= chunks.count - chunks.opening > 3
        if 2 * (opens_with_one & is_even_after).sum() > self.streamed.sum():
            return True
        resumed = self.rows["last_token_s"] - chunks.closing_span
        waited = opens_with_one & (chunks.last_gap > median(chunks.usual_gap) / 2)
        for_nothing = waited & (self.prefills_during(resumed - chunks.last_gap, resumed) == 0)
        # Behind a queue there is always a prefill to wait for, except at the very end.
        final = np.nanargmax(np.where(self.streamed, resumed, np.nan))
        return bool(for_nothing.sum() >= 3 or for_nothing[final])

    def prefills_during(self, begin: Floats, end: Floats) -> Floats:
        """For each stretch of time, how many requests waited for a first token; NaN if unknown."""
        if len(begin) > 1 and not self.has_timeline:
            return np.full(len(begin), np.nan)
        sent = np.sort(self.rows["sent_s"][self.streamed])
        answered = np.sort(self.rows["first_token_s"][self.streamed])
        waiting = np.searchsorted(sent, end) - np.searchsorted(answered, begin, side="right")
        return waiting.astype(np.float64)

    @cached_property
    def classes(self) -> dict[str, tuple[Flags, "Evidence"]]:
        """Of a mix: which of the requests are each class's, and the evidence of those alone."""
        return {
            name: (chosen, Evidence(record, rows, self.limits))
            for name, chosen, record, rows in split_by_class(self.record, self.rows)
        }

    @property
    def parts(self) -> list["Evidence"]:
        """The classes in which some request succeeded, or else this alone."""
        return [own for _, own in self.classes.values() if own.good.any()] or [self]

    @property
    def opening(self) -> Flags:
        """The requests that aren't later turns of a conversation."""
        return ~(self.rows["turn"] > 1)

    @cached_property
    def ended(self) -> Floats:
        return np.fmax(self.rows["ended_s"], self.rows["last_token_s"])

    @cached_property
    def ttft_s(self) -> Floats:
        return self.rows["first_token_s"] - self.rows["sent_s"]

    @cached_property
    def span_s(self) -> Floats:
        """From each reply's first token to its last."""
        return self.rows["last_token_s"] - self.rows["first_token_s"]

    @cached_property
    def has_timeline(self) -> bool:
        """Some tools time each request from its own start, and don't say when that was."""
        sent = self.rows["sent_s"]
        return bool(np.isfinite(self.ended - sent).all() and np.ptp(sent) > 0)

    @cached_property
    def streamed(self) -> Flags:
        """The replies that succeeded, and whose text was timed as it came."""
        return self.good & np.isfinite(self.span_s)

    @cached_property
    def held(self) -> Flags:
        """The streamed replies whose tokens all came at once."""
        span, waited = self.span_s, self.ttft_s
        pace = span / self.rows.tokens_after_first
        # A count that is far too high would make any reply look quick, but a gap or two is no pace.
        by_chunk = span / np.maximum(self.chunks.count - 1, 1)
        pace = np.where((by_chunk > pace) & (self.chunks.count > 3), by_chunk, pace)
        limit = np.where(span < _SUSPECT_SHARE * waited, _SUSPECT_PACE_S, IMPOSSIBLE_PACE_S)
        is_one_token: Flags = self.ends_on_eos & (self.chunks.count == 1)
        held: Flags = self.streamed & (pace < limit) & (waited > _SHORTEST_HOLD_S)
        return held & ~is_one_token

    @cached_property
    def ends_on_eos(self) -> Flags:
        """The replies that stopped by themselves, and whose count has one token without a chunk."""
        stopped = np.array([reason == "stop" for reason in self.finish_reasons], np.bool_)
        surplus = self.rows["output_tokens"] - np.fmax(self.chunks.count, self.rows["text_tokens"])
        is_one_more: Flags = (surplus == 1) & (self.rows["output_tokens"] == self.chunks.count + 1)
        return self.streamed & stopped & is_one_more

    @cached_property
    def grew(self) -> Flags:
        """The replies whose chunks show when their tokens were made."""
        rows, tokens = self.rows, self.rows["output_tokens"]
        is_hidden = (rows["reasoning_tokens"] > 0) & ~(
            rows["first_answer_s"] > rows["first_token_s"]
        )
        is_hidden |= np.fmax(self.chunks.count, rows["text_tokens"] * 1.1) < 0.9 * tokens * (
            rows["text_tokens"] > 0
        )
        at_once = np.fmax(
            (self.chunks.longest_burst + 1) * tokens / self.chunks.count, rows["first_chunk_tokens"]
        )
        is_filled = (rows["first_chunk_tokens"] == 0) & (self.chunks.count != tokens)
        is_blurred = self.held | is_hidden | is_filled | (at_once > np.fmax(tokens / 5, 5))
        # Two ways of telling progress don't mix well.
        is_rare = (self.streamed & is_blurred).sum() <= self.streamed.sum() / 10
        grew: Flags = self.streamed & ~is_blurred & is_rare
        return grew

    @cached_property
    def finish_reasons(self) -> list[str | None]:
        return list(self.rows.table["finish_reason"].to_pylist())

    @cached_property
    def at_limit(self) -> Flags:
        """The replies that the server says it ran to the length that was asked."""
        return np.array([reason == "length" for reason in self.finish_reasons], np.bool_)

    @property
    def has_chat_template(self) -> bool:
        api = APIS.get(self.load.endpoint or "")
        return bool(api and api.has_chat_template)

    @property
    def template_tokens(self) -> int:
        """The most tokens that the server may add to a prompt."""
        today = self.limits.max_template_tokens
        each = self.load.max_template_tokens if today is None else today
        return each * self.load.batch_size * self.has_chat_template

    @cached_property
    def speculates(self) -> bool:
        """Whether the server is known to make several tokens in one step."""
        if "speculation_acceptance_rate" in self.record.observed.headline:
            return True
        return bool(_SPECULATION.search(json.dumps(self.record.settings.get("server"))))


def within_classes(evidence: Evidence, of_requests: Callable[[Evidence], _Values]) -> _Values:
    """For values that set each request against the typical one, which each class has its own of."""
    values = of_requests(evidence)
    for chosen, own in evidence.classes.values():
        if own.good.any():
            values[..., chosen] = of_requests(own)
    return values


def median(values: Floats) -> float:
    """Of those that are known; NaN if none is."""
    return quantile(values, 0.5)


def quantile(values: Floats, share: float) -> float:
    known = np.sort(values[np.isfinite(values)])
    if not len(known):
        return np.nan
    return float(np.interp(share * (len(known) - 1), np.arange(len(known)), known))
