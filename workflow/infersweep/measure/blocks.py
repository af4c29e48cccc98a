"""Groups targets into launches, and launches into blocks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from infersweep.config.base import Affects, keys_affecting
from infersweep.config.experiment import PointSettings
from infersweep.config.load import Load
from infersweep.engines import ENGINES
from infersweep.launch.deployment import Needs
from infersweep.observers import wraps_server
from infersweep.plan.identity import digest
from infersweep.plan.targets import Experiment, Target
from infersweep.schedulers import LOCAL
from infersweep.schedulers.scheduler import Scheduler


@dataclass(frozen=True)
class Block:
    """One Snakemake job: launches that run in turn on the same nodes."""

    experiment: str
    launches: tuple[tuple[Target, ...], ...]
    is_checkup: bool = False  # it checks its machines for its targets, and measures nothing
    # A tuning's block chooses among its launches as it goes, with an eye on the whole experiment.
    tuned: Experiment | None = None
    stage: int = 0  # it waits for its experiment's blocks of lower stages

    @property
    def targets(self) -> list[Target]:
        return [target for launch in self.launches for target in launch]

    @property
    def promised(self) -> list[Target]:
        """The targets that it is sure to take up."""
        return [] if self.tuned else self.targets

    @property
    def settings(self) -> PointSettings:
        """All of a block's targets agree on `hardware`, `cluster`, `slurm` and `ray`."""
        return self.launches[0][0].settings

    @cached_property
    def needs(self) -> Needs:
        """Enough for its largest server."""
        each = [needs_of(launch[0].settings) for launch in self.launches]
        largest = Needs(
            nodes=max(needs.nodes for needs in each),
            gpus_per_node=max(needs.gpus_per_node for needs in each),
            gpus=max(needs.gpus for needs in each),
            takes_gpus_from_ray=any(needs.takes_gpus_from_ray for needs in each),
        )
        if self.is_checkup and largest.nodes > 2:  # two show whether nodes reach each other
            return replace(largest, nodes=2, gpus=2 * largest.gpus_per_node)
        return largest


def needs_of(settings: PointSettings) -> Needs:
    return ENGINES[settings.server.engine].needs(settings.server, settings.cluster)


def blocks_of(
    experiment: str,
    variants: tuple[str, ...],
    targets: Iterable[Target],
    scheduler: Scheduler = LOCAL,
) -> list[Block]:
    """Launches share a block when they measure one scenario and repeat on the same machines."""
    launches: dict[Any, list[Target]] = {}
    leader: dict[Any, Any] = {}  # a union-find forest over launches
    first_in_scenario: dict[Any, Any] = {}

    def root(key: Any) -> Any:
        while leader[key] != key:
            leader[key] = key = leader[leader[key]]
        return key

    for target in sorted(targets, key=lambda target: target.category == "accuracy"):
        machines = _machines(target.settings, scheduler)
        key = (machines, *_launch_key(target))
        launches.setdefault(key, []).append(target)
        leader.setdefault(key, key)
        scenario = (machines, target.repeat, tuple(target.labels.items()))
        leader[root(key)] = root(first_in_scenario.setdefault(scenario, key))
        # A cluster runs blocks side by side, and they would all load the one server.
        if not scheduler.is_local and (url := target.settings.server.url):
            leader[root(key)] = root(first_in_scenario.setdefault(urlsplit(url).netloc, key))
    grouped: dict[Any, list[tuple[Target, ...]]] = {}
    for key, launch in launches.items():
        grouped.setdefault(root(key), []).append(tuple(launch))
    blocks = []
    for group in grouped.values():
        group.sort(key=lambda launch: _turn(launch[0], variants))
        blocks.append(Block(experiment, tuple(group)))
    return sorted(blocks, key=lambda block: block.launches[0][0].repeat)


def _turn(target: Target, variants: tuple[str, ...]) -> tuple[int, int]:
    """Alternating the order keeps a drifting machine from favouring one variant."""
    return target.repeat, variants.index(target.variant) * (1 if target.repeat % 2 else -1)


def _machines(settings: PointSettings, scheduler: Scheduler) -> Any:
    return settings.hardware, settings.cluster, scheduler.job_key(settings, needs_of(settings))


def server_key(target: Target) -> str:
    """The same for all of a variant's points that one server could measure."""
    variant, server_id, _, own, _ = _launch_key(target)
    return digest([variant, server_id, own])


def _launch_key(target: Target) -> Any:
    settings = target.settings
    alone = (
        settings.server.restart == "point"
        or settings.load.is_offline
        or wraps_server(settings.observe.profilers)
    )
    own = ENGINES[settings.server.engine].launch_key(settings)
    # Clients get the same prompts, so on one server the second would find them in the cache.
    client = [getattr(settings.load, key) for key in keys_affecting(Load, Affects.LAUNCH)]
    return (
        target.variant,
        target.server_id,
        target.repeat,
        repr((own, client)),
        alone and target.id,
    )
