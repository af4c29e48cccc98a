"""What the templates of one experiment are given."""

from collections.abc import Sequence
from typing import Any

from infersweep.analysis.study import Study
from infersweep.report import comparison_tables, point_tables
from infersweep.report.answer import answer_of
from infersweep.report.capacity_table import capacity_table
from infersweep.report.causes import cause_groups
from infersweep.report.facts import facts_of
from infersweep.report.history import history_tables
from infersweep.report.mix_table import mix_table
from infersweep.report.sizing import sizing_table
from infersweep.report.trust_tables import steady_table, withheld_table
from infersweep.report.tuning import pastes, tuning_tables

_MOST_POINTS = 2000
# Few enough that comparison.md fits in a pull request's comment.
_MOST_ROWS = 150


def overview(study: Study, gate_failures: Sequence[str] | None) -> dict[str, Any]:
    results, comparisons = study.results, study.comparisons
    states = ("done", "invalid", "failed", "skipped", "missing")
    return {
        "name": results.name,
        "description": results.options.description,
        "answer": answer_of(study),
        "counts": {state: study.counts[state] for state in states},
        "facts": facts_of(study),
        "causes": cause_groups(study),
        "gate_failures": gate_failures,
        "verdicts": comparison_tables.verdicts_table(comparisons),
        "scenarios": comparison_tables.scenarios_table(comparisons, _MOST_ROWS),
        "differences": comparison_tables.differences_table(comparisons, _MOST_ROWS),
        "means": point_tables.means_table(study, _MOST_ROWS),
        "pivot": point_tables.pivot_table(study, _MOST_POINTS),
        "capacity": capacity_table(study, _MOST_ROWS),
        "mix": mix_table(study.measured, _MOST_ROWS),
        "accuracy": point_tables.accuracy_table(study, _MOST_ROWS),
        "problems": point_tables.problems_table(study, _MOST_ROWS),
        "withheld": withheld_table(study),
        "steady": steady_table(study, _MOST_ROWS),
        "points": point_tables.points_table(study, _MOST_POINTS),
        "history": history_tables(study),
        "tuning": tuning_tables(results.tuning, _MOST_ROWS),
        "pastes": pastes(results.tuning),
        "sizing": sizing_table(study, _MOST_ROWS),
        "study": study,
    }
