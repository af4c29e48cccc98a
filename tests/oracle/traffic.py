"""Mixes and sessions with pauses, on the oracle's servers."""

import math
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pyarrow as pa

from infersweep.audit.evidence import Evidence
from infersweep.audit.judge import judge
from infersweep.audit.limits import Limits
from infersweep.audit.steady import steady_window
from infersweep.config.judging import Search, Slo
from infersweep.measure.kinds.search import highest_passing
from infersweep.model.figures import withheld
from infersweep.model.samples import SCHEMA, Samples
from oracle.deliveries import DELIVERIES, HEALTHY, plain
from oracle.scenarios import Outcome, Scenario, drawn_server, true_capacity
from oracle.server import Request, Server, serve
from oracle.truth import TOLERANCE, latencies

_SPOILING = ("held whole", "reasoning hidden", "counted twice", "bundled by 10", "filler first")


@dataclass(frozen=True)
class Users:
    """One class. The class named "" is a load that is no mix."""

    weight: int = 1
    prompt: tuple = (128, 128)
    output: tuple = (40, 40)
    delivery: str = "plain"
    turns: int = 1
    pause: tuple = (0, 0)


@dataclass(frozen=True)
class Traffic:
    classes: dict
    load: dict
    server: Server = field(default_factory=Server)
    hangs: int | None = None  # the number of a session whose first request does
    lateness: float = 0.0  # that the client adds to each pause
    seed: int = 0

    def scenario_of(self, name):
        users = self.classes[name]
        return Scenario(self.server, self.load, users.prompt, users.output, delivery=users.delivery)

    @property
    def capacity(self):
        weights = {name: users.weight for name, users in self.classes.items()}
        costs = (weight / true_capacity(self.scenario_of(name)) for name, weight in weights.items())
        return sum(weights.values()) / sum(costs)

    def run(self, limits=None):
        rng, rate, duration = (
            random.Random(self.seed),
            self.load.get("rate"),
            self.load.get("duration_s"),
        )
        sessions = self._sessions(self.load.get("requests", 3000), rng)
        pace = {"streams": self.load.get("concurrency"), "duration": duration or math.inf}
        if rate:
            times = iter(Scenario(load=self.load)._arrivals(sum(map(len, sessions)), rng))
            pace = {"times": [[next(times) for _ in turns][0] for turns in sessions]}  # noqa: RUF015

        def deliver(request):
            way = plain if request.fault else DELIVERIES[self.classes[request.name].delivery]
            return way(request, rng)

        sent = serve(self.server, [turns[0] for turns in sessions], deliver, rng, **pace)
        samples = pa.Table.from_pylist([self._row(*each) for each in enumerate(sent)], SCHEMA)
        mix = {name: {"weight": users.weight} for name, users in self.classes.items() if name}
        whole = Scenario(load=self.load | {"mix": mix})
        record = whole.record_of(samples)
        judgement = judge(record, samples, limits or Limits())
        record.validity.findings = judgement.findings
        return Outcome(whole, sent, samples, record, judgement)

    def _sessions(self, requests, rng):
        sessions, counts = [], Counter()
        while counts.total() < requests:
            name = min(
                self.classes, key=lambda n: (counts[n] + rng.random()) / self.classes[n].weight
            )
            users = self.classes[name]
            counts[name] += users.turns
            turns = [
                Request(rng.randint(*users.prompt), rng.randint(*users.output))
                for _ in range(users.turns)
            ]
            for number, request in enumerate(turns, 1):
                request.name, request.turn, request.session = name, number, len(sessions)
            for request, following in pairwise(turns):
                request.following, request.pause = (
                    following,
                    rng.uniform(*users.pause) + self.lateness,
                )
            turns[0].fault = "hang" if len(sessions) == self.hangs else None
            sessions.append(turns)
        return sessions

    def _row(self, number, request):
        row = self.scenario_of(request.name)._row(number, request)
        row |= {"class": request.name or None, "turn": request.turn}
        if self.classes[request.name].turns > 1:
            pause_s = (
                request.pause - self.lateness if request.following and not request.fault else 0
            )
            left_s = max(0, self.load.get("duration_s", math.inf) - request.reply.ended)
            row |= {"session": request.session, "pause_s": min(pause_s, left_s)}
        return row


def true_figures(traffic, outcome):
    """Of each class, by the server's own times."""
    requests, figures = outcome.requests, {}
    answered = [request for request in requests if not request.fault]
    duration = max(r.reply.ended for r in answered) - min(r.sent for r in requests)
    window = steady_window(Evidence(outcome.record, Samples(outcome.samples), Limits()))
    for name, users in traffic.classes.items():
        own = [request for request in answered if request.name == name]
        by_chunks = users.delivery in HEALTHY or "hidden" in users.delivery
        true = latencies(own, by_chunks) if own else {}
        true["output_tokens_per_s"] = sum(request.made for request in own) / duration
        true["requests_per_s"] = len(own) / duration
        counted = zip(requests, window.requests, strict=True) if window else ()
        if within := [r for r, counts in counted if counts and r.name == name and not r.fault]:
            steady = latencies(within, by_chunks)
            made = (n for r in own for time, n in r.steps if window.begin < time <= window.end)
            steady["output_tokens_per_s"] = sum(made) / window.duration_s
            true |= {f"steady.{figure}": value for figure, value in steady.items()}
        figures[name] = {f"mix.{name}." * bool(name) + key: value for key, value in true.items()}
    return figures


def drawn_users(rng, may_spoil):
    turns = rng.choice([1, 1, 3, 6])
    return Users(
        weight=rng.choice([1, 2, 5]),
        prompt=rng.choice([(50, 50), (1000, 1000), (50, 1500)]),
        output=rng.choice([(20, 20), (40, 40), (200, 200), (20, 150)]),
        delivery=rng.choice(
            _SPOILING if may_spoil and rng.random() < 0.25 else ["plain"] * 5 + ["unstreamed"]
        ),
        turns=turns,
        pause=rng.choice([(0, 0), (0.5, 0.5), (1, 8)]),
    )


def drawn_classes(rng, may_spoil):
    names = rng.choice([[""], ["a", "b"], ["a", "b", "c"]])
    return {name: drawn_users(rng, may_spoil) for name in names}


def check_traffic(seeds):
    """The counts, and each scenario that had a wrong figure or a needless refusal."""
    counts, faults = Counter(), []
    for seed in seeds:
        rng = random.Random(f"traffic {seed}")
        traffic = Traffic(
            drawn_classes(rng, True), {}, replace(drawn_server(rng), drafted=0), seed=seed
        )
        streams, capacity = rng.choice([1, 4, 12]), traffic.capacity
        loads = [
            {"concurrency": streams, "requests": 150},
            {"concurrency": streams, "duration_s": 150 / min(capacity, streams * 2)},
            {"rate": capacity * rng.choice([0.1, 0.5]), "requests": 150},
        ]
        traffic = replace(traffic, load=rng.choice(loads), hangs=rng.choice([None] * 6 + [9]))
        outcome = traffic.run()
        values, reasons = outcome.values, withheld(outcome.judgement.findings)
        for name, true in true_figures(traffic, outcome).items():
            trusted = true.keys() & values.keys()
            wrong = {
                f: (values[f], true[f])
                for f in trusted
                if abs(values[f] - true[f]) > TOLERANCE * true[f]
            }
            is_healthy = traffic.classes[name].delivery in HEALTHY and traffic.hangs is None
            refused = is_healthy and {reasons[figure].code for figure in true if figure in reasons}
            counts["classes"] += 1
            counts["trusted figures of classes"] += len(trusted)
            counts["wrong figures of classes"] += len(wrong)
            counts["healthy classes with a figure withheld"] += bool(refused)
            if wrong or refused:
                faults.append((traffic, name, wrong, refused))
    return counts, faults


def check_traffic_capacities(seeds):
    """Searches over the rate, under an SLO so loose that only a growing backlog misses it."""
    counts, faults, limits = Counter(), [], Limits(slo=Slo(e2e_ms={"p50": 1e7}))
    for seed in seeds:
        rng = random.Random(f"traffic search {seed}")
        server = replace(drawn_server(rng), slots=rng.choice([1, 2, 8]), drafted=0)
        traffic, loads = Traffic(drawn_classes(rng, False), {}, server, seed=seed), {}

        def passes(rate, traffic=traffic, loads=loads):
            outcome = replace(traffic, load={"rate": rate, "requests": 400}).run(limits)
            loads[rate] = rate / traffic.server.capacity(outcome.requests)
            return bool(outcome.judgement.slo.met)

        guess = traffic.capacity * rng.uniform(0.7, 1.4)
        best = highest_passing(Search(over="load.rate", min=guess / 4, max=guess * 4), passes)
        counts["searches of mixes and sessions"] += 1
        counts["of those, too short to tell"] += best is None
        counts["of those, within 15% below the truth"] += 0.85 <= loads.get(best, 0) <= 1.05
        if loads.get(best, 0) > 1 + TOLERANCE:
            counts["capacities of mixes and sessions too high"] += 1
            faults.append((traffic, loads[best]))
    return counts, faults
