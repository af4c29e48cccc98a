"""This machine. Its blocks are the driver's own children, so there are no jobs to find."""

from collections.abc import Sequence

from infersweep.config.cluster import Cluster
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Allocation
from infersweep.schedulers.ray import ray_nodes
from infersweep.schedulers.scheduler import ClusterJob, Scheduler


class LocalScheduler(Scheduler):
    name = "local"
    is_local = True

    def keeps_apart(self, needs: Needs) -> bool:
        return False

    def allocation(self, cluster: Cluster, needs: Needs) -> Allocation:
        if needs.takes_gpus_from_ray and needs.nodes > 1:
            return Allocation(self.name, ray_nodes(cluster.subnet, needs))
        return super().allocation(cluster, needs)

    def active_jobs(self, run: str, user_id: int, addresses: Sequence[str]) -> list[ClusterJob]:
        return []
