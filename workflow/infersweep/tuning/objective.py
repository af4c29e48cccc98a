"""Turns a point's figures into the chooser's score and strain."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from infersweep.analysis.grid import Point
from infersweep.config.base import whole
from infersweep.config.judging import Slo
from infersweep.config.load import Load
from infersweep.model.findings import DURATION, GPUS
from infersweep.model.metric import STEADY, Metric, split_class, steady_name
from infersweep.model.metrics import METRICS
from infersweep.tuning.space import TrialResult

MISS = 0.5  # the strain of a miss that no figure shows, such as failed requests or overload
_NEXT_TO_NOTHING = 1e-9


def level_of(load: Load) -> tuple[str, float]:
    """The setting that says how heavy a load is, and its value."""
    if load.replay:
        return "load.replay_speed", load.replay_speed
    if load.rate:
        return "load.rate", whole(load.rate)
    return "load.concurrency", load.concurrency or 1


def is_throughput(metric: Metric) -> bool:
    """Or its inverse, such as a cost."""
    return DURATION in _bases(metric)


def _bases(metric: Metric) -> tuple[str, ...]:
    return METRICS[split_class(metric.name)[1].removeprefix(STEADY)].rests_on or ()


def strain_of(slo: Slo | None, values: Mapping[str, float]) -> float | None:
    strains = [
        math.log(max(values[name], _NEXT_TO_NOTHING) / limit) * -METRICS[name].sign
        for name, limit in (slo.limits if slo else {}).items()
        if name in values
    ]
    return max(strains, default=None)


@dataclass(frozen=True)
class Objective:
    metric: Metric  # of the whole run; its steady figure is used where there is one

    @classmethod
    def named(cls, name: str) -> "Objective":
        return cls(METRICS[name.replace(STEADY, "")])

    @property
    def is_per_gpu(self) -> bool:
        return GPUS in _bases(self.metric)

    def scale(self, load: Load, gpus: int) -> float:
        if not (is_throughput(self.metric) or self.metric.needs == "search"):
            return 1
        return level_of(load)[1] / (gpus if self.is_per_gpu else 1)

    def follows_latency(self, load: Load) -> bool:
        if is_throughput(self.metric):
            return not load.is_paced
        return self.metric.source.endswith("_ms")

    def score(self, value: float | None) -> float | None:
        return None if value is None else self.metric.sign * math.log(max(value, _NEXT_TO_NOTHING))

    def value(self, score: float) -> float:
        return round(math.exp(self.metric.sign * score), 8)

    def reading(
        self, place: int, point: Point, load: Load, share: float, seconds: float | None
    ) -> TrialResult:
        values = dict(point.values)
        if point.has_window:  # where its figure is withheld, the whole run's doesn't stand in
            values = {
                name: each for name, each in values.items() if steady_name(name) not in METRICS
            }
            values |= {name.replace(STEADY, ""): each for name, each in values.items()}
        if point.valid:
            values["capacity"] = level_of(load)[1]
        score = self.score(values.get(self.metric.name))
        if not (outcome := point.sustained_slo):
            return TrialResult(place, score, None, True, share, seconds)
        strain = strain_of(point.entry.slo, {**point.values, **values})
        if outcome.met is None:
            strain = None
        elif outcome.met:
            strain = min(strain or 0, 0)
        elif strain is None or strain <= 0:
            strain = MISS
        return TrialResult(place, score, strain, outcome.met, share, seconds)
