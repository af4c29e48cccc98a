"""Replays tables of real GPU runs through the tuner, beside random choice and Optuna's TPE.

    python benchmarks/tuning.py TABLES.csv [--budgets]

A table is the rows of one model and pair of lengths. The columns between `output_tokens` and
`concurrency` make a server. docs/tuning.md gives the rules, and the last line printed is JSON.
"""

import os

# The matrices are small, and each core has a process of its own.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse
import itertools
import json
import math
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from infersweep.tuning.chooser import Budget, Chooser, Rules, TunedScenario
from infersweep.tuning.final import decide
from infersweep.tuning.outlook import has_lost
from infersweep.tuning.space import Candidate, Space, TrialResult

LAUNCH_S, ROUNDS, NOISE, NEAR = 300, 12, 0.01, 0.95
LOOKS = (2, 4, ROUNDS)  # the rounds after which a trial is looked at
GIVE_UP = 3  # grids' worth; a run that has spent this much counts as that
TABLE = ["model", "input_tokens", "output_tokens"]


@dataclass(frozen=True)
class Problem:
    """A table under one limit on TPOT."""

    model: str
    servers: list[dict]  # by row
    streams: np.ndarray
    gpus: np.ndarray
    ttft_ms: np.ndarray
    tpot_ms: np.ndarray
    output_tokens: int
    limit_ms: float

    @property
    def round_s(self):
        return (self.ttft_ms + self.tpot_ms * (self.output_tokens - 1)) / 1e3

    @property
    def scores(self):
        speed = self.streams * self.output_tokens / self.round_s / self.gpus
        return speed * (self.tpot_ms <= self.limit_ms)

    @property
    def grid_cost(self):
        launched = dict(zip(map(repr, self.servers), self.gpus, strict=True))
        return LAUNCH_S * sum(launched.values()) + ROUNDS * self.round_s @ self.gpus

    def space(self, order, baseline=None):
        candidates = [
            Candidate(repr(server), server, streams, int(gpus), streams / gpus)
            for row in order
            for server, streams, gpus in [(self.servers[row], self.streams[row], self.gpus[row])]
        ]
        own = [at for at, row in enumerate(order) if self.servers[row] == baseline]
        return Space(candidates, frozenset(own))


def read_problems(path):
    rows = pd.read_csv(path)
    columns = list(rows.columns)
    axes = columns[columns.index("output_tokens") + 1 : columns.index("concurrency")]
    rows[axes] = rows[axes].astype(object).where(rows[axes].notna(), "none")
    return [
        Problem(
            model,
            table[axes].to_dict("records"),
            *(table[key].to_numpy(float) for key in ("concurrency", "gpus", "ttft_ms", "tpot_ms")),
            output_tokens,
            table["tpot_ms"].quantile(quartile),
        )
        for (model, _, output_tokens), table in rows.groupby(TABLE)
        for quartile in (0.25, 0.5, 0.75)
    ]


class Cluster:
    """Measures a problem's rows with noise, and keeps the bill."""

    def __init__(self, problem, seed):
        self.problem, self.random = problem, np.random.default_rng(seed)
        self.round_s, self.grid_cost = problem.round_s, problem.grid_cost
        self.is_near = problem.scores >= NEAR * problem.scores.max()
        self.running, self.spent, self.has_found = None, 0.0, False

    @property
    def share(self):
        return self.spent / self.grid_cost

    @property
    def is_over(self):
        return self.has_found or self.share >= GIVE_UP

    def measure(self, row, point, stops=lambda glimpse: False):
        problem = self.problem
        if (server := repr(problem.servers[row])) != self.running:
            self.running = server
            self.spent += LAUNCH_S * problem.gpus[row]
        errors = self.random.normal(0, NOISE * math.sqrt(ROUNDS), (ROUNDS, 2))
        for rounds in LOOKS:
            ttft, tpot = (1 + errors[:rounds].mean(axis=0)) * (
                problem.ttft_ms[row],
                problem.tpot_ms[row],
            )
            round_s = (ttft + tpot * (problem.output_tokens - 1)) / 1e3
            speed = problem.streams[row] * problem.output_tokens / round_s / problem.gpus[row]
            strain, seconds = math.log(tpot / problem.limit_ms), rounds * self.round_s[row]
            reading = TrialResult(
                point, math.log(speed), strain, strain <= 0, rounds / ROUNDS, seconds
            )
            if stops(reading):
                break
        self.spent += seconds * problem.gpus[row]
        self.has_found |= bool(reading.is_whole and self.is_near[row])
        return reading

    def take(self, step, order, known):
        """Measures the tuner's step, and tells it what came of it."""
        if step.final:
            self.running = None
            run = self.measure(order[step.point], step.point)
            step.final.runs[step.point, step.pair] = run
            known.later_misses += [run] * (not run.meets)
            known.finals += [step.final] * (step.final not in known.finals)
            self.running = None
            return
        is_retry = any(each.point == step.point for each in known.readings)
        reading = self.measure(
            order[step.point], step.point, lambda seen: not is_retry and has_lost(seen, step.bar)
        )
        known.readings.append(reading)
        known.start_seconds[self.running] = LAUNCH_S


def ours(problem, seed):
    cluster = Cluster(problem, seed)
    order = cluster.random.permutation(len(problem.streams))  # the file's order is no hint
    scenario, rules = TunedScenario(problem.space(order)), Rules(pairs=0, least_gain=0)
    while not cluster.is_over:
        step = Chooser([scenario], Budget(), rules).trial(cluster.running)
        if step is None:
            return GIVE_UP
        cluster.take(step, order, scenario.known)
    return cluster.share


def at_random(problem, seed):
    cluster = Cluster(problem, seed)
    for row in cluster.random.permutation(len(problem.streams)):
        if not cluster.is_over:
            cluster.measure(row, row)
    return cluster.share


def tpe(problem, seed):
    """Neither a repeat nor a combination that the table lacks is charged for."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    cluster = Cluster(problem, seed)
    rows = [
        server | {"concurrency": streams}
        for server, streams in zip(problem.servers, problem.streams.tolist(), strict=True)
    ]
    values = {axis: list(dict.fromkeys(row[axis] for row in rows)) for axis in rows[0]}
    places = {tuple(row.values()): at for at, row in enumerate(rows)}
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    seen, idle = {}, 0
    while not cluster.is_over:
        # Once it only repeats itself, a new point at random gets it going again.
        if idle >= 3:
            fresh = [at for at in range(len(rows)) if at not in seen]
            study.enqueue_trial(_as_parameters(rows[cluster.random.choice(fresh)], values))
        trial = study.ask()
        row = places.get(tuple(_suggested(trial, axis, each) for axis, each in values.items()))
        idle = idle + 1 if row is None or row in seen else 0
        if not idle:
            reading = cluster.measure(row, row)
            seen[row] = math.exp(reading.score) if reading.meets else -reading.strain
        study.tell(trial, seen.get(row, -10))
    return cluster.share


def _is_ordered(values):
    return all(type(value) in (int, float) for value in values)


def _suggested(trial, axis, values):
    if _is_ordered(values):
        return sorted(values)[trial.suggest_int(axis, 0, len(values) - 1)]
    return trial.suggest_categorical(axis, values)


def _as_parameters(row, values):
    return {
        axis: sorted(values[axis]).index(value) if _is_ordered(values[axis]) else value
        for axis, value in row.items()
    }


def tuned(problem, seed, share):
    """A whole tuning, with the table's first server as the baseline, as a user would get it."""
    cluster, order = Cluster(problem, seed), range(len(problem.streams))
    scenario, rules = TunedScenario(problem.space(order, problem.servers[0])), Rules()
    while True:
        budget = Budget((share * cluster.grid_cost, np.inf, np.inf), (cluster.spent, 0, 0))
        chooser = Chooser([scenario], budget, rules)
        if not (step := chooser.trial(cluster.running) or next(iter(chooser.final_runs()), None)):
            break
        cluster.take(step, order, scenario.known)
    decision = decide(scenario.space, scenario.known, rules.threshold)
    is_named = decision.outcome != "none"
    return {
        "within_5_percent": bool(is_named and cluster.is_near[decision.point]),
        "misses_limit": bool(is_named and not problem.scores[decision.point]),
        "confirmed": len(decision.repeats) >= 2,
        "better": decision.verdict == "better",
        "spent": cluster.share,
    }


def equalized(problem):
    """Every server behaves as the one with the most loads does. The limit is one of its TPOTs."""
    model = max(problem.servers, key=problem.servers.count)
    own = np.array([row for row, server in enumerate(problem.servers) if server == model])
    servers = list({repr(server): server for server in problem.servers}.values())
    rows, tpot = np.tile(own, len(servers)), problem.tpot_ms[own]
    return replace(
        problem,
        servers=[server for server in servers for _ in own],
        streams=problem.streams[rows],
        gpus=problem.gpus[rows],
        ttft_ms=problem.ttft_ms[rows],
        tpot_ms=problem.tpot_ms[rows],
        # Half a percent above it, where noise decides most often who meets it.
        limit_ms=tpot[np.abs(tpot - problem.limit_ms).argmin()] * 1.005,
    )


def choice_seconds():
    """The longest that a choice takes among 10,000 points, with up to 2,000 of them measured."""
    random = np.random.default_rng(0)
    axes = {"a": (1, 2, 4, 8, 16), "b": range(5), "c": "vwxyz", "d": range(5), "e": (True, False)}
    servers = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
    candidates = [
        Candidate(repr(server), server, 2**power, server["a"], 2**power / server["a"])
        for server in servers
        for power in range(8)
    ]
    longest = 0.0
    for count in (10, 200, 2000):
        began, scenario = time.process_time(), TunedScenario(Space(candidates))
        for point in random.choice(len(candidates), count, replace=False).tolist():
            each = candidates[point]
            slow = math.log(each.level / each.gpus) / 2 + random.normal(0, 0.1)
            score = math.log(each.scale) - slow
            scenario.known.readings.append(
                TrialResult(point, score, slow - 1, slow < 1, seconds=60)
            )
        measured = {candidates[each.point].server for each in scenario.known.readings}
        scenario.known.unfit = set(sorted(set(map(repr, servers)) - measured)[:20])
        Chooser([scenario], Budget(), Rules(least_gain=0)).trial()
        longest = max(longest, time.process_time() - began)
    return longest


def each_run(pool, method, problems, seeds, *more):
    jobs = [(problem, seed, *more) for problem in problems for seed in range(seeds)]
    return list(pool.map(method, *zip(*jobs, strict=True), chunksize=2))


def quantiles(shares):
    return {"median": float(np.median(shares)), "p90": float(np.quantile(shares, 0.9))}


def replay(pool, problems, options):
    figures = {}
    print(f"{'share of the grid until a point within 5% of the best':<56}  median  9 in 10")
    methods = [("random", at_random, options.seeds), ("tpe", tpe, options.tpe_seeds)]
    for name, method, seeds in [*methods, ("infersweep", ours, options.seeds)]:
        if seeds:
            shares = each_run(pool, method, problems, seeds)
            figures[name] = quantiles(shares)
            print(f"{name:<56}{figures[name]['median']:>8.1%}{figures[name]['p90']:>9.1%}")
    models = np.repeat([problem.model for problem in problems], options.seeds)
    for model in dict.fromkeys(models):
        own = quantiles(np.array(shares)[models == model])
        print(f"  {model:<54}{own['median']:>8.1%}{own['p90']:>9.1%}")
    return figures.pop("infersweep") | figures


def whole_tunings(pool, problems, seeds):
    print("\nbudget  within 5%  misses the limit  confirmed  spent")
    figures = {}
    for share in (0.1, 0.2, 0.4):
        mean = pd.DataFrame(each_run(pool, tuned, problems, seeds, share)).mean()
        figures[f"{share:g}"] = mean.to_dict()
        print(
            f"{share:>6.0%}{mean.within_5_percent:>11.0%}{mean.misses_limit:>18.1%}"
            f"{mean.confirmed:>11.0%}{mean.spent:>7.1%}"
        )
    equal = pd.DataFrame(each_run(pool, tuned, list(map(equalized, problems)), seeds, 0.4))
    print(f"where all servers are equal, {equal.better.mean():.1%} of tunings say `better`")
    return {"budgets": figures, "better_when_equal": equal.better.mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=argparse.FileType("rb"), help="a CSV file of real runs")
    parser.add_argument("--budgets", action="store_true", help="add whole tunings under a budget")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--tpe-seeds", type=int, default=2, help="0 leaves TPE out")
    options = parser.parse_args()
    problems = read_problems(options.tables)
    figures = {"choice_s": choice_seconds()}
    print(f"choosing among 10,000 points takes up to {figures['choice_s']:.2f} s of one core\n")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        figures = replay(pool, problems, options) | figures
        if options.budgets:
            figures |= whole_tunings(pool, problems, options.seeds)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
