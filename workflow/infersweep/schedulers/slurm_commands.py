"""Asks Slurm from a login node, whatever defaults the user has given its commands."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from infersweep.config.cluster import slurm_minutes
from infersweep.errors import UsageError
from infersweep.schedulers.srun import FINDS_SLURM

ENDED = frozenset(
    (
        *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE"),
        *("NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    )
)
# They filter or reshape what is printed, or what is cancelled.
_USERS_DEFAULTS = ("SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SLURM_TIME_FORMAT", "SBATCH_WAIT")
_GPUS = re.compile(r"\bgpu(?::([^:(,]+))?:(\d+)")


@dataclass
class Partition:
    is_default: bool
    default_minutes: int | None  # what a job gets that names no time; None is no limit
    nodes: set[str] = field(default_factory=set)
    gpu_types: set[str] = field(default_factory=set)
    cpus_per_gpu: set[float] = field(default_factory=set)


def without_users_defaults(environment: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in environment.items() if not k.startswith(_USERS_DEFAULTS)}


def describes_a_job(variable: str) -> bool:
    return variable.startswith(("SLURM_", "SRUN_")) and variable not in FINDS_SLURM


def leave_enclosing_job() -> None:
    """If the driver itself runs in a job, its jobs must not take that one's size for theirs."""
    if "SLURM_JOB_ID" in os.environ:
        for name in list(filter(describes_a_job, os.environ)):
            del os.environ[name]
        for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"):
            os.environ.pop(name, None)


def call(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv,
            env=without_users_defaults(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"Slurm can't be asked with {argv[0]}: {error}") from None


def ask(*argv: str) -> str:
    if (done := call(*argv)).returncode:
        raise UsageError(f"Slurm can't be asked with {argv[0]}: {done.stderr.strip()}")
    return done.stdout


def queue(user_id: int, *fields: str, ended_too: bool = False) -> list[list[str]]:
    """A row for each of the user's jobs, in hidden partitions too. The last field may hold `|`."""
    options = ["--all", "--noheader", f"--user={user_id}", *["--states=all"] * ended_too]
    lines = ask("squeue", *options, f"--format={'|'.join(fields)}").splitlines()
    rows = [[text.strip() for text in line.split("|", len(fields) - 1)] for line in lines]
    return [row for row in rows if len(row) == len(fields)]


def job_states() -> dict[str, str]:
    return {row[0]: row[1] for row in queue(os.getuid(), "%i", "%T", ended_too=True)}


def partitions() -> dict[str, Partition]:
    return _partitions(os.environ.get("SLURM_CONF"), os.environ.get("PATH"))


@cache
def _partitions(*_: str | None) -> dict[str, Partition]:
    """Each block's request needs them, so Slurm is asked once."""
    found: dict[str, Partition] = {}
    listed = ask("sinfo", "--all", "--noheader", "--Node", "--format=%P|%N|%c|%L|%l|%G")
    for line in listed.splitlines():
        name, node, cpus, default_time, most_time, gres = [*line.strip().split("|"), *[""] * 5][:6]
        minutes = _minutes(default_time) or _minutes(most_time)
        partition = found.setdefault(name.rstrip("*"), Partition(name.endswith("*"), minutes))
        partition.nodes.add(node)
        gpus = _GPUS.findall(gres)
        partition.gpu_types.update(kind for kind, _ in gpus if kind)
        if cpus.isdigit() and (count := sum(int(count) for _, count in gpus)):
            partition.cpus_per_gpu.add(int(cpus) / count)
    return found


def _minutes(time: str) -> int | None:
    try:
        return slurm_minutes(time)
    except ValueError:  # "infinite" or "n/a"
        return None
