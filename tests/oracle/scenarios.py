"""Crosses servers with deliveries, faults, loads and lengths, as a client would see them."""

import math
import random
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import pyarrow as pa

from infersweep.audit.judge import judge
from infersweep.audit.limits import Limits
from infersweep.model.figures import point_values
from infersweep.model.judgement import Judgement
from infersweep.model.records import PointRecord, Validity
from infersweep.model.samples import SCHEMA
from infersweep.model.summary import summarize
from infersweep.store.judgements import apply_judgement
from oracle.deliveries import DELIVERIES, FAULTY, HEALTHY, SUBTLE, plain
from oracle.server import Request, Server, serve

NEWER_COLUMNS = ["reasoning_tokens", "text_tokens", "first_chunk_tokens"]


@dataclass(frozen=True)
class Scenario:
    server: Server = field(default_factory=Server)
    load: dict = field(default_factory=lambda: {"concurrency": 4, "requests": 40})
    prompt: tuple = (128, 128)
    output: tuple = (40, 40)
    ends_by_itself: bool = False  # at an EOS, before its limit
    delivery: str = "plain"
    faults: dict = field(default_factory=dict)  # by the request's number
    in_first_format: bool = False  # its samples lack the newer columns
    seed: int = 0

    @property
    def is_healthy(self):
        return self.delivery in HEALTHY and not self.faults

    def run(self, limits=None):
        rng, load = random.Random(self.seed), self.load
        rate, duration = load.get("rate"), load.get("duration_s")
        count = load.get("requests") or (math.ceil(rate * duration) if rate else 5000)
        requests = [
            Request(rng.randint(*self.prompt), rng.randint(*self.output), self.faults.get(number))
            for number in range(count)
        ]
        way = (DELIVERIES | SUBTLE)[self.delivery]
        pace = {"streams": load.get("concurrency"), "duration": duration or math.inf}
        sent = serve(
            self.server,
            requests,
            lambda request: (plain if request.fault else way)(request, rng),
            rng,
            **({"times": self._arrivals(count, rng)} if rate else pace),
        )
        samples = pa.Table.from_pylist([self._row(*each) for each in enumerate(sent)], SCHEMA)
        if self.in_first_format:
            samples = samples.drop_columns(NEWER_COLUMNS)
        record = self.record_of(samples)
        judgement = judge(record, samples, limits or Limits())
        apply_judgement(record, judgement)
        return Outcome(self, sent, samples, record, judgement)

    def _arrivals(self, count, rng):
        is_even = self.load.get("arrival") == "constant"
        times = [0, *accumulate(1 if is_even else rng.expovariate(1) for _ in range(count))]
        return [time / times[-1] * count / self.load["rate"] for time in times[:-1]]

    def _row(self, number, request):
        reply, asked = request.reply, request.wanted * (4 if self.ends_by_itself else 1)
        row = {
            "scheduled_s": request.sent if "rate" in self.load else None,
            "sent_s": request.sent,
            "ended_s": reply.ended,
            "asked_input_tokens": request.prompt,
            "asked_output_tokens": asked,
            "turn": 1,
            "error": reply.error,
        }
        if reply.error:
            return row
        times, text = [time for time, _ in reply.chunks], sum(n for _, n in reply.chunks)
        row |= {
            "last_token_s": times[-1],
            "input_tokens": request.prompt,
            "output_tokens": reply.usage or min(max(text, len(times)), asked),
            "reasoning_tokens": reply.reasoning,
            "tokens_estimated": reply.usage is None,
            "finish_reason": "stop" if self.ends_by_itself else "length",
            "client_lag_ms": 0.05,
        }
        if reply.is_streamed:
            row["first_token_s"] = row["first_answer_s"] = times[0]
            row["chunk_gaps_ms"] = [(later - time) * 1e3 for time, later in pairwise(times)]
            if len(times) != row["output_tokens"] or number < 16:
                row |= {"text_tokens": text, "first_chunk_tokens": reply.chunks[0][1]}
        return row

    def record_of(self, samples):
        requests, metrics = summarize(samples)
        load = {"client": "builtin", "dataset": "random", "max_error_rate": 0.05, **self.load}
        load["ignore_eos"] = not self.ends_by_itself
        return PointRecord(
            id=f"{self.seed:016x}",
            experiment="oracle",
            variant="default",
            repeat=1,
            simulated=True,
            settings={"server": {"engine": "external"}, "load": load},
            requests=requests,
            metrics=metrics,
            validity=Validity.of([]),
            workload={"clock": "kernel", "unsent": 0},
        )


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    requests: list
    samples: pa.Table
    record: PointRecord
    judgement: Judgement

    @property
    def values(self):
        """The trusted figures."""
        return point_values(self.record) | self.judgement.values

    @property
    def codes(self):
        return {finding.code for finding in self.judgement.findings}


def drawn_server(rng):
    return Server(
        delay=rng.choice([0.005, 0.03, 0.09, 0.3]),
        prefill_per_token=rng.choice([0, 2e-5, 1e-4]),
        step=rng.choice([0.004, 0.01, 0.03]),
        step_per_request=rng.choice([0, 1e-4, 5e-4]),
        slots=rng.choice([1, 4, 16, 64]),
        drafted=rng.choice([0, 0, 0, 3]),
        jitter=rng.choice([0, 0.05, 0.2]),
    )


def drawn_scenario(seed):
    rng = random.Random(f"scenario {seed}")
    scenario = Scenario(
        server=drawn_server(rng),
        prompt=rng.choice([(128, 128), (1000, 1000), (50, 1500)]),
        output=rng.choice([(20, 20), (40, 40), (128, 128), (20, 150)]),
        ends_by_itself=rng.random() < 0.3,
        delivery=rng.choice(list(HEALTHY if rng.random() < 0.35 else FAULTY)),
        seed=seed,
    )
    if scenario.delivery == "hidden, without usage":  # only the limit can tell of those tokens
        scenario = replace(scenario, ends_by_itself=False)
    capacity, streams = true_capacity(scenario), rng.choice([1, 4, 16])
    rate = capacity * rng.choice([0.1, 0.5, 0.8, 1.3])
    load = rng.choice(
        [
            {
                "concurrency": streams,
                "requests": streams * rng.choice([1, 3, 8]) + rng.choice([0, 9]),
            },
            {"concurrency": streams, "duration_s": 50 / min(capacity, streams * 5)},
            {"rate": rate, "requests": 60, "arrival": rng.choice(["poisson", "constant"])},
        ]
    )
    count = load.get("requests", 20)
    faults = {}
    if count >= 20 and rng.random() < 0.15:
        # A lone stream whose first request hangs until the end would leave nothing to judge.
        number = max(rng.randrange(count), int("duration_s" in load and streams == 1))
        faults = {number: rng.choice(["hang", "hang", "refuse"])}
    return replace(scenario, load=load, faults=faults)


def true_capacity(scenario):
    """In requests a second, for requests of the mean lengths."""
    server, tokens = scenario.server, sum(scenario.output) / 2
    steps = 1 + (tokens - 1) / (1 + server.drafted / 2)
    return server.capacity([Request(sum(scenario.prompt) / 2, 0, steps=[0] * round(steps))])
