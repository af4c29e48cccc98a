"""Ray: what a block asks of it, the nodes that it has, and the jobs that it still runs."""

import importlib.metadata
import inspect
import json
import os
import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from ipaddress import IPv4Network
from typing import Any

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.errors import UsageError
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Allocation, Node
from infersweep.schedulers.nodes import (
    LOOPBACK,
    ask_nodes,
    no_allocation,
    on_subnet,
    own_interfaces,
)
from infersweep.schedulers.scheduler import ClusterJob, JobRequest, Scheduler, VersionOf
from infersweep.secrecy import redact
from snakemake_executor_plugin_ray.api import RayApi, RayError, default_address

# Ray fails a job that has waited 15 minutes for GPUs, so blocks wait in Snakemake instead: each
# takes its share of this resource. One whose engine takes its own GPUs from Ray runs alone.
WHOLE_CLUSTER = 1_000_000


class RayScheduler(Scheduler):
    name = "ray"
    runs_in_ray = True
    passes_environment = False
    resource_names = ("ray_address", "ray_gpus", "ray_takes", "ray_share")

    def job_key(self, settings: PointSettings, needs: Needs) -> Hashable:
        return settings.ray.address, needs.takes_gpus_from_ray

    def address(self, block: JobRequest) -> str:
        return block.settings.ray.address or default_address()

    def keeps_apart(self, needs: Needs) -> bool:
        """Ray keeps jobs apart only by their GPUs."""
        return bool(needs.gpus_per_node)

    def allocation(self, cluster: Cluster, needs: Needs) -> Allocation:
        job = os.environ.get("INFERSWEEP_RAY_JOB")
        if needs.takes_gpus_from_ray:
            return Allocation(self.name, ray_nodes(cluster.subnet, needs), job)
        return replace(super().allocation(cluster, needs), job=job)

    def resources(self, block: JobRequest) -> dict[str, Any]:
        needs, at_once = block.needs, WHOLE_CLUSTER
        if needs.takes_gpus_from_ray:
            at_once = 1
        elif needs.gpus_per_node:
            at_once = sum(
                int(gpus) // needs.gpus_per_node for gpus in _live_gpus(self.address(block))
            )
        takes = needs.takes_gpus_from_ray and needs.gpus_per_node
        return {
            "ray_address": self.address(block),
            "ray_gpus": 0 if needs.takes_gpus_from_ray else needs.gpus_per_node,
            "ray_takes": f"{needs.nodes}x{needs.gpus_per_node}" if takes else None,
            "ray_share": WHOLE_CLUSTER // max(at_once, 1),
        }

    def unmet_needs(self, blocks: Sequence[JobRequest]) -> list[str]:
        found = []
        for block in blocks:
            address, needs = self.address(block), block.needs
            try:
                gpus = _live_gpus(address)
                fit = [count for count in gpus if count >= needs.gpus_per_node]
                is_short = len(fit) < needs.nodes and not self._grows(block)
            except RayError as error:
                return [f"{error}; start the cluster, or set ray.address"]
            if is_short:
                have = ", ".join(f"{count:g}" for count in gpus)
                found.append(
                    f"a server needs {needs.nodes} node(s) with {needs.gpus_per_node} GPU(s) each, "
                    f"but Ray at {address} has {len(fit)}: its {len(gpus)} live node(s) have "
                    f"{have} GPU(s). Start the missing nodes, choose a smaller server, or set "
                    "`ray.autoscale: true` to wait for them"
                )
            for target in block.targets:
                written = target.settings.model_dump(mode="json", exclude_unset=True)
                if redact(written) != written:
                    found.append(
                        "the experiment holds a secret, which Ray would store and log with the "
                        "job; remove it, and put it in the environment that Ray's nodes start in"
                    )
        return found

    def _grows(self, block: JobRequest) -> bool:
        chosen = block.settings.ray.autoscale
        return _autoscales(self.address(block)) if chosen is None else chosen

    def unmet_versions(self, block: JobRequest, version_of: VersionOf) -> list[str]:
        """Ray lets a program join only if it has the cluster's very release."""
        if not block.needs.takes_gpus_from_ray:
            return []
        try:
            wanted = RayApi(self.address(block)).version()
        except RayError as error:
            return [str(error)]
        versions = {version_of(target.settings.server.runtime, "ray") for target in block.targets}
        found = [("the engine's environment", version) for version in versions]
        try:
            found.append(("infersweep's environment", importlib.metadata.version("ray")))
        except importlib.metadata.PackageNotFoundError:
            return [f"infersweep's environment has no Ray; install ray[default]=={wanted} there"]
        return [
            f"{where} has Ray {version}, but the cluster runs {wanted}; pin ray=={wanted} there"
            for where, version in found
            if version not in (None, wanted)
        ]

    def on_each_node(self, allocation: Allocation, argv: Sequence[str]) -> str:
        if len(allocation.nodes) == 1:
            return super().on_each_node(allocation, argv)
        names = json.dumps([node.name for node in allocation.nodes])
        program = f"{inspect.getsource(_run_on_nodes)}_run_on_nodes()"
        return ask_nodes(sys.executable, "-c", program, names, *argv, about="Ray")

    def active_jobs(self, run: str, user_id: int, addresses: Sequence[str]) -> list[ClusterJob]:
        jobs = []
        for address in addresses:
            try:
                active = RayApi(address).active_jobs()
            except RayError as error:
                raise UsageError(str(error)) from None
            jobs += [
                ClusterJob(
                    self.name,
                    job.id,
                    f"{run}-{job.wildcards['block']}",
                    job.queued,
                    address,
                    reason="waiting for a node or its GPUs" if job.queued else None,
                )
                for job in active
                if job.wildcards.get("run") == run
            ]
        return jobs

    def cancel(self, jobs: Sequence[ClusterJob]) -> None:
        for job in jobs:
            try:
                RayApi(job.address or default_address()).stop(job.id)
            except RayError as error:
                raise UsageError(str(error)) from None


@cache
def _live_gpus(address: str) -> list[float]:
    """Of each node, as the run began."""
    return [node.gpus for node in RayApi(address).live_nodes()]


@cache
def _autoscales(address: str) -> bool:
    return RayApi(address).autoscales()


def ray_nodes(subnet: IPv4Network | None, needs: Needs) -> tuple[Node, ...]:
    """Ray is asked from a process of its own, so that no thread of it runs beside a load."""
    program = f"{inspect.getsource(own_interfaces)}{inspect.getsource(_survey_ray)}_survey_ray()"
    printed = ask_nodes(sys.executable, "-c", program, about="Ray").splitlines()
    live = json.loads(next(line for line in printed if line.startswith("nodes ")).partition(" ")[2])
    # A head without GPUs runs none of the engine's workers.
    workers = [node for node in live if node["gpus"] or not needs.gpus]
    gpus = sum(node["gpus"] for node in workers)
    if len(workers) < needs.nodes or gpus < needs.gpus:
        raise no_allocation(
            f"The server needs {needs.nodes} nodes and {needs.gpus} GPUs, but Ray has"
            f" {len(workers)} such nodes alive, with {gpus:g} GPUs. Start the others."
        )
    used = [node for node in live if node["own"]] + [node for node in workers if not node["own"]]
    if len(used) == 1:
        return (Node(used[0]["name"], LOOPBACK),)
    if subnet is None:
        return tuple(Node(node["name"], node["address"]) for node in used)
    return tuple(on_subnet(n["name"], n["interfaces"], subnet, n["address"]) for n in used)


# This is sent as source to another process.
def _run_on_nodes() -> None:
    import json
    import os
    import subprocess
    import sys

    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def run(argv: list[str]) -> str:
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout

    ray.init(address=os.environ.get("RAY_ADDRESS", "auto"), logging_level="ERROR")
    task: Any = ray.remote(num_cpus=0)(run)
    live = [node for node in ray.nodes() if node["Alive"]]
    live.sort(key=lambda node: not node["Resources"].get("GPU"))
    calls = []
    for name in json.loads(sys.argv[1]):
        live.remove(node := next(node for node in live if node["NodeManagerHostname"] == name))
        where = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        calls.append(task.options(scheduling_strategy=where).remote(sys.argv[2:]))
    print("".join(ray.get(calls)))


# This is sent as source to another process, with `own_interfaces`.
def _survey_ray() -> None:
    import json
    import os

    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ray.init(address=os.environ.get("RAY_ADDRESS", "auto"), logging_level="ERROR")
    ask: Any = ray.remote(num_cpus=0)(own_interfaces)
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
