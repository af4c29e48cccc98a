"""Disturbs sweeps at random, and checks that no point is lost, repeated or wrongly trusted.

    python benchmarks/chaos.py --faults 200 --seed 1

It kills Snakemake, launches, servers and clients, suspends jobs, hangs servers, and lets Slurm's
jobs reach their time limit. The lanes run side by side. `slurm`, `ray` and `docker` start a private
cluster or daemon, as root.
"""

import argparse
import json
import math
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import psutil
import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.clusters import DockerDaemon, RayCluster, SlurmCluster, running
from support.project import QUICK, eventually, new_project, sim_in_docker

VICTIMS = {
    "snakemake": "bin/snakemake --profile",
    "launch": "-m infersweep.measure",
    "server": "-m infersweep.launch.simulator",
    "client": "builtin.worker",
}
# Each kill of Snakemake costs a restart, so it is drawn less often.
WEIGHTS = {"snakemake": 2, "launch": 3, "server": 3, "client": 3, "suspend": 4, "hang": 2}
SLURM_WEIGHTS = WEIGHTS | {"time limit": 4}
CLUSTERS = ("slurm", "ray")
PAUSE_S = (3, 6)
REQUESTS = 8
TIMES = ("started_at", "ended_at")
LOADS_ADDED = 3  # whenever few points are left
VARIANTS = {"a": {}, "b": {"server.build": "b"}}


class Lane:
    def __init__(self, name, root, service, seed, repeats):
        self.name, self.service, self.repeats = name, service, repeats
        self.random = random.Random(f"{seed}-{name}")
        self.project = new_project(root / name, service)
        self.project.variables["INFERSWEEP_LOCK_DIR"] = str(self.project.root)
        self.command = ("snakemake", "--profile", name if name in CLUSTERS else "local")
        self.faults, self.runs, self.seen = Counter(), 0, {}
        self.pauses = []  # each from and to, with the job that it hit
        self.limited = set()  # the Slurm jobs whose time limit was brought forward
        self.timed_out, self.loads, self.disturbed = set(), 0, 0

    def grow_sweep(self):
        self.loads += LOADS_ADDED
        server = {"engine": "sim"}
        if self.name == "docker":
            server = sim_in_docker(self.service)
            server["env"]["TEST_PROJECT"] = str(self.project.root)  # so that `find` sees it
        self.project.write(
            server=server | {"args": {"ttft-ms": 80}},
            load=QUICK["load"] | {"tokenizer": "words", "requests": REQUESTS},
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
            counts = json.loads(now[name])["requests"]
            rows = self.samples(name).num_rows
            assert counts["succeeded"] + counts["failed"] == rows, f"{name} is not whole"
        self.seen = now

    def samples(self, name):
        return pq.read_table(self.project.root / f"results/exp/runs/{name}/samples.parquet")

    def check_trust(self):
        """Returns how many stored points were disturbed. None of them may count as valid."""
        points = self.project.status()["experiments"][0]["points"]
        disturbed = [point for point in points if self.was_disturbed(point["name"])]
        for point in disturbed:
            assert point["status"] == "invalid", f"{point['name']} was disturbed, and is trusted"
        return len(disturbed)

    def was_disturbed(self, name):
        record, samples = json.loads(self.seen[name]), self.samples(name).to_pydict()
        if record["requests"]["succeeded"] != REQUESTS:
            return True
        origin = record["provenance"]
        began, ended = (datetime.fromisoformat(origin[k]).timestamp() for k in TIMES)
        span_s = max(samples["last_token_s"]) - min(samples["sent_s"])
        return any(
            began < start and end < ended and span_s > end - start and job in (None, origin["job"])
            for start, end, job in self.pauses
        )

    def check_nothing_is_left(self):
        eventually(lambda: not self.processes(), 120)
        if self.name == "docker":
            eventually(lambda: not self.service.containers(), 60)

    def processes(self, word=""):
        """Ray's jobs inherit no variable of ours, but they run in the project's folder."""
        found = set(self.project.processes(word))
        for process in psutil.process_iter() if self.name == "ray" else ():
            with suppress(psutil.Error):
                if process.cwd() == str(self.project.root) and word in " ".join(process.cmdline()):
                    found.add(process)
        return sorted(found, key=lambda process: process.pid)

    def find(self, victim):
        found = self.processes(VICTIMS[victim])
        # Guardians and `srun` carry their child's arguments; the victim is the program itself.
        with suppress(psutil.Error):
            return [p for p in found if " ".join(p.cmdline()[1:4]).count(VICTIMS[victim])]
        return []

    def disturb(self, driver):
        weights = SLURM_WEIGHTS if self.name == "slurm" else WEIGHTS
        fault = self.random.choices(list(weights), list(weights.values()))[0]
        victim = fault if fault in VICTIMS else "client"  # the others are to hit a measurement
        while driver.poll() is None and not self.find(victim):
            time.sleep(0.25)
        time.sleep(self.random.uniform(0, 6 if victim == "snakemake" else 1.5))
        with suppress(psutil.Error, IndexError):
            if fault == "time limit":
                return self.bring_limits_forward()
            if fault == "suspend":
                self.suspend(self.random.choice(self.find("launch")))
            elif fault == "hang":  # for good: the run has to notice, and to end it
                awake = [p for p in self.find("server") if p.status() != psutil.STATUS_STOPPED]
                self.random.choice(awake).suspend()
            else:
                number = self.random.choice([signal.SIGTERM, signal.SIGKILL])
                self.random.choice(self.find(victim)).send_signal(number)
            self.faults[fault] += 1
            if fault == "snakemake":
                driver.wait()
        return None

    def suspend(self, launch):
        variables, pause_s = launch.environ(), self.random.uniform(*PAUSE_S)
        job = variables.get("SLURM_JOB_ID") or variables.get("INFERSWEEP_RAY_JOB")
        family = [launch, *launch.children(recursive=True)]
        family = [process for process in family if process.status() != psutil.STATUS_STOPPED]

        def set_all(verb):
            if self.name == "slurm":
                return self.scontrol(verb, job)
            for process in family:
                with suppress(psutil.Error):
                    getattr(process, verb)()
            return True

        if not set_all("suspend"):
            raise psutil.NoSuchProcess(launch.pid)
        # Slurm first asks with SIGTSTP, and stops a job for certain 2 s later.
        time.sleep(2 * (self.name == "slurm"))
        start = time.time()
        time.sleep(pause_s)
        self.pauses.append((start, time.time(), job))
        set_all("resume")

    def scontrol(self, *words):
        argv = self.service.command(["scontrol", *words])
        return not subprocess.run(argv, env=self.service.env, capture_output=True).returncode

    def jobs(self, state):
        return set(self.service.run("squeue", "-h", f"--states={state}", "-o", "%i").split())

    def bring_limits_forward(self):
        """Slurm looks every 30 s, so only a job that it really ends counts as a fault."""
        for job in sorted(self.jobs("RUNNING") - self.limited)[:2]:
            if self.scontrol("update", f"JobId={job}", "EndTime=now+1"):
                self.limited.add(job)

    def count(self):
        if self.limited:
            self.timed_out |= self.jobs("TIMEOUT")
            self.faults["time limit"] = len(self.timed_out)
        return self.faults.total()

    def run(self, faults, deadline):
        def goes_on():
            return self.count() < faults and time.monotonic() < deadline

        self.grow_sweep()
        while goes_on():
            self.runs += 1
            with (self.project.root / f"run-{self.runs}.log").open("w") as log:
                driver = self.project.start(*self.command, stdout=log)
            while driver.poll() is None and goes_on():
                self.disturb(driver)
                self.check_points()
            assert driver.wait() != 2, f"run {self.runs} was refused"
            if self.name not in CLUSTERS:  # a cluster's jobs rightly outlive the driver
                self.check_nothing_is_left()
            self.check_points()
            print(f"{self.name}: run {self.runs}, {dict(self.faults)}", file=sys.stderr)
            if self.total - len(self.seen) < self.repeats * LOADS_ADDED and goes_on():
                self.grow_sweep()
        self.project.run(*self.command)
        self.check_nothing_is_left()
        self.check_points()
        assert len(self.seen) == self.total, "the same command did not finish the sweep"
        for path in (self.project.root / "results/exp").rglob("*.json"):
            json.loads(path.read_text())
        assert not list(self.project.root.glob("results/exp/**/*.partial")), "a half-written file"
        self.count()
        self.disturbed = self.check_trust()

    @property
    def total(self):
        return self.loads * self.repeats * len(VARIANTS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", "--kills", type=int, default=200, help="in all")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop disturbing then")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lanes", default="local,slurm,ray,docker")
    parser.add_argument("--repeats", type=int, default=8, help="each is a block")
    options = parser.parse_args()
    names = options.lanes.split(",")
    root = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Projects and logs are in {root}", file=sys.stderr)
    services = {"slurm": SlurmCluster, "ray": RayCluster, "docker": DockerDaemon}
    with ExitStack() as stack:
        lanes = []
        for name in names:
            service = stack.enter_context(running(services[name])) if name in services else None
            lanes.append(Lane(name, root, service, options.seed, options.repeats))
        each, deadline = -(-options.faults // len(lanes)), time.monotonic() + options.minutes * 60
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda lane: lane.run(each, deadline), lanes))
    columns = ["lane", "runs", "points", "disturbed, and not trusted", *SLURM_WEIGHTS]
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    for lane in lanes:
        row = [lane.name, lane.runs + 1, lane.total, lane.disturbed]
        print(f"| {' | '.join(map(str, [*row, *(lane.faults[f] for f in SLURM_WEIGHTS)]))} |")
    print(f"\n{sum(lane.faults.total() for lane in lanes)} faults. All checks held.")


if __name__ == "__main__":
    main()
