"""The site's machines and schedulers. None of this counts in an id: `hardware` does."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import AfterValidator

from infersweep.config.base import Count, Settings, setting

_SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


def slurm_minutes(time: str) -> int:
    """A time as `sbatch --time` reads it, rounded up to minutes."""
    return -(-slurm_seconds(time) // 60)


def slurm_seconds(time: str) -> int:
    if not (found := _SLURM_TIME.fullmatch(time)):
        raise ValueError("expected minutes, HH:MM:SS or D-HH:MM:SS")
    days, *parts = found.groups()
    numbers = [int(part) for part in parts if part is not None]
    if days is None and len(numbers) < 3:
        numbers.insert(0, 0)
    hours, minutes, seconds = [*numbers, 0, 0][:3]
    return ((int(days or 0) * 24 + hours) * 60 + minutes) * 60 + seconds


def _checked_time(time: str) -> str:
    slurm_minutes(time)
    return time


class Cluster(Settings):
    gpus_per_node: Count | None = setting(None, "Needed for a server that spans nodes.")
    subnet: IPv4Network | None = setting(None, "The network that nodes reach each other on.")


class Slurm(Settings):
    partition: str | None = setting(None, "`--partition`.")
    account: str | None = setting(None, "`--account`.")
    qos: str | None = setting(None, "`--qos`.")
    constraint: str | None = setting(None, "`--constraint`.")
    time: Annotated[str, AfterValidator(_checked_time)] | None = setting(
        None, "The time limit of one block, as `sbatch --time` takes it."
    )
    exclusive: bool = setting(True, "Share the nodes with no other job.")
    gres: bool = setting(True, "Ask for GPUs with `--gres`; false where Slurm doesn't count them.")
    gpu_type: str | None = setting(None, "The type in `--gres=gpu:TYPE:N`, such as `h100`.")
    cpus_per_task: Count | None = setting(
        None, "CPUs per node, for a job that shares its nodes; by default its GPUs' share."
    )
    mem_mb: Count | Literal["all"] | None = setting(
        None, "Memory per node, or `all`; by default the partition's."
    )
    max_jobs: Count | None = setting(None, "The most jobs that a run has queued or running.")
    segment: bool = setting(False, "Pass `--segment` with the number of nodes.")
    extra_args: tuple[str, ...] = setting((), "More flags for `sbatch`.")
    setup: tuple[str, ...] = setting((), "Shell lines that each job runs first: `module load x`.")


class Ray(Settings):
    address: str | None = setting(
        None, "The job API; by default `RAY_API_SERVER_ADDRESS`, else `http://127.0.0.1:8265`."
    )
    autoscale: bool | None = setting(
        None, "Wait for nodes that aren't up yet; by default, if Ray has an autoscaler."
    )
