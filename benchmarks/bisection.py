"""How often `bisect` names the right build, and in how many launches. The launches are drawn.

python benchmarks/bisection.py
"""

import argparse
import math
import random
from collections import Counter
from statistics import fmean

from infersweep.analysis.bisection import Bisection
from infersweep.config.judging import Compare

BUILDS = 64
# The slowdown, the noise of a launch, the share of launches that are 20% slow, of builds that fail.
CASES = {
    "5% slowdown, 1% noise": (0.05, 0.01, 0, 0),
    "and one launch in 20 is bad": (0.05, 0.01, 0.05, 0),
    "and one build in 10 doesn't start": (0.05, 0.01, 0, 0.1),
    "5% slowdown, 2% noise": (0.05, 0.02, 0, 0),
    "no slowdown, 1% noise": (0, 0.01, 0, 0),
}


def trial(seed, slowdown, noise, bad_launches, broken_builds):
    rng = random.Random(seed)
    first = rng.randrange(1, BUILDS)
    broken = {place for place in range(BUILDS) if rng.random() < broken_builds}

    def launch(place, _):
        speed = (1 - slowdown * (place >= first)) * (0.8 if rng.random() < bad_launches else 1)
        return {} if place in broken else {"all": math.log(speed) + rng.gauss(0, noise)}

    search = Bisection(BUILDS, launch, Compare().threshold, most_repeats=10)
    verdict = search.run()
    truth = ("found", first) if slowdown else ("same", BUILDS - 1)
    is_right = (verdict.outcome, verdict.bad) == truth
    outcome = "can't tell" if verdict.outcome == "unclear" else "right" if is_right else "wrong"
    return outcome, sum(map(len, search.launches))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    for title, case in CASES.items():
        outcomes, launches = zip(*(trial(seed, *case) for seed in range(trials)), strict=True)
        counts = Counter(outcomes)
        shares = (f"{key} {counts[key] / trials:.1%}" for key in ("right", "can't tell", "wrong"))
        cost = f"{fmean(launches):.1f} launches on average, {max(launches)} at most"
        print(f"{title}: {', '.join(shares)}; {cost}")


if __name__ == "__main__":
    main()
