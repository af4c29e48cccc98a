"""Divides a tuned experiment's points into scenarios, each with its own candidates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from infersweep.config.load import WITH_LEVEL
from infersweep.measure.blocks import needs_of, server_key
from infersweep.model.metrics import METRICS
from infersweep.plan.targets import Experiment, Target
from infersweep.plan.tuned import VARIANT
from infersweep.tuning.chooser import TunedScenario
from infersweep.tuning.objective import Objective, is_throughput, level_of
from infersweep.tuning.space import Candidate, Space


@dataclass(frozen=True)
class Contest:
    """One scenario. A candidate's place in its space is its target's place in `targets`."""

    labels: dict[str, Any]
    targets: list[Target]  # first repeats
    scenario: TunedScenario
    has_variants: bool

    @cached_property
    def places(self) -> dict[str, int]:
        return {target.name: place for place, target in enumerate(self.targets)}

    def settings(self, place: int) -> dict[str, Any]:
        """Its value on every axis, and its load's level."""
        target = self.targets[place]
        variant = {VARIANT: target.variant} if self.has_variants else {}
        load = target.settings.load
        return variant | dict(target.labels) | dict([] if load.is_offline else [level_of(load)])


def contests_of(experiment: Experiment, objective: Objective) -> list[Contest]:
    assert experiment.options.tune
    over, has_variants = experiment.options.tune.over or (), len(experiment.variants) > 1
    grouped: dict[tuple[tuple[str, Any], ...], list[Target]] = {}
    for target in experiment.targets:
        if target.repeat == 1:
            labels = ({VARIANT: target.variant} if has_variants else {}) | dict(target.labels)
            fixed = tuple((path, value) for path, value in labels.items() if path not in over)
            grouped.setdefault(fixed, []).append(target)
    return [
        Contest(
            dict(fixed),
            targets,
            TunedScenario(_space(targets, experiment, objective)),
            has_variants,
        )
        for fixed, targets in grouped.items()
    ]


def _space(targets: list[Target], experiment: Experiment, objective: Objective) -> Space:
    gpus: dict[str, int] = {}
    candidates = []
    for target in targets:
        load = target.settings.load
        path, level = level_of(load)
        if target.server_id not in gpus:
            gpus[target.server_id] = needs_of(target.settings).gpus or 1
        count = gpus[target.server_id]
        axes = {k: v for k, v in target.labels.items() if not k.startswith((path, *WITH_LEVEL))}
        settings, scale = {VARIANT: target.variant, **axes}, objective.scale(load, count)
        candidates.append(Candidate(server_key(target), settings, level, count, scale))
    # The targets are in the axes' order, so the first has the first value of each.
    first = next(
        (c for c in candidates if c.settings[VARIANT] == experiment.baseline), candidates[0]
    )
    slo = targets[0].settings.slo
    return Space(
        candidates,
        frozenset(
            place
            for place, each in enumerate(candidates)
            if each.server == first.server or each.settings == first.settings
        ),
        follows_latency=objective.follows_latency(targets[0].settings.load),
        load_strains=not (slo and any(is_throughput(METRICS[name]) for name in slo.limits)),
    )
