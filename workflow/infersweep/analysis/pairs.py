"""Pairs a variant's points with the baseline's. A pair gives a ratio, or says why it has none."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from infersweep.analysis.grid import Cell, Point
from infersweep.model.metric import Metric
from infersweep.tools.foreign.import_settings import gpu_count

FOLLOW_A_RATE = {"output_tokens_per_s", "total_tokens_per_s", "requests_per_s"}


@dataclass(frozen=True)
class Gap:
    """Why a pair, or a whole scenario, gives no ratio."""

    why: str
    # `broke`: a point failed or is invalid. `unknown`: it is missing, or its figure is withheld.
    # `zero`: the figure is known, but has no ratio. `unasked`: the experiment asked for no more.
    kind: Literal["broke", "unknown", "zero", "unasked"]
    sides: tuple[str, ...] = ()  # the variants that lack a figure


BOTH_ZERO = Gap("neither has a value above zero", "zero")
LONE = Gap("the scenario has only one repeat", "unasked")


def lacking(variant: str) -> Gap:
    return Gap(f"{variant} has no point to compare", "unasked", (variant,))


def by_repeat(old: Cell, new: Cell) -> Iterator[tuple[int, Point, Point]]:
    """Points of the same repeat got the same prompts."""
    olds, news = _numbered(old), _numbered(new)
    return ((repeat, olds[repeat], news[repeat]) for repeat in olds if repeat in news)


def _numbered(cell: Cell) -> dict[int, Point]:
    numbered = {point.entry.repeat: point for point in cell.points}
    # In a folder without a plan, points of one scenario may share a number.
    return numbered if len(numbered) == len(cell.points) else dict(enumerate(cell.points, 1))


def unusable(old: Point, new: Point) -> Gap | None:
    if old.valid and new.valid and not (old.search or new.search):
        return None
    gaps = [gap for point in (new, old) if (gap := why_unusable(point))]
    sides = tuple(side for gap in gaps for side in gap.sides)
    return Gap(gaps[0].why, gaps[0].kind, sides) if gaps else None


def why_unusable(point: Point) -> Gap | None:
    variant, status = point.entry.variant, point.entry.status
    if (search := point.search) and search.unsettled:
        return Gap(f"a search of {variant} is unsettled", "unknown", (variant,))
    if search and search.best is None:
        return Gap(f"a search of {variant} found no load within the SLO", "zero", (variant,))
    if point.valid:
        return None
    why = f"a point of {variant} {'failed' if status == 'failed' else f'is {status}'}"
    return Gap(why, "unknown" if status == "missing" else "broke", (variant,))


def is_bound(point: Point, metric: Metric) -> bool:
    """Whether the figure says more of a search's `max` than of the server."""
    if not (search := point.search) or not search.at_limit:
        return False
    follows = search.over == "load.rate" and metric.source in FOLLOW_A_RATE
    return follows or metric.name == "capacity"


def log_ratio(old: Point, new: Point, metric: Metric) -> float | Gap:
    name = metric.name
    if _definition(old, metric) != _definition(new, metric):
        return Gap(f"the two define {metric.source} differently", "unknown")
    if is_bound(old, metric) and is_bound(new, metric):
        return Gap("both searches met the SLO at their `max`", "unknown")
    before, after = old.values.get(name), new.values.get(name)
    if before and after:
        return math.log(after / before)
    absent = [point for point in (new, old) if name not in point.values]
    sides = tuple(point.entry.variant for point in absent)
    for point in absent:
        if finding := point.withheld.get(name):
            why = f"{name} of {point.entry.variant} is withheld ({finding.code})"
            return Gap(why, "unknown", sides)
    if len(absent) == 2:
        return Gap(f"neither has a value of {name}", "unasked", sides)
    if absent:
        return Gap(f"{sides[0]} has no value of {name}", "unknown", sides)
    if not before and not after:
        return BOTH_ZERO
    side = (new if before else old).entry.variant
    return Gap(f"{side} has no {name} above zero", "zero", (side,))


def gpus_of(point: Point) -> int | None:
    """A simulated server holds none, and stands for those that its settings call for."""
    record = point.record
    if not point.has_known_gpus:
        return None
    if record.simulated and not record.provenance.gpu_count:
        return gpu_count(record.settings.get("server") or {})
    return record.provenance.gpu_count


def _definition(point: Point, metric: Metric) -> str | None:
    return point.record.definitions.get(metric.source)


def unlike_figures(old: Point, new: Point) -> Iterator[str]:
    before, after = old.record.definitions, new.record.definitions
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            how = (new if name in after else old).record.unlike_metrics[name].rstrip(".")
            yield f"{name} is defined differently ({how}), so it is not compared"
    origins = old.record.origin, new.record.origin
    if origins[0] != origins[1]:
        yield f"{origins[1]} figures stand against {origins[0]} ones"
