"""The trend over an experiment's stored runs, in words, in tables and as data."""

from collections.abc import Iterator
from typing import Any

from infersweep.analysis.history import LEAST_RUNS, Change, Trend, run_name
from infersweep.analysis.runs import Track
from infersweep.analysis.study import Study
from infersweep.report.table import Marked, Row, Table, number_columns, text_columns
from infersweep.report.wording import change, figure
from infersweep.terminal import counted, listed

# Few enough that the Markdown fits in a pull request's comment.
_MOST_CHANGES, _MOST_SCENARIOS, _MOST_BARS = 20, 100, 30
_BARS = "▁▂▃▄▅▆▇█"
_LEAST_SPAN = 0.1  # of a row of bars, so that noise looks flat
_ALL = "`infersweep history --json`"


def history_tables(study: Study) -> list[Table]:
    """What a report shows: nothing, until there are two runs or a gate that waits for them."""
    trend, gate = study.trend, study.results.options.gate
    if len(trend.runs) < 2 and not (gate and gate.history):
        return []
    return [table for table in (changes_table(trend), trend_table(trend)) if table]


def history_sentences(trend: Trend) -> list[str]:
    """The answer, and then what qualifies it."""
    usable, metric = trend.usable_runs, trend.metric.name
    if not trend.runs:
        return [
            f"No stored point has a {trend.over}, so there are no runs to compare. Give each run "
            f"its own with --set {trend.over}=VALUE, or name another setting in history.over."
        ]
    if trend.changes:
        last = trend.changes[-1]
        answer = (
            f"{counted(len(trend.changes), 'change')} in {metric} over "
            f"{counted(len(usable), 'run')}. The latest is {change(last.ratio)} "
            f"({_verdict(last)}) since {trend.over}={run_name(last.first)}, in "
            f"{trend.scenarios_of(last)}."
        )
    elif len(usable) < LEAST_RUNS:
        answer = f"It takes {LEAST_RUNS} runs to tell a change in {metric}; {len(usable)} so far."
    else:
        answer = f"No change in {metric} is confirmed over {len(usable):,} runs."
    notes = [answer]
    if any(track.origin == "simulated" for track in trend.tracks):
        notes.append(
            "Simulated figures say nothing of real hardware, and have trends of their own."
        )
    if unusable := [run_name(run) for run in trend.runs if run not in usable]:
        notes.append(f"Left out, with no trusted {metric}: {listed(unusable)}.")
    if trend.arranged.bisected:
        notes.append(f"Left out: {counted(trend.arranged.bisected, 'result')} of `bisect`.")
    if corrupt := trend.arranged.stored.corrupt:
        notes.append(f"Left out, as corrupt: {listed(path.name for path in corrupt)}.")
    return notes


def changes_table(trend: Trend) -> Table:
    columns = [
        *text_columns("first run", "run before", "confirmed by", "verdict"),
        *number_columns("change"),
        *text_columns("scenarios", "what else differed"),
    ]
    rows: Iterator[Row] = (
        [
            run_name(each.first),
            run_name(each.before),
            run_name(each.confirmed_by),
            Marked(_verdict(each), _verdict(each)),
            change(each.ratio),
            trend.scenarios_of(each),
            listed(f"{d.key}: {d.baseline} → {d.variant}" for d in each.differences) or "nothing",
        ]
        for each in reversed(trend.changes)
    )
    return Table.cut(f"Changes over {trend.over}", columns, rows, _MOST_CHANGES, rest=_ALL)


def trend_table(trend: Trend, note: bool = True) -> Table:
    """Each scenario's figures in the first and the latest runs."""
    runs = trend.runs if len(trend.runs) <= 5 else [trend.runs[0], *trend.runs[-4:]]
    names = list(map(run_name, runs))
    if len(runs) < len(trend.runs):  # else it would seem to be the run before the next column's
        names[0] += " (first)"
    columns = [
        *text_columns("scenario"),
        *number_columns("runs", *names),
        *text_columns(f"last {counted(min(len(trend.runs), _MOST_BARS), 'run')}"),
    ]
    rows = (
        [
            trend.name_of(track),
            f"{sum(value is not None for value in trend.series(track)):,}",
            *(figure(trend.figure(run, track), trend.metric.name) for run in runs),
            _bars(trend.series(track)[-_MOST_BARS:]),
        ]
        for track in trend.tracks
    )
    words = " ".join(history_sentences(trend)) if note else ""
    title = f"{trend.metric.title} by {trend.over}"
    return Table.cut(title, columns, rows, _MOST_SCENARIOS, words, rest=_ALL)


def history_data(trend: Trend) -> dict[str, Any]:
    return {
        "experiment": trend.results.name,
        "over": trend.over,
        "metric": trend.metric.name,
        "simulated": any(track.origin == "simulated" for track in trend.tracks),
        "notes": history_sentences(trend),
        "runs": [
            {"value": run.value, "measured_at": run.measured_at.isoformat(timespec="seconds")}
            for run in trend.runs
        ],
        "trend": [_track_data(track) | {"values": trend.series(track)} for track in trend.tracks],
        "changes": [
            {
                "first": each.first.value,
                "ratio": round(each.ratio, 6),
                "scenarios": [
                    _track_data(track) | {"ratio": round(ratio, 6)}
                    for track, ratio in each.ratios.items()
                ],
                "verdict": _verdict(each),
                "before": each.before.value,
                "confirmed_by": each.confirmed_by.value,
                "differences": [
                    {"key": d.key, "before": d.baseline, "after": d.variant}
                    for d in each.differences
                ],
            }
            for each in trend.changes
        ],
    }


def _track_data(track: Track) -> dict[str, Any]:
    return {"variant": track.variant, "labels": dict(track.labels), "origin": track.origin}


def _verdict(found: Change) -> str:
    return "worse" if found.is_worse else "better"


def _bars(values: list[float | None]) -> str:
    """A run without the figure is a dot."""
    known = [value for value in values if value is not None] or [1]
    middle = (max(known) + min(known)) / 2
    span = max(max(known) - min(known), _LEAST_SPAN * middle)
    return "".join(
        "." if value is None else _BARS[round(3.5 + 6.99 * (value - middle) / span)]
        for value in values
    )
