"""Points with all their figures, arranged by scenario and variant."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from infersweep.analysis.verdict import Estimate, mean_of
from infersweep.config.passthrough import as_text
from infersweep.model.figures import point_values, priced, withheld
from infersweep.model.findings import GPUS, Finding
from infersweep.model.judgement import Attainment, ClassOutcome
from infersweep.model.measurement import STATISTICS
from infersweep.model.metric import STEADY, split_class
from infersweep.model.records import PointRecord, SearchRecord
from infersweep.store.results import PointEntry, Results

Scenario = tuple[tuple[str, Any], ...]  # a place in the sweep: its labels

# With fewer requests than these, a percentile lies between the two slowest.
_REQUESTS_NEEDED = {"p90": 10, "p95": 20, "p99": 100}


def scenario_of(labels: Mapping[str, Any]) -> Scenario:
    return tuple(
        (name, value if type(value) in (int, float) else as_text(value))
        for name, value in labels.items()
    )


def short_label(path: str) -> str:
    return path.removeprefix("load.").removeprefix("server.").removeprefix("args.")


def scenario_name(scenario: Scenario) -> str:
    return ", ".join(f"{short_label(path)}={value}" for path, value in scenario) or "all"


def requests_needed(figure: str) -> int:
    """ITL has many values for each request, so it needs no more than a mean does."""
    return 0 if "itl_ms" in figure else _REQUESTS_NEEDED.get(figure.rpartition(".")[2], 0)


@dataclass(frozen=True)
class Point:
    entry: PointEntry
    scenario: Scenario
    values: Mapping[str, float]  # the trusted figures
    slo: Attainment | None = None
    search: SearchRecord | None = None  # the search that it is the answer of

    @property
    def at_limit(self) -> bool:
        """It answers a search that met the SLO at its `max`."""
        return bool(self.search and self.search.at_limit)

    @property
    def valid(self) -> bool:
        return self.entry.status == "done" and self.entry.record is not None

    @property
    def has_slo(self) -> bool:
        return bool(self.entry.slo or self.entry.class_slos)

    @property
    def has_window(self) -> bool:
        return bool(self.entry.judgement and self.entry.judgement.window_s)

    @property
    def sustained_slo(self) -> Attainment | None:
        """Its outcome in the steady window, where there is one."""
        judgement = self.entry.judgement
        return (judgement.steady_slo or judgement.slo) if judgement else None

    @property
    def has_known_gpus(self) -> bool:
        """False if the server used other GPUs than its settings call for."""
        return not any(GPUS in finding.spoils for finding in self.record.validity.findings)

    @property
    def classes(self) -> Mapping[str, ClassOutcome]:
        """Of a mix."""
        return self.entry.judgement.classes if self.entry.judgement else {}

    @cached_property
    def withheld(self) -> dict[str, Finding]:
        """By figure, why it has no value."""
        return withheld(self.entry.record.validity.findings) if self.entry.record else {}

    @property
    def record(self) -> PointRecord:
        assert self.entry.record
        return self.entry.record

    def spoiling(self, distribution: str) -> Finding | None:
        """Why its requests' own values of this can't be shown: some statistic is withheld."""
        return next(
            filter(None, (self.withheld.get(f"{distribution}.{s}") for s in STATISTICS)), None
        )

    def too_few_requests(self, figure: str) -> int | None:
        """The requests that a percentile rests on, if they are too few for it."""
        if figure not in self.values or not (count := self.record.requests.succeeded):
            return None
        if own := self.classes.get(split_class(figure)[0] or ""):
            count = own.succeeded
        if figure.startswith(STEADY) and (load := self.record.view.load).concurrency:
            count -= 0 if load.is_paced else min(load.concurrency, count - 1)  # the opening wave
        return count if count < requests_needed(figure) else None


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
        """By the repeats that can tell. If one failed, this load may have killed it: unknown."""
        judged = [point.slo.met for point in self.points if point.slo]
        if False in judged:
            return False
        has_failed = any(point.entry.status == "failed" for point in self.points)
        return True if True in judged and not has_failed else None

    def withheld(self, metric: str) -> list[Finding]:
        """Why repeats lack this figure: one finding for each that does."""
        return [point.withheld[metric] for point in self.points if metric in point.withheld]

    def values(self, metric: str) -> list[float]:
        return [point.values[metric] for point in self.valid if metric in point.values]

    def mean(self, metric: str) -> float | None:
        return fmean(values) if (values := self.values(metric)) else None

    def estimate(self, metric: str) -> Estimate | None:
        return mean_of(values) if (values := self.values(metric)) else None


Grid = dict[Scenario, dict[str, Cell]]


def read_point(entry: PointEntry, only: str | None = None) -> Point:
    """It is quicker for a caller who needs `only` one figure."""
    scenario, price = scenario_of(entry.labels), entry.cost.gpu_hour if entry.cost else None
    values = point_values(entry.record, price, only) if entry.record else {}
    if not (judgement := entry.judgement):
        return Point(entry, scenario, values)
    return Point(entry, scenario, values | priced(judgement.values, price), judgement.slo)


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
        status = "missing" if record else search.status
        entry = PointEntry(search.name, search.variant, search.repeat, search.labels, status)
        if best:  # the search's own entry tells of its staleness and its failures
            entry = replace(
                best.entry,
                variant=search.variant,
                repeat=search.repeat,
                labels=search.labels,
                failure=None,
                stale=None,
                failed_redo=None,
                is_probe=False,
            )
        values = {**best.values, "capacity": record.best} if best and record and record.best else {}
        slo = best.slo if best else None
        answers.append(Point(entry, scenario_of(search.labels), values, slo, record))
    return answers
