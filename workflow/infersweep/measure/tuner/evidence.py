"""Reads what a tuning knows from the results folder. A tuning keeps no other state."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from infersweep.analysis.grid import Point, read_point
from infersweep.errors import Cause
from infersweep.measure.blocks import server_key
from infersweep.measure.tuner.contests import Contest, contests_of
from infersweep.model.records import FailureRecord, PointRecord
from infersweep.plan.targets import Experiment, Target
from infersweep.store.folder import ExperimentFolder
from infersweep.store.gather import gather_points
from infersweep.store.trials import Journal, Pairing, Trial
from infersweep.tuning.chooser import Budget, Chooser, Rules
from infersweep.tuning.final import final_of
from infersweep.tuning.objective import MISS, Objective
from infersweep.tuning.space import Final, Knowledge, TrialResult

_HOUR_S = 3600


def unfit_at(failure: FailureRecord, target: Target) -> Literal["start", "load"] | None:
    """Where the settings themselves failed. None if the cause lies elsewhere, and can be mended."""
    if failure.cause in (Cause.GATED_MODEL, Cause.MISSING_MODEL):
        return None
    if failure.kind in ("server_start", "too_few_gpus"):
        return "start"
    if failure.kind == "timeout":
        limit_s = target.settings.control.point_timeout_s
        return "load" if not failure.limit_s or 0 < (limit_s or 0) <= failure.limit_s else None
    is_engine = failure.kind == "client_crashed" and target.settings.load.is_offline
    return (
        "load"
        if is_engine or failure.kind in ("server_died", "server_hung", "fatal_load", "no_success")
        else None
    )


class StoredTrials:
    def __init__(self, experiment: Experiment, results: Path, run: str | None = None) -> None:
        """While no server has ever started, only the failures of this `run` count, if given."""
        tune = experiment.options.tune
        assert tune and tune.metric
        self.experiment, self.tune, self.run = experiment, tune, run
        self.folder = ExperimentFolder(results / experiment.name)
        self.journal, self.objective = Journal(self.folder), Objective.named(tune.metric)
        self.contests = contests_of(experiment, self.objective)
        self.rules = Rules(tune.repeats, experiment.options.compare.threshold)
        self.firsts = {target.name: target for each in self.contests for target in each.targets}
        by_place = {(t.variant, *t.labels.items()): name for name, t in self.firsts.items()}
        self._repeats: dict[str, dict[int, Target]] = {}  # by the first one's name
        for target in experiment.targets:
            first = by_place[target.variant, *target.labels.items()]
            self._repeats.setdefault(first, {})[target.repeat] = target
        self.points: dict[str, Point] = {}  # stored whole, or failed
        self.stopped: dict[str, Point] = {}
        self.trials: list[Trial] = []
        self._pairings: dict[int, Pairing] = {}  # by their finals' ids
        self.refresh()

    def refresh(self) -> None:
        self.trials = self.journal.trials()
        for trial in self.trials:
            if trial.of in self.firsts:
                self.repeat(self.firsts[trial.of], trial.repeat)
        stored, failed = self.folder.names(), self.folder.names("failed")
        read = {name for name, point in self.points.items() if point.entry.record}
        self.points |= self._read(self.folder, (stored | failed) - read)
        stopped = self.journal.stopped
        self.stopped |= self._read(stopped, stopped.names() - self.stopped.keys())
        self._pairings = {}
        for contest in self.contests:
            contest.scenario.known = self._knowledge(contest)
            self._add_finals(contest)

    @property
    def targets(self) -> list[Target]:
        """The experiment's, and the repeats that its finals have added."""
        return [target for repeats in self._repeats.values() for target in repeats.values()]

    def repeats(self, first: Target) -> list[Target]:
        return list(self._repeats[first.name].values())

    def repeat(self, first: Target, repeat: int) -> Target:
        repeats = self._repeats[first.name]
        return repeats.get(repeat) or repeats.setdefault(repeat, first.repeated(repeat))

    def pairing(self, final: Final) -> Pairing:
        return self._pairings[id(final)]

    @property
    def budget(self) -> Budget:
        given, trials = self.tune.budget, self.trials
        gpu_hours, hours, launches = vars(given).values() if given else (None, None, None)
        limits = (gpu_hours and gpu_hours * _HOUR_S, hours and hours * _HOUR_S, launches)
        return Budget(
            [limit or float("inf") for limit in limits],
            (
                sum(trial.seconds * trial.gpus for trial in trials),
                sum(trial.seconds for trial in trials),
                sum(trial.launches for trial in trials),
            ),
        )

    def chooser(self) -> Chooser:
        return Chooser([contest.scenario for contest in self.contests], self.budget, self.rules)

    def failure(self, target: Target) -> tuple[FailureRecord, Literal["start", "load"]] | None:
        """Its failure, if that is an answer."""
        point = self.points.get(target.name)
        if not (point and (failure := point.entry.failure) and (at := unfit_at(failure, target))):
            return None
        is_earlier = self.run and not (failure.provenance.block or "").startswith(self.run)
        return None if is_earlier and not self.has_measured else (failure, at)

    @property
    def has_measured(self) -> bool:
        return bool(self.stopped) or any(point.entry.record for point in self.points.values())

    def _read(self, folder: ExperimentFolder, names: set[str]) -> dict[str, Point]:
        targets = tuple(target for target in self.targets if target.name in names) if names else ()
        if not targets:
            return {}
        entries = gather_points(replace(self.experiment, targets=targets), folder)
        return {entry.name: read_point(entry) for entry in entries}

    def _knowledge(self, contest: Contest) -> Knowledge:
        known = Knowledge()
        for trial in self.trials:
            if trial.start_seconds is not None and trial.of in self.firsts:
                known.start_seconds[server_key(self.firsts[trial.of])] = trial.start_seconds
        for place, first in enumerate(contest.targets):
            if reading := self._whole(place, first) or self._part(place, first):
                known.readings.append(reading)
            if (failed := self.failure(first)) and failed[1] == "load":
                known.broken.add(place)
            later = (self._run(place, t) for t in self.repeats(first) if t.repeat > 1)
            known.later_misses += [run for run in later if run and run.meets is False]
        # A server that doesn't start for one scenario doesn't for another.
        for name in self.points.keys() & self.firsts.keys():
            if (failed := self.failure(self.firsts[name])) and failed[1] == "start":
                known.unfit.add(server_key(self.firsts[name]))
        # To the model, a load that ends the server is a miss, which its neighbours may share.
        if contest.targets[0].settings.slo:
            read = {reading.point for reading in known.readings}
            known.readings += [
                TrialResult(at, None, MISS, False) for at in sorted(known.broken - read)
            ]
        return known

    def _whole(self, place: int, target: Target) -> TrialResult | None:
        if not ((point := self.points.get(target.name)) and point.entry.record):
            return None
        seconds = _seconds(point.record)
        return self.objective.reading(place, point, target.settings.load, 1, seconds)

    def _part(self, place: int, target: Target) -> TrialResult | None:
        if not ((point := self.stopped.get(target.name)) and point.entry.record):
            return None
        load, record = target.settings.load, point.record
        if count := load.request_count:
            share = (record.requests.attempted or 1) / count
        else:
            share = (record.metrics.duration_s or 1) / (load.duration_s or 1)
        return self.objective.reading(place, point, load, min(share, 0.99), None)

    def _run(self, place: int, target: Target) -> TrialResult | None:
        """A later repeat. A server that started before and now doesn't leaves it unknown."""
        if failed := self.failure(target):
            return TrialResult(
                place, None, *((MISS, False) if failed[1] == "load" else (None, None))
            )
        return self._whole(place, target)

    def _add_finals(self, contest: Contest) -> None:
        known, places = contest.scenario.known, contest.places
        runs = [trial for trial in self.trials if trial.pairing and trial.of in places]
        for pairing in dict.fromkeys(trial.pairing for trial in runs):
            if pairing and {pairing.leader, pairing.baseline} <= {*places, None}:
                final = Final(places[pairing.leader], places.get(pairing.baseline or ""))
                self._enter(contest, final, pairing.first_repeat)
        today = final_of(contest.scenario.space, known)
        if today and id(today) not in self._pairings:
            # The baseline's runs in an earlier final were no pairs with this leader's.
            self._enter(contest, today, max((trial.repeat for trial in runs), default=1) + 1)

    def _enter(self, contest: Contest, final: Final, first_repeat: int) -> None:
        self._pairings[id(final)] = Pairing(
            leader=contest.targets[final.leader].name,
            baseline=None if final.baseline is None else contest.targets[final.baseline].name,
            first_repeat=first_repeat,
        )
        for place in final.sides:
            for repeat, target in self._repeats[contest.targets[place].name].items():
                if repeat >= first_repeat and (run := self._run(place, target)):
                    final.runs[place, repeat - first_repeat] = run
        contest.scenario.known.finals.append(final)


def _seconds(record: PointRecord) -> float | None:
    """With its warm-up."""
    began, ended = record.provenance.started_at, record.provenance.ended_at
    if not (began and ended):
        return record.metrics.duration_s
    return max((datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds(), 0)
