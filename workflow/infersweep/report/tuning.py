"""A tuning's answer in sentences and tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from infersweep.analysis.grid import scenario_name, scenario_of, short_label
from infersweep.config.passthrough import as_text
from infersweep.model.metrics import METRICS
from infersweep.report.table import Marked, Row, Table, number_columns, text_columns
from infersweep.report.wording import ABSENT, change, figure, number
from infersweep.store.tuning import (
    TUNING_FILE,
    AxisEffect,
    Finalist,
    Spending,
    TuningSummary,
    Winner,
)
from infersweep.terminal import counted, listed

_MOST_WINNERS_TOLD = 6
_ENDINGS = {
    "settled": "It has ended, since more trials are unlikely to pay.",
    "out of budget": "The budget ended it; with a larger one, the same command goes on.",
    "unfinished": "It is not finished; `infersweep run` goes on.",
    "failed": "It has failed, for want of figures that can be trusted.",
}


def tuning_sentences(tuning: TuningSummary) -> list[str]:
    """The first is the headline."""
    winners = tuning.winners
    sentences = [winner_sentence(tuning, each) for each in winners[:_MOST_WINNERS_TOLD]]
    if len(winners) > 1:
        better = sum(each.verdict == "better" for each in winners)
        sentences.insert(
            0, f"In {better} of {len(winners)} scenarios, a setting beats the baseline."
        )
    elif axes := _axes_sentence(winners[0]):
        sentences.append(axes)
    return [*sentences, f"{spending_sentence(tuning)} {_ENDINGS[tuning.state]}", *tuning.notes]


def winner_sentence(tuning: TuningSummary, winner: Winner) -> str:
    where = f"For {_name(winner.scenario)}: " if winner.scenario else ""
    if not (named := winner.named):
        cause = f" {tuning.does_not_fit[0].error}" if tuning.does_not_fit else ""
        return f"{where}No trial has a figure{' yet' * (tuning.state == 'unfinished')}.{cause}"
    settings, why = _chosen(named, winner), "; ".join(winner.problems).rstrip(".")
    if winner.outcome == "none":
        is_sure = tuning.state == "settled" and not tuning.unknown
        claim = "Nothing meets the SLO" if is_sure else "Nothing is known to meet the SLO"
        return f"{where}{claim}; the nearest was {settings}: {why}."
    value = f"{METRICS[tuning.metric].label} {_value(named, tuning.metric)}"
    if tuning.state == "unfinished":
        return f"{where}The best so far is {settings}: {value}, not yet confirmed."
    effect = _effect(winner)
    if winner.outcome == "keep":
        rival = (
            f" The best of the others, {_chosen(winner.rival, winner)}: {effect}."
            if winner.rival
            else ""
        )
        return f"{where}Keep the baseline, {settings}: {value}.{rival}"
    if winner.outcome == "only":
        return f"{where}Use {settings}: {value}. The baseline can't match it within the SLO: {why}."
    if winner.verdict == "better":
        by = " by" if METRICS[tuning.metric].higher_is_better else ", with a change of"
        return f"{where}Use {settings}: {value}, which beats the baseline{by} {effect}."
    doubt = (
        f"against the baseline it is {winner.verdict}: {effect}"
        if winner.ratio
        else "it is not confirmed against the baseline"
    )
    return f"{where}The best found is {settings}: {value}, but {doubt}."


def spending_sentence(tuning: TuningSummary) -> str:
    spent, grid = tuning.spent, tuning.grid
    text = f"Spent {_amounts(spent)}"
    text += f" of a budget of {budget}" if (budget := _amounts(tuning.budget)) else ""
    if grid and grid.gpu_hours and spent.gpu_hours:
        share = spent.gpu_hours / grid.gpu_hours
        text += f". That is {share:.0%} of the GPU time of the whole grid, estimated at "
        text += _amounts(grid)
    counts = [f"{tuning.measured:,} of {counted(tuning.points, 'point')} measured"]
    counts += [f"{tuning.stopped_early:,} stopped early"] * bool(tuning.stopped_early)
    counts += [f"{len(tuning.does_not_fit):,} did not fit"] * bool(tuning.does_not_fit)
    return f"{text}; {', '.join(counts)}."


def status_lines(tuning: TuningSummary) -> Iterator[str]:
    """For `status` and the dry run."""
    axes = listed(map(short_label, tuning.over), 12) or "no axis"
    goal = "highest" if METRICS[tuning.metric].higher_is_better else "lowest"
    space = f"{counted(tuning.points, 'point')} on {counted(tuning.servers, 'server')}"
    yield f"tuning for the {goal} {tuning.metric}, over {axes}: {space}"
    yield from tuning_sentences(tuning)
    for unfit in tuning.does_not_fit[:10]:
        yield f"does not fit: {_name(unfit.settings)}: {unfit.error}"


def tuning_tables(tuning: TuningSummary | None, most: int) -> list[Table]:
    if not tuning:
        return []
    metric = METRICS[tuning.metric]
    columns = [
        *text_columns("scenario", "", "settings"),
        *number_columns(metric.heading or metric.label, "fresh repeats"),
        *text_columns("SLO", "verdict"),
    ]
    note = "A figure is the mean of the fresh repeats, with its 95% interval."
    finalists = Table.cut("Winners", columns, _finalist_rows(tuning), most, note, TUNING_FILE)
    effects = (
        [_name(winner.scenario), short_label(axis.axis), _matters(axis), _detail(axis)]
        for winner in tuning.winners
        for axis in winner.axes
    )
    note = "Estimated by the tuner's model, with the other axes at the winner's values."
    columns = text_columns("scenario", "axis", "matters", "detail")
    axes = Table.cut("Which axes mattered", columns, effects, most, note, TUNING_FILE)
    failures = ([_name(each.settings), each.at, each.error] for each in tuning.does_not_fit)
    columns = text_columns("settings", "fails at", "cause")
    tables = [
        finalists.without_idle("scenario", "all").without_idle("SLO", ""),
        axes.without_idle("scenario", "all"),
        Table.cut("Does not fit", columns, failures, most, "", TUNING_FILE),
    ]
    return [table for table in tables if table]


def pastes(tuning: TuningSummary | None) -> list[tuple[str, str]]:
    """Titles, and the text to paste."""
    return [
        (title + (f", for {_name(winner.scenario)}" if winner.scenario else ""), text.rstrip())
        for winner in (tuning.winners[:_MOST_WINNERS_TOLD] if tuning else ())
        for title, text in (
            ("The winner's command, as it ran", winner.command),
            ("The winner as an experiment", winner.experiment),
        )
        if text
    ]


def _finalist_rows(tuning: TuningSummary) -> Iterator[Row]:
    for winner in tuning.winners:
        roles = {"keep": ("baseline", "challenger"), "none": ("nearest", "")}
        for role, finalist in zip(
            roles.get(winner.outcome, ("winner", "baseline")),
            (winner.named, winner.rival),
            strict=True,
        ):
            if finalist:
                yield [
                    _name(winner.scenario),
                    role,
                    _chosen(finalist, winner),
                    _value(finalist, tuning.metric, unit=False),
                    str(finalist.repeats),
                    {True: "meets", False: "misses", None: ""}[finalist.meets_slo],
                    Marked(winner.verdict, winner.verdict) if role == "winner" else "",
                ]


def _name(settings: Mapping[str, Any]) -> str:
    return scenario_name(scenario_of(settings))


def _chosen(finalist: Finalist, winner: Winner) -> str:
    return _name({k: v for k, v in finalist.settings.items() if k not in winner.scenario})


def _value(finalist: Finalist, metric: str, *, unit: bool = True) -> str:
    if not (mean := finalist.value):
        return ABSENT
    text = figure(mean.value, metric)
    if unit:
        return text if METRICS[metric].unit == "%" else f"{text} {METRICS[metric].unit}"
    return (
        text
        if mean.high is None
        else f"{text} ({figure(mean.low, metric)} to {figure(mean.high, metric)})"
    )


def _effect(winner: Winner) -> str:
    if not (ratio := winner.ratio):
        return "not compared"
    if ratio.low is None or ratio.high is None:
        return f"{change(ratio.value)} in one pair"
    return f"{change(ratio.value)} (95% interval {change(ratio.low)} to {change(ratio.high)})"


def _amounts(spending: Spending) -> str:
    parts = []
    if spending.gpu_hours is not None:
        parts.append(f"{number(spending.gpu_hours)} GPU-hours")
    if spending.hours is not None and spending.hours != spending.gpu_hours:
        parts.append(f"{number(spending.hours)} hours")
    if spending.launches is not None:
        parts.append(counted(spending.launches, "launch"))
    return listed(parts)


def _axes_sentence(winner: Winner) -> str:
    claims = {
        "What mattered": [each for each in winner.axes if each.matters or each.unfit],
        "What made under 5% of difference": [each for each in winner.axes if each.matters is False],
    }
    return " ".join(
        f"{claim}: {listed(short_label(each.axis) for each in axes)}."
        for claim, axes in claims.items()
        if axes
    )


def _matters(axis: AxisEffect) -> str:
    return "yes" if axis.matters or axis.unfit else "unclear" if axis.matters is None else "no"


def _detail(axis: AxisEffect) -> str:
    parts = []
    if axis.loss is not None:
        loses = "misses the SLO" if axis.loss == 1 else f"loses about {max(axis.loss, 0):.0%}"
        parts.append(f"{as_text(axis.worst)} {loses}")
    if axis.unfit:
        parts.append(f"nothing started with {listed(map(as_text, axis.unfit))}")
    if axis.untried:
        parts.append(f"not tried: {listed(map(as_text, axis.untried))}")
    return "; ".join(parts)
