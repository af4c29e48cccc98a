"""Readies a server for an outside client: the warm-up, and a cold or a warm prefix cache.

The built-in client's workers send these requests, since the others warm up on a prompt that they
go on to measure.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from infersweep.load.client import LoadJob
from infersweep.load.clients.builtin.bodies import request_head, shared_fields
from infersweep.load.clients.builtin.capacity import pinned_cpus
from infersweep.load.clients.builtin.crew import Crew
from infersweep.load.clients.builtin.feed import Feed
from infersweep.load.clients.builtin.messages import Plan, Record
from infersweep.load.clients.builtin.server import find_address, reset_cache
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.workloads.conversation import Conversation
from infersweep.load.workloads.workload import Workload

_STREAMS_UNDER_A_RATE = 16
_CACHEABLE_TOKENS = 4


class Prelude:
    """Remembers what one launch's server has been sent."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._warmed: set[str] = set()  # the models

    def warm_up(self, job: LoadJob, workload: Workload, facts: dict[str, Any]) -> float | None:
        """Returns the quickest reply's seconds per output token, if any was sent."""
        warmup, model = job.load.warmup, Call.of(job).model
        count = warmup.count(job.load.concurrency)
        if not count or (warmup.per == "launch" and model in self._warmed):
            return None
        self._warmed.add(model)
        good = [sent for sent in self._send(job, workload.warmup(), count) if not sent.error]
        if len(good) < count:
            facts["warmup_failed"] = count - len(good)
        return min(((r.ended_s - r.sent_s) / r.asked_output_tokens for r in good), default=None)

    def set_cache(self, job: LoadJob, workload: Workload, prompts: Sequence[Prompt]) -> bool:
        """Returns whether it emptied the cache."""
        if job.load.prefix_cache == "warm":
            openings = (
                replace(whole, turns=[replace(whole.turns[0], output_tokens=1)], at_s=None)
                for whole in workload.measured()
            )
            self._send(job, openings, len(prompts))
            return False
        repeats = any(prompt.fingerprint in self._seen for prompt in prompts)
        if emptied := repeats and reset_cache(Call.of(job).endpoint):
            self._seen.clear()
        return emptied

    def note_sent(self, job: LoadJob, prompts: Sequence[Prompt]) -> int:
        """Returns how many of them the server had been sent before."""
        reused = 0
        for prompt in prompts:
            is_long = prompt.input_tokens - job.load.prefix_tokens >= _CACHEABLE_TOKENS
            reused += is_long and prompt.fingerprint in self._seen
            self._seen.add(prompt.fingerprint)
        return reused

    def _send(self, job: LoadJob, requests: Iterator[Conversation], count: int) -> list[Record]:
        load, call = job.load, Call.of(job)
        streams = min(load.concurrency or _STREAMS_UNDER_A_RATE, count)
        plan = Plan(
            address=find_address(call.endpoint),
            head=request_head(load, call.endpoint),
            stream=load.stream,
            timeout_s=load.request_timeout_s,
            streams=streams,
            connections=streams,
            duration_s=None,
        )
        feed, crew = Feed(requests, shared_fields(load, call.endpoint), call.is_chat), Crew()
        try:
            crew.muster(1, pinned_cpus(load))
            feed.stock_up(streams, False, job.checkpoint)
            return crew.run(plan, feed, nullcontext, job.checkpoint).records
        finally:
            crew.dismiss()
            self._seen.update(feed.fingerprints)
