"""What a large sweep costs: planning, status, a run with nothing to do, and the report.

    python benchmarks/scale.py

The stored points are copies of one real point of `sim`, each under its own id and with figures
that vary, so that reading and rendering do their full work.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from infersweep.config.site import read_site
from infersweep.plan.expand import read_experiment
from support.project import QUICK, UNHURRIED, new_project

BARE_SNAKEFILE = """
rule all:
    input: [f"points/{{n}}.json" for n in range({count})]
rule point:
    output: "points/{{n}}.json"
    shell: "touch {{output}}"
"""


def timed(project, *argv, runs=3):
    """The median seconds, and the most megabytes."""
    seconds, peak = [], 0
    for _ in range(runs):
        began = time.perf_counter()
        process = project.start(*argv, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - began)
        assert status == 0, f"{argv} failed in {project.root}"
        peak = max(peak, usage.ru_maxrss / 1024)
    return statistics.median(seconds), peak


def write_sweep(project, count):
    sweep = {"load.concurrency": list(range(1, 21))}
    sweep["load.input_tokens"] = [8 * n for n in range(1, count // 200 + 1)]
    variants = {"a": {}, "b": {"server.args.max-num-seqs": 8}}
    return project.write(sweep=sweep, variants=variants, repeats=5)


def fill(project, file, model):
    [(name, content)] = model.files().items()
    folder, noise = project.root / "results/exp", random.Random(0)
    (folder / "points").mkdir(parents=True)
    for target in read_experiment(file, read_site(project.root)).targets:
        record = json.loads(content)
        record |= {"id": target.id, "variant": target.variant, "repeat": target.repeat}
        record["identity"] = target.identity
        record["settings"] = target.settings.model_dump(mode="json", include={*record["settings"]})
        streams = target.settings.load.concurrency
        record["metrics"]["output_tokens_per_s"] *= streams**0.5 * noise.gauss(1, 0.01)
        (folder / f"points/{target.name}.json").write_text(json.dumps(record, indent=1))
        shutil.copytree(model.root / "results/exp/runs" / name, folder / "runs" / target.name)


def costs(root, count, model):
    project = new_project(root / str(count))
    file = write_sweep(project, count)
    found = {"planning (`run --dry-run`)": timed(project, "infersweep", "run", "--dry-run")}
    fill(project, file, model)
    found["judging them, once"] = timed(project, "infersweep", "status", runs=1)
    found["the first report"] = timed(project, "infersweep", "report", runs=1)
    found["the report"] = timed(project, "infersweep", "report", runs=1)
    found["`status`"] = timed(project, "infersweep", "status")
    next((project.root / "results/exp/points").iterdir()).touch()
    found["`status` after a change"] = timed(project, "infersweep", "status", runs=1)
    found["a run with nothing to do"] = timed(project, "snakemake", "--profile", "local")
    (project.root / "bare/points").mkdir(parents=True)
    (project.root / "bare/Snakefile").write_text(BARE_SNAKEFILE.format(count=count))
    for number in range(count):
        (project.root / f"bare/points/{number}.json").touch()
    bare = ("snakemake", "-s", "bare/Snakefile", "-d", "bare", "--workflow-profile", "none", "-c1")
    found["bare Snakemake, as many targets"] = timed(project, *bare)
    return found


def measuring(root, count):
    project = new_project(root / f"run-{count}")
    load = QUICK["load"] | {"requests": 1, "output_tokens": 2}
    project.write(load=load, sweep={"load.seed": list(range(count))})
    return timed(project, "snakemake", "--profile", "local", runs=1)


def one_tiny_point(root, requests, runs=5):
    """Its CPU time over that of bare Snakemake with one trivial job. They take turns."""
    project = new_project(root / f"tiny-{requests}")
    project.write(load=QUICK["load"] | {"requests": requests})
    (project.root / "bare").mkdir()
    (project.root / "bare/Snakefile").write_text(BARE_SNAKEFILE.format(count=1))
    bare = ("snakemake", "-s", "bare/Snakefile", "-d", "bare", "--workflow-profile", "none", "-Fc1")

    def cpu_s(*argv):
        _, status, usage = os.wait4(project.start(*argv, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0, f"{argv} failed in {project.root}"
        return usage.ru_utime + usage.ru_stime

    ours = (cpu_s("infersweep", "run", "--results", f"results-{run}") for run in range(runs))
    return statistics.median(seconds / cpu_s(*bare) for seconds in ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=10_000, help="a multiple of 2,000")
    parser.add_argument("--keep", type=Path, help="leave the projects in this folder")
    options = parser.parse_args()
    large, small = options.points, options.points // 10
    with tempfile.TemporaryDirectory() as temporary:
        root = options.keep or Path(temporary)
        model = new_project(root / "model")
        # With the sweep's most streams, so that no copy is judged to have missed its load.
        load = QUICK["load"] | {"concurrency": 20, "requests": 80, "output_tokens": 32}
        model.write(UNHURRIED, load=load)
        model.run("infersweep", "run")
        few, many = costs(root, small, model), costs(root, large, model)
        label = f"measuring {small // 10:,} and {small:,} tiny points"
        few[label], many[label] = measuring(root, small // 10), measuring(root, small)
        tiny, charted = one_tiny_point(root, 4), one_tiny_point(root, 12)
        help_s, _ = timed(model, "infersweep", "--help", runs=9)
    print(f"| what | {small:,} points | {large:,} points | ratio | peak memory |")
    print("| --- " * 5 + "|")
    for what, (seconds, megabytes) in many.items():
        before = few[what][0]
        print(f"| {what} | {before:.1f} s | {seconds:.1f} s | {seconds / before:.1f} × | ", end="")
        print(f"{megabytes:.0f} MB |")
    ratio = many["a run with nothing to do"][0] / many["bare Snakemake, as many targets"][0]
    print(f"\nNothing to do: {ratio:.2f} × bare Snakemake. `infersweep --help`: {help_s:.2f} s.")
    print(f"One tiny point: {tiny:.2f} × the CPU time of bare Snakemake with one job.")
    print(f"With enough requests for charts: {charted:.2f} ×.")


if __name__ == "__main__":
    main()
