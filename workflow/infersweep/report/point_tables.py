"""Tables of what was measured."""

from collections import Counter
from collections.abc import Iterator

from infersweep.analysis.grid import Cell, Point, Scenario, scenario_name, scenario_of, short_label
from infersweep.analysis.study import Study
from infersweep.model.judgement import Attainment
from infersweep.model.metrics import HEADLINE, METRICS
from infersweep.report.links import page_link
from infersweep.report.table import Column, Marked, Row, Table, number_columns, text_columns
from infersweep.report.trust_tables import figures_note, mean_figure, point_figure
from infersweep.report.wording import ABSENT, number
from infersweep.store.results import Entry, PointEntry


def shown_metrics(study: Study, brief: bool = False) -> dict[str, str]:
    """Metric -> its column's title, for those that any point has."""
    needed = {study.metric.name, *["total_tokens_per_s"] * study.is_offline}
    if study.measured and not study.present & {"output_tokens_per_s", "ttft_ms.p50"}:
        needed |= {"total_tokens_per_s", "e2e_ms.p50", "e2e_ms.p99"}  # as with embeddings
    wanted = ("all",) if brief else ("all", "wide")
    # A figure that every point has withheld keeps its column, which says so.
    gone = {name for point in study.measured if point.valid for name in point.withheld}
    known = study.present | gone.intersection([*HEADLINE, "tpot_ms.p99", "requests_per_s", *needed])
    return {
        name: heading_of(study, name)
        for name, metric in (METRICS | {study.metric.name: study.metric}).items()
        if name in known and (metric.tables in wanted or name in needed)
    }


def heading_of(study: Study, name: str) -> str:
    metric = METRICS[name]
    return (metric.heading or metric.label) + f" ({study.currency})" * (metric.needs == "cost")


def slo_word(point: Point) -> str | None:
    """`meets`, `misses` or `unknown`, if it has an SLO."""
    return Attainment(point.slo.met if point.slo else None).word if point.has_slo else None


def status_of(entry: Entry) -> str:
    return f"{entry.status}, stale" if entry.stale else entry.status


def means_table(study: Study, most: int) -> Table:
    metrics, place = shown_metrics(study, brief=True), _PlaceColumns(study)
    has_slo = any(point.slo for point in study.measured)

    def row(cell: Cell) -> Row:
        return [
            *place.cells(cell.scenario, cell.variant, cell.points),
            _cell_status(cell),
            *[_slo_cell(cell)] * has_slo,
            *(mean_figure(cell, name) for name in metrics),
        ]

    columns = [
        *place.columns,
        Column("status"),
        *[Column("SLO")] * has_slo,
        *number_columns(*metrics.values()),
    ]
    cells = (cell for variants in study.grid.values() for cell in variants.values())
    priced = "cost_per_million_output_tokens" in metrics
    note = "Where no GPU is recorded, the price is a server's." * (priced and not study.has_gpus)
    note = f"{figures_note(study.measured, metrics, are_means=True)} {note}".strip()
    return Table.cut("Means over valid repeats", columns, map(row, cells), most, note)


def points_table(study: Study, most: int) -> Table:
    metrics, place = shown_metrics(study, brief=True), _PlaceColumns(study)

    has_slo = any(point.has_slo for point in study.points)

    def row(point: Point) -> Row:
        entry, record = point.entry, point.entry.record
        requests = record.requests if record else None
        known = requests is not None and requests.attempted is not None
        return [
            *place.cells(point.scenario, entry.variant, [point]),
            str(entry.repeat),
            Marked(status_of(entry), entry.status),
            *[slo_word(point) or ""] * has_slo,
            f"{number(requests.succeeded)}/{requests.attempted}" if requests and known else ABSENT,
            *(point_figure(point, name) for name in metrics),
            number(record.metrics.duration_s if record else None),
            Marked(entry.name, link=page_link(entry)),
        ]

    columns = [
        *place.columns,
        Column("repeat", numeric=True),
        Column("status"),
        *[Column("SLO")] * has_slo,
        *number_columns("requests ok", *metrics.values(), "duration s"),
        Column("folder"),
    ]
    return Table.cut(
        "Points", columns, map(row, study.points), most, figures_note(study.measured, metrics)
    )


def pivot_table(study: Study, most: int) -> Table:
    """An offline run's scenarios by variant."""
    variants, grid = study.results.variants, study.grid if study.is_offline else {}

    def row(scenario: Scenario, cells: dict[str, Cell]) -> Row:
        labels = dict(scenario)
        return [
            *([str(labels.get(axis, "")) for axis in study.axes] or [_model(cells)]),
            *(
                mean_figure(cells[name], "output_tokens_per_s") if name in cells else ABSENT
                for name in variants
            ),
        ]

    columns = [
        *text_columns(*map(short_label, study.axes or ["model"])),
        *number_columns(*variants),
    ]
    rows = (row(scenario, cells) for scenario, cells in grid.items())
    return Table.cut("Output tokens/s, without prompt tokens", columns, rows, most)


def accuracy_table(study: Study, most: int) -> Table:
    speeds: dict[str, list[tuple[Scenario, float]]] = {}
    for scenario, cells in study.compared.items() if study.scores else ():
        for variant, cell in cells.items():
            if (mean := cell.mean("output_tokens_per_s")) is not None:
                speeds.setdefault(variant, []).append((scenario, mean))
    rows = (
        [
            score.variant,
            scenario_name(score.scenario),
            score.task,
            f"{score.value:.4f}",
            "" if score.drop is None else f"{0 - score.drop:+.4f}",
            number(
                max(
                    (v for s, v in speeds.get(score.variant, ()) if set(score.scenario) <= set(s)),
                    default=None,
                )
            ),
        ]
        for score in study.scores
    )
    columns = [
        *text_columns("variant", "setting", "task"),
        *number_columns("score", "against baseline", "peak output tok/s"),
    ]
    table = Table.cut("Accuracy beside speed", columns, rows, most, rest="accuracy/")
    return table.without_idle("setting", "all")


def problems_table(study: Study, most: int) -> Table:
    """Failed, skipped, invalid and stale results. Repeats with one cause share a row."""
    groups: dict[tuple[str, Scenario, str, str], list[Entry]] = {}
    for entry in study.results.entries:
        if cause := cause_of(entry):
            key = (entry.variant, scenario_of(entry.labels), status_of(entry), cause)
            groups.setdefault(key, []).append(entry)
    rows: Iterator[Row] = (
        [
            variant,
            scenario_name(scenario),
            ", ".join(str(entry.repeat) for entry in entries),
            Marked(status, entries[0].status, page_link(entries[0])),
            cause,
        ]
        for (variant, scenario, status, cause), entries in groups.items()
    )
    columns = text_columns("variant", "scenario", "repeat", "status", "cause")
    return Table.cut("Failed, skipped, invalid and stale", columns, rows, most)


def cause_of(entry: Entry) -> str:
    causes = []
    if entry.failure and entry.status in ("failed", "skipped"):
        causes.append(entry.failure.error)
    if isinstance(entry, PointEntry) and entry.record and entry.status == "invalid":
        causes += map(str, entry.record.validity.faults)
    return " ".join([*causes, *filter(None, [entry.stale])])


class _PlaceColumns:
    """The columns that say which point a row is about."""

    def __init__(self, study: Study) -> None:
        self.axes = study.axes
        self.has_variants = len(study.results.variants) > 1 or not study.axes
        self.has_origins = len(study.origins) > 1
        titles = [*["variant"] * self.has_variants, *["origin"] * self.has_origins]
        self.columns = text_columns(*map(short_label, self.axes), *titles)

    def cells(self, scenario: Scenario, variant: str, points: list[Point]) -> list[str]:
        labels = dict(scenario)
        origins = sorted({point.record.origin for point in points if point.entry.record})
        return [
            *(str(labels.get(axis, "")) for axis in self.axes),
            *[variant] * self.has_variants,
            *[", ".join(origins)] * self.has_origins,
        ]


def _slo_cell(cell: Cell) -> str | Marked:
    if not any(point.has_slo for point in cell.points):
        return ""
    word = Attainment(cell.meets_slo).word
    return Marked(word, word)


def _cell_status(cell: Cell) -> Marked:
    counts = Counter(point.entry.status for point in cell.points)
    worst = next((status for status in counts if status != "done"), "done")
    parts = [f"{count} {status}" for status, count in counts.items()]
    stale = ["stale"] * any(point.entry.stale for point in cell.points)
    return Marked(", ".join([*(parts if len(cell.points) > 1 else counts), *stale]), worst)


def _model(cells: dict[str, Cell]) -> str:
    records = (p.entry.record or p.entry.failure for cell in cells.values() for p in cell.points)
    models = {r.view.server.model: None for r in records if r}
    return ", ".join(str(model) for model in models if model) or "all"
