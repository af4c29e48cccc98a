"""The primary metric over all stored runs, with its changes marked."""

from statistics import median

from infersweep.analysis.history import Trend, run_name
from infersweep.report.charts import specs
from infersweep.report.charts.drawing import COLOURS, WIDE, WIDTH, Palette, Spec
from infersweep.report.charts.section import Section
from infersweep.report.wording import change, with_unit

_MOST_RUNS = 60
_FIRST_RUNS = 3  # whose median is a scenario's level of 0%


def history_section(trend: Trend, currency: str, stamp: str) -> Section:
    note = "Each line is a scenario, against its first runs. Dashes mark a confirmed change."
    section = Section("history", "History", [note], stamp)
    if len(trend.runs) < 2:
        return section
    changed = [track for found in reversed(trend.changes) for track in found.ratios]
    tracks = list(dict.fromkeys([*changed, *trend.tracks]))[: len(COLOURS)]
    runs = trend.runs[-_MOST_RUNS:]
    if len(tracks) < len(trend.tracks) or len(runs) < len(trend.runs):
        section.note(f"Charted: {len(tracks)} scenarios, changed ones first, in {len(runs)} runs.")
    rows: list[Spec] = []
    for track in tracks:
        name = trend.name_of(track)
        known = [(run, value) for run in runs if (value := trend.figure(run, track))]
        level = median(value for _, value in known[:_FIRST_RUNS]) if known else 1
        rows += [
            {
                "variant": name,
                "run": run_name(run),
                "value": (value / level - 1) * 100,
                "low": None,
                "high": None,
                "tip": f"{name}, {run_name(run)}: {with_unit(value, trend.metric, currency)} "
                f"({change(value / level)})",
            }
            for run, value in known
        ]
    if not rows:
        return section
    marks = [
        {"run": run_name(found.first), "text": change(found.ratio), "worse": found.is_worse}
        for found in trend.changes
        if found.first in runs
    ]
    x = {"title": trend.over, "sort": list(map(run_name, runs))}
    threshold = trend.results.options.compare.threshold
    y = specs.change_axis(rows, f"Change in {trend.metric.label} (%)", threshold)
    names = sorted(
        {row["variant"] for row in rows}, key=list(map(trend.name_of, trend.tracks)).index
    )
    wide, narrow = (specs.over_runs(rows, marks, x, y, Palette(names, w)) for w in (WIDE, WIDTH))
    section.add(wide, trend.metric.title, narrow=narrow)
    return section
