"""Slurm: what a block asks of it, the nodes that a job was given, and the jobs that it has."""

import inspect
import json
import os
import re
import shlex
import shutil
import socket
import sys
from collections.abc import Hashable, Iterator, Sequence
from ipaddress import IPv4Address
from typing import Any

from infersweep.config.cluster import Cluster, slurm_minutes, slurm_seconds
from infersweep.config.experiment import PointSettings
from infersweep.errors import MeasurementError, SettingError, UsageError
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Allocation, Node
from infersweep.schedulers import sbatch
from infersweep.schedulers.nodes import (
    LOOPBACK,
    Interfaces,
    ask_nodes,
    no_allocation,
    on_subnet,
    own_interfaces,
)
from infersweep.schedulers.scheduler import ClusterJob, JobRequest, Scheduler, least_seconds
from infersweep.schedulers.slurm_commands import Partition, ask, partitions, queue
from infersweep.schedulers.srun import once_on_each

# These follow from other settings.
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
_LEAST_CPUS = 2  # one for the server, and one for the client
_BINDING_PLUGIN = re.compile(r"^TaskPlugin\s*=.*(affinity|cgroup)", re.MULTILINE)


class SlurmScheduler(Scheduler):
    name = "slurm"
    runs_steps = True
    resource_names = (
        *_FLAG_OF_RESOURCE,
        "qos",
        "constraint",
        "nodes",
        "gres",
        "tasks",
        "slurm_extra",
    )

    def job_key(self, settings: PointSettings, needs: Needs) -> Hashable:
        return settings.slurm

    def setup(self, block: JobRequest) -> str:
        return "\n".join(block.settings.slurm.setup)

    def resources(self, block: JobRequest) -> dict[str, Any]:
        slurm, needs = block.settings.slurm, block.needs
        extra = ["--ntasks-per-node=1", *["--exclusive"] * slurm.exclusive]
        extra += [f"--segment={needs.nodes}"] * slurm.segment
        extra += ["--mem=0"] * (slurm.mem_mb == "all")
        gpus = needs.gpus_per_node if slurm.gres else 0
        # Slurm 24.11 gives an overlapping step only some of the job's GPUs, unless the job has a
        # CPU on each of their sockets.
        has_flags = any(flag.startswith("--gres-flags") for flag in slurm.extra_args)
        extra += ["--gres-flags=enforce-binding"] * (
            gpus > 1 and not (slurm.exclusive or has_flags)
        )
        return {
            "slurm_partition": slurm.partition,
            "slurm_account": slurm.account,
            "qos": slurm.qos,
            "constraint": slurm.constraint,
            "runtime": slurm_minutes(slurm.time) if slurm.time else None,
            "nodes": needs.nodes,
            "gres": ":".join(filter(None, ("gpu", slurm.gpu_type, str(gpus)))) if gpus else None,
            # The plugin asks for one task in all, unless the job has GPUs.
            "tasks": None if gpus else needs.nodes,
            "cpus_per_task": _cpus(block),
            "mem_mb": None if slurm.mem_mb == "all" else slurm.mem_mb,
            "slurm_extra": shlex.join([*extra, *_extra_args(block)]),
        }

    def submission(self, block: JobRequest) -> list[str]:
        if time := block.settings.slurm.time:
            _refuse_too_long(block, slurm_minutes(time), f"slurm.time is {time}")
        asked = self.resources(block)
        extra = shlex.split(asked.pop("slurm_extra"))
        del asked["tasks"]
        flags = [
            f"--{_FLAG_OF_RESOURCE.get(key, key)}={v}" for key, v in asked.items() if v is not None
        ]
        return ["sbatch", *flags, *extra]

    def unmet_needs(self, blocks: Sequence[JobRequest]) -> list[str]:
        if missing := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
            return [f"{missing[0]} is not on PATH; run this on a login node of the Slurm cluster"]
        try:
            known = partitions()
        except UsageError as error:
            return [str(error)]
        return [lack for block in blocks for lack in _lacks(block, known)]

    def refusals(self, blocks: Sequence[JobRequest]) -> list[str]:
        trials = dict.fromkeys(tuple(self.submission(block)) for block in blocks)
        return list(filter(None, map(sbatch.refusal_of, trials)))

    def gpus_held(self, block: JobRequest) -> int:
        """An exclusive job keeps others from all of its nodes' GPUs."""
        whole = block.settings.slurm.exclusive and block.settings.cluster.gpus_per_node
        return block.needs.nodes * (whole or block.needs.gpus_per_node)

    def seconds_left(self, allocation: Allocation) -> float | None:
        try:
            left = ask_nodes("squeue", "--all", "-h", "-j", str(allocation.job), "-o", "%L")
            return slurm_seconds(left.strip())
        except (MeasurementError, ValueError):  # it has no limit, or Slurm is busy
            return None

    def on_each_node(self, allocation: Allocation, argv: Sequence[str]) -> str:
        names = [node.name for node in allocation.nodes]
        return ask_nodes(*once_on_each(str(allocation.job), names), *argv)

    def allocation(self, cluster: Cluster, needs: Needs) -> Allocation:
        if not (job := os.environ.get("SLURM_JOB_ID")):
            raise no_allocation("This is not a Slurm job: SLURM_JOB_ID is not set.")
        listed = os.environ.get("SLURM_JOB_NODELIST") or ask_nodes(
            "squeue", "--all", "-h", "-j", job, "-o", "%N"
        )
        names = ask_nodes("scontrol", "show", "hostnames", listed.strip()).split()
        if len(names) < needs.nodes:
            raise no_allocation(
                f"The server spans {needs.nodes} nodes, but job {job} has {len(names)}."
            )
        own = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
        names.sort(key=lambda name: name != own)
        if names[0] != own:
            raise no_allocation(
                f"This machine, {own}, is not among the nodes of job {job}: {listed}."
            )
        if len(names) == 1:
            nodes = [Node(own, LOOPBACK)]
        elif (subnet := cluster.subnet) is None:
            nodes = [Node(name, _address(name)) for name in names]
        else:
            found = _interfaces(job, names)
            nodes = [on_subnet(name, found[name], subnet, _address(name)) for name in names]
        binds_cpus = bool(_BINDING_PLUGIN.search(ask_nodes("scontrol", "show", "config")))
        return Allocation(self.name, tuple(nodes), job, binds_cpus)

    def active_jobs(self, run: str, user_id: int, addresses: Sequence[str]) -> list[ClusterJob]:
        """Asked of Slurm itself, so a job counts even if the driver died while submitting it."""
        jobs = []
        for job, state, left, why, comment in queue(user_id, "%i", "%T", "%L", "%r", "%k"):
            if (ours := sbatch.COMMENT.fullmatch(comment)) and ours["run"] == run:
                queued = state in ("PENDING", "CONFIGURING") or state.startswith("REQUEUE")
                reason = why if queued and why != "None" else state.lower()
                jobs.append(
                    ClusterJob(
                        self.name,
                        job,
                        f"{run}-{ours['block']}",
                        queued,
                        reason=None if state == "RUNNING" else reason,
                        limit_left=left if left[:1].isdigit() and not queued else None,
                    )
                )
        return jobs

    def cancel(self, jobs: Sequence[ClusterJob]) -> None:
        ask("scancel", *(job.id for job in jobs))


def _chosen(block: JobRequest, known: dict[str, Partition]) -> list[str]:
    """Empty where the site's own filter chooses the partition."""
    if asked := block.settings.slurm.partition or os.environ.get("SBATCH_PARTITION"):
        return asked.split(",")
    return [name for name, partition in known.items() if partition.is_default]


def _lacks(block: JobRequest, known: dict[str, Partition]) -> Iterator[str]:
    slurm, needs = block.settings.slurm, block.needs
    for name in _chosen(block, known):
        if not (partition := known.get(name)):
            yield f"Slurm has no partition {name}; set slurm.partition to one of {', '.join(known)}"
            continue
        if needs.nodes > len(partition.nodes):
            yield (
                f"a server needs {needs.nodes} nodes, but the partition has "
                f"{len(partition.nodes)}; choose another, or a smaller server"
            )
        if (types := partition.gpu_types) and slurm.gpu_type not in (None, *types):
            yield (
                f"partition {name} has no GPUs of type {slurm.gpu_type}; set slurm.gpu_type to "
                + " or ".join(sorted(types))
            )
        if not (slurm.time or "SBATCH_TIMELIMIT" in os.environ):
            minutes = partition.default_minutes or 0
            try:
                _refuse_too_long(block, minutes, f"partition {name} gives a job {minutes} min")
            except SettingError as error:
                yield error.problem


def _refuse_too_long(block: JobRequest, minutes: int, limit: str) -> None:
    longest = max(block.targets, key=least_seconds)
    if minutes and (seconds := least_seconds(longest)) >= minutes * 60:
        raise SettingError(
            "slurm.time",
            f"{longest.title} takes at least {seconds:g} s, but {limit}; raise slurm.time, with "
            "room for the server's start, or shorten the point",
        )


def _cpus(block: JobRequest) -> int | None:
    """On a shared node, Slurm would give the server and the client one CPU between them."""
    slurm, gpus = block.settings.slurm, block.needs.gpus_per_node
    if slurm.exclusive:
        return slurm.cpus_per_task
    if slurm.cpus_per_task:
        if slurm.cpus_per_task < _LEAST_CPUS and gpus:
            raise SettingError(
                "slurm.cpus_per_task",
                "the server and the client would share one CPU; raise it, or leave it out",
            )
        return slurm.cpus_per_task
    try:
        known = partitions()
    except UsageError:  # a dry run needs no Slurm, and a run names this lack itself
        known = {}
    names = [name for name in _chosen(block, known) or known if name in known]
    per_gpu = min((share for name in names for share in known[name].cpus_per_gpu), default=0)
    return max(_LEAST_CPUS, int(per_gpu * gpus))


def _extra_args(block: JobRequest) -> tuple[str, ...]:
    for argument in block.settings.slurm.extra_args:
        name = re.split(r"[=\s]", argument.lstrip("-"))[0]
        for names, advice in _MANAGED.items():
            if argument.startswith("-") and name in names.split("|"):
                raise SettingError("slurm.extra_args", f"infersweep sets {argument}; {advice}")
    return block.settings.slurm.extra_args


def _address(name: str) -> str:
    fields = ask_nodes("scontrol", "--oneliner", "show", "node", name).split()
    known_as = next((f.partition("=")[2] for f in fields if f.startswith("NodeAddr=")), name)
    try:
        address = socket.gethostbyname(known_as)
    except OSError:
        return known_as
    # Debian gives a machine's own name a loopback address, which the other nodes can't use.
    return known_as if IPv4Address(address).is_loopback else address


def _interfaces(job: str, names: Sequence[str]) -> dict[str, Interfaces]:
    program = (
        f"{inspect.getsource(own_interfaces)}import json, os\n"
        "print('interfaces', json.dumps({os.environ['SLURMD_NODENAME']: own_interfaces()}))"
    )
    found: dict[str, Interfaces] = {}
    for line in ask_nodes(*once_on_each(job, names), sys.executable, "-c", program).splitlines():
        if line.startswith("interfaces "):  # a site's prolog may print too
            found |= json.loads(line.partition(" ")[2])
    return found
