"""Tables of variants against their baseline."""

from collections.abc import Iterator, Sequence

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.grid import scenario_name
from infersweep.analysis.metrics import METRICS
from infersweep.analysis.verdict import Ratio
from infersweep.report.answer import repeats_advice
from infersweep.report.table import Column, Marked, Row, Table, number_columns, text_columns
from infersweep.report.wording import ABSENT, change, change_interval


def verdicts_table(comparisons: Sequence[Comparison]) -> Table:
    def row(comparison: Comparison) -> Row:
        overall = comparison.overall
        notes = [
            repeats_advice(comparison),
            "unpaired" * bool(comparison.unpaired),
            "unlike terms" * bool(comparison.unlike),
            "incomplete" * bool(comparison.lacks),
        ]
        return [
            comparison.variant,
            Marked(comparison.verdict or "no verdict", comparison.verdict or "none"),
            change(overall.value) if overall else ABSENT,
            change_interval(overall) if overall else ABSENT,
            str(overall.repeats if overall else 0),
            f"{comparison.scenario_count:,}",
            "; ".join(filter(None, notes)),
        ]

    if not comparisons:
        return Table("Verdicts", [], [])
    first, rows = comparisons[0], [row(comparison) for comparison in comparisons]
    columns = [
        *text_columns("variant", "verdict"),
        *number_columns("change", "95% interval", "repeats", "scenarios"),
        *[Column("notes")] * any(row[-1] for row in rows),
    ]
    direction = "higher" if first.metric.higher_is_better else "lower"
    note = (
        f"Judged on {first.metric.name}, where {direction} is better. "
        f"A change of less than {first.threshold * 100:g}% doesn't count."
    )
    rows = [row[: len(columns)] for row in rows]
    return Table(f"Verdicts against {first.baseline}", columns, rows, note)


def scenarios_table(
    comparisons: Sequence[Comparison], most: int, rest: str = "comparison.json"
) -> Table:
    names = list({name: None for c in comparisons for row in c.scenarios.values() for name in row})

    def rows() -> Iterator[Row]:
        for comparison in comparisons:
            for scenario, ratios in comparison.scenarios.items():
                unpaired = " (unpaired)" * (scenario in comparison.unpaired)
                cells = [_ratio_cell(ratios.get(name)) for name in names]
                yield [comparison.variant, scenario_name(scenario) + unpaired, *cells]

    titles = [METRICS[name].label for name in names]
    columns = [*text_columns("variant", "scenario"), *number_columns(*titles)]
    note = (
        "These intervals are widened so that all of a variant's hold together at 95%. "
        "A change with no verdict beside it is inconclusive, or has one repeat."
    )
    if not any(comparison.verdict for comparison in comparisons):
        note = "One repeat gives no verdicts."
    return Table.cut("By scenario", columns, rows(), most, note, rest)


def differences_table(
    comparisons: Sequence[Comparison], most: int, rest: str = "comparison.json"
) -> Table:
    rows = (
        [comparison.variant, difference.key, difference.baseline, difference.variant]
        for comparison in comparisons
        for difference in comparison.differences
    )
    baseline = comparisons[0].baseline if comparisons else ""
    columns = text_columns("variant", "what", f"in {baseline}", "in the variant")
    return Table.cut("What differs", columns, rows, most, rest=rest)


def _ratio_cell(ratio: Ratio | None) -> str | Marked:
    if ratio is None:
        return ABSENT
    if ratio.verdict is None:
        return change(ratio.value)
    verdict = "" if ratio.verdict == "inconclusive" else f" {ratio.verdict}"
    return Marked(f"{change(ratio.value)}{verdict} ({change_interval(ratio)})", ratio.verdict)
