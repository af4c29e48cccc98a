"""What a point's own page shows."""

import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

import msgspec

from infersweep.analysis.differences import as_words
from infersweep.analysis.grid import Point, scenario_name
from infersweep.analysis.metrics import METRICS, STATISTICS, origin_of, unlike_definitions
from infersweep.launch.observation import SERIES_FILE
from infersweep.load.measurement import Distribution, RanCommand
from infersweep.report.doubts import origin_notices
from infersweep.report.links import Links
from infersweep.report.table import Column, Row, Table, number_columns, text_columns
from infersweep.report.wording import figure, number
from infersweep.store.record import PointRecord, Record

_DISTRIBUTIONS = {
    "ttft_ms": "TTFT",
    "tpot_ms": "TPOT",
    "itl_ms": "ITL (per chunk)",
    "e2e_ms": "end to end",
    "first_answer_ms": "first answer token",
    "send_lag_ms": "wait to be sent",
    "client_lag_ms": "client's own lag",
}
_BARS, _SPARK_WIDTH = "▁▂▃▄▅▆▇█", 30


class _Series(msgspec.Struct):
    name: str
    source: str = ""
    unit: str = ""
    values: list[float | None] = []


def page_context(point: Point, experiment: str, links: Links) -> dict[str, Any]:
    entry, record = point.entry, point.record
    observed, not_captured = record.observed, dict(record.observed.not_captured)
    try:
        series = _read_series(links.folder.run(entry.name))
    except (msgspec.DecodeError, OSError):
        series, not_captured[SERIES_FILE] = [], "the file can't be read"
    files = {label: f"../../{path}" for label, path in links.of(entry).items()}
    return {
        "experiment": experiment,
        "entry": entry,
        "record": record,
        "scenario": scenario_name(point.scenario) if point.scenario else "",
        "origin_notices": origin_notices({origin_of(record)}),
        "slo": point.slo,
        "unlike": unlike_definitions(record),
        "not_captured": not_captured,
        "tables": [
            Table("Figures", _pair_columns("figure"), list(_figures(point))),
            _latencies(record),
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
        "files": files | {label: quote(path) for label, path in observed.files.items()},
    }


def command_line(command: RanCommand) -> str:
    unset = [word for name, value in command.env.items() if value is None for word in ("-u", name)]
    given = [f"{name}={value}" for name, value in command.env.items() if value is not None]
    line = shlex.join([*["env"] * bool(command.env), *unset, *given, *command.argv])
    return f"# on {', '.join(command.nodes)}\n{line}" if command.nodes else line


def as_lines(data: dict[str, Any], prefix: str = "") -> str:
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
    for name, value in point.values.items():
        if "." not in name:
            yield [METRICS[name].title, figure(value, name)]
    metrics, requests = point.record.metrics, point.record.requests
    counts = {
        "Requests attempted": requests.attempted,
        "Requests succeeded": requests.succeeded,
        "Requests failed": requests.failed,
        **{f"Failed with {kind}": count for kind, count in requests.errors.items()},
        "Prompt tokens": metrics.input_tokens,
        "Output tokens": metrics.output_tokens,
        "Duration (s)": metrics.duration_s,
        "Achieved rate (requests/s)": metrics.achieved_rate,
    }
    yield from ([title, number(value)] for title, value in counts.items() if value is not None)


def _latencies(record: PointRecord) -> Table:
    rows = []
    for name, label in _DISTRIBUTIONS.items():
        distribution: Distribution = getattr(record.metrics, name)
        values = [getattr(distribution, statistic) for statistic in STATISTICS]
        if any(value is not None for value in values):
            rows.append([label, *map(number, values)])
    return Table("Latency", [Column("ms"), *number_columns(*STATISTICS)], rows)


def _read_series(folder: Path) -> list[_Series]:
    try:
        return msgspec.json.decode((folder / SERIES_FILE).read_bytes(), type=list[_Series])
    except FileNotFoundError:
        return []


def _time_series(all_series: list[_Series]) -> Table:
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
