"""The table of a mix: a row for each class of each point."""

from collections.abc import Iterator, Sequence

from infersweep.analysis.grid import Point, scenario_name
from infersweep.model.metric import MIX, split_class
from infersweep.model.metrics import METRICS
from infersweep.report.table import Marked, Row, Table, number_columns, text_columns
from infersweep.report.trust_tables import point_figure
from infersweep.report.wording import ABSENT

_FIGURES = (
    "requests_per_s", "output_tokens_per_s", "ttft_ms.p50", "ttft_ms.p99", "tpot_ms.p50",
    "tpot_ms.p99", "e2e_ms.p50", "e2e_ms.p99", "session_s.p50", "cacheable_share", "cached_share",
    "valid_tool_call_share", "valid_json_share", "slo_attainment",
)  # fmt: skip


def mix_table(points: Sequence[Point], most: int) -> Table:
    mixed = [point for point in points if point.classes]
    present = {split_class(name)[1] for p in mixed for name in p.values if name.startswith(MIX)}
    figures = [name for name in _FIGURES if name in present]
    columns = [
        *text_columns("point", "class"),
        *number_columns("requests", "share", *(METRICS[name].heading or name for name in figures)),
        *text_columns("SLO"),
    ]
    rows = (row for point in mixed for row in _rows(point, figures, len(mixed) == 1))
    table = Table.cut("Classes of the mix", columns, rows, most)
    return table.without_idle("point", "").without_idle("SLO", ABSENT)


def _rows(point: Point, figures: list[str], is_alone: bool) -> Iterator[Row]:
    entry, total = point.entry, sum(each.attempted for each in point.classes.values())
    place = [entry.variant] * (entry.variant != "default")
    place += [scenario_name(point.scenario)] * bool(point.scenario)
    place += [f"repeat {entry.repeat}"] * (entry.repeat > 1 or not place)
    for name, outcome in point.classes.items():
        own = [f"{MIX}{name}.{each}" for each in figures]
        slo = outcome.slo
        yield [
            "" if is_alone else ", ".join(place),
            name,
            f"{outcome.attempted:,}",
            f"{outcome.attempted / total:.1%}",
            *(point_figure(point, each) for each in own),
            Marked(slo.word, slo.word) if slo else ABSENT,
        ]
