"""Everything that is worked out from one experiment's results, each part once and on demand."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

from infersweep.analysis.accuracy import Score, scores_of
from infersweep.analysis.capacity import Capacity, searched_capacity, swept_capacity
from infersweep.analysis.comparison import Comparison, compare
from infersweep.analysis.curves import Curve, curves_of
from infersweep.analysis.grid import Cell, Grid, Point, arrange, read_point, search_answers
from infersweep.model.metric import Metric
from infersweep.model.metrics import METRICS
from infersweep.store.results import Results

if TYPE_CHECKING:
    from infersweep.analysis.history import Trend


class Study:
    _latest: "Study | None" = None

    def __init__(self, results: Results) -> None:
        self.results = results

    @classmethod
    def of(cls, results: Results) -> "Study":
        """The files, the console and the gate ask in turn, and share the work."""
        if cls._latest is None or cls._latest.results is not results:
            cls._latest = cls(results)
        return cls._latest

    @property
    def metric(self) -> Metric:
        return METRICS[self.results.options.compare.metric]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(entry.status for entry in self.results.entries)

    @cached_property
    def points(self) -> list[Point]:
        return [read_point(entry) for entry in self.results.points]

    @cached_property
    def measured(self) -> list[Point]:
        return [point for point in self.points if point.entry.record]

    @cached_property
    def grid(self) -> Grid:
        return arrange(self.points)

    @cached_property
    def searched(self) -> str | None:
        """The setting that this experiment's searches raise."""
        if not self.results.searches:
            return None
        if search := self.results.options.search:
            return search.over
        return next((entry.record.over for entry in self.results.searches if entry.record), None)

    @cached_property
    def compared(self) -> Grid:
        """What verdicts rest on: the sweep's points, or each search's best probe."""
        if self.results.searches:
            return arrange(search_answers(self.results, self.points))
        return arrange(point for point in self.points if not point.entry.is_probe)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        results = self.results
        if results.tuning:  # its points are few and picked, so it has its own verdict
            return []
        return [
            compare(self.compared, name, results.baseline, results.options.compare, self.searched)
            for name in results.variants
            if name != results.baseline
        ]

    @cached_property
    def curves(self) -> list[Curve]:
        return curves_of(self.grid)

    @cached_property
    def capacities(self) -> list[Capacity]:
        """What each search found or, with an SLO, what each curve of a sweep holds."""
        if axis := self.searched:
            cells = (cell for row in self.compared.values() for cell in row.values())
            return [searched_capacity(cell, axis) for cell in cells]
        return [
            swept_capacity(curve)
            for curve in self.curves
            if any(p.has_slo for c in curve.cells.values() for p in c.points)
        ]

    @cached_property
    def summarised(self) -> list[Cell]:
        """The cells whose means stand for the experiment: for a search, those at its capacity."""
        if self.searched:
            return [capacity.cell for capacity in self.capacities]
        return [cell for row in self.compared.values() for cell in row.values()]

    @cached_property
    def trend(self) -> "Trend":
        """Over all stored runs, and not only this one."""
        from infersweep.analysis.history import Trend  # most gates can do without numpy

        return Trend(self.results)

    @cached_property
    def scores(self) -> list[Score]:
        return scores_of(self.results)

    @cached_property
    def axes(self) -> list[str]:
        return list({path: None for scenario in self.grid for path, _ in scenario})

    @cached_property
    def present(self) -> set[str]:
        """The metrics that any point has."""
        return set().union(*(point.values for point in self.measured))

    @cached_property
    def origins(self) -> set[str]:
        """Of `measured`, `simulated` and `imported`."""
        failures = (entry.failure for entry in self.results.entries if entry.failure)
        tried = {"simulated" for failure in failures if failure.simulated}
        return tried | {point.record.origin for point in self.measured}

    @cached_property
    def currency(self) -> str:
        costs = (point.cost for point in self.results.points)
        return " or ".join({cost.currency: None for cost in costs if cost})

    @cached_property
    def has_gpus(self) -> bool:
        return bool(self.measured) and all(p.record.provenance.gpu_count for p in self.measured)

    @cached_property
    def is_offline(self) -> bool:
        records = (entry.record or entry.failure for entry in self.results.points)
        return {r.view.load.is_offline for r in records if r and r.settings} == {True}
