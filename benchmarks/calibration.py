"""How often verdicts are right, on simulated experiments whose truth is known.

    python benchmarks/calibration.py [--trials N] [--seed S]

Each trial goes through the product's own comparison. No figure depends on timing. Exits with 1
if a promise is missed: with 5 repeats and 1% noise, at most 1% of A/A experiments are called
better or worse, and at least 95% of 5% slowdowns are called worse.
"""

import argparse
import math
import random
import sys
from collections import Counter
from dataclasses import dataclass

from infersweep.analysis.comparison import Comparison, compare
from infersweep.analysis.grid import Point, arrange
from infersweep.analysis.metrics import HEADLINE, METRICS
from infersweep.config.judging import Compare
from infersweep.load.measurement import Metrics, Requests
from infersweep.store.record import PointRecord, Validity
from infersweep.store.results import PointEntry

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


def shares(world: World, speed: float, trials: int, seed: int) -> dict[str, float]:
    rng, tally = random.Random(f"{seed} {world.name} {speed}"), Counter[str]()
    for _ in range(trials):
        comparison = experiment(world, speed, rng)
        rows = comparison.scenarios.values()
        tally[str(comparison.verdict)] += 1
        tally["any detail"] += any(
            r.verdict in ("better", "worse") for row in rows for r in row.values()
        )
        tally["details worse"] += sum(row[PRIMARY].verdict == "worse" for row in rows)
    tally["alarm"] = tally["better"] + tally["worse"]
    found = {key: tally[key] / trials for key in ("alarm", "worse", "same", "any detail")}
    return found | {"details worse": tally["details worse"] / trials / world.scenarios}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "| experiment | A/A: `better` or `worse` | A/A: `same` | 5% slower: `worse` "
        "| A/A: any false verdict by scenario | 5% slower: scenarios called `worse` |"
    )
    print("| --- |" + " ---: |" * 5)
    missed = []
    for world in WORLDS:
        equal, slower = (shares(world, s, options.trials, options.seed) for s in (1, 1 - SLOWDOWN))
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
