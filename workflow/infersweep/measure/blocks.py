"""Groups targets into launches, and launches into blocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from infersweep.config.experiment import PointSettings
from infersweep.launch.deployment import Needs
from infersweep.launch.engines import ENGINES
from infersweep.launch.observers import wraps_server
from infersweep.plan.targets import Target

_CLIENT_KEYS = ("client", "runtime", "script", "args", "env", "cpus")


@dataclass(frozen=True)
class Block:
    """One Snakemake job: launches that run in turn on the same nodes."""

    experiment: str
    launches: tuple[tuple[Target, ...], ...]

    @property
    def targets(self) -> list[Target]:
        return [target for launch in self.launches for target in launch]

    @property
    def settings(self) -> PointSettings:
        """All of a block's targets agree on `hardware`, `cluster`, `slurm` and `ray`."""
        return self.launches[0][0].settings

    @property
    def needs(self) -> Needs:
        """Enough for its largest server."""
        each = [needs_of(launch[0].settings) for launch in self.launches]
        return Needs(
            nodes=max(needs.nodes for needs in each),
            gpus_per_node=max(needs.gpus_per_node for needs in each),
            gpus=max(needs.gpus for needs in each),
            takes_gpus_from_ray=any(needs.takes_gpus_from_ray for needs in each),
        )


def needs_of(settings: PointSettings) -> Needs:
    return ENGINES[settings.server.engine].needs(settings.server, settings.cluster)


def blocks_of(
    experiment: str, variants: tuple[str, ...], targets: Iterable[Target], scheduler: str = "local"
) -> list[Block]:
    """Launches share a block when they measure one scenario and repeat on the same machines."""
    launches: dict[Any, list[Target]] = {}
    leader: dict[Any, Any] = {}  # a union-find forest over launches
    first_in_scenario: dict[Any, Any] = {}

    def root(key: Any) -> Any:
        while leader[key] != key:
            leader[key] = key = leader[leader[key]]
        return key

    for target in sorted(targets, key=lambda target: target.shelf == "accuracy"):
        machines = _machines(target.settings, scheduler)
        key = (machines, *_launch_key(target))
        launches.setdefault(key, []).append(target)
        leader.setdefault(key, key)
        scenario = (machines, target.repeat, tuple(target.labels.items()))
        leader[root(key)] = root(first_in_scenario.setdefault(scenario, key))
        # A cluster runs blocks side by side, and they would all load the one server.
        if scheduler != "local" and (url := target.settings.server.url):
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


def _machines(settings: PointSettings, scheduler: str) -> Any:
    cluster = (settings.hardware, settings.cluster.gpus_per_node, settings.cluster.subnet)
    if scheduler == "ray":
        return (*cluster, settings.ray.address, needs_of(settings).takes_gpus_from_ray)
    return (*cluster, settings.slurm) if scheduler == "slurm" else cluster


def _launch_key(target: Target) -> Any:
    settings = target.settings
    alone = (
        settings.server.restart == "point"
        or settings.load.client == "offline"
        or wraps_server(settings.observe.profilers)
    )
    own = ENGINES[settings.server.engine].launch_key(settings)
    # Clients get the same prompts, so on one server the second would find them in the cache.
    client = [getattr(settings.load, key) for key in _CLIENT_KEYS]
    return (
        target.variant,
        target.server_id,
        target.repeat,
        repr((own, client)),
        alone and target.id,
    )
