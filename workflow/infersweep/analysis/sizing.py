"""How many replicas of a server serve a demand within the SLO, from what one sustained."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from infersweep.analysis.capacity import Capacity, swept_capacity
from infersweep.analysis.curves import Curve
from infersweep.analysis.grid import Cell, Point, Scenario
from infersweep.analysis.study import Study
from infersweep.analysis.verdict import mean_of
from infersweep.config.tuning import Demand
from infersweep.model.metric import STEADY

HOURS_A_MONTH = 730
_KEPT_UP = 0.95  # a short run's arrivals fall this much below their rate by chance


@dataclass(frozen=True)
class Size:
    replicas: int
    gpus: int | None  # None where no GPU is recorded, or the count is in doubt
    monthly_cost: float | None


@dataclass(frozen=True)
class Sizing:
    """Of one variant in one setting. A replica is the whole server, as it was measured."""

    variant: str
    setting: Scenario
    sustained: float | None = None  # by one replica, in the demand's unit
    size: Size | None = None
    fewest: Size | None = None  # at the best that the repeats and the next load leave room for
    most: Size | None = None  # at the low end of the repeats' 95% interval; None if that is 0
    repeats: int = 0
    may_need_fewer: bool = False  # no higher load is known to miss the SLO
    is_steady: bool = True  # else a run had no steady window, and its whole figure counts
    why_none: str | None = None


def sizings_of(study: Study) -> list[Sizing]:
    if not (demand := study.results.options.demand):
        return []
    if study.results.tuning:
        return list(_of_winners(study, demand))
    in_curves = {(c.variant, c.setting): c for c in study.curves}
    sizings = []
    for capacity in [*study.capacities, *_of_single_loads(study)]:
        curve = in_curves.get((capacity.variant, capacity.setting))
        above = curve.above(capacity.load or 0) if curve else []
        sizings.append(_of_capacity(capacity, above, demand))
    return sizings


def _of_single_loads(study: Study) -> Iterator[Capacity]:
    """A setting that was tried under one load holds that load, or nothing."""
    on_curves = {id(cell) for curve in study.curves for cell in curve.cells.values()}
    for scenario, row in () if study.searched else study.grid.items():
        for variant, cell in row.items():
            if id(cell) not in on_curves:
                yield swept_capacity(Curve("load", scenario, variant, {1: cell}))


def _of_capacity(capacity: Capacity, above: list[Cell], demand: Demand) -> Sizing:
    if not capacity.load:
        why = "no load that was tried meets the SLO"
        why = why if capacity.load == 0 else "whether any load meets the SLO is unknown"
        return Sizing(capacity.variant, capacity.setting, why_none=why)
    points = [point for point in capacity.cell.valid if point.slo and point.slo.met]
    # The truth lies somewhere below the next load, or below the best repeat's.
    best_repeat = _most_sustained(points, demand) * (capacity.highest or 0) / capacity.load
    ceiling = max(_at_next_load(above, demand), best_repeat)
    return _sizing(
        capacity.variant, capacity.setting, points, demand, ceiling, capacity.is_lower_bound
    )


def _of_winners(study: Study, demand: Demand) -> Iterator[Sizing]:
    """The other servers were left before their capacity was known."""
    assert study.results.tuning
    cells = {
        p.entry.name: cell
        for row in study.grid.values()
        for cell in row.values()
        for p in cell.points
    }
    for winner in study.results.tuning.winners:
        for finalist in filter(None, (winner.named, winner.rival)):
            if finalist.meets_slo and (cell := cells.get(finalist.point)):
                # The trial that made it a finalist was lucky; its fresh repeats are not.
                fresh = [point for point in cell.valid if point.entry.repeat > 1]
                above = _above(cell, study)
                may_need_fewer = not any(each.meets_slo is False for each in above)
                points, ceiling = fresh or cell.valid, _at_next_load(above, demand)
                yield _sizing(cell.variant, cell.scenario, points, demand, ceiling, may_need_fewer)


def _above(cell: Cell, study: Study) -> list[Cell]:
    for curve in study.curves:
        for load, each in curve.cells.items():
            if each is cell:
                return curve.above(load)
    return []


def _at_next_load(above: list[Cell], demand: Demand) -> float:
    return _most_sustained(above[0].valid, demand) if above else 0


def _most_sustained(points: list[Point], demand: Demand) -> float:
    return max((_sustained(point, demand) or 0 for point in points), default=0)


def _sizing(
    variant: str,
    setting: Scenario,
    points: list[Point],
    demand: Demand,
    ceiling: float,
    may_need_fewer: bool,
) -> Sizing:
    if not (values := [value for point in points if (value := _sustained(point, demand))]):
        return Sizing(variant, setting, why_none=f"its {demand.metric} is withheld")
    mean, first = mean_of(values), points[0]
    is_known = all(point.has_known_gpus for point in points)
    gpus, cost = (first.record.provenance.gpu_count, first.entry.cost) if is_known else (None, None)

    def size(each: float) -> Size:
        replicas = math.ceil(round(demand.amount / each, 9))
        monthly = replicas * (gpus or 1) * cost.gpu_hour * HOURS_A_MONTH if cost else None
        return Size(replicas, gpus and replicas * gpus, monthly)

    return Sizing(
        variant,
        setting,
        mean.value,
        size(mean.value),
        fewest=size(max(ceiling, mean.high or 0, *values)),
        most=None if mean.low == 0 else size(min(mean.low or math.inf, *values)),
        repeats=len(values),
        may_need_fewer=may_need_fewer,
        is_steady=all(point.has_window for point in points),
    )


def _sustained(point: Point, demand: Demand) -> float | None:
    prefix = STEADY * point.has_window
    value, requests = (
        point.values.get(prefix + name) for name in (demand.metric, "requests_per_s")
    )
    rate = point.record.view.load.rate
    if value and requests and rate and requests >= _KEPT_UP * rate:
        return value * rate / requests  # what it held, without the luck of these arrivals
    return value
