"""Accuracy scores beside the baseline's."""

from dataclasses import dataclass

from infersweep.analysis.grid import Scenario, scenario_of
from infersweep.store.results import Results


@dataclass(frozen=True)
class Score:
    variant: str
    scenario: Scenario
    task: str
    value: float
    drop: float | None  # the baseline's score minus this one; None if there is none to set against


def scores_of(results: Results) -> list[Score]:
    scored = [
        (entry.variant, scenario_of(entry.labels), task, value)
        for entry in results.accuracy
        if entry.record
        for task, value in entry.record.scores.items()
    ]
    baseline = {
        (scenario, task): value
        for variant, scenario, task, value in scored
        if variant == results.baseline
    }
    scores = []
    for variant, scenario, task, value in scored:
        base = None if variant == results.baseline else baseline.get((scenario, task))
        drop = None if base is None else round(base - value, 9)
        scores.append(Score(variant, scenario, task, value, drop))
    return scores
