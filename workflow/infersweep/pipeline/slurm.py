"""What a block asks of Slurm, and which of a run's jobs Slurm still has."""

import re
import shlex
import shutil
import subprocess
from typing import Any

from infersweep.config.cluster import slurm_minutes
from infersweep.errors import SettingError, UsageError
from infersweep.measure.blocks import Block
from infersweep.pipeline.jobs import ClusterJob

# Snakemake's Slurm plugin sets these itself, and refuses them among extra flags.
_MANAGED = {
    "partition|p": "use slurm.partition",
    "account|A": "use slurm.account",
    "qos": "use slurm.qos",
    "time|t": "use slurm.time",
    "constraint|C": "use slurm.constraint",
    "mem|mem-per-cpu": "use slurm.mem_mb",
    "cpus-per-task|cpus-per-gpu|c": "use slurm.cpus_per_task",
    "nodes|N|ntasks|n|ntasks-per-node|ntasks-per-gpu|gres|gpus": (
        "it follows from the server's parallel sizes and cluster.gpus_per_node"
    ),
    "job-name|J|output|o|error|e|export|comment|parsable|workdir|chdir|D|clusters": "remove it",
}
_FLAG_OF_RESOURCE = {
    "slurm_partition": "partition",
    "slurm_account": "account",
    "runtime": "time",
    "mem_mb": "mem",
    "cpus_per_task": "cpus-per-task",
}
RESOURCES = (*_FLAG_OF_RESOURCE, "qos", "constraint", "nodes", "gres", "tasks", "slurm_extra")
# Snakemake's plugin writes a job's wildcards, our run and block, into its comment.
_COMMENT = re.compile(r"rule_measure_wildcards_(?P<run>[\w-]+)_(?P<block>\d+)")


def resources(block: Block) -> dict[str, Any]:
    """A block's needs as the resources of Snakemake's Slurm plugin."""
    slurm, needs = block.settings.slurm, block.needs
    extra = ["--ntasks-per-node=1", *["--exclusive"] * slurm.exclusive]
    extra += [f"--segment={needs.nodes}"] * slurm.segment
    gpus = needs.gpus_per_node if slurm.gres else 0
    return {
        "slurm_partition": slurm.partition,
        "slurm_account": slurm.account,
        "qos": slurm.qos,
        "constraint": slurm.constraint,
        "runtime": slurm_minutes(slurm.time) if slurm.time else None,
        "nodes": needs.nodes,
        "gres": f"gpu:{gpus}" if gpus else None,
        # The plugin asks for one task in all, unless the job has GPUs.
        "tasks": None if gpus else needs.nodes,
        "cpus_per_task": slurm.cpus_per_task,
        "mem_mb": slurm.mem_mb,
        "slurm_extra": shlex.join([*extra, *_extra_args(block)]),
    }


def sbatch_flags(block: Block) -> list[str]:
    asked = resources(block)
    extra = shlex.split(asked.pop("slurm_extra"))
    del asked["tasks"]
    flags = [
        f"--{_FLAG_OF_RESOURCE.get(key, key)}={v}" for key, v in asked.items() if v is not None
    ]
    return flags + extra


def _extra_args(block: Block) -> tuple[str, ...]:
    for argument in block.settings.slurm.extra_args:
        name = re.split(r"[=\s]", argument.lstrip("-"))[0]
        for names, advice in _MANAGED.items():
            if argument.startswith("-") and name in names.split("|"):
                raise SettingError("slurm.extra_args", f"infersweep sets {argument}; {advice}")
    return block.settings.slurm.extra_args


def lacks(blocks: list[Block]) -> list[str]:
    if missing := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
        return [f"{missing[0]} is not on PATH; run this on a login node of the Slurm cluster"]
    try:
        listed = _ask("sinfo", "--noheader", "--Node", "--format=%P|%N").split()
    except UsageError as error:
        return [str(error)]
    nodes: dict[str | None, set[str]] = {}
    for starred, node in (line.split("|") for line in listed):
        for name in (starred.rstrip("*"), *[None] * starred.endswith("*")):
            nodes.setdefault(name, set()).add(node)
    found = []
    for block in blocks:
        asked = block.settings.slurm.partition
        for partition in asked.split(",") if asked else [None]:
            if partition not in nodes:
                known = ", ".join(filter(None, nodes))
                which = f"partition {partition}" if partition else "default partition"
                found.append(f"Slurm has no {which}; set slurm.partition to one of {known}")
            elif block.needs.nodes > len(nodes[partition]):
                found.append(
                    f"a server needs {block.needs.nodes} nodes, but the partition has "
                    f"{len(nodes[partition])}; choose another, or a smaller server"
                )
    return found


def active_jobs(run: str, user_id: int) -> list[ClusterJob]:
    """Asked of Slurm itself, so a job counts even if the driver died while submitting it."""
    jobs = []
    for line in _ask("squeue", f"--user={user_id}", "--noheader", "--format=%i|%T|%k").splitlines():
        job, state, comment = [*line.split("|", 2), "", ""][:3]
        if (ours := _COMMENT.fullmatch(comment.strip())) and ours["run"] == run:
            queued = state in ("PENDING", "CONFIGURING", "REQUEUED")
            jobs.append(ClusterJob("slurm", job, f"{run}-{ours['block']}", queued))
    return jobs


def cancel(jobs: list[ClusterJob]) -> None:
    _ask("scancel", *(job.id for job in jobs))


def _ask(*argv: str) -> str:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=120, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"Slurm can't be asked with {argv[0]}: {error}") from None
    if done.returncode:
        raise UsageError(f"Slurm can't be asked with {argv[0]}: {done.stderr.strip()}")
    return done.stdout
