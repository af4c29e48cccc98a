"""Tables of what was measured."""

from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote

from infersweep.analysis.grid import Cell, Point, Scenario, scenario_name, scenario_of, short_label
from infersweep.analysis.metrics import origin_of
from infersweep.analysis.study import Study
from infersweep.report.table import Column, Marked, Row, Table, number_columns, text_columns
from infersweep.report.wording import ABSENT, figure, number
from infersweep.store.results import Entry, PointEntry

SHORT_TITLES = {
    "requests_per_s": "req/s",
    "output_tokens_per_s": "output tok/s",
    "total_tokens_per_s": "total tok/s",
    "ttft_ms.p50": "TTFT p50 ms",
    "ttft_ms.p99": "TTFT p99 ms",
    "tpot_ms.p50": "TPOT p50 ms",
    "tpot_ms.p99": "TPOT p99 ms",
    "e2e_ms.p50": "e2e p50 ms",
    "output_tokens_per_s_per_gpu": "output tok/s/GPU",
    "total_tokens_per_s_per_gpu": "total tok/s/GPU",
    "tokens_per_s_per_user": "tok/s/user",
    "goodput_requests_per_s": "goodput req/s",
    "slo_attainment": "within SLO",
    "cost_per_million_output_tokens": "cost/1M output",
    "joules_per_output_token": "J/output token",
    "speculation_acceptance_rate": "acceptance rate",
}
# Left out where room is short.
_SECONDARY = {
    "total_tokens_per_s",
    "e2e_ms.p50",
    "output_tokens_per_s_per_gpu",
    "total_tokens_per_s_per_gpu",
    "tokens_per_s_per_user",
    "goodput_requests_per_s",
}


def shown_metrics(study: Study, brief: bool = False) -> dict[str, str]:
    """Metric -> its column's title, for those that any point has."""
    titles = dict(SHORT_TITLES)
    titles.setdefault(study.metric.name, study.metric.name)
    needed = {study.metric.name, *["total_tokens_per_s"] * study.is_offline}
    hidden = _SECONDARY - needed if brief else set()
    return {name: title for name, title in titles.items() if name in study.present - hidden}


def page_link(entry: Entry) -> str | None:
    if isinstance(entry, PointEntry) and entry.record:
        return quote(f"runs/{entry.name}/report.md")
    return quote(f"failed/{entry.name}.json") if entry.failure else None


def status_of(entry: Entry) -> str:
    return f"{entry.status}, stale" if entry.stale else entry.status


def means_table(study: Study, most: int) -> Table:
    metrics, place = shown_metrics(study, brief=True), _Place(study)

    def row(cell: Cell) -> Row:
        return [
            *place.cells(cell.scenario, cell.variant, cell.points),
            _cell_status(cell),
            *(figure(cell.mean(name), name) for name in metrics),
        ]

    columns = [*place.columns, Column("status"), *number_columns(*metrics.values())]
    cells = (cell for variants in study.grid.values() for cell in variants.values())
    priced = "cost_per_million_output_tokens" in metrics
    note = "Where no GPU is recorded, the price is a server's." * (priced and not study.has_gpus)
    return Table.cut("Means over valid repeats", columns, map(row, cells), most, note)


def points_table(study: Study, most: int) -> Table:
    metrics, place = shown_metrics(study, brief=True), _Place(study)

    def row(point: Point) -> Row:
        entry, record = point.entry, point.entry.record
        requests = record.requests if record else None
        known = requests is not None and requests.attempted is not None
        return [
            *place.cells(point.scenario, entry.variant, [point]),
            str(entry.repeat),
            Marked(status_of(entry), entry.status),
            f"{number(requests.succeeded)}/{requests.attempted}" if requests and known else ABSENT,
            *(figure(point.values.get(name), name) for name in metrics),
            number(record.metrics.duration_s if record else None),
            Marked(entry.name, link=page_link(entry)),
        ]

    columns = [
        *place.columns,
        Column("repeat", numeric=True),
        Column("status"),
        *number_columns("requests ok", *metrics.values(), "duration s"),
        Column("folder"),
    ]
    return Table.cut("Points", columns, map(row, study.points), most)


def pivot_table(study: Study, most: int) -> Table:
    """An offline run's scenarios by variant."""
    variants, grid = study.results.variants, study.grid if study.is_offline else {}

    def row(scenario: Scenario, cells: dict[str, Cell]) -> Row:
        labels = dict(scenario)
        return [
            *([str(labels.get(axis, "")) for axis in study.axes] or [_model(cells)]),
            *(
                number(cells[name].mean("output_tokens_per_s")) if name in cells else ABSENT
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
        causes += [f"{fault.code}: {fault.message}" for fault in entry.record.validity.faults]
    return " ".join([*causes, *filter(None, [entry.stale])])


class _Place:
    """The columns that say which point a row is about."""

    def __init__(self, study: Study) -> None:
        self.axes = study.axes
        self.has_variants = len(study.results.variants) > 1 or not study.axes
        self.has_origins = len(study.origins) > 1
        titles = [*["variant"] * self.has_variants, *["origin"] * self.has_origins]
        self.columns = text_columns(*map(short_label, self.axes), *titles)

    def cells(self, scenario: Scenario, variant: str, points: list[Point]) -> list[str]:
        labels = dict(scenario)
        origins = sorted({origin_of(point.record) for point in points if point.entry.record})
        return [
            *(str(labels.get(axis, "")) for axis in self.axes),
            *[variant] * self.has_variants,
            *[", ".join(origins)] * self.has_origins,
        ]


def _cell_status(cell: Cell) -> Marked:
    counts = Counter(point.entry.status for point in cell.points)
    worst = next((status for status in counts if status != "done"), "done")
    parts = [f"{count} {status}" for status, count in counts.items()]
    stale = ["stale"] * any(point.entry.stale for point in cell.points)
    return Marked(", ".join([*(parts if len(cell.points) > 1 else counts), *stale]), worst)


def _model(cells: dict[str, Cell]) -> str:
    records = (p.entry.record or p.entry.failure for cell in cells.values() for p in cell.points)
    models = {(r.settings.get("server") or {}).get("model"): None for r in records if r}
    return ", ".join(str(model) for model in models if model) or "all"
