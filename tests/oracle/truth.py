"""Each figure as the server knows it, and the counts of how often ours is right or withheld."""

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import numpy as np

from infersweep.analysis.comparison import compare
from infersweep.analysis.grid import arrange, read_point
from infersweep.audit.evidence import Evidence
from infersweep.audit.limits import Limits
from infersweep.audit.steady import steady_window
from infersweep.config.judging import Compare, Search, Slo
from infersweep.measure.kinds.search import highest_passing
from infersweep.model.figures import withheld
from infersweep.model.samples import Samples
from infersweep.store.results import PointEntry
from oracle.deliveries import DELIVERIES, HEALTHY
from oracle.scenarios import Scenario, drawn_scenario, drawn_server, true_capacity

TOLERANCE = 0.05


def latencies(requests, is_healthy):
    made = [(request, request.token_times) for request in requests if not request.fault]
    # ITL is defined by chunks, so it is the server's own only where a delivery breaks them up.
    chunks = [request.reply.chunks if is_healthy else request.steps for request, _ in made]
    values = {
        "ttft_ms": [times[0] - request.sent for request, times in made],
        "tpot_ms": [(times[-1] - times[0]) / (len(times) - 1) for _, times in made],
        "e2e_ms": [times[-1] - request.sent for request, times in made],
        "itl_ms": [later[0] - chunk[0] for some in chunks for chunk, later in pairwise(some)],
    }
    figures = {}
    for name, seconds in values.items():
        figures[f"{name}.mean"] = fmean(seconds) * 1e3
        ranks = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
        for statistic, value in zip(ranks, np.percentile(seconds, [*ranks.values()]), strict=True):
            figures[f"{name}.{statistic}"] = value * 1e3
    return figures


def true_figures(outcome):
    scenario, requests = outcome.scenario, outcome.requests
    by_chunks = scenario.delivery in (*HEALTHY, "chunks counted", "textless end", "split tokens")
    by_chunks |= "hidden" in scenario.delivery
    figures = latencies(requests, by_chunks)
    # A request that hung is no part of what the server can do.
    answered = [request for request in requests if request.fault != "hang"]
    duration = max(r.reply.ended for r in answered) - min(r.sent for r in requests)
    figures["output_tokens_per_s"] = sum(request.made for request in answered) / duration
    figures["requests_per_s"] = sum(not request.fault for request in answered) / duration
    if window := steady_window(Evidence(outcome.record, Samples(outcome.samples), Limits())):
        within = [r for r, counts in zip(requests, window.requests, strict=True) if counts]
        steady = latencies(within, by_chunks)
        made = (n for r in requests for time, n in r.steps if window.begin < time <= window.end)
        steady["output_tokens_per_s"] = sum(made) / window.duration_s
        figures |= {f"steady.{name}": value for name, value in steady.items()}
    return figures


def wrong_figures(outcome):
    """By name: ours, and the truth."""
    values = outcome.values
    return {
        name: (round(values[name], 3), round(float(true), 3))
        for name, true in true_figures(outcome).items()
        if name in values and abs(values[name] - true) > TOLERANCE * true
    }


def check_figures(seeds):
    """The counts, and each scenario that had a wrong figure or a needless refusal."""
    counts, faults = Counter(), []
    for seed in seeds:
        outcome = drawn_scenario(seed).run()
        scenario, wrong = outcome.scenario, wrong_figures(outcome)
        known, reasons = true_figures(outcome).keys(), withheld(outcome.judgement.findings)
        # Under a growing backlog there are no steady latencies to refuse.
        refused = {name for name in known if name in reasons and reasons[name].code != "overloaded"}
        counts["scenarios"] += 1
        counts["trusted figures"] += len(known & outcome.values.keys())
        counts["withheld figures"] += len(refused)
        counts["wrong figures"] += len(wrong)
        counts["healthy scenarios"] += scenario.is_healthy
        counts["healthy scenarios with a figure withheld"] += scenario.is_healthy and bool(refused)
        if wrong or (scenario.is_healthy and refused):
            faults.append((scenario, wrong, outcome.codes))
    return counts, faults


def check_capacities(seeds):
    """Searches over the rate, under an SLO so loose that only a growing backlog misses it."""
    counts, faults = Counter(), []
    limits = Limits(slo=Slo(e2e_ms={"p50": 1e6}))
    for seed in seeds:
        rng = random.Random(f"search {seed}")
        scenario = Scenario(
            server=replace(drawn_server(rng), slots=rng.choice([1, 2, 8, 32])),
            prompt=rng.choice([(128, 128), (1000, 1000), (500, 1500)]),
            output=rng.choice([(10, 10), (20, 20), (10, 40)]),
            delivery=rng.choice(["plain", "plain", "unstreamed", "held whole", "bundled by 2"]),
            seed=seed,
        )
        amount = {"requests": rng.choice([30, 100, 200])}
        amount["arrival"] = rng.choice(["poisson", "constant"])
        loads = {}

        def passes(rate, scenario=scenario, amount=amount, loads=loads):
            outcome = replace(scenario, load={"rate": rate, **amount}).run(limits)
            loads[rate] = rate / scenario.server.capacity(outcome.requests)
            return bool(outcome.judgement.slo.met)

        guess = true_capacity(scenario) * rng.uniform(0.7, 1.4)
        best = highest_passing(Search(over="load.rate", min=guess / 4, max=guess * 4), passes)
        counts["searches"] += 1
        counts["searches too short to tell"] += best is None
        counts["capacities within 15% below the truth"] += 0.85 <= loads.get(best, 0) <= 1.05
        if loads.get(best, 0) > 1 + TOLERANCE:
            counts["capacities too high"] += 1
            faults.append((scenario, amount, loads[best]))
    return counts, faults


def check_verdicts(seeds):
    """A server against one that is truly 3% slower, behind some other delivery."""
    counts, faults = Counter(), []
    for seed in seeds:
        rng = random.Random(f"verdict {seed}")
        baseline = Scenario(
            server=replace(drawn_server(rng), drafted=0),
            load={"concurrency": (streams := rng.choice([1, 4])), "requests": 5 * streams},
            output=rng.choice([(40, 40), (128, 128)]),
            ends_by_itself=rng.random() < 0.3,
        )
        slower = replace(
            baseline, server=baseline.server.slowed(1.03), delivery=rng.choice(list(DELIVERIES))
        )
        if slower.delivery == "hidden, without usage" and slower.ends_by_itself:
            continue  # no client can see it
        points, truths = [], {"baseline": [], "slower": []}
        for repeat in (1, 2, 3):
            for variant, scenario in {"baseline": baseline, "slower": slower}.items():
                outcome = replace(scenario, seed=seed * 3 + repeat).run()
                truths[variant].append(true_figures(outcome))
                status = "done" if outcome.judgement.valid else "invalid"
                judged = {"record": outcome.record, "judgement": outcome.judgement}
                points.append(
                    read_point(PointEntry(variant, variant, repeat, {}, status, **judged))
                )
        for metric in ("output_tokens_per_s", "ttft_ms.p50", "tpot_ms.p50", "e2e_ms.p50"):
            verdict = compare(arrange(points), "slower", "baseline", Compare(metric=metric)).verdict
            counts["verdicts"] += 1
            counts["verdicts that found the slowdown"] += verdict == "worse"
            # A delivery can shift when requests arrive, and so truly shorten their wait.
            old, new = (fmean(true[metric] for true in truths[name]) for name in truths)
            is_better = new > old if metric.endswith("per_s") else new < old
            if verdict == ("worse" if is_better else "better"):
                counts["verdicts with the wrong sign"] += 1
                faults.append((slower, metric))
    return counts, faults
