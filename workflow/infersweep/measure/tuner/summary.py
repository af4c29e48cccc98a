"""Works out tuning.json from what is stored."""

import math
from collections.abc import Iterator
from io import StringIO
from typing import Any, Literal

import numpy as np
from ruamel.yaml import YAML

from infersweep.analysis.verdict import mean_of
from infersweep.config.document import Decimal
from infersweep.measure.tuner.contests import Contest
from infersweep.measure.tuner.evidence import StoredTrials
from infersweep.model.records import Record
from infersweep.plan.targets import Target
from infersweep.secrecy import redact
from infersweep.store.tuning import (
    Finalist,
    Interval,
    Milestone,
    Spending,
    TuningSummary,
    Unfit,
    Winner,
)
from infersweep.terminal import counted, shell_line
from infersweep.tuning.chooser import Chooser
from infersweep.tuning.effects import axis_effects
from infersweep.tuning.final import decide
from infersweep.tuning.objective import level_of
from infersweep.tuning.outlook import Outlook
from infersweep.tuning.space import Final

_HOUR_S = 3600


def summary_of(evidence: StoredTrials) -> TuningSummary:
    chooser, contests = evidence.chooser(), evidence.contests
    is_unfinished = bool(chooser.trial() or chooser.final_runs())
    winners = [_winner(evidence, *each) for each in zip(contests, chooser.outlooks, strict=True)]
    state: Literal["settled", "out of budget", "unfinished", "failed"] = "settled"
    if is_unfinished:
        state = "unfinished"
    elif (
        chooser.is_blind or not evidence.has_measured or not all(winner.named for winner in winners)
    ):
        state = "failed"
    elif chooser.is_short_of_budget:
        state = "out of budget"
    readings = [reading for contest in contests for reading in contest.scenario.known.readings]
    records = [p.entry.record for p in (*evidence.points.values(), *evidence.stopped.values())]
    servers = {each.server for contest in contests for each in contest.scenario.space.candidates}
    measured = {name for name, point in evidence.points.items() if point.entry.record}
    return TuningSummary(
        metric=evidence.objective.metric.name,
        state=state,
        simulated=any(record and record.simulated for record in records),
        points=len(evidence.firsts),
        servers=len(servers),
        over=[
            axis
            for axis in evidence.tune.over or ()
            if any(axis in contest.settings(0) for contest in contests) or "." in axis
        ],
        measured=len(measured & evidence.firsts.keys()),
        stopped_early=len(evidence.stopped),
        unknown=sum(each.is_unknown for each in readings),
        budget=Spending(**vars(evidence.tune.budget)) if evidence.tune.budget else Spending(),
        spent=_spending(*evidence.budget.spent),
        grid=_grid(evidence, chooser) if any(each.seconds for each in readings) else None,
        winners=winners,
        does_not_fit=list(_unfit(evidence)),
        notes=list(_notes(evidence)),
    )


def _spending(gpu_seconds: float, seconds: float, launches: float) -> Spending:
    return Spending(
        gpu_hours=round(gpu_seconds / _HOUR_S, 6),
        hours=round(seconds / _HOUR_S, 6),
        launches=round(launches),
    )


def _grid(evidence: StoredTrials, chooser: Chooser) -> Spending:
    """One launch of each server, and each point on those that would start."""
    gpu_seconds = seconds = 0.0
    launches: dict[str, tuple[float, float]] = {}
    for contest, outlook in zip(evidence.contests, chooser.outlooks, strict=True):
        layout, each = outlook.layout, outlook.seconds * outlook.starts
        if evidence.experiment.options.search:  # it would probe only some of the loads
            loads = len(np.unique(layout.load))
            each = each * min((math.log2(loads) + 1) / loads, 1)
        gpu_seconds, seconds = gpu_seconds + each @ layout.gpus, seconds + each.sum()
        starts = outlook.start_seconds if outlook.known.start_seconds else 0 * each
        for place, candidate in enumerate(contest.scenario.space.candidates):
            launches[candidate.server] = (starts[place], candidate.gpus)
    return _spending(
        gpu_seconds + sum(start * gpus for start, gpus in launches.values()),
        seconds + sum(start for start, _ in launches.values()),
        len(launches),
    )


def _winner(evidence: StoredTrials, contest: Contest, outlook: Outlook) -> Winner:
    space, known = contest.scenario.space, contest.scenario.known
    decision = decide(space, known, evidence.rules.threshold)
    winner = Winner(
        scenario=contest.labels,
        settings={},
        verdict=decision.verdict,
        meets_slo=None,
        outcome=decision.outcome,
        progress=list(_progress(evidence, contest)),
    )
    if (place := decision.point) is None:
        return winner
    final, target = decision.final, contest.targets[place]
    winner.named = _finalist(evidence, contest, place, final)
    winner.settings, winner.meets_slo = winner.named.settings, winner.named.meets_slo
    if not final:
        winner.meets_slo, winner.problems = False, _problems(evidence, target)
        return winner
    if (rival := final.baseline if place == final.leader else final.leader) is not None:
        winner.rival = _finalist(evidence, contest, rival, final)
    if decision.outcome == "only":
        winner.problems = _why_not_the_baseline(evidence, contest)
    if ratio := decision.ratio:
        sign = evidence.objective.metric.sign
        low, high = [bound and bound**sign for bound in (ratio.low, ratio.high)][::sign]
        winner.ratio = Interval(value=ratio.value**sign, low=low, high=high)
    winner.command = _command(evidence.points[target.name].record)
    winner.experiment = _experiment(target)
    winner.axes = list(axis_effects(outlook, place))
    return winner


def _finalist(
    evidence: StoredTrials, contest: Contest, place: int, final: Final | None
) -> Finalist:
    trials = [each for each in contest.scenario.known.readings if each.point == place]
    runs = list(final.of(place).values()) if final else []
    fresh = [run.score for run in runs if run.score is not None]
    scores = fresh or [each.score for each in trials if each.score is not None and each.is_whole]
    mean = mean_of(list(map(evidence.objective.value, scores))) if scores else None
    settings = contest.targets[place].settings
    outcomes = {each.meets for each in (*trials, *runs)}
    meets = False if False in outcomes else True if True in outcomes else None
    return Finalist(
        settings=contest.settings(place),
        point=contest.targets[place].name,
        value=mean and Interval(value=mean.value, low=mean.low, high=mean.high),
        repeats=len(fresh),
        meets_slo=meets if settings.slo or settings.load.class_slos else None,
    )


def _problems(evidence: StoredTrials, first: Target) -> list[str]:
    """Why it misses the SLO, in the first repeat that does."""
    for target in evidence.repeats(first):
        if failed := evidence.failure(target):
            return [failed[0].error]
        point = evidence.points.get(target.name) or evidence.stopped.get(target.name)
        if point and (outcome := point.sustained_slo) and outcome.met is False:
            return list(outcome.problems)
    return []


def _why_not_the_baseline(evidence: StoredTrials, contest: Contest) -> list[str]:
    space = contest.scenario.space
    for place in sorted(space.baseline, key=lambda place: space.candidates[place].level):
        target = contest.targets[place]
        if (failed := evidence.failure(target)) and failed[1] == "start":
            return [f"it doesn't start: {failed[0].error}"]
        if problems := _problems(evidence, target):
            path, level = level_of(target.settings.load)
            return [f"at {path} {level:g}, {problem}" for problem in problems]
    return []


def _progress(evidence: StoredTrials, contest: Contest) -> Iterator[Milestone]:
    known = contest.scenario.known
    able = [each for each in known.readings if each.can_win and each.point not in known.rejected]
    scores = {contest.targets[each.point].name: each.rank for each in able}
    tried = {trial.point for trial in evidence.trials if trial.state == "whole"}
    best = max((score for name, score in scores.items() if name not in tried), default=None)
    spent = 0.0
    for trial in (None, *evidence.trials):
        if trial:
            spent += trial.seconds * trial.gpus / _HOUR_S
            if trial.state == "whole" and (score := scores.get(trial.point)) is not None:
                best = score if best is None else max(best, score)
        value = None if best is None else evidence.objective.value(best)
        yield Milestone(gpu_hours=round(spent, 6), best=value)


def _unfit(evidence: StoredTrials) -> Iterator[Unfit]:
    told = set()
    for contest in evidence.contests:
        for place, target in enumerate(contest.targets):
            if not (failed := evidence.failure(target)):
                continue
            (failure, at), settings = failed, contest.settings(place)
            if at == "start":
                settings = {k: v for k, v in settings.items() if not k.startswith("load.")}
            if (key := repr(settings)) not in told:
                told.add(key)
                yield Unfit(settings=settings, at=at, cause=failure.cause, error=failure.error)


def _notes(evidence: StoredTrials) -> Iterator[str]:
    whole = [point for point in evidence.points.values() if point.entry.record]
    if short := sum(point.valid and not point.has_window for point in whole):
        yield (
            f"{counted(short, 'point')} had no steady window, and so the whole run's figures "
            "count, with its opening wave and its drain."
        )
    unknown = sum(
        each.is_unknown for contest in evidence.contests for each in contest.scenario.known.readings
    )
    if unknown:
        yield (
            f"For {counted(unknown, 'trial')}, the figure is withheld or the SLO's outcome is "
            "unknown. Such a trial can't win; `infersweep status` says why, and "
            "`--redo PATH=VALUE` measures it again."
        )


def _command(record: Record) -> str | None:
    """The server's processes, one a line."""
    lines = [
        shell_line(command.argv, command.env)
        for command in record.provenance.commands
        if record.view.load.is_offline or command.name != record.view.load.client
    ]
    return "\n".join(lines) or None


def _experiment(target: Target) -> str | None:
    """As it was written, with every axis at its value. Paths start at the experiment's file."""
    if not target.written:
        return None
    written = redact(_plain(target.written))
    load = target.settings.load
    if not load.is_offline:
        path, level = level_of(load)
        written["load"][path.removeprefix("load.")] = level
        written["load"].pop("concurrency_per", None)
    writer, text = YAML(), StringIO()
    writer.width = 1000
    writer.dump(written, text)
    return text.getvalue()


def _plain(value: Any) -> Any:
    """Without the types that remember where and how a value was written."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        return float(value) if repr(float(value)) == repr(value) else YAML().load(repr(value))
    return "".join(value) if isinstance(value, str) else value
