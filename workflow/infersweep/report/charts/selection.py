"""Chooses the charts of a report. Their number is bounded, however large the sweep."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TypeVar

from infersweep.analysis.curves import Curve
from infersweep.analysis.grid import Cell, Scenario, scenario_name, short_label
from infersweep.analysis.latencies import read_latencies
from infersweep.analysis.metrics import METRICS
from infersweep.analysis.study import Study
from infersweep.report.charts import figures
from infersweep.report.charts.drawing import COLOURS, Palette, Spec, draw

Item = TypeVar("Item")

_INTERVALS = "Means over repeats, with 95% intervals, which are cut at the edge if very wide."
_MOST_VIEWS = 6
_MOST_BARS = 36
_MOST_MARKS = 600
_MOST_HEAT_STEPS = 24
_MOST_HEAT_MAPS = 4
_WORKLOAD = ("dataset", "input_tokens", "output_tokens", "prefix_tokens", "turns", "model")
_OF_LOAD = {
    "output_tokens_per_s": "Throughput",
    "ttft_ms.p99": "Time to the first token",
    "tpot_ms.p50": "Time per output token",
}
_WHEN_PRESENT = {
    "goodput_requests_per_s": "Goodput",
    "cost_per_million_output_tokens": "Cost",
    "speculation_acceptance_rate": "Speculation",
}


@dataclass(frozen=True)
class Chart:
    file: str  # from the experiment's folder
    title: str
    view: str  # the part of the sweep that it shows; a reader picks one at a time
    svg: str
    wide: bool


@dataclass
class Section:
    key: str
    title: str
    notes: list[str]
    stamp: str  # printed in each chart, since an SVG travels without its page
    charts: list[Chart] = field(default_factory=list)

    @property
    def views(self) -> list[str]:
        return list({chart.view: None for chart in self.charts if chart.view})

    def add(self, spec: Spec | None, title: str, view: str = "", wide: bool = False) -> None:
        if spec:
            name = f"{self.key}-{len(self.charts) + 1}"
            svg = draw(spec, title, " · ".join(filter(None, [self.stamp, view])), name)
            self.charts.append(Chart(f"charts/{name}.svg", title, view, svg, wide))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def some(self, items: Sequence[Item], most: int, noun: str) -> Sequence[Item]:
        """At most so many, spread evenly from the first to the last."""
        if len(items) <= most:
            return items
        self.note(f"Charted: {most} of {len(items):,} {noun}. The table of points has all.")
        return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


def chart_sections(study: Study) -> list[Section]:
    selection = _Selection(study)
    sections = [
        selection.frontier(),
        selection.load() if study.curves else selection.scenarios(),
        selection.changes(),
        selection.heat_map(),
        selection.distributions(),
    ]
    return [section for section in sections if section.charts]


class _Selection:
    def __init__(self, study: Study) -> None:
        self.study, results = study, study.results
        others = [name for name in results.variants if name != results.baseline]
        self.palette = Palette([results.baseline, *others][: len(COLOURS)])
        self.comparisons = [c for c in study.comparisons if c.variant in self.palette.variants]
        self.rows = {
            scenario: cells
            for scenario, row in study.grid.items()
            if (cells := [row[v] for v in self.palette.variants if v in row and row[v].valid])
        }
        repeated = any(len(cell.valid) > 1 for cells in self.rows.values() for cell in cells)
        self.spread = _INTERVALS if repeated else "One repeat gives no intervals."
        panels: dict[tuple[str, Scenario], list[Curve]] = {}
        for curve in study.curves:
            if curve.variant in self.palette.variants:
                panels.setdefault((curve.axis, curve.setting), []).append(curve)
        self.panels = [
            curves
            for curves in panels.values()
            if any(cell.valid for curve in curves for cell in curve.cells.values())
        ]

    def section(self, key: str, title: str, *notes: str) -> Section:
        variants, charted = len(self.study.results.variants), len(self.palette.variants)
        cut = [f"Charted: the first {charted} of {variants} variants."] * (charted < variants)
        stamp = " and ".join(sorted(self.study.origins - {"measured"})).capitalize()
        return Section(key, title, [*notes, *cut], stamp)

    def frontier(self) -> Section:
        section = self.section(
            "frontier",
            "Throughput against speed",
            "Up and to the right is better. The grey band joins the points that no other beats"
            + (", and its numbers are the load." if self.panels else "."),
            "Speed per user is 1000 / TPOT p50, so it leaves out the wait for the first token.",
        )
        groups: dict[str, list[Cell]] = {}
        for cells in self.rows.values():
            settings = cells[0].valid[0].record.settings
            load, server = settings.get("load") or {}, settings.get("server") or {}
            workload = repr([server.get("model"), *(load.get(key) for key in _WORKLOAD)])
            streamed = (cell for cell in cells if cell.values("tokens_per_s_per_user"))
            groups.setdefault(workload, []).extend(streamed)
        several = [cells for cells in groups.values() if len(cells) > 1]
        for cells in section.some(several, _MOST_VIEWS, "workloads"):
            if not (per_gpu := all(c.values("output_tokens_per_s_per_gpu") for c in cells)):
                section.note("Where no count of GPUs is recorded, the figures are per server.")
            shared = tuple(x for x in cells[0].scenario if all(x in c.scenario for c in cells))
            spec = figures.pareto(section.some(cells, _MOST_MARKS, "points"), per_gpu, self.palette)
            section.add(spec, "Pareto frontier", _view(shared), wide=True)
        return section

    def load(self) -> Section:
        section = self.section(
            "load",
            "Throughput and latency against load",
            self.spread,
            "A ring marks the knee, after which more load adds little throughput.",
        )
        for curves in section.some(self.panels, _MOST_VIEWS, "settings"):
            thinned = self.thinned(section, curves)
            for metric, title in self.metrics():
                spec = figures.against_load(thinned, metric, self.palette)
                section.add(spec, title, _view(curves[0].setting))
        return section

    def scenarios(self) -> Section:
        section = self.section("scenarios", "Throughput and latency", self.spread)
        cells = [cell for scenario in self.bars(section) for cell in self.rows[scenario]]
        for metric, title in self.metrics():
            section.add(figures.by_scenario(cells, metric, self.palette), title)
        return section

    def changes(self) -> Section:
        metric, comparisons, palette = self.study.metric, self.comparisons, self.palette
        section = self.section(
            "change",
            f"Against {self.study.results.baseline}",
            f"{'Higher' if metric.higher_is_better else 'Lower'} is better.",
            "The grey band is the threshold.",
            self.spread,
        )
        section.add(figures.overall_changes(comparisons, palette), "Over all scenarios")
        for curves in section.some(self.panels, _MOST_VIEWS, "settings"):
            spec = figures.changes_against_load(comparisons, self.thinned(section, curves), palette)
            section.add(spec, "By load", _view(curves[0].setting))
        if not self.panels and len(self.rows) > 1:
            spec = figures.changes_by_scenario(comparisons, self.bars(section), palette)
            section.add(spec, "By scenario")
        return section

    def heat_map(self) -> Section:
        section = self.section("heat", "Two axes at once")
        steps: dict[str, dict[object, None]] = {}
        for scenario in self.rows:
            for path, value in scenario:
                steps.setdefault(path, {})[value] = None
        ranked = sorted(steps, key=lambda path: -len(steps[path]))
        axes = next(self.crossed(ranked), None)
        if axes is None or self.study.searched:
            return section
        kept = {
            axis: set(
                section.some(list(steps[axis]), _MOST_HEAT_STEPS, f"{short_label(axis)} values")
            )
            for axis in axes
        }
        variants = section.some(self.palette.variants, _MOST_HEAT_MAPS, "variants")
        slices: dict[Scenario, list[Cell]] = {}
        for scenario, cells in self.rows.items():
            if sum(path in kept and value in kept[path] for path, value in scenario) == 2:
                rest = tuple(label for label in scenario if label[0] not in kept)
                slices.setdefault(rest, []).extend(c for c in cells if c.variant in variants)
        metric = self.study.metric
        planes = [
            rest
            for rest, cells in slices.items()
            if all(len({dict(cell.scenario)[axis] for cell in cells}) > 1 for axis in axes)
        ]
        for rest in section.some(planes, _MOST_VIEWS, "settings"):
            spec = figures.heat_map(slices[rest], axes, metric.name)
            section.add(spec, metric.title, _view(rest), wide=True)
        return section

    def distributions(self) -> Section:
        section = self.section(
            "latency", "Latency distributions", "Requests that succeeded, pooled over repeats."
        )
        streamed = [s for s, cells in self.rows.items() if cells[0].values("e2e_ms.p50")]
        for scenario in section.some(streamed, _MOST_VIEWS, "scenarios"):
            run = self.study.results.folder.run
            samples = {
                cell.variant: [s for p in cell.valid if (s := read_latencies(run(p.entry.name)))]
                for cell in self.rows[scenario]
            }
            for name, title in (("ttft_ms", "First token"), ("e2e_ms", "Whole request")):
                spec = figures.distribution(samples, name, self.palette)
                section.add(spec, title, _view(scenario))
        return section

    def metrics(self) -> list[tuple[str, str]]:
        titles, primary = _OF_LOAD | {"e2e_ms.p50": "Whole request"}, self.study.metric.name
        if primary not in titles | _WHEN_PRESENT:
            titles[primary] = METRICS[primary].title
        return list((titles | _WHEN_PRESENT).items())

    def bars(self, section: Section) -> Sequence[Scenario]:
        most = max(3, _MOST_BARS // len(self.palette.variants))
        return section.some(list(self.rows), most, "scenarios")

    def thinned(self, section: Section, curves: list[Curve]) -> list[Curve]:
        loads = sorted({load for curve in curves for load in curve.cells})
        kept = set(section.some(loads, _MOST_MARKS // len(curves), "loads"))
        return [replace(c, cells={n: c.cells[n] for n in c.cells if n in kept}) for c in curves]

    def crossed(self, ranked: list[str]) -> Iterator[tuple[str, str]]:
        """Pairs of axes that are crossed, and don't merely move together."""
        labels = [dict(scenario) for scenario in self.rows]
        for x, y in combinations(ranked, 2):
            pairs = {(row[x], row[y]) for row in labels if x in row and y in row}
            if (
                all(1 < len(set(values)) < len(pairs) for values in zip(*pairs, strict=True))
                and pairs
            ):
                yield x, y


def _view(scenario: Scenario) -> str:
    return scenario_name(scenario) if scenario else ""
