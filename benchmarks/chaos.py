"""Kills Snakemake, launches, servers and clients at random, and checks that nothing is lost.

    python benchmarks/chaos.py --kills 200 --seed 1

The lanes run side by side. `slurm` and `docker` start a private cluster or daemon, as root.
"""

import argparse
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.clusters import DockerDaemon, SlurmCluster, running
from support.project import QUICK, eventually, new_project, sim_in_docker

VICTIMS = {
    "snakemake": "bin/snakemake --profile",
    "launch": "-m infersweep.measure",
    "server": "-m infersweep.launch.simulator",
    "client": "builtin.worker",
}
# Each kill of Snakemake costs a restart, so it is drawn less often.
WEIGHTS = {"snakemake": 2, "launch": 3, "server": 3, "client": 3}
LOADS_ADDED = 3  # whenever few points are left
VARIANTS = {"a": {}, "b": {"server.build": "b"}}


class Lane:
    def __init__(self, name, root, service, seed, repeats):
        self.name, self.service, self.repeats = name, service, repeats
        self.random = random.Random(f"{seed}-{name}")
        self.project = new_project(root / name, service)
        self.project.variables["INFERSWEEP_LOCK_DIR"] = str(self.project.root)
        self.command = ("snakemake", "--profile", "slurm" if name == "slurm" else "local")
        self.kills, self.runs, self.seen = Counter(), 0, {}
        self.loads = 0

    def grow_sweep(self):
        self.loads += LOADS_ADDED
        server = {"engine": "sim"}
        if self.name == "docker":
            server = sim_in_docker(self.service)
            server["env"]["TEST_PROJECT"] = str(self.project.root)  # so that `find` sees it
        self.project.write(
            server=server | {"args": {"ttft-ms": 80}},
            load=QUICK["load"] | {"tokenizer": "words"},
            variants=VARIANTS,
            repeats=self.repeats,
            sweep={"load.seed": list(range(self.loads))},
            control={"max_failures": 0},
        )

    def check_points(self):
        now = self.project.files()
        for name, content in self.seen.items():
            assert now.get(name) == content, f"{name} was lost or measured twice"
        for name in now.keys() - self.seen.keys():
            succeeded = json.loads(now[name])["requests"]["succeeded"]
            samples = pq.read_table(self.project.root / f"results/exp/runs/{name}/samples.parquet")
            assert succeeded == samples.num_rows == 4, f"{name} is not whole"
        self.seen = now

    def check_nothing_is_left(self):
        eventually(lambda: not self.project.processes(), 120)
        if self.name == "docker":
            eventually(lambda: not self.service.containers(), 60)

    def find(self, victim):
        found = self.project.processes(VICTIMS[victim])
        # Guardians and `srun` carry their child's arguments; the victim is the program itself.
        with suppress(psutil.Error):
            return [p for p in found if " ".join(p.cmdline()[1:4]).count(VICTIMS[victim])]
        return []

    def kill_one(self, driver):
        victim = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        number = self.random.choice([signal.SIGTERM, signal.SIGKILL])
        while driver.poll() is None and not self.find(victim):
            time.sleep(0.25)
        time.sleep(self.random.uniform(0, 6 if victim == "snakemake" else 1.5))
        with suppress(psutil.Error, IndexError):
            self.random.choice(self.find(victim)).send_signal(number)
            self.kills[victim, number.name] += 1
            if victim == "snakemake":
                driver.wait()

    def run(self, kills):
        self.grow_sweep()
        while self.kills.total() < kills:
            self.runs += 1
            with (self.project.root / f"run-{self.runs}.log").open("w") as log:
                driver = self.project.start(*self.command, stdout=log)
            while driver.poll() is None and self.kills.total() < kills:
                self.kill_one(driver)
                self.check_points()
            assert driver.wait() != 2, f"run {self.runs} was refused"
            if self.name != "slurm":  # a cluster's jobs rightly outlive the driver
                self.check_nothing_is_left()
            self.check_points()
            is_nearly_done = self.total - len(self.seen) < self.repeats * LOADS_ADDED
            if is_nearly_done and self.kills.total() < kills:
                self.grow_sweep()
        self.project.run(*self.command)
        self.check_nothing_is_left()
        self.check_points()
        assert len(self.seen) == self.total, "the same command did not finish the sweep"
        for path in (self.project.root / "results/exp").rglob("*.json"):
            json.loads(path.read_text())
        assert not list(self.project.root.glob("results/exp/**/*.partial")), "a half-written file"

    @property
    def total(self):
        return self.loads * self.repeats * len(VARIANTS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200, help="in all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lanes", default="local,slurm,docker")
    parser.add_argument("--repeats", type=int, default=8, help="each is a block")
    options = parser.parse_args()
    names = options.lanes.split(",")
    root = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Projects and logs are in {root}", file=sys.stderr)
    services = {"slurm": SlurmCluster, "docker": DockerDaemon}
    with ExitStack() as stack:
        lanes = []
        for name in names:
            service = stack.enter_context(running(services[name])) if name in services else None
            lanes.append(Lane(name, root, service, options.seed, options.repeats))
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda lane: lane.run(-(-options.kills // len(lanes))), lanes))
    print(f"| lane | runs | points, each measured once | {' | '.join(VICTIMS)} |")
    print("| --- " * (3 + len(VICTIMS)) + "|")
    for lane in lanes:
        counts = (f"{lane.kills[v, 'SIGTERM']} + {lane.kills[v, 'SIGKILL']}" for v in VICTIMS)
        print(f"| {lane.name} | {lane.runs + 1} | {lane.total} | {' | '.join(counts)} |")
    print(f"\n{sum(lane.kills.total() for lane in lanes)} kills, as TERM + KILL. All checks held.")


if __name__ == "__main__":
    main()
