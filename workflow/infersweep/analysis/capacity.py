"""The highest load within the SLO. Over repeats, it is the lowest that held, with the range."""

from collections.abc import Iterable
from dataclasses import dataclass

from infersweep.analysis.curves import Curve
from infersweep.analysis.grid import Cell, Point, Scenario
from infersweep.model.findings import DURATION
from infersweep.model.metrics import METRICS
from infersweep.store.searches import highest_held, unknown_probe


@dataclass(frozen=True)
class Capacity:
    """Of one variant in one setting."""

    variant: str
    setting: Scenario
    axis: str  # `load.concurrency` or `load.rate`
    load: float | None  # 0: no load that was tried meets the SLO. None: it is unknown
    highest: float | None  # in the best repeat
    cell: Cell  # the points at `load`, which give its throughput and its cost
    told: int  # the repeats that `load` rests on
    repeats: int
    at_limit: bool = False  # it is the highest load that was tried
    unsettled: str | None = None  # why a higher load may meet the SLO too
    not_monotone: tuple[float, float] | None = None  # a load that misses, and a higher that meets

    @property
    def is_lower_bound(self) -> bool:
        return bool(self.load) and (self.at_limit or self.unsettled is not None)


def searched_capacity(cell: Cell, axis: str) -> Capacity:
    """`cell` holds the answers of one search's repeats."""
    found = [(load, point) for point in cell.points if (load := _found(point)) is not None]
    loads = [load for load, _ in found]
    lowest = min(loads, default=None)
    deciding = [point for load, point in found if load == lowest] or cell.points
    doubts = [point.search.unsettled if point.search else None for point in deciding]
    return Capacity(
        cell.variant,
        cell.scenario,
        axis,
        lowest,
        max(loads, default=None),
        Cell(cell.scenario, cell.variant, deciding if lowest else []),
        len(found),
        len(cell.points),
        at_limit=all(point.at_limit for point in deciding),
        # One repeat that is settled at the lowest load settles the lowest.
        unsettled=next(filter(None, doubts), None) if all(doubts) or lowest is None else None,
    )


def swept_capacity(curve: Curve) -> Capacity:
    """The highest load that meets the SLO with no miss below it. An unknown load is neither."""
    cells = _from_the_floor(curve)
    outcomes = {load: cell.meets_slo for load, cell in cells.items()}
    load, miss = highest_held(outcomes), _first(outcomes, False)
    beyond = {n: met for n, met in outcomes.items() if n > (load or 0)}
    unknown = _first({n: met for n, met in beyond.items() if miss is None or n < miss}, None)
    again = _first(beyond, True)
    by_repeat: dict[int, dict[float, bool | None]] = {}
    for tried, each in cells.items():
        for point in each.points:
            met = point.slo.met if point.slo else None
            by_repeat.setdefault(point.entry.repeat, {})[tried] = met
    cell = cells[load] if load else Cell(curve.setting, curve.variant)
    meeting = [point for point in cell.points if point.slo and point.slo.met]
    return Capacity(
        curve.variant,
        curve.setting,
        curve.axis,
        load,
        max(filter(None, map(highest_held, by_repeat.values())), default=load),
        cell,
        len(meeting) if load else len(by_repeat),
        len(by_repeat),
        at_limit=not beyond,
        unsettled=None if unknown is None else _why_unknown(curve.axis, unknown, cells[unknown]),
        not_monotone=None if miss is None or again is None else (miss, again),
    )


def _found(answer: Point) -> float | None:
    if not (search := answer.search):
        return None
    return search.best or (None if search.unsettled else 0)


def _first(outcomes: dict[float, bool | None], wanted: bool | None) -> float | None:
    return next((load for load, met in outcomes.items() if met is wanted), None)


def _from_the_floor(curve: Curve) -> dict[float, Cell]:
    """An SLO that asks for a throughput is rightly missed by the loads too low to give it."""
    points = (point for cell in curve.cells.values() for point in cell.points)
    slo = next((point.entry.slo for point in points if point.entry.slo), None)
    if not slo or not any(DURATION in (METRICS[name].rests_on or ()) for name in slo.limits):
        return curve.cells
    first = next((load for load, cell in curve.cells.items() if cell.meets_slo), 0)
    return {load: cell for load, cell in curve.cells.items() if load >= first}


def _why_unknown(axis: str, load: float, cell: Cell) -> str:
    def reasons(point: Point) -> Iterable[str]:
        if point.slo:
            return point.slo.problems
        return ["a point failed" if point.entry.status == "failed" else "it was not measured"]

    why = next((reason for point in cell.points for reason in reasons(point)), "")
    return unknown_probe(axis, load, why)
