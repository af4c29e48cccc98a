"""vLLM's own Ray back end: one process, which starts its ranks through a running Ray cluster."""

from collections.abc import Mapping

from infersweep.errors import MeasurementError
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Allocation
from infersweep.schedulers import SCHEDULERS


def carried_to_ranks(env: Mapping[str, str | None]) -> dict[str, str]:
    """vLLM's older Ray executor hands on only the variables that it knows, and those named here."""
    names = [name for name, value in env.items() if value is not None and name[:5] != "VLLM_"]
    return {"VLLM_RAY_EXTRA_ENV_VARS_TO_COPY": ",".join(names)}


def driver_env(allocation: Allocation, needs: Needs) -> dict[str, str]:
    """vLLM hands its environment on to the ranks on every node, all but VLLM_HOST_IP."""
    if SCHEDULERS[allocation.scheduler].runs_steps and needs.nodes > 1:
        raise MeasurementError(
            "allocation",
            "vLLM's Ray back end needs a Ray cluster to span nodes, and a Slurm job has none; use "
            "the ray profile, or remove `distributed-executor-backend` from server.args",
        )
    here = allocation.nodes[0]
    if not here.interface:  # no `cluster.subnet`: each node is left to its own defaults
        return {}
    names = list(dict.fromkeys(node.interface for node in allocation.nodes if node.interface))
    env = {"VLLM_HOST_IP": here.address, "NCCL_SOCKET_IFNAME": ",".join(names)}
    # NCCL takes whichever of a list a node has. Gloo wants them all, so it can't be given one.
    if len(names) == 1:
        env["GLOO_SOCKET_IFNAME"] = names[0]
    return env
