"""What a point's own page shows."""

from collections.abc import Iterator, Mapping
from functools import cache
from statistics import fmean
from typing import Any
from urllib.parse import quote

import msgspec

from infersweep.analysis.differences import as_words
from infersweep.analysis.grid import Point, Scenario, requests_needed, scenario_name
from infersweep.model.findings import EVERYTHING, Finding
from infersweep.model.measurement import STATISTICS, RanCommand
from infersweep.model.metric import STEADY
from infersweep.model.metrics import DISTRIBUTIONS, HEADLINE, METRICS
from infersweep.model.observations import SERIES_FILE
from infersweep.model.records import Record
from infersweep.model.withholding import in_brief
from infersweep.report.doubts import origin_notices
from infersweep.report.links import Links
from infersweep.report.mix_table import mix_table
from infersweep.report.table import Column, Row, Table, number_columns, text_columns
from infersweep.report.timeline import Series, read_series, timeline_of
from infersweep.report.trust_tables import WITHHELD, is_steady_apart, point_figure
from infersweep.report.wording import ABSENT, number
from infersweep.store.results import AnyEntry
from infersweep.terminal import listed, shell_line

_BARS, _SPARK_WIDTH = "▁▂▃▄▅▆▇█", 30
_PLAIN_FIGURES = [name for name in METRICS if "." not in name]
_POOLING_HEADLINE = ("requests_per_s", "total_tokens_per_s", "e2e_ms.p50", "e2e_ms.p99")
_ALWAYS_MEASURED = ("requests_per_s", "output_tokens_per_s", "total_tokens_per_s")


def page_context(point: Point, experiment: str, links: Links) -> dict[str, Any]:
    entry, record = point.entry, point.record
    observed, not_captured = record.observed, dict(record.observed.not_captured)
    try:
        series = read_series(links.folder.run(entry.name))
    except (msgspec.DecodeError, OSError):
        series, not_captured[SERIES_FILE] = [], "the file can't be read"
    addresses = links.of(entry)
    files = {label: f"../../{path}" for label, path in addresses.items()}
    captured = {label: quote(path) for label, path in observed.files.items()}
    in_run = {label: f"runs/{quote(entry.name)}/{path}" for label, path in captured.items()}
    return {
        "experiment": experiment,
        "entry": entry,
        "record": record,
        "scenario": scenario_name(point.scenario) if point.scenario else "",
        "origin_notices": origin_notices({record.origin}),
        "slo": point.slo,
        "unlike": record.unlike_metrics,
        "not_captured": not_captured,
        "tables": [
            Table("Figures", _pair_columns("figure"), list(_figures(point))),
            _latencies(point),
            mix_table([point], len(point.classes)),
            Table(
                "Observed",
                _pair_columns("figure"),
                [[name, number(value)] for name, value in observed.headline.items()],
            ),
            _time_series(series),
            *(_details(name, sources) for name, sources in observed.details.items()),
        ],
        "commands": [
            (command.name, command_line(command)) for command in record.provenance.commands
        ],
        "settings": settings_lines(record),
        "workload": as_lines(record.workload),
        "provenance": provenance_lines(record),
        "files": files | captured,
        "links": addresses | in_run,
        "logs": links.logs(entry),
        "imported": record.imported,
        "findings": [(each, _withheld_by(each)) for each in record.validity.findings],
        "headline": [
            (METRICS[name].title, point_figure(point, name))
            for name in (HEADLINE if record.view.load.generates else _POOLING_HEADLINE)
            if name in point.values or name in point.withheld
        ],
        "timeline": timeline_of(point, links.folder.run(entry.name), series),
    }


def failure_context(
    entry: AnyEntry, scenario: Scenario, experiment: str, links: Links
) -> dict[str, Any]:
    failure = entry.failure
    assert failure
    return {
        "experiment": experiment,
        "entry": entry,
        "record": failure,
        "scenario": scenario_name(scenario) if scenario else "",
        "origin_notices": origin_notices({"simulated"} if failure.simulated else set()),
        "commands": [(each.name, command_line(each)) for each in failure.provenance.commands],
        "settings": settings_lines(failure),
        "provenance": provenance_lines(failure),
        "links": links.of(entry),
        "logs": {"the log": failure.log_tail} if failure.log_tail else {},
        **dict.fromkeys(("slo", "timeline", "imported", "workload", "headline")),
        **{"findings": [], "tables": [], "unlike": {}, "not_captured": {}},
    }


def _withheld_by(finding: Finding) -> str:
    return "every figure" if EVERYTHING in finding.spoils else ", ".join(in_brief([finding]))


def command_line(command: RanCommand) -> str:
    line = shell_line(command.argv, command.env)
    return f"# on {', '.join(command.nodes)}\n{line}" if command.nodes else line


def as_lines(data: Mapping[str, Any], prefix: str = "") -> str:
    """A line for each value that is given, under its dotted path."""
    lines = [
        as_lines(value, f"{prefix}{key}.")
        if isinstance(value, dict)
        else f"{prefix}{key}: {as_words(value)}"
        for key, value in data.items()
        if value is not None and value != []
    ]
    return "\n".join(filter(None, lines))


def settings_lines(record: Record) -> str:
    """Those that make the point what it is; its JSON has the defaults as well."""
    shown = dict(record.settings)
    for section in ("server", "load"):
        if section in record.identity and section in shown:
            kept = {*record.identity[section], "rounds"}
            shown[section] = {key: item for key, item in shown[section].items() if key in kept}
    return as_lines(shown)


def provenance_lines(record: Record) -> str:
    return as_lines(vars(record.provenance) | {"commands": None})


def sparkline(values: list[float]) -> str:
    """From zero to the highest value. A bar keeps the peak of the samples that it stands for."""
    peaks = list(map(max, map(values.__getitem__, _bars(len(values)))))
    low = min(0.0, *peaks)
    scale = (len(_BARS) - 1) / (max(peaks) - low or 1)
    return "".join([_BARS[int((peak - low) * scale + 0.5)] for peak in peaks])


@cache
def _bars(samples: int) -> list[slice]:
    count = min(samples, _SPARK_WIDTH)
    return [slice(samples * n // count, samples * (n + 1) // count) for n in range(count)]


def _pair_columns(title: str) -> list[Column]:
    return [Column(title), Column("value", numeric=True)]


def _figures(point: Point) -> Iterator[Row]:
    for name in _PLAIN_FIGURES:
        if name in point.values or (name in point.withheld and name in _ALWAYS_MEASURED):
            yield [_title(point, name), point_figure(point, name)]
        if _differs(point, name):
            yield [_title(point, STEADY + name), point_figure(point, STEADY + name)]
    metrics, requests = point.record.metrics, point.record.requests
    counts = {
        "Requests attempted": requests.attempted,
        "Requests succeeded": requests.succeeded,
        "Requests failed": requests.failed,
        **{f"Failed with {kind}": count for kind, count in requests.errors.items()},
        **{f"Replies: {kind.replace('_', ' ')}": n for kind, n in (requests.checked or {}).items()},
        "Prompt tokens": metrics.input_tokens,
        "Output tokens": metrics.output_tokens,
        "Duration (s)": metrics.duration_s,
        "Achieved rate (requests/s)": metrics.achieved_rate,
    }
    yield from ([title, number(value)] for title, value in counts.items() if value is not None)


def _latencies(point: Point) -> Table:
    rows: list[Row] = []
    for name, metric in DISTRIBUTIONS.items():
        distribution, gone = point.record.metrics.distribution(name), point.withheld
        cells = [
            WITHHELD if f"{name}.{statistic}" in gone else number(getattr(distribution, statistic))
            for statistic in STATISTICS
        ]
        if any(cell != ABSENT for cell in cells):
            rows.append([f"{metric.label} ({metric.unit})", *cells])
        if any(_differs(point, f"{name}.{statistic}") for statistic in STATISTICS):
            cells = [point_figure(point, f"{STEADY}{name}.{each}") for each in STATISTICS]
            rows.append([f"steady {metric.label} ({metric.unit})", *cells])
    count = point.record.requests.succeeded
    thin = [each for each in STATISTICS if count and count < requests_needed(each)]
    note = f"{count} requests are too few for {listed(thin)}." if thin else ""
    return Table("Latency", [Column("metric"), *number_columns(*STATISTICS)], rows, note)


def _title(point: Point, name: str) -> str:
    cost = point.entry.cost
    return METRICS[name].title_in(cost.currency) if cost else METRICS[name].title


def _differs(point: Point, name: str) -> bool:
    return is_steady_apart(point.values.get(name), point.values.get(STEADY + name))


def _time_series(all_series: list[Series]) -> Table:
    rows = []
    for series in all_series:
        if values := [value for value in series.values if value is not None]:
            name = (
                f"{series.name} ({series.unit})" if series.unit not in series.name else series.name
            )
            summary = map(number, (min(values), fmean(values), max(values)))
            rows.append([name, series.source, sparkline(values), *summary])
    columns = [
        *text_columns("series", "source", "over time"),
        *number_columns("min", "mean", "max"),
    ]
    return Table("Time series", columns, rows, "Each runs over the measurement, scaled from zero.")


def _details(observer: str, sources: dict[str, dict[str, float]]) -> Table:
    """Sources that share their figures stand side by side, and others one under another."""
    names = list({name: None for figures in sources.values() for name in figures})
    if len(names) <= 8 and all(len(figures) == len(names) for figures in sources.values()):
        columns = [Column("source"), *number_columns(*names)]
        rows = [[source, *(number(row[name]) for name in names)] for source, row in sources.items()]
    else:
        columns = [Column("source"), *_pair_columns("figure")]
        rows = [[s, name, number(v)] for s, row in sources.items() for name, v in row.items()]
    return Table(f"Observer: {observer}", columns, rows)
