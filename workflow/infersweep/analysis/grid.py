"""Points with all their figures, arranged by scenario and variant."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from infersweep.analysis.metrics import point_values
from infersweep.analysis.slo import Attainment, judge_slo
from infersweep.analysis.verdict import Estimate, mean_of
from infersweep.config.passthrough import as_text
from infersweep.store.record import PointRecord
from infersweep.store.results import PointEntry, Results

Scenario = tuple[tuple[str, Any], ...]  # a place in the sweep: its labels


def scenario_of(labels: Mapping[str, Any]) -> Scenario:
    return tuple(
        (name, value if type(value) in (int, float) else as_text(value))
        for name, value in labels.items()
    )


def short_label(path: str) -> str:
    return path.removeprefix("load.").removeprefix("server.").removeprefix("args.")


def scenario_name(scenario: Scenario) -> str:
    return ", ".join(f"{short_label(path)}={value}" for path, value in scenario) or "all"


@dataclass(frozen=True)
class Point:
    entry: PointEntry
    scenario: Scenario
    values: Mapping[str, float]
    slo: Attainment | None = None
    at_limit: bool = False  # it answers a search that met the SLO at its `max`

    @property
    def valid(self) -> bool:
        return self.entry.status == "done" and self.entry.record is not None

    @property
    def record(self) -> PointRecord:
        assert self.entry.record
        return self.entry.record


@dataclass
class Cell:
    """The repeats of one variant in one scenario."""

    scenario: Scenario
    variant: str
    points: list[Point] = field(default_factory=list)

    @property
    def valid(self) -> list[Point]:
        return [point for point in self.points if point.valid]

    @property
    def meets_slo(self) -> bool | None:
        """A repeat that failed, perhaps since this load killed the server, doesn't meet it."""
        if not (judged := [point.slo.met for point in self.points if point.slo]):
            return None
        return all(judged) and all(point.entry.status != "failed" for point in self.points)

    def values(self, metric: str) -> list[float]:
        return [point.values[metric] for point in self.valid if metric in point.values]

    def mean(self, metric: str) -> float | None:
        return fmean(values) if (values := self.values(metric)) else None

    def estimate(self, metric: str) -> Estimate | None:
        return mean_of(values) if (values := self.values(metric)) else None


Grid = dict[Scenario, dict[str, Cell]]


def read_point(entry: PointEntry, results: Results) -> Point:
    scenario = scenario_of(entry.labels)
    if entry.record is None:
        return Point(entry, scenario, {})
    values = point_values(entry.record, entry.cost.gpu_hour if entry.cost else None)
    if entry.slo is None:
        return Point(entry, scenario, values)
    slo = judge_slo(entry.record, results.folder.run(entry.name), entry.slo)
    return Point(entry, scenario, values | slo.values, slo)


def arrange(points: Iterable[Point]) -> Grid:
    grid: Grid = {}
    for point in points:
        row, variant = grid.setdefault(point.scenario, {}), point.entry.variant
        if variant not in row:
            row[variant] = Cell(point.scenario, variant)
        row[variant].points.append(point)
    return grid


def search_answers(results: Results, points: list[Point]) -> list[Point]:
    """Each search as its best probe, which stands for it in comparisons."""
    probes = {point.entry.name: point for point in points}
    answers = []
    for search in results.searches:
        record = search.record
        best = probes.get(record.best_point or "") if record else None
        entry = PointEntry(
            best.entry.name if best else search.name,
            search.variant,
            search.repeat,
            search.labels,
            best.entry.status if best else "missing" if record else search.status,
            record=best.entry.record if best else None,
        )
        values = {**best.values, "capacity": record.best} if best and record and record.best else {}
        at_limit = bool(record and record.at_limit)
        answers.append(Point(entry, scenario_of(search.labels), values, at_limit=at_limit))
    return answers
