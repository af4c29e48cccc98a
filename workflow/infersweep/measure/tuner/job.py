"""A tuning's block: chooses a trial, measures it, and goes on until none is left for it.

The chooser runs here, beside the server, so that no GPU waits for the driver or for a queue.
Jobs that run side by side take turns at choosing, and see each other's trials in the journal.
"""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from infersweep.errors import MeasurementError
from infersweep.measure.blocks import server_key
from infersweep.measure.kinds import kind_of
from infersweep.measure.kinds.kind import as_measurement_error
from infersweep.measure.kinds.tune import TrialKind
from infersweep.measure.launch_run import LaunchRun
from infersweep.measure.outcomes import Outcomes
from infersweep.measure.provenance import now
from infersweep.measure.tuner.evidence import StoredTrials, unfit_at
from infersweep.plan.targets import Target
from infersweep.report.wording import figure
from infersweep.store.locks import lock
from infersweep.store.trials import Trial
from infersweep.tuning.chooser import Launch, NextTrial

_NOTE_TIME_EVERY_S = 10.0


class TuningJob:
    def __init__(self, outcomes: Outcomes, keep_open: Sequence[int]) -> None:
        self.outcomes, self.spec = outcomes, outcomes.spec
        experiment = self.spec.block.tuned
        assert experiment
        self.evidence = StoredTrials(experiment, self.spec.results, self.spec.run_folder.name)
        self.journal = self.evidence.journal
        self.own = {server_key(target) for target in self.spec.block.targets}
        self.others = {server_key(target) for target in self.evidence.firsts.values()} - self.own
        self.keep_open = keep_open
        # A block that ran out of time goes on in another job, under the same id.
        self.launches = sum(t.launches for t in self.evidence.trials if t.block == self.spec.id)
        self.launch = LaunchRun(self.spec.id, outcomes, keep_open)
        self.serving: tuple[str, int] | None = None  # the launch's server, and its repeat
        self.final_launch: Launch | None = None  # the same, if it was started for a final

    def run(self) -> None:
        trial: Trial | None = None
        try:
            while True:
                # A trial's end and the next one's beginning are one step to the other jobs.
                with self._turn():
                    if trial:
                        self.journal.write(trial)
                    self.evidence.refresh()
                    if trial:
                        self._tell(trial)
                    if not (step := self._next_step()):
                        return None
                    target, trial = self._claim(step)
                if trial.state == "running" and not self._measure(step, target, trial):
                    return self.journal.write(trial)
        finally:
            self.launch.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        held = lock(self.spec.run_folder / f"tuning-{self.spec.block.experiment}.lock")
        assert held is not None
        try:
            yield
        finally:
            os.close(held)

    def _next_step(self) -> NextTrial | None:
        evidence, chooser = self.evidence, self.evidence.chooser()
        elsewhere = [
            trial
            for trial in evidence.trials
            if trial.state == "running" and trial.block != self.spec.id
            if trial.block.startswith(self.spec.run_folder.name)
        ]
        busy = {server_key(evidence.firsts[trial.of]) for trial in elsewhere}
        is_up = self.launch.running and self.serving and self.serving[1] == 1
        running = self.serving[0] if self.serving and is_up else None
        if step := chooser.trial(running, busy | self.others):
            return step
        # The last job to end its trials runs the finals, so that each pair shares its machines.
        if busy & self.own or any(not trial.pairing for trial in elsewhere):
            return None
        if self.others and chooser.trial():
            return None
        due = chooser.final_runs(self.final_launch if self.launch.running else None)
        steps = [s for s in due if server_key(self._target(s)) in self.own]
        shared = (s for s in steps if self._launch_of(self._target(s)) == self.serving)
        return next(shared, steps[0] if steps else None)

    def _target(self, step: NextTrial) -> Target:
        first = self.evidence.contests[step.scenario].targets[step.point]
        if not step.final:
            return first
        return self.evidence.repeat(
            first, self.evidence.pairing(step.final).first_repeat + step.pair
        )

    def _launch_of(self, target: Target) -> tuple[str, int]:
        return server_key(target), target.repeat

    def _claim(self, step: NextTrial) -> tuple[Target, Trial]:
        contest, target = self.evidence.contests[step.scenario], self._target(step)
        is_up = self.launch.running and self.serving == self._launch_of(target)
        is_stored = self.outcomes.is_stored(target)  # by a sweep with more repeats
        trial = Trial(
            point=target.name,
            of=contest.targets[step.point].name,
            repeat=target.repeat,
            block=self.spec.id,
            began_at=now(),
            gpus=contest.scenario.space.candidates[step.point].gpus,
            launches=0 if is_up or is_stored else 1,
            state="whole" if is_stored else "running",
            pairing=step.final and self.evidence.pairing(step.final),
        )
        self.journal.write(trial)
        return target, trial

    def _measure(self, step: NextTrial, target: Target, trial: Trial) -> bool:
        """False after a failure that says nothing of the settings, such as a full disk."""
        # A trial that was stopped and is chosen again has not lost after all.
        may_stop = not step.final and target.name not in self.evidence.stopped
        kind = TrialKind(
            self.evidence.objective, step.bar, may_stop and self.evidence.tune.stop_early
        )
        with self._clock(trial) as began:
            if trial.launches:
                self.launch.close()
                self.launches += 1
                name = f"{self.spec.id}-{self.launches}"
                self.launch = LaunchRun(name, self.outcomes, self.keep_open)
                self.serving = self._launch_of(target)
                self.final_launch = (server_key(target), step.pair) if step.final else None
            try:
                with as_measurement_error():
                    is_offline = target.settings.load.is_offline
                    record = (kind_of(target) if is_offline else kind).run(target, self.launch)
                    kind.store(target, record, self.outcomes.folder, self.journal.stopped)
                trial.state = "stopped" if kind.has_stopped else "whole"
            except MeasurementError as error:
                trial.state = "failed"
                failure = self.outcomes.failure_of(target, error, self.launch.fields(target, now()))
                with suppress(OSError):
                    self.outcomes.folder.fail(target.name, failure)
                if not (unfit_at(failure, target) and self.outcomes.last_failure(target)):
                    self.outcomes.tell(
                        "failed", target, error=failure.error, log_tail=failure.log_tail
                    )
                    return False
            finally:
                if trial.launches and (kind.ready_at or trial.state == "whole"):
                    trial.start_seconds = (kind.ready_at or began) - began
        return True

    @contextmanager
    def _clock(self, trial: Trial) -> Iterator[float]:
        """Keeps the trial's time in the journal, where a kill leaves it."""
        began, ended = time.monotonic(), threading.Event()

        def note() -> None:
            trial.seconds = round(time.monotonic() - began, 3)
            with suppress(OSError):
                self.journal.write(trial.model_copy(update={"state": "running"}))

        def keep_noting() -> None:
            while not ended.wait(_NOTE_TIME_EVERY_S):
                note()

        thread = threading.Thread(target=keep_noting, daemon=True)
        thread.start()
        try:
            yield began
        finally:
            ended.set()
            thread.join()
            note()

    def _tell(self, trial: Trial) -> None:
        evidence = self.evidence
        target = evidence.repeat(evidence.firsts[trial.of], trial.repeat)
        point = (evidence.stopped if trial.state == "stopped" else evidence.points)[trial.point]
        if failure := point.entry.failure:
            words = [f"does not fit: {failure.error}"]
        else:
            objective = evidence.objective
            score = objective.reading(0, point, target.settings.load, 1, None).score
            shown = (
                "withheld"
                if score is None
                else figure(objective.value(score), objective.metric.name)
            )
            words = [f"{objective.metric.label} {shown}"]
            if outcome := point.sustained_slo:
                words.append(
                    {True: "meets the SLO", False: "misses the SLO", None: "SLO unknown"}[
                        outcome.met
                    ]
                )
            words += ["stopped early"] * (trial.state == "stopped")
        role = "confirm" if trial.pairing else "trial"
        self.outcomes.events.tell("note", f"{role} {target.title}: {', '.join(words)}", probe=True)
