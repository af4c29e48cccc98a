"""Readies a server for an outside client: the warm-up, and a cold or a warm prefix cache.

The built-in client's workers send these requests, since the others warm up on a prompt that they
go on to measure.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from infersweep.load.client import LoadJob
from infersweep.load.clients.builtin.bodies import request_head, shared_fields
from infersweep.load.clients.builtin.capacity import pinned_cpus
from infersweep.load.clients.builtin.crew import Crew
from infersweep.load.clients.builtin.feed import Feed
from infersweep.load.clients.builtin.messages import Plan, Record
from infersweep.load.clients.builtin.server import find_address, reset_cache
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.findings import CACHEABLE_TOKENS
from infersweep.load.workloads.conversation import Conversation, Turn
from infersweep.load.workloads.workload import Workload

_STREAMS_UNDER_A_RATE = 16


class Prelude:
    """Remembers what one model of one launch has been sent."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._is_warm = False
        self.failed = 0  # of the requests that came before the latest point

    def warm_up(self, job: LoadJob, workload: Workload) -> float | None:
        """Returns the quickest reply's seconds per output token, if any was sent."""
        warmup, self.failed = job.load.warmup, 0
        count = warmup.count(job.load.concurrency)
        if not count or (warmup.per == "launch" and self._is_warm):
            return None
        self._is_warm = True
        good = self._send(job, workload.warmup(), count)
        return min(((r.ended_s - r.sent_s) / r.asked_output_tokens for r in good), default=None)

    def set_cache(self, job: LoadJob, prompts: Sequence[Prompt]) -> bool:
        """Returns whether it emptied the cache."""
        if job.load.prefix_cache == "warm":
            # As the client will send them: with any system message inside the user's.
            as_sent = (
                Conversation([Turn(p.text, p.input_tokens, 1)], p.fingerprint) for p in prompts
            )
            self._send(job, as_sent, len(prompts))
            return False
        repeats = any(prompt.fingerprint in self._seen for prompt in prompts)
        if emptied := repeats and reset_cache(Call.of(job).endpoint):
            self._seen.clear()
        return emptied

    def note_sent(self, job: LoadJob, workload: Workload, prompts: Sequence[Prompt]) -> int:
        """Returns how many of them the server had been sent before."""
        earlier = self._seen.copy() if workload.is_trace else self._seen  # it repeats on purpose
        reused = 0
        for prompt in prompts:
            is_long = prompt.input_tokens - job.load.prefix_tokens >= CACHEABLE_TOKENS
            reused += is_long and prompt.fingerprint in earlier
            self._seen.add(prompt.fingerprint)
        return reused

    def _send(self, job: LoadJob, requests: Iterator[Conversation], count: int) -> list[Record]:
        """Returns those that succeeded."""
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
            records = crew.run(plan, feed, nullcontext, job.checkpoint).records
        finally:
            crew.dismiss()
            self._seen.update(feed.fingerprints)
        good = [record for record in records if not record.error]
        self.failed += count - len(good)
        return good
