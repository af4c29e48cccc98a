"""The jobs of a tuning. Each holds machines for any of its candidates, and picks among them."""

from collections.abc import Hashable

from infersweep.measure.blocks import Block, needs_of, server_key
from infersweep.plan.targets import Experiment, Target
from infersweep.schedulers.scheduler import Scheduler


def tuning_blocks(experiment: Experiment, scheduler: Scheduler) -> list[Block]:
    tune = experiment.options.tune
    assert tune
    groups: dict[Hashable, dict[str, list[Target]]] = {}
    for target in experiment.targets:
        if target.repeat == 1:
            servers = groups.setdefault(_machines(target, scheduler), {})
            servers.setdefault(server_key(target), []).append(target)
    is_shared = any(target.settings.server.url for target in experiment.targets)
    at_once = 1 if scheduler.is_local or is_shared else tune.parallel
    blocks: list[Block] = []
    for servers in groups.values():
        block = Block(
            experiment.name, tuple(map(tuple, servers.values())), tuned=experiment, stage=1
        )
        blocks += [block] * min(max(at_once // len(groups), 1), len(servers))
    if len(groups) > 1:
        # The finalists are known only once all have looked, and may need any of these machines.
        blocks += [
            Block(block.experiment, block.launches, tuned=experiment, stage=2)
            for block in {id(block): block for block in blocks}.values()
        ]
    return blocks


def _machines(target: Target, scheduler: Scheduler) -> Hashable:
    """A job holds no node that one of its trials would leave idle."""
    settings = target.settings
    if scheduler.is_local:
        return settings.cluster
    needs = needs_of(settings)
    return settings.hardware, settings.cluster, scheduler.job_key(settings, needs), needs.nodes
