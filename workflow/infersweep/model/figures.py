"""A point's trusted figures, and those that its findings withhold."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from infersweep.model.findings import EVERYTHING, Finding
from infersweep.model.metric import MIX, split_class
from infersweep.model.metrics import METRICS

if TYPE_CHECKING:
    from infersweep.model.records import PointRecord

_COSTS = [name for name, metric in METRICS.items() if metric.needs == "cost"]


def withheld(findings: Sequence[Finding]) -> dict[str, Finding]:
    """The figures that the findings spoil, each with the first that does."""
    return {name: finding for finding in reversed(findings) for name in _spoiled(finding.spoils)}


@cache
def _spoiled(spoils: frozenset[str]) -> list[str]:
    of_classes = [split_class(each) for each in spoils if each.startswith(MIX)]
    named = (
        f"{MIX}{name}.{each}" for name, own in of_classes for each in _spoiled(frozenset([own]))
    )
    return [name for name in named if name in METRICS] + [
        name
        for name, metric in METRICS.items()
        if spoils
        and (metric.rests_on is None or not spoils.isdisjoint((EVERYTHING, name, *metric.rests_on)))
    ]


def point_values(
    record: "PointRecord", gpu_hour: float | None = None, only: str | None = None
) -> dict[str, float]:
    """Every trusted figure that the record alone gives, or the one that is named.

    What was not measured is left out.
    """
    reasons = withheld(record.validity.findings)
    values = {
        name: value
        for name, metric in ({only: METRICS[only]} if only else METRICS).items()
        if metric.of_point
        and name not in reasons
        and (value := metric.of_point(record)) is not None
    }
    return priced(values, gpu_hour)


def priced(values: dict[str, float], gpu_hour: float | None) -> dict[str, float]:
    """Turns costs from GPU-hours into money, or leaves them out where there is no price."""
    values = dict(values)
    for name in _COSTS:
        if (hours := values.pop(name, None)) is not None and gpu_hour is not None:
            values[name] = hours * gpu_hour
    return values
