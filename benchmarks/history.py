"""Replays real nightly runs through the detector of `history`, and times a year of nights.

    python benchmarks/history.py NIGHTLY.csv             the replay, beside Otava and the 5% rule
    python benchmarks/history.py NIGHTLY.csv --changes   the changes in the series as they are
    python benchmarks/history.py --year                  `history` on 365 nights of 30 scenarios

NIGHTLY.csv has the columns model, time, input_tokens, output_tokens, concurrency and
output_tokens_per_s. A run's noise is its log throughput less the median of the four runs on either
side. A trial draws 23 runs of one deployment in random order, and slows the last 3.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from infersweep.analysis.steps import Detector, find_steps
from infersweep.config.judging import Compare

ROOT = Path(__file__).parents[1]
BEFORE, SLOWED = 20, 3
THRESHOLD = Compare().threshold
# A step in one scenario goes into one that all 3 runs have or, under `any`, into any.
CASES = {
    "no step": (0, "all"),
    "2% in all": (0.02, "all"),
    "5% in all": (0.05, "all"),
    "10% in one": (0.1, "one"),
    "20% in one": (0.2, "one"),
    "10% in any": (0.1, "any"),
    "20% in any": (0.2, "any"),
}
OTAVA = """
import json, sys
from otava.analysis import compute_change_points, fill_missing

def alarms(series):
    fill_missing(series)
    found = compute_change_points(series)[0]
    return any(c.index >= len(series) - 3 and c.stats.mean_2 < c.stats.mean_1 for c in found)

print(json.dumps([alarms(series) for series in json.load(sys.stdin)]))
"""


def deployments(file):
    """By name, a table of log throughputs: runs by scenarios."""
    scenario = ["input_tokens", "output_tokens", "concurrency"]
    return {
        name: np.log(rows.pivot_table("output_tokens_per_s", "time", scenario))
        for name, rows in pd.read_csv(file).groupby("model")
    }


def noise_of(table):
    logs = table[table.notna().sum(axis=1) >= table.shape[1] / 2].to_numpy()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        around = [
            np.nanmedian(np.r_[logs[max(at - 4, 0) : at], logs[at + 1 : at + 5]], axis=0)
            for at in range(len(logs))
        ]
    return logs - around


def trial(noise, rng):
    """One table for each case. They share their first runs."""
    runs = noise[rng.permutation(len(noise))[: BEFORE + SLOWED]]
    counts = (~np.isnan(runs[BEFORE:])).sum(axis=0)
    where = {
        "all": slice(None),
        "one": rng.choice(np.flatnonzero(counts == counts.max())),
        "any": rng.integers(len(counts)),
    }
    tables = [runs.copy() for _ in CASES]
    for table, (size, scenarios) in zip(tables, CASES.values(), strict=True):
        table[BEFORE:, where[scenarios]] += np.log1p(-size)
    return tables


def ours(tables):
    shared = Detector(tables[0].shape[1], THRESHOLD)
    for run in tables[0][:BEFORE]:
        shared.add(run)
    for table in tables:
        detector = copy.deepcopy(shared)
        for run in table[BEFORE:]:
            detector.add(run)
        # An alarm is about the last 3 if it begins there, or if they are the 3 that confirm it.
        worse = [step for step in detector.steps if step.sign < 0]
        is_about = any(step.first >= BEFORE or step.confirmed == len(table) - 1 for step in worse)
        # A poor night just before the step can begin it, and then it is confirmed a run sooner.
        yield is_about, any(step.confirmed >= BEFORE for step in worse)


def below_the_run_before(table):
    """For each run but the first, whether a scenario is 5% below its last value."""
    return (np.diff(pd.DataFrame(table).ffill(), axis=0) < np.log(0.95)).any(axis=1)


def otava(trials, python):
    """With its default options, on each scenario by itself."""
    series = {}  # most are the same in several cases

    def numbers_of(table):
        columns = (column for column in np.exp(table).T if not np.isnan(column).all())
        values = (tuple(None if np.isnan(x) else x for x in column) for column in columns)
        return [series.setdefault(each, len(series)) for each in values]

    asked = [[numbers_of(table) for table in tables] for tables in trials]
    ran = subprocess.run(
        [python, "-W", "ignore", "-c", OTAVA],
        input=json.dumps(list(series)),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    alarms = np.array(json.loads(ran.stdout))
    return [[alarms[numbers].any() for numbers in tables] for tables in asked]


def quiet_nights(noise, rng):
    """The alarms of both methods in 100 nights without a step, after 20 that set the baseline."""
    rounds = [rng.permutation(len(noise)) for _ in range(1 + (BEFORE + 100) // len(noise))]
    table = noise[np.concatenate(rounds)[: BEFORE + 100]]
    detector, alarms = Detector(table.shape[1], THRESHOLD), 0
    for night, run in enumerate(table):  # as the gate would, since a step may be withdrawn later
        detector.add(run)
        alarms += night >= BEFORE and any(
            step.sign < 0 and step.confirmed == night for step in detector.steps
        )
    return alarms, below_the_run_before(table)[-100:].sum()


def replay(tables, options):
    rng, names = np.random.default_rng(options.seed), sorted(tables)
    groups = {"limits set on": names[::2], "held out": names[1::2], "all": names}
    names = groups["limits set on"] if options.tuning else names
    rows, quiet, few = {}, {}, []
    for name in names:
        noise = noise_of(tables[name])
        trials = [trial(noise, rng) for _ in range(options.trials)]
        rows[name], rows[name, "raised"] = np.mean([list(ours(each)) for each in trials], axis=0).T
        rows[name, "rule"] = np.mean(
            [[below_the_run_before(t)[-SLOWED:].any() for t in each] for each in trials], axis=0
        )
        quiet[name] = np.mean([quiet_nights(noise, rng) for _ in range(options.quiet)], axis=0)
        few += trials[: options.otava_trials]
    shown = {f"infersweep, {name}": rows[name] for name in names}
    for title, group in groups.items():
        if set(group) <= set(names):
            shown[f"infersweep, {title}"] = np.mean([rows[name] for name in group], axis=0)
            raised = np.mean([rows[name, "raised"] for name in group], axis=0)
            shown[f"  however it is dated, {title}"] = raised
            alarms = np.mean([quiet[name] for name in group], axis=0)
            print(
                f"{title}: {', '.join(group)}\n  false alarms in 100 quiet nights: "
                f"{alarms[0]:.2f}, against {alarms[1]:.0f} by the 5% rule"
            )
    shown["5% below the run before, all"] = np.mean([rows[n, "rule"] for n in names], axis=0)
    if not options.otava.exists():
        print(f"Apache Otava is not in {options.otava}; `make test-envs ENVS=otava` builds it.")
    elif few:
        found = otava(few, options.otava / "bin/python")
        shown[f"Apache Otava, all ({len(few)} trials)"] = np.mean(found, axis=0)
    print(f"\nTrials with an alarm, of {options.trials} for each deployment:")
    print(pd.DataFrame(shown, list(CASES)).T.to_string(float_format="{:.1%}".format))


def changes(tables):
    for name, table in tables.items():
        print(name)
        for step in find_steps(table.to_numpy(), THRESHOLD):
            size = np.expm1(np.mean(list(step.shifts.values())))
            print(
                f"  run {step.first} ({table.index[step.first]}): {size:+.1%} in "
                f"{len(step.shifts)} of {table.shape[1]}, confirmed by run {step.confirmed}"
            )


def year():
    sys.path.insert(0, str(ROOT / "tests"))
    from support.experiments import experiment
    from support.nights import store_night

    sweep = {"load.input_tokens": [128, 512, 1024, 4096, 8192]}
    sweep["load.concurrency"] = [1, 4, 16, 32, 64, 128]
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for night in range(365):
            written = {"server": {"engine": "sim", "build": f"n{night}"}, "sweep": sweep}
            level = 1000 * (0.95 if night >= 200 else 1)
            store_night(
                folder / "results",
                experiment(written, folder, "nightly"),
                night,
                lambda _, level=level: level * rng.lognormal(0, 0.01),
            )
        (folder / "nightly.yaml").write_text(json.dumps(written))
        argv = [sys.executable, "-m", "infersweep", "history", "nightly.yaml", "--json"]
        env = os.environ | {"INFERSWEEP_CACHE": str(folder / "cache")}
        for title in ("the first time", "with its judgements cached"):
            began = time.perf_counter()
            ran = subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.PIPE, check=True)
            took = time.perf_counter() - began
            found = [(each["first"], each["ratio"]) for each in json.loads(ran.stdout)["changes"]]
            print(f"10,950 points, {title}: {took:.1f} s; planted n200 at 0.95, found {found}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("nightly", nargs="?", type=Path)
    parser.add_argument("--trials", type=int, default=300, help="for each deployment")
    parser.add_argument("--otava-trials", type=int, default=10, help="of those, for Otava too")
    parser.add_argument("--quiet", type=int, default=8, help="series of 100 quiet nights")
    parser.add_argument("--otava", type=Path, default=ROOT / ".envs/otava", help="its environment")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tuning", action="store_true", help="leave out the held-out deployments")
    parser.add_argument("--changes", action="store_true")
    parser.add_argument("--year", action="store_true")
    options = parser.parse_args()
    if options.nightly and not options.year:
        tables = deployments(options.nightly)
        changes(tables) if options.changes else replay(tables, options)
    if options.year or not options.nightly:
        year()


if __name__ == "__main__":
    main()
