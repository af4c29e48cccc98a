"""The table of how much load each variant takes."""

from collections.abc import Iterator

from infersweep.analysis.curves import LOAD_AXES, Curve
from infersweep.analysis.grid import Scenario, scenario_name, scenario_of, short_label
from infersweep.analysis.study import Study
from infersweep.report.point_tables import SHORT_TITLES
from infersweep.report.table import Row, Table, number_columns, text_columns
from infersweep.report.wording import figure, with_margin


def capacity_table(study: Study, most: int) -> Table:
    """What each search found, or where each curve bends and leaves the SLO."""
    extras: dict[str, str] = {
        name: SHORT_TITLES[name]
        for name in (
            "output_tokens_per_s",
            "output_tokens_per_s_per_gpu",
            "tokens_per_s_per_user",
            "cost_per_million_output_tokens",
        )
        if name in study.present
    }
    if study.searched:
        return _search_table(study, study.searched, extras, most)
    has_slo = any(point.slo for point in study.measured)

    def rows(curve: Curve) -> Iterator[Row]:
        within = curve.highest_within_slo
        chosen = within if has_slo else curve.knee
        if chosen is not None or has_slo:
            cell = curve.cells.get(chosen or 0)
            yield [
                curve.variant,
                scenario_name(curve.setting),
                *(_load(load, curve.axis) for load in [curve.knee, *[within] * has_slo]),
                *(figure(cell.mean(name) if cell else None, name) for name in extras),
            ]

    titles = ["knee", *["highest load within SLO"] * has_slo, *extras.values()]
    note = f"The figures are those at the {'highest load within the SLO' if has_slo else 'knee'}."
    columns = [*text_columns("variant", "setting"), *number_columns(*titles)]
    table = Table.cut("Capacity", columns, (r for c in study.curves for r in rows(c)), most, note)
    return table.without_idle("setting", "all")


def _search_table(study: Study, axis: str, extras: dict[str, str], most: int) -> Table:
    ends: dict[tuple[Scenario, str], list[str]] = {}
    for search in study.results.searches:
        record, end = search.record, str(search.status)
        if record:
            end = "none" if record.best is None else f"{'≥' * record.at_limit}{record.best:g}"
        ends.setdefault((scenario_of(search.labels), search.variant), []).append(end)
    rows = (
        [
            variant,
            scenario_name(scenario),
            with_margin(cell.estimate("capacity"), "capacity"),
            ", ".join(ends[scenario, variant]),
            *(figure(cell.mean(name), name) for name in extras),
        ]
        for scenario, cells in study.compared.items()
        for variant, cell in cells.items()
    )
    titles = [f"highest {short_label(axis)} within SLO", "by repeat", *extras.values()]
    columns = [*text_columns("variant", "setting"), *number_columns(*titles)]
    note = "The figures are those at each search's best probe."
    return Table.cut("Capacity", columns, rows, most, note, "searches/").without_idle(
        "setting", "all"
    )


def _load(load: float | None, axis: str) -> str:
    return "none" if load is None else f"{load:g} {LOAD_AXES[axis]}"
