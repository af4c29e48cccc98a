"""Measures one point: warm-up, the cache's state, the load itself, and the record of all that."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from infersweep import __version__
from infersweep.config.load import Load
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.observation import Finding
from infersweep.load.audit import audit
from infersweep.load.client import LoadJob
from infersweep.load.clients.builtin.bodies import request_head, shared_fields
from infersweep.load.clients.builtin.capacity import worker_count
from infersweep.load.clients.builtin.crew import Crew, Outcome
from infersweep.load.clients.builtin.feed import Feed
from infersweep.load.clients.builtin.messages import Plan
from infersweep.load.clients.builtin.server import find_address, reset_cache
from infersweep.load.clients.builtin.table import as_table
from infersweep.load.findings import CACHEABLE_TOKENS, REUSED_SHARE, as_findings, rows_ran_out
from infersweep.load.measurement import Measurement
from infersweep.load.samples import write_samples
from infersweep.load.summary import summarize
from infersweep.load.workloads.conversation import Conversation
from infersweep.load.workloads.workload import Workload
from infersweep.secrecy import redact

_UNSENT_SHARE = 0.1
_READY_FOR_S = 0.25  # under a rate, connections for this long are opened beforehand
_MOST_READY = 512
_UNTIMED_STREAMS = 16  # for a warm-up where the load names no concurrency


@dataclass
class ServerHistory:
    """What one model of one launch has been sent."""

    prompts: set[bytes] = field(default_factory=set)  # since its cache was last emptied
    is_warm: bool = False


class Point:
    def __init__(self, job: LoadJob, endpoint: Endpoint, crew: Crew, history: ServerHistory):
        self._job, self._endpoint, self._crew, self._history = job, endpoint, crew, history
        self._load = load = job.load
        self._workload = Workload(load, job.tokenizer, job.repeat, endpoint.dialect.takes_token_ids)
        self._shared = shared_fields(load, endpoint)
        self._plan = Plan(
            address=find_address(endpoint),
            head=request_head(load, endpoint),
            stream=load.stream,
            timeout_s=load.request_timeout_s,
            streams=load.concurrency,
            connections=_connections_beforehand(load),
            duration_s=load.duration_s,
        )
        self._facts: dict[str, Any] = {"cache_reset": False}

    def measure(self) -> Measurement:
        job, load = self._job, self._load
        endless = bool(load.duration_s) and not (load.rate or load.replay)
        feed = self._feed(self._workload.measured(), endless)
        stocked = list(feed.fingerprints)
        self._cool(stocked)
        self._warm_up()
        self._cool(stocked)
        if load.prefix_cache == "warm":
            self._send_untimed(map(_one_token, self._workload.measured()))
        try:
            outcome = self._crew.run(self._plan, feed, job.window, job.checkpoint)
        except BaseException:
            self._history.prompts.update(feed.fingerprints)
            raise
        self._note(outcome, feed.fingerprints, endless)
        secrets = {*job.secrets, *filter(None, [self._endpoint.api_key])}
        samples = as_table(outcome.records, self._workload.tokenizer, secrets)
        write_samples(samples, job.folder)
        requests, metrics = summarize(samples)
        kernel_clock = self._facts["clock"] == "kernel"
        findings = audit(self._as_audited(), samples, requests, metrics, kernel_clock)
        findings += self._findings(samples.num_rows)
        by_code = {finding.code: finding for finding in findings}  # the later knows the cause
        estimated = "tokens_estimated" in by_code
        return Measurement(
            requests=requests,
            metrics=metrics,
            findings=list(by_code.values()),
            workload={**self._facts, "token_counts": "tokenizer" if estimated else "server"},
            client_version=__version__,
        )

    def _feed(self, conversations: Iterator[Conversation], endless: bool = False) -> Feed:
        feed = Feed(conversations, self._shared, self._load.endpoint == "chat")
        feed.stock_up(self._plan.connections, endless, self._job.checkpoint)
        return feed

    def _cool(self, fingerprints: list[bytes]) -> None:
        seen = self._history.prompts
        wanted = self._load.prefix_cache == "cold" and not seen.isdisjoint(fingerprints)
        if wanted and reset_cache(self._endpoint):
            seen.clear()
            self._facts["cache_reset"] = True

    def _warm_up(self) -> None:
        warmup = self._load.warmup
        is_due = warmup.per == "point" or not self._history.is_warm
        if is_due and warmup.count(self._load.concurrency):
            self._history.is_warm = True
            self._send_untimed(self._workload.warmup())

    def _send_untimed(self, conversations: Iterator[Conversation]) -> None:
        feed = self._feed(conversations)
        streams = min(self._load.concurrency or _UNTIMED_STREAMS, len(feed.fingerprints))
        plan = structs.replace(self._plan, streams=streams, connections=streams, duration_s=None)
        try:
            outcome = self._crew.run(plan, feed, nullcontext, self._job.checkpoint)
        finally:
            self._history.prompts.update(feed.fingerprints)
        if failed := sum(record.error is not None for record in outcome.records):
            self._facts["warmup_failed"] = self._facts.get("warmup_failed", 0) + failed

    def _note(self, outcome: Outcome, fingerprints: list[bytes], endless: bool) -> None:
        load, seen, reused = self._load, self._history.prompts, 0
        openers = [record for record in outcome.records if record.turn == 1]
        earlier = seen.copy() if self._workload.is_trace else seen  # a trace repeats on purpose
        for record in openers:
            is_long = (record.asked_input_tokens or 0) - load.prefix_tokens >= CACHEABLE_TOKENS
            reused += is_long and fingerprints[record.index] in earlier
            seen.add(fingerprints[record.index])
        # How many requests a duration takes depends on the server; the first wave doesn't.
        digested = fingerprints[: load.concurrency] if endless else fingerprints
        self._facts |= {
            **self._workload.facts(len(openers)),
            "tokenizer": self._job.tokenizer,
            "prompts_sha256": hashlib.sha256(b"".join(digested)).hexdigest(),
            "prompts_reused": reused,
            "prefix_cache": load.prefix_cache,
            "request_fields": redact(self._shared),
            "workers": worker_count(load),
            "clock": "kernel" if any(done.kernel_clock for done in outcome.reports) else "client",
            "resent": sum(done.resent for done in outcome.reports),
            "unsent": sum(done.unsent for done in outcome.reports),
        }

    def _as_audited(self) -> Load:
        """With the format that a file's content showed."""
        load, prepared = self._load, self._workload.dataset
        if load.dataset == "random" or prepared is None:
            return load
        dataset = load.dataset.model_copy(update={"format": prepared.format})
        return load.model_copy(update={"dataset": dataset})

    def _findings(self, attempted: int) -> Iterator[Finding]:
        facts, load = self._facts, self._load
        if load.prefix_cache == "cold" and facts["prompts_reused"] > REUSED_SHARE * attempted:
            remedy = "Remove load.verbatim, or use a larger dataset" if load.verbatim else None
            yield Finding(
                code="warm_cache",
                message=f"{facts['prompts_reused']} of {attempted} prompts had been sent to this "
                "server before, and its cache was not emptied in between. "
                f"{remedy or 'Set server.restart: point, or give each point its own load.seed'}.",
            )
        if facts["unsent"] > _UNSENT_SHARE * attempted:
            yield Finding(
                code="load_not_reached",
                message=f"{facts['unsent']} requests were still held back when the duration was "
                "up. Raise or remove the cap, load.concurrency, or lower the rate.",
            )
        yield from as_findings({"few_samples": rows_ran_out(facts)})


def _connections_beforehand(load: Load) -> int:
    if not (load.rate or load.replay):
        return load.concurrency or 1
    expected = math.ceil((load.rate or 1) * _READY_FOR_S) + 1
    return min(expected, load.concurrency or _MOST_READY)


def _one_token(conversation: Conversation) -> Conversation:
    return replace(conversation, turns=[replace(conversation.turns[0], output_tokens=1)], at_s=None)
