"""Measures one point, whichever client sends it: warm-up, cache control, the load, the record."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa

from infersweep.launch.endpoint import Endpoint
from infersweep.load.client import LoadJob, Measurement, ServerHistory
from infersweep.load.conversation import Conversation
from infersweep.load.workloads.checks import is_endless
from infersweep.load.workloads.workload import Workload
from infersweep.model.measurement import Distribution, RanCommand
from infersweep.model.samples import write_samples
from infersweep.model.settings import WorkloadFacts
from infersweep.model.summary import summarize

CACHEABLE_TOKENS = 4  # shorter prompts repeat by chance, and are too short to gain from it


@dataclass
class SentLoad:
    samples: pa.Table
    # Each conversation that began: its place in `Sender.fingerprints`, and its tokens if known.
    # A place past the end means that the client ran out of prompts, and went round again.
    conversations: list[tuple[int, int]]
    facts: WorkloadFacts  # those that only the client knows
    client_version: str | None
    commands: list[RanCommand] = field(default_factory=list)
    # Only from a client whose samples don't tell these.
    duration_s: float | None = None
    e2e_ms: Distribution | None = None


class Sender(ABC):
    """A client's part in one point."""

    def __init__(self, job: LoadJob, token_ids: bool = False) -> None:
        assert isinstance(job.target, Endpoint)
        self.job, self.endpoint = job, job.target
        token_ids = token_ids and self.endpoint.dialect.takes_token_ids
        self.workload = Workload(
            job.load, job.tokenizer, job.repeat, token_ids, job.class_tokenizers
        )
        self.fingerprints: list[bytes] = []  # of the measured prompts that are drawn so far

    def after_warmup(self, token_s: float | None) -> None:  # noqa: B027
        """`token_s` is the quickest warm-up reply's time per output token, if there was one."""

    def conversations(self) -> Iterator[Conversation]:
        """The measured conversations, as `send` will send them."""
        return self.workload.measured()

    @abstractmethod
    def send_untimed(self, conversations: Iterator[Conversation]) -> list[float | None]:
        """Returns each reply's time per output token, or None where the request failed."""

    @abstractmethod
    def send(self) -> SentLoad:
        """Sends the measured requests, with `job.window` open."""


class PointProtocol:
    def __init__(self, sender: Sender, history: ServerHistory) -> None:
        self._sender, self._history, self._load = sender, history, sender.job.load
        self._facts: WorkloadFacts = {"cache_reset": False}

    def measure(self) -> Measurement:
        sender = self._sender
        self._cool_cache()
        sender.after_warmup(self._warm_up())
        self._cool_cache()
        if self._load.prefix_cache == "warm":
            self._send_untimed(map(_one_token, sender.conversations()))
        try:
            sent = sender.send()
        except BaseException:
            self._history.prompts.update(sender.fingerprints)
            raise
        facts = self._facts | self._note_prompts(sent) | sent.facts
        write_samples(sent.samples, sender.job.folder)
        requests, metrics = summarize(sent.samples, sent.duration_s)
        metrics.e2e_ms = sent.e2e_ms or metrics.e2e_ms
        return Measurement(requests, metrics, [], facts, sent.commands, sent.client_version)

    def _cool_cache(self) -> None:
        seen, sender = self._history.prompts, self._sender
        wanted = self._load.prefix_cache == "cold" and not seen.isdisjoint(sender.fingerprints)
        if wanted and sender.endpoint.reset_cache():
            seen.clear()
            self._facts["cache_reset"] = True

    def _warm_up(self) -> float | None:
        warmup = self._load.warmup
        is_due = warmup.per == "point" or not self._history.is_warm
        if not (is_due and warmup.count(self._load.concurrency)):
            return None
        self._history.is_warm = True
        return min(filter(None, self._send_untimed(self._sender.workload.warmup())), default=None)

    def _send_untimed(self, conversations: Iterator[Conversation]) -> list[float | None]:
        def remembered(conversation: Conversation) -> Conversation:
            self._history.prompts.add(conversation.fingerprint)
            return conversation

        token_times = self._sender.send_untimed(map(remembered, conversations))
        if failed := token_times.count(None):
            self._facts["warmup_failed"] = self._facts.get("warmup_failed", 0) + failed
        return token_times

    def _note_prompts(self, sent: SentLoad) -> WorkloadFacts:
        load, workload, drawn = self._load, self._sender.workload, self._sender.fingerprints
        seen, reused = self._history.prompts, Counter[str | None]()
        earlier = seen.copy() if workload.is_trace else seen  # a trace repeats on purpose
        prefixes = {name or None: part.prefix_tokens for name, part in load.classes.items()}
        for place, tokens in sent.conversations:
            name = workload.class_of(place)
            prefix = prefixes.get(name, load.prefix_tokens)
            is_long = not tokens or tokens - prefix >= CACHEABLE_TOKENS
            reused[name] += is_long and (place >= len(drawn) or drawn[place] in earlier)
            seen.add(drawn[place % len(drawn)])
        # How many requests a duration takes depends on the server; the first wave doesn't.
        digested = drawn[: load.concurrency] if is_endless(load) else drawn
        facts: WorkloadFacts = {
            **workload.facts(min(len(sent.conversations), len(drawn))),
            "tokenizer": self._sender.job.tokenizer,
            "prompts_sha256": hashlib.sha256(b"".join(digested)).hexdigest(),
            "prompts_reused": reused.total(),
            "prefix_cache": load.prefix_cache,
        }
        for name, own in facts.get("classes", {}).items():
            own["prompts_reused"] = reused[name]
        if len(sent.conversations) > len(drawn):
            facts["prompts_ran_out"] = True
        return facts


def _one_token(conversation: Conversation) -> Conversation:
    return replace(conversation, turns=[replace(conversation.turns[0], output_tokens=1)], at_s=None)
