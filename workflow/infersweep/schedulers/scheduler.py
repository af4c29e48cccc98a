"""What a scheduler is asked. The defaults suit one that gives each block a machine of its own."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.runtime import Runtime
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Allocation
from infersweep.plan.targets import Target
from infersweep.schedulers.nodes import ask_nodes, no_allocation

VersionOf = Callable[[Runtime, str], str | None]  # a package's, if the runtime's files tell it


class JobRequest(Protocol):
    """A block, before it is submitted."""

    @property
    def settings(self) -> PointSettings: ...
    @property
    def needs(self) -> Needs: ...
    @property
    def targets(self) -> list[Target]: ...


@dataclass(frozen=True)
class ClusterJob:
    """A block, once it is submitted."""

    scheduler: str
    id: str
    block: str
    queued: bool
    address: str | None = None
    reason: str | None = None  # why it isn't running, in the scheduler's words
    limit_left: str | None = None  # the time until its limit, as the scheduler prints it


def least_seconds(target: Target) -> float:
    """How long its load is sure to take; 0 where the server's speed decides."""
    load = target.settings.load
    if target.category == "accuracy" or load.is_offline:
        return 0
    paced_s = (load.request_count or 0) / load.rate if load.rate and not target.search else 0
    return load.duration_s or paced_s


class Scheduler:
    name: ClassVar[str]  # also that of its Snakemake executor, and of its profile
    is_local: ClassVar[bool] = False  # blocks run beside the driver, in turn, and end with it
    runs_steps: ClassVar[bool] = False  # `srun` starts processes on any node, and MPI ranks
    runs_in_ray: ClassVar[bool] = False  # an engine's ranks may be Ray's own children
    passes_environment: ClassVar[bool] = True  # a job inherits the driver's variables
    resource_names: ClassVar[tuple[str, ...]] = ()

    def job_key(self, settings: PointSettings, needs: Needs) -> Hashable:
        """What launches must agree on to share a job."""
        return None

    def resources(self, block: JobRequest) -> dict[str, Any]:
        """The block's needs as its executor's resources, under `resource_names`."""
        return {}

    def submission(self, block: JobRequest) -> list[str]:
        """The command that a dry run shows for the job, if there is one."""
        return []

    def setup(self, block: JobRequest) -> str:
        """Shell lines that the job runs first."""
        return ""

    def address(self, block: JobRequest) -> str | None:
        """Where the job goes, if the settings choose that."""
        return None

    def unmet_needs(self, blocks: Sequence[JobRequest]) -> list[str]:
        """What the cluster lacks for these blocks, each with its remedy."""
        return []

    def unmet_versions(self, block: JobRequest, version_of: VersionOf) -> list[str]:
        """Like `unmet_needs`, for what is known once the environments are built."""
        return []

    def refusals(self, blocks: Sequence[JobRequest]) -> list[str]:
        """Like `unmet_needs`, but from a trial that a profile's own options take no part in."""
        return []

    def gpus_held(self, block: JobRequest) -> int:
        return block.needs.nodes * block.needs.gpus_per_node

    def seconds_left(self, allocation: Allocation) -> float | None:
        """Until the job's time limit, from inside it."""
        return None

    def on_each_node(self, allocation: Allocation, argv: Sequence[str]) -> str:
        """Runs a short command on all the nodes at once. Raises MeasurementError."""
        return ask_nodes(*argv, about=self.name)

    def keeps_apart(self, needs: Needs) -> bool:
        """If it doesn't keep other jobs away from this one, the block locks its machine."""
        return True

    def allocation(self, cluster: Cluster, needs: Needs) -> Allocation:
        """The machines that a block holds, as seen from inside it. Raises MeasurementError."""
        if needs.nodes > 1:
            raise no_allocation(
                f"The server spans {needs.nodes} nodes, but the {self.name} profile gives it one."
                " Use the slurm profile, or an engine's own Ray back end."
            )
        return Allocation(self.name)

    def active_jobs(self, run: str, user_id: int, addresses: Sequence[str]) -> list[ClusterJob]:
        """The run's jobs that wait or run. Raises UsageError if that can't be told."""
        raise NotImplementedError

    def cancel(self, jobs: Sequence[ClusterJob]) -> None:
        raise NotImplementedError
