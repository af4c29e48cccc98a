"""Finds the machines that a block holds, from inside the block."""

import inspect
import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network
from typing import Any

from infersweep.config.cluster import Cluster
from infersweep.errors import MeasurementError
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Allocation, Node, Scheduler
from infersweep.launch.srun import once_on_each, srun_environment

RAY_JOB_VARIABLE = "INFERSWEEP_RAY_JOB"
_LOOPBACK = "127.0.0.1"
_TIMEOUT_S = 180
_BINDING_PLUGIN = re.compile(r"^TaskPlugin\s*=.*(affinity|cgroup)", re.MULTILINE)

Interfaces = Sequence[Sequence[str]]  # pairs of a name and an IPv4 address


def find_allocation(scheduler: Scheduler, cluster: Cluster, needs: Needs) -> Allocation:
    """Raises MeasurementError."""
    if scheduler == "slurm":
        return _slurm_allocation(cluster.subnet, needs)
    job = os.environ.get(RAY_JOB_VARIABLE) if scheduler == "ray" else None
    if needs.takes_gpus_from_ray and (scheduler == "ray" or needs.nodes > 1):
        return Allocation(scheduler, _ray_nodes(cluster.subnet, needs), job)
    if needs.nodes > 1:
        raise _failure(
            f"The server spans {needs.nodes} nodes, but the {scheduler} profile gives it one."
            " Use the slurm profile, or an engine's own Ray back end."
        )
    return Allocation(scheduler, job=job)


def _slurm_allocation(subnet: IPv4Network | None, needs: Needs) -> Allocation:
    if not (job := os.environ.get("SLURM_JOB_ID")):
        raise _failure("This is not a Slurm job: SLURM_JOB_ID is not set.")
    # Snakemake's job step plugin removes SLURM_JOB_NODELIST.
    listed = os.environ.get("SLURM_JOB_NODELIST") or _ask("squeue", "-h", "-j", job, "-o", "%N")
    names = _ask("scontrol", "show", "hostnames", listed.strip()).split()
    if len(names) < needs.nodes:
        raise _failure(f"The server spans {needs.nodes} nodes, but job {job} has {len(names)}.")
    own = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    names.sort(key=lambda name: name != own)
    if names[0] != own:
        raise _failure(f"This machine, {own}, is not among the nodes of job {job}: {listed}.")
    if len(names) == 1:
        nodes = [Node(own, _LOOPBACK)]
    elif subnet is None:
        nodes = [Node(name, _slurm_address(name)) for name in names]
    else:
        found = _slurm_interfaces(job, names)
        nodes = [_on_subnet(name, found[name], subnet, _slurm_address(name)) for name in names]
    binds_cpus = bool(_BINDING_PLUGIN.search(_ask("scontrol", "show", "config")))
    return Allocation("slurm", tuple(nodes), job, binds_cpus)


def _slurm_address(name: str) -> str:
    fields = _ask("scontrol", "--oneliner", "show", "node", name).split()
    known_as = next((f.partition("=")[2] for f in fields if f.startswith("NodeAddr=")), name)
    try:
        address = socket.gethostbyname(known_as)
    except OSError:
        return known_as
    # Debian gives a machine's own name a loopback address, which the other nodes can't use.
    return known_as if IPv4Address(address).is_loopback else address


def _slurm_interfaces(job: str, names: Sequence[str]) -> dict[str, Interfaces]:
    program = (
        f"{inspect.getsource(_interfaces)}import json, os\n"
        "print('interfaces', json.dumps({os.environ['SLURMD_NODENAME']: _interfaces()}))"
    )
    found: dict[str, Interfaces] = {}
    for line in _ask(*once_on_each(job, names), sys.executable, "-c", program).splitlines():
        if line.startswith("interfaces "):  # a site's prolog may print too
            found |= json.loads(line.partition(" ")[2])
    return found


def _ray_nodes(subnet: IPv4Network | None, needs: Needs) -> tuple[Node, ...]:
    """Ray is asked from a process of its own, so that no thread of it runs beside a load."""
    program = f"{inspect.getsource(_interfaces)}{inspect.getsource(_survey_ray)}_survey_ray()"
    printed = _ask(sys.executable, "-c", program, about="Ray").splitlines()
    live = json.loads(next(line for line in printed if line.startswith("nodes ")).partition(" ")[2])
    # A head without GPUs runs none of the engine's workers.
    workers = [node for node in live if node["gpus"] or not needs.gpus]
    gpus = sum(node["gpus"] for node in workers)
    if len(workers) < needs.nodes or gpus < needs.gpus:
        raise _failure(
            f"The server needs {needs.nodes} nodes and {needs.gpus} GPUs, but Ray has"
            f" {len(workers)} such nodes alive, with {gpus:g} GPUs. Start the others."
        )
    used = [node for node in live if node["own"]] + [node for node in workers if not node["own"]]
    if len(used) == 1:
        return (Node(used[0]["name"], _LOOPBACK),)
    if subnet is None:
        return tuple(Node(node["name"], node["address"]) for node in used)
    return tuple(_on_subnet(n["name"], n["interfaces"], subnet, n["address"]) for n in used)


def _on_subnet(name: str, interfaces: Interfaces, subnet: IPv4Network, usual: str) -> Node:
    matching = [pair for pair in interfaces if IPv4Address(pair[1]) in subnet]
    if not matching:
        has = ", ".join(f"{interface} ({address})" for interface, address in interfaces)
        raise MeasurementError(
            "no_interface",
            f"Node {name} ({usual}) has no interface on {subnet}; it has {has}."
            " Correct `cluster.subnet`, or bring the interface up.",
        )
    interface, address = min(matching, key=lambda pair: pair[1] != usual)
    return Node(name, address, interface.partition(":")[0])


# The next two functions are sent as source to other processes, and use nothing of this module.
def _interfaces() -> list[tuple[str, str]]:
    import socket

    import psutil

    return [
        (name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
    ]


def _survey_ray() -> None:
    import json
    import os

    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ray.init(address=os.environ.get("RAY_ADDRESS", "auto"), logging_level="ERROR")
    ask: Any = ray.remote(num_cpus=0)(_interfaces)
    live = [node for node in ray.nodes() if node["Alive"]]
    pinned = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in live]
    answers = ray.get([ask.options(scheduling_strategy=where).remote() for where in pinned])
    nodes = [
        {
            "name": node["NodeManagerHostname"],
            "address": node["NodeManagerAddress"],
            "gpus": node["Resources"].get("GPU", 0),
            "own": node["NodeID"] == ray.get_runtime_context().get_node_id(),
            "interfaces": interfaces,
        }
        for node, interfaces in zip(live, answers, strict=True)
    ]
    print("nodes", json.dumps(nodes))


def _ask(*argv: str, about: str = "Slurm") -> str:
    try:
        done = subprocess.run(
            argv,
            env=srun_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_S,
        )
    except OSError as error:
        raise _failure(f"Can't run `{argv[0]}`: {error.strerror}.") from error
    except subprocess.TimeoutExpired:
        raise _failure(f"{about} did not describe its nodes within {_TIMEOUT_S} s.") from None
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        raise _failure(f"{about} did not describe its nodes: {why}")
    return done.stdout


def _failure(message: str) -> MeasurementError:
    return MeasurementError("allocation", message)
