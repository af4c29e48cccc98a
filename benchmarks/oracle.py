"""Counts how often a figure, a capacity or a verdict is right, withheld or wrong.

    python benchmarks/oracle.py

The scenarios are those of tests/oracle/. It exits with 1 if any answer is wrong.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracle.traffic import check_traffic, check_traffic_capacities
from oracle.truth import check_capacities, check_figures, check_verdicts

WRONG = (
    "wrong figures",
    "capacities too high",
    "verdicts with the wrong sign",
    "wrong figures of classes",
    "capacities of mixes and sessions too high",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenarios", type=int, default=5000, help="%(default)s")
    parser.add_argument("--first-seed", type=int, default=0, help="%(default)s")
    parser.add_argument("--verbose", action="store_true", help="print each case that went wrong")
    options = parser.parse_args()
    counts = {}
    for check, share in (
        (check_figures, 1),
        (check_capacities, 0.1),
        (check_verdicts, 0.1),
        (check_traffic, 0.1),
        (check_traffic_capacities, 0.01),
    ):
        first = options.first_seed
        some, faults = check(range(first, first + int(options.scenarios * share)))
        counts |= some
        for fault in faults if options.verbose else ():
            print(*fault)
    print("| what | count |\n| --- | ---: |")
    for name in dict.fromkeys([*counts, *WRONG]):
        print(f"| {name} | {counts.get(name, 0):,} |")
    return any(counts.get(name) for name in WRONG)


if __name__ == "__main__":
    sys.exit(main())
