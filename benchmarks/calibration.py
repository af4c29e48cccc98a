"""How often verdicts are right, on simulated experiments whose truth is known.

    python benchmarks/calibration.py [--trials N] [--seed S] [--noise NIGHTLY.csv]

Each trial goes through the product's own comparison. No figure depends on timing. Exits with 1
if a promise is missed: with 5 repeats and 1% noise, at most 1% of A/A experiments are called
better or worse, and at least 95% of 5% slowdowns are called worse.

With --noise, the noise is that of real nightly runs instead, and nothing is promised. The file has
a row for each run and scenario, with the columns that `recorded_noise` names.
"""

import argparse
import math
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from infersweep.analysis.comparison import Comparison, compare
from infersweep.analysis.grid import Point, arrange
from infersweep.config.judging import Compare
from infersweep.model.measurement import Metrics, Requests
from infersweep.model.metrics import HEADLINE, METRICS
from infersweep.model.records import PointRecord, Validity
from infersweep.store.results import PointEntry

Trial = Callable[[float, random.Random], Comparison]  # from the variant's true speed

SLOWDOWN = 0.05
PRIMARY = "output_tokens_per_s"
RECORD = PointRecord(
    id="",
    experiment="calibration",
    variant="",
    repeat=1,
    simulated=True,
    settings={},
    requests=Requests(),
    metrics=Metrics(),
    validity=Validity.of([]),
)


@dataclass(frozen=True)
class World:
    name: str
    repeats: int = 5
    scenarios: int = 6
    noise: float = 0.01  # the standard deviation of a point
    shared: float = 0.5  # the part of its variance that the whole launch shares
    drift: float = 0.005  # the machine slows by this much from one launch to the next
    lost: float = 0.0  # the share of points that fail
    alternate: bool = True
    promised: bool = True


WORLDS = (
    World("6 scenarios"),
    World("1 scenario", scenarios=1),
    World("24 scenarios", scenarios=24),
    World("no drift", drift=0),
    World("all noise per launch", shared=1),
    World("drift of 1% a launch", drift=0.01),
    World("10% of points lost", lost=0.1),
    World("3 repeats", repeats=3, promised=False),
    World("3% noise", noise=0.03, promised=False),
    World("drift of 2% a launch", drift=0.02, promised=False),
    World("the same, never alternating", drift=0.02, alternate=False, promised=False),
)


def experiment(world: World, speed: float, rng: random.Random) -> Comparison:
    points, launches = [], 0
    for repeat in range(1, world.repeats + 1):
        for variant in "BA" if world.alternate and repeat % 2 == 0 else "AB":
            launch = rng.gauss(0, world.noise * math.sqrt(world.shared)) - world.drift * launches
            launch += math.log(speed) if variant == "B" else 0
            launches += 1
            for scenario in range(world.scenarios):
                values = {}
                for name in HEADLINE:
                    pace = launch + rng.gauss(0, world.noise * math.sqrt(1 - world.shared))
                    values[name] = math.exp(pace if METRICS[name].higher_is_better else -pace)
                status = "failed" if rng.random() < world.lost else "done"
                entry = PointEntry("", variant, repeat, {}, status, record=RECORD)
                points.append(Point(entry, (("scenario", scenario),), values))
    return compare(arrange(points), "B", "A", Compare())


Run = dict[int, dict[str, float]]  # scenario -> metric -> its noise, as a logarithm
RECORDED = {"output_tokens_per_s": PRIMARY, "ttft_ms": "ttft_ms.p50", "tpot_ms": "tpot_ms.p50"}


def recorded_noise(file: Path) -> list[list[Run]]:
    """Each deployment's runs. A run's noise is its log less the median of four on either side."""
    deployments = []
    for _, rows in pd.read_csv(file).groupby(["model", "gpus"]):
        scenario = rows.groupby(["input_tokens", "output_tokens", "concurrency"]).ngroup()
        table = rows.assign(scenario=scenario).pivot_table(list(RECORDED), "time", "scenario")
        is_whole = table[PRIMARY].notna().mean(axis=1) >= 0.5
        logs, runs = np.log(table[is_whole].where(table > 0)), []
        for at in range(len(logs)):
            around = pd.concat([logs.iloc[max(at - 4, 0) : at], logs.iloc[at + 1 : at + 5]])
            run: Run = {}
            for (column, number), noise in (logs.iloc[at] - around.median()).dropna().items():
                run.setdefault(number, {})[RECORDED[column]] = noise
            runs.append({number: row for number, row in run.items() if PRIMARY in row})
        deployments.append(runs)
    return deployments


def replayed(
    deployments: list[list[Run]], repeats: int, speed: float, rng: random.Random
) -> Comparison:
    """Each launch is another run of one deployment, in the scenarios that all of them have."""
    runs = rng.sample(rng.choice(deployments), 2 * repeats)
    if not (scenarios := sorted(set.intersection(*map(set, runs)))):
        return replayed(deployments, repeats, speed, rng)
    points = []
    for launch, run in enumerate(runs):
        variant = "AB"[launch % 2]
        entry = PointEntry("", variant, launch // 2 + 1, {}, "done", record=RECORD)
        for scenario in scenarios:
            pace = speed if variant == "B" else 1
            values = {
                name: math.exp(noise) * (pace if METRICS[name].higher_is_better else 1 / pace)
                for name, noise in run[scenario].items()
            }
            points.append(Point(entry, (("scenario", scenario),), values))
    return compare(arrange(points), "B", "A", Compare())


def shares(name: str, trial: Trial, speed: float, trials: int, seed: int) -> dict[str, float]:
    rng, tally = random.Random(f"{seed} {name} {speed}"), Counter[str]()
    for _ in range(trials):
        comparison = trial(speed, rng)
        rows = comparison.scenarios.values()
        tally[str(comparison.verdict)] += 1
        tally["any detail"] += any(
            r.verdict in ("better", "worse") for row in rows for r in row.values()
        )
        tally["details worse"] += sum(row[PRIMARY].verdict == "worse" for row in rows)
        tally["details"] += len(rows)
    tally["alarm"] = tally["better"] + tally["worse"]
    found = {key: tally[key] / trials for key in ("alarm", "better", "worse", "same", "any detail")}
    return found | {"details worse": tally["details worse"] / tally["details"]}


def print_replay(file: Path, trials: int, seed: int) -> None:
    deployments = recorded_noise(file)
    runs = [run for each in deployments for run in each]
    noise = np.abs([row[PRIMARY] for run in runs for row in run.values()])
    print(
        f"{len(runs)} runs of {len(deployments)} deployments. A point's noise is "
        f"{np.median(noise):.1%} at the median, and over 5% in {np.mean(noise > 0.05):.1%}.\n"
    )
    print(
        "| repeats | A/A: `better` or `worse` | A/A: `same` | 5% slower: `worse` "
        "| 5% slower: `same` or `better` | 10% slower: `worse` "
        "| A/A: any false verdict by scenario |"
    )
    print("| ---: " * 7 + "|")
    for repeats in (3, 5, 10):
        trial = partial(replayed, deployments, repeats)
        equal, slower, slowest = (
            shares(str(repeats), trial, speed, trials, seed) for speed in (1, 0.95, 0.9)
        )
        row = (
            equal["alarm"],
            equal["same"],
            slower["worse"],
            slower["same"] + slower["better"],
            slowest["worse"],
            equal["any detail"],
        )
        print(f"| {repeats} | {' | '.join(f'{share:.1%}' for share in row)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--noise", type=Path, help="a CSV file of real nightly runs")
    options = parser.parse_args()
    if options.noise:
        print_replay(options.noise, options.trials, options.seed)
        return 0
    print(
        "| experiment | A/A: `better` or `worse` | A/A: `same` | 5% slower: `worse` "
        "| A/A: any false verdict by scenario | 5% slower: scenarios called `worse` |"
    )
    print("| --- |" + " ---: |" * 5)
    missed = []
    for world in WORLDS:
        equal, slower = (
            shares(world.name, partial(experiment, world), s, options.trials, options.seed)
            for s in (1, 1 - SLOWDOWN)
        )
        row = (
            equal["alarm"],
            equal["same"],
            slower["worse"],
            equal["any detail"],
            slower["details worse"],
        )
        print(f"| {world.name} | {' | '.join(f'{share:.1%}' for share in row)} |", flush=True)
        if world.promised and (equal["alarm"] > 0.01 or slower["worse"] < 0.95):
            missed.append(world.name)
    if missed:
        print(f"The promise is missed with: {', '.join(missed)}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
