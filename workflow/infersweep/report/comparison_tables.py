"""Tables of variants against their baseline."""

from collections.abc import Iterator, Sequence

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.grid import scenario_name
from infersweep.analysis.verdict import Ratio
from infersweep.model.metrics import METRICS
from infersweep.report.table import Column, Marked, Row, Table, number_columns, text_columns
from infersweep.report.trust_tables import WITHHELD
from infersweep.report.verdict_words import breakage, repeats_advice
from infersweep.report.wording import ABSENT, change, change_interval

_DOUBTS = {
    "steady": "the steady figures disagree",
    "uneven": "scenarios differ",
    "bounded": "a search ended at its max",
}


def verdicts_table(comparisons: Sequence[Comparison]) -> Table:
    def row(comparison: Comparison) -> Row:
        # A ratio over the scenarios that are left would be read as one over all.
        overall = None if comparison.is_partial else comparison.overall
        notes = [
            repeats_advice(comparison),
            "unpaired" * bool(comparison.unpaired),
            "unlike terms" * bool(comparison.unlike),
            breakage(comparison)
            or "incomplete" * bool(comparison.missing_pairs or comparison.gaps),
            _DOUBTS[comparison.doubt] if comparison.doubt else "",
            f"{comparison.gpus:.3g} times the GPUs" if comparison.gpus else "",
            f"{change(comparison.per_gpu)} per GPU" if comparison.per_gpu else "",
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
                gone = comparison.withheld.get(scenario, ())
                cells = [
                    WITHHELD
                    if name in gone and name not in ratios
                    else _ratio_cell(ratios.get(name))
                    for name in names
                ]
                yield [comparison.variant, scenario_name(scenario) + unpaired, *cells]

    titles = [METRICS[name].label for name in names]
    columns = [*text_columns("variant", "scenario"), *number_columns(*titles)]
    note = (
        "These intervals are widened so that all of a variant's hold together at 95%. "
        "A change with no verdict beside it is inconclusive, or has one repeat."
    )
    if not any(c.overall and c.overall.repeats > 1 for c in comparisons):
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
