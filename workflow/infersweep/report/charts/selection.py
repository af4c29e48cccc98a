"""Chooses the charts of a report. Their number is bounded, however large the sweep."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from infersweep.analysis.curves import Curve
from infersweep.analysis.grid import Cell, Scenario, scenario_name, short_label
from infersweep.analysis.study import Study
from infersweep.model.measurement import SAMPLES_FILE
from infersweep.model.metrics import METRICS
from infersweep.model.samples import Samples
from infersweep.report.charts import figures, mix
from infersweep.report.charts.drawing import COLOURS, WIDE, Palette
from infersweep.report.charts.history import history_section
from infersweep.report.charts.section import Section, evenly
from infersweep.report.charts.tuning import tuning_section

_INTERVALS = "Means over repeats, with 95% intervals, which are cut at the edge if very wide."
_MISSES = "A red cross marks a point that misses the SLO."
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
_OF_POOLING = {"requests_per_s": "Throughput", "total_tokens_per_s": "Tokens read"}
_WHEN_PRESENT = {
    "goodput_requests_per_s": "Goodput",
    "cost_per_million_output_tokens": "Cost",
    "speculation_acceptance_rate": "Speculation",
}


def chart_sections(study: Study) -> tuple[list[str], list[Section]]:
    """The parts of the sweep that a reader can choose among, the best first, and their charts."""
    if _is_smoke_test(study):
        return [], []
    selection = _Selection(study)
    sections = [
        tuning_section(study.results.tuning, study.currency, selection.stamp),
        history_section(study.trend, study.currency, selection.stamp),
        selection.frontier(),
        selection.load() if study.curves else selection.scenarios(),
        selection.classes(),
        selection.changes(),
        selection.heat_map(),
        selection.distributions(),
    ]
    has_choice = any(chart.shown_in for section in sections for chart in section.charts)
    views = [scenario_name(view) for view in selection.views if has_choice]
    return views, [section for section in sections if section.charts]


def _is_smoke_test(study: Study) -> bool:
    """One point of a few requests, with no history. Drawing it would take longer than it did."""
    if len(study.points) != 1 or "imported" in study.origins:
        return False
    is_tiny = study.points[0].too_few_requests("e2e_ms.p90")
    return bool(is_tiny) and len(study.trend.runs) < 2


class _Selection:
    def __init__(self, study: Study) -> None:
        self.study, results = study, study.results
        valid = (cell for row in study.grid.values() for cell in row.values() if cell.valid)
        self.stamp = " and ".join(sorted(study.origins - {"measured"})).capitalize()
        # A tuning's winner comes before a trial that was merely lucky.
        won = (
            {w.named.point for w in results.tuning.winners if w.named} if results.tuning else set()
        )
        self.ranked = sorted(
            valid, key=lambda c: (won.isdisjoint(p.entry.name for p in c.points), self.rank(c))
        )
        by_merit = dict.fromkeys(
            [results.baseline, *(c.variant for c in self.ranked), *results.variants]
        )
        best = list(by_merit)[: len(COLOURS)]
        self.palette = Palette(
            [n for n in dict.fromkeys([results.baseline, *results.variants]) if n in best]
        )
        self.comparisons = [c for c in study.comparisons if c.variant in self.palette.variants]
        self.rows = {
            scenario: cells
            for scenario, row in study.grid.items()
            if (cells := [row[v] for v in self.palette.variants if v in row and row[v].valid])
        }
        repeated = any(len(cell.valid) > 1 for cells in self.rows.values() for cell in cells)
        self.spread = _INTERVALS if repeated else "One repeat gives no intervals."
        self.has_withheld = any(point.withheld for point in study.measured if point.valid)
        self.misses = [_MISSES] * any(cell.meets_slo is False for cell in self.ranked)
        panels: dict[tuple[str, Scenario], list[Curve]] = {}
        settings: dict[Scenario, Scenario] = {}  # by scenario, that of its curve
        for curve in study.curves:
            if curve.variant in self.palette.variants:
                panels.setdefault((curve.axis, curve.setting), []).append(curve)
                settings |= {cell.scenario: curve.setting for cell in curve.cells.values()}
        parts: dict[Scenario, dict[Scenario, None]] = {}
        for scenario in (cell.scenario for cell in self.ranked if cell.scenario in self.rows):
            parts.setdefault(settings.get(scenario, scenario), {})[scenario] = None
        self.parts = len(parts)
        # Each view, with its scenarios, the best first.
        self.views = {view: list(parts[view]) for view in evenly(list(parts), _MOST_VIEWS)}
        self.panels = [
            (index, curves)
            for index, view in enumerate(self.views)
            for (_, setting), curves in panels.items()
            if setting == view
        ]

    def rank(self, cell: Cell) -> tuple[bool, bool, float]:
        """Lower is better: first those that don't miss the SLO, by the primary metric."""
        metric = (
            self.study.metric if self.study.metric.name != "capacity" else METRICS["requests_per_s"]
        )
        mean = cell.mean(metric.name)
        return (
            mean is None,
            cell.meets_slo is False,
            (mean or 0) * -metric.sign,
        )

    def shown_in(self, views: Iterable[int]) -> tuple[int, ...]:
        """Empty for a chart that stands in every view."""
        indices = tuple(views)
        return () if len(indices) == len(self.views) else indices

    def in_views(self, section: Section) -> None:
        if self.parts > len(self.views):
            section.note(
                f"Charted: {len(self.views)} of {self.parts:,} parts of the sweep, from the best "
                "to the worst. The table of points has all."
            )

    def section(self, key: str, title: str, *notes: str) -> Section:
        variants, charted = len(self.study.results.variants), len(self.palette.variants)
        cut = [f"Charted: the baseline and the best, {charted} of {variants} variants."] * (
            charted < variants
        )
        cut += ["Withheld figures are left out."] * self.has_withheld
        return Section(key, title, [*notes, *cut], self.stamp)

    def frontier(self) -> Section:
        section = self.section(
            "frontier",
            "Throughput against speed",
            "Up and to the right is better. The grey band joins the points that no other beats"
            + (", and its numbers are the load." if self.panels else "."),
            "Speed per user is 1000 / TPOT p50, so it leaves out the wait for the first token.",
            *self.misses,
        )
        groups: dict[str, list[Cell]] = {}
        for cells in self.rows.values():
            settings = cells[0].valid[0].record.settings
            load, server = settings.get("load") or {}, settings.get("server") or {}
            workload = repr([server.get("model"), *(load.get(key) for key in _WORKLOAD)])
            streamed = (cell for cell in cells if cell.values("tokens_per_s_per_user"))
            groups.setdefault(workload, []).extend(streamed)
        several = [cells for cells in groups.values() if len(cells) > 1]
        for cells in several:
            own = {cell.scenario for cell in cells}
            views = [n for n, scenarios in enumerate(self.views.values()) if own & set(scenarios)]
            if not views:
                self.in_views(section)
                continue
            if not (per_gpu := all(c.values("output_tokens_per_s_per_gpu") for c in cells)):
                section.note("Where no count of GPUs is recorded, the figures are per server.")
            shared = tuple(x for x in cells[0].scenario if all(x in c.scenario for c in cells))
            cells = list(section.some(cells, _MOST_MARKS, "points"))
            wide, narrow = (
                figures.pareto(cells, per_gpu, palette)
                for palette in (replace(self.palette, width=WIDE), self.palette)
            )
            section.add(wide, "Pareto frontier", _view(shared), self.shown_in(views), narrow)
        return section

    def load(self) -> Section:
        section = self.section(
            "load",
            "Throughput and latency against load",
            self.spread,
            "A ring marks the knee, after which more load adds little throughput.",
            *self.misses,
        )
        self.in_views(section)
        for view, curves in self.panels:
            thinned = self.thinned(section, curves)
            for metric, title in self.metrics():
                spec = figures.against_load(thinned, metric, self.axis(metric), self.palette)
                section.add(spec, title, _view(curves[0].setting), self.shown_in([view]))
        return section

    def scenarios(self) -> Section:
        section = self.section("scenarios", "Throughput and latency", self.spread, *self.misses)
        cells = [cell for scenario in self.bars(section) for cell in self.rows[scenario]]
        for metric, title in self.metrics():
            section.add(figures.by_scenario(cells, metric, self.axis(metric), self.palette), title)
        return section

    def classes(self) -> Section:
        section = self.section("mix", "Classes of the mix", self.spread, *self.misses)
        if not any(point.classes for point in self.study.measured):
            return section
        for metric, title in mix.CLASS_FIGURES.items():
            for view, curves in self.panels:
                spec = mix.classes_against_load(self.thinned(section, curves), metric)
                section.add(spec, title, _view(curves[0].setting), self.shown_in([view]))
            for view, scenarios in () if self.panels else enumerate(self.views.values()):
                spec = mix.class_bars(self.rows[scenarios[0]], metric, self.palette)
                section.add(spec, title, _view(scenarios[0]), self.shown_in([view]))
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
        for view, curves in self.panels:
            spec = figures.changes_against_load(comparisons, self.thinned(section, curves), palette)
            section.add(spec, "By load", _view(curves[0].setting), self.shown_in([view]))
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
        counts = Counter(
            cell.variant for cell in self.ranked if cell.variant in self.palette.variants
        )
        variants = [variant for variant, _ in counts.most_common(_MOST_HEAT_MAPS)]
        if len(variants) < len(counts):
            section.note(
                f"Charted: the {len(variants)} variants with the most results, the best first."
            )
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
        chosen: dict[Scenario, list[int]] = {}  # the plane that holds each view's best scenario
        for view, scenarios in enumerate(self.views.values()):
            rests = (tuple(label for label in each if label[0] not in kept) for each in scenarios)
            if (plane := next((rest for rest in rests if rest in planes), None)) is not None:
                chosen.setdefault(plane, []).append(view)
        for rest, views in chosen.items():
            maps = figures.heat_maps(slices[rest], axes, metric.name)
            for variant in (variant for variant in variants if variant in maps):
                title = variant if len(self.palette.variants) > 1 else metric.title
                section.add(maps[variant], title, _view(rest), self.shown_in(views))
        return section

    def distributions(self) -> Section:
        section = self.section(
            "latency", "Latency distributions", "Requests that succeeded, pooled over repeats."
        )
        run, chosen = self.study.results.folder.run, list[tuple[int, Scenario]]()
        for view, scenarios in enumerate(self.views.values()):
            sampled = [
                scenario
                for scenario in scenarios
                if any(
                    (run(c.valid[0].entry.name) / SAMPLES_FILE).exists()
                    for c in self.rows[scenario]
                )
            ]
            # Each of several views shows its best load, and a lone one shows a few.
            in_order = (
                evenly([scenario for scenario in self.rows if scenario in sampled], 3)
                if len(self.views) == 1
                else sampled[:1]
            )
            chosen += [(view, scenario) for scenario in in_order]
        for view, scenario in chosen:
            points = [point for cell in self.rows[scenario] for point in cell.valid]
            read = [(p, rows) for p in points if (rows := Samples.read(run(p.entry.name)))]
            for name, title in (("ttft_ms", "First token"), ("e2e_ms", "Whole request")):
                samples: dict[str, list[Samples]] = {}
                for point, rows in read:
                    if finding := point.spoiling(name):
                        section.note(
                            f"Points whose {name} is withheld ({finding.code}) are left out."
                        )
                    else:
                        samples.setdefault(point.entry.variant, []).append(rows)
                spec = figures.distribution(samples, name, self.palette)
                section.add(spec, title, _view(scenario), self.shown_in([view]))
        return section

    def metrics(self) -> list[tuple[str, str]]:
        titles, primary = _OF_LOAD | {"e2e_ms.p50": "Whole request"}, self.study.metric.name
        if "output_tokens_per_s" not in self.study.present:  # as with embeddings
            titles = _OF_POOLING | titles
        slos = {id(slo): slo for point in self.study.points if (slo := point.entry.slo)}
        for name in [primary, *(name for slo in slos.values() for name in slo.limits)]:
            if name not in titles | _WHEN_PRESENT:
                titles[name] = METRICS[name].title
        return list((titles | _WHEN_PRESENT).items())

    def axis(self, name: str) -> str:
        return METRICS[name].title_in(self.study.currency)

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
