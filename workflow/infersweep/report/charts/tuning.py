"""A tuning's best figure so far, against the GPU time that it had spent."""

from infersweep.analysis.grid import scenario_name, scenario_of
from infersweep.model.metrics import METRICS
from infersweep.report.charts import specs
from infersweep.report.charts.drawing import Spec
from infersweep.report.charts.section import Section
from infersweep.report.wording import number, with_unit
from infersweep.store.tuning import TuningSummary

_MOST_SCENARIOS = 6


def tuning_section(tuning: TuningSummary | None, currency: str, stamp: str) -> Section:
    note = (
        "Each dot is a trial's end, at the best figure within the SLO by then. The best of many "
        "trials is partly luck, so the answer rests on fresh repeats."
    )
    section = Section("tuning", "The best so far", [note], stamp)
    if not tuning:
        return section
    metric = METRICS[tuning.metric]
    for winner in section.some(tuning.winners, _MOST_SCENARIOS, "scenarios"):
        rows: list[Spec] = [
            {
                "hours": step.gpu_hours,
                "value": step.best * metric.scale,
                "tip": f"{with_unit(step.best, metric, currency)} "
                f"after {number(step.gpu_hours)} GPU-hours",
            }
            for step in winner.progress
            if step.best is not None
        ]
        if rows:
            view = scenario_name(scenario_of(winner.scenario)) if winner.scenario else ""
            y = specs.value_axis(rows, metric.title_in(currency), log=False)
            section.add(specs.best_so_far(rows, y), "Best so far against GPU time", view)
    return section
