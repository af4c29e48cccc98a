"""What a block asks of Ray, whether the cluster has it, and which of a run's jobs still run."""

from functools import cache
from typing import Any

from infersweep.errors import UsageError
from infersweep.measure.blocks import Block
from infersweep.pipeline.jobs import ClusterJob
from infersweep.secrecy import redact
from snakemake_executor_plugin_ray.api import RayApi, RayError, default_address

# Ray fails a job that has waited 15 minutes for GPUs, so blocks wait in Snakemake instead: each
# takes its share of this resource. One whose engine takes its own GPUs from Ray runs alone.
WHOLE_CLUSTER = 1_000_000
RESOURCES = ("ray_address", "ray_gpus", "ray_share")


def address_of(block: Block) -> str:
    return block.settings.ray.address or default_address()


@cache
def _live_gpus(address: str) -> list[float]:
    """Of each node, as the run began."""
    return RayApi(address).gpus_of_live_nodes()


def resources(block: Block) -> dict[str, Any]:
    needs, at_once = block.needs, WHOLE_CLUSTER
    if needs.takes_gpus_from_ray:
        at_once = 1
    elif needs.gpus_per_node:
        at_once = sum(int(gpus) // needs.gpus_per_node for gpus in _live_gpus(address_of(block)))
    return {
        "ray_address": address_of(block),
        "ray_gpus": 0 if needs.takes_gpus_from_ray else needs.gpus_per_node,
        "ray_share": WHOLE_CLUSTER // max(at_once, 1),
    }


def lacks(blocks: list[Block]) -> list[str]:
    found = []
    for block in blocks:
        address, needs = address_of(block), block.needs
        try:
            gpus = _live_gpus(address)
        except RayError as error:
            return [f"{error}; start the cluster, or set ray.address"]
        fit = [count for count in gpus if count >= needs.gpus_per_node]
        if len(fit) < needs.nodes:
            have = ", ".join(f"{count:g}" for count in gpus)
            found.append(
                f"a server needs {needs.nodes} node(s) with {needs.gpus_per_node} GPU(s) each, but "
                f"Ray at {address} has {len(fit)}: its {len(gpus)} live node(s) have "
                f"{have} GPU(s). Start the missing nodes, or choose a smaller server"
            )
        for target in block.targets:
            written = target.settings.model_dump(mode="json", exclude_unset=True)
            if redact(written) != written:
                found.append(
                    "the experiment holds a secret, which Ray would store and log with the job; "
                    "remove it, and put it in the environment that Ray's nodes start in"
                )
    return found


def active_jobs(run: str, addresses: list[str]) -> list[ClusterJob]:
    jobs = []
    for address in addresses:
        try:
            active = RayApi(address).active_jobs()
        except RayError as error:
            raise UsageError(str(error)) from None
        jobs += [
            ClusterJob("ray", job.id, f"{run}-{job.wildcards['block']}", job.queued, address)
            for job in active
            if job.wildcards.get("run") == run
        ]
    return jobs


def cancel(jobs: list[ClusterJob]) -> None:
    for job in jobs:
        try:
            RayApi(job.address or default_address()).stop(job.id)
        except RayError as error:
            raise UsageError(str(error)) from None
