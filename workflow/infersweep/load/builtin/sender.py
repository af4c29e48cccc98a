"""Has the workers send a point's requests."""

import math
from collections.abc import Iterator
from contextlib import nullcontext

from msgspec.structs import replace

from infersweep import __version__
from infersweep.config.headers import header_secrets
from infersweep.config.load import Load
from infersweep.launch.endpoint import Endpoint, advice_on
from infersweep.load.apis import APIS
from infersweep.load.apis.api import Body
from infersweep.load.builtin.addresses import find_addresses
from infersweep.load.builtin.capacity import worker_count
from infersweep.load.builtin.feed import Feed
from infersweep.load.builtin.glimpses import Glimpses
from infersweep.load.builtin.messages import PhasePlan, SampleRow
from infersweep.load.builtin.table import as_table
from infersweep.load.builtin.worker_group import WorkerGroup, workers_facts
from infersweep.load.client import LoadJob, Lookout
from infersweep.load.conversation import Conversation
from infersweep.load.point import Sender, SentLoad
from infersweep.load.workloads.checks import is_endless
from infersweep.model.settings import WorkloadFacts
from infersweep.secrecy import redact

_READY_FOR_S = 0.25  # under a rate, connections for this long are opened beforehand
_MOST_READY = 512
_UNTIMED_STREAMS = 16  # where the load names no concurrency


class BuiltinSender(Sender):
    def __init__(self, job: LoadJob, group: WorkerGroup) -> None:
        super().__init__(job, token_ids=True)
        load, connections = job.load, _connections_beforehand(job.load)
        self._group = group
        self._plan = _phase_plan(
            load, self.endpoint, load.concurrency, connections, load.duration_s
        )
        self._feed = Feed(self.conversations(), load, self.endpoint)
        self._feed.stock_up(connections, is_endless(load), job.checkpoint)
        self.fingerprints = self._feed.fingerprints

    def send_untimed(self, conversations: Iterator[Conversation]) -> list[float | None]:
        return send_untimed(self._group, self.job, self.endpoint, conversations)

    def send(self) -> SentLoad:
        job = self.job
        lookout = job.lookout or Lookout([], lambda _: False)
        glimpses = Glimpses(lookout, lambda rows: as_table(rows, self.workload.tokenizer_of, ()))
        plan = replace(self._plan, glimpsed=max(lookout.counts, default=0))
        records, reports = self._group.run(
            plan, self._feed, job.window, job.checkpoint, glimpses.say_stop
        )
        begun = [(r.index, r.asked_input_tokens or 0) for r in records if r.turn == 1]
        facts: WorkloadFacts = {
            "request_fields": redact(_without_length(self._feed.shared_fields)),
            "workers": worker_count(job.load),
            "clock": "kernel" if any(done.kernel_clock for done in reports) else "client",
            "resent": sum(done.resent for done in reports),
            "unsent": sum(done.unsent for done in reports),
            "token_counts": "tokenizer" if any(r.tokens_estimated for r in records) else "server",
        }
        secrets = {
            *job.secrets,
            *filter(None, [self.endpoint.api_key]),
            *(secret for part in job.load.parts for secret in header_secrets(part.headers)),
        }
        self._feed.complete(records)
        _add_advice(records, self.endpoint)
        samples = as_table(records, self.workload.tokenizer_of, secrets)
        return SentLoad(samples, begun, facts | workers_facts(reports), __version__)


def send_untimed(
    group: WorkerGroup, job: LoadJob, endpoint: Endpoint, conversations: Iterator[Conversation]
) -> list[float | None]:
    """Does `Sender.send_untimed` for any client."""
    feed, streams = (
        Feed(conversations, job.load, endpoint),
        job.load.concurrency or _UNTIMED_STREAMS,
    )
    feed.stock_up(streams, False, job.checkpoint)
    streams = min(streams, len(feed.fingerprints))
    plan = _phase_plan(job.load, endpoint, streams, streams, None)
    records, _ = group.run(plan, feed, nullcontext, job.checkpoint)
    return [None if r.error else (r.ended_s - r.sent_s) / _tokens(r) for r in records]


def _tokens(record: SampleRow) -> int:
    return record.asked_output_tokens or record.output_tokens or 1


def _without_length(fields: Body) -> Body:
    """A 0 only holds the place of each request's own length."""
    return {
        name: _without_length(value) if isinstance(value, dict) else value
        for name, value in fields.items()
        if name != "max_completion_tokens"
    }


def _add_advice(records: list[SampleRow], endpoint: Endpoint) -> None:
    """A refusal with words of its own needs none, unless the address is at fault."""
    for record in records:
        if not (record.failed_api and record.error and record.error.startswith("http_")):
            continue
        status, said = int(record.error.removeprefix("http_")), record.error_message or ""
        address = endpoint.address(APIS[record.failed_api].path)
        if (not said or status < 400 or status in (404, 405)) and (
            advice := advice_on(status, address)
        ):
            record.error_message = "; ".join(filter(None, [said, advice]))


def _connections_beforehand(load: Load) -> int:
    if not load.is_paced:
        return load.concurrency or 1
    expected = math.ceil((load.rate or 1) * _READY_FOR_S) + 1
    return min(expected, load.concurrency or _MOST_READY)


def _phase_plan(
    load: Load, endpoint: Endpoint, streams: int | None, connections: int, duration_s: float | None
) -> PhasePlan:
    return PhasePlan(
        addresses=find_addresses(endpoint.url),
        timeout_s=load.request_timeout_s,
        streams=streams,
        connections=connections,
        duration_s=duration_s,
    )
