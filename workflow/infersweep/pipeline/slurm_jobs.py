"""Sees blocks through Slurm: submits each when there is room, and again when its time runs out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.errors import MeasurementError, UsageError
from infersweep.launch.causes import log_tail
from infersweep.measure.events import EventLog
from infersweep.measure.outcomes import Outcomes
from infersweep.measure.spec import BlockSpec
from infersweep.measure.timeline import HOLDING, Timeline
from infersweep.plan.targets import Target
from infersweep.schedulers import sbatch
from infersweep.schedulers.slurm_commands import ENDED, job_states
from infersweep.store.folder import ExperimentFolder

_ASK_EVERY_S = 10.0
_ASK_SOON_S = 0.9  # for a little while after a job has said that it ends
_TRY_AGAIN_S = 20.0  # when the user's other jobs fill the limit, only trying tells


@dataclass
class BlockJob:
    spec: BlockSpec
    argv: Sequence[str]  # `sbatch` and its arguments
    logs: Path  # the folder of its jobs' logs
    id: str | None = None  # None until it is submitted
    succeeded: bool | None = None  # None until the block is over
    jobs_before: int = 0
    progress_before: int = 0
    held_by: str = ""
    events_size: int = 0
    ending_since: float | None = None
    completed_at: float | None = None

    @property
    def events(self) -> EventLog:
        return EventLog(self.spec.run_folder, self.spec.id)

    @property
    def log(self) -> Path:
        return self.logs / f"{self.id}.log"

    def timeline(self) -> Timeline:
        return Timeline.of(self.spec.run_folder, self.spec.id)


class SlurmJobs:
    def __init__(self, say: Callable[[str], None], latency_wait_s: float) -> None:
        self.say, self.latency_wait_s = say, latency_wait_s
        self.asked_at = time.monotonic()
        self.full_until, self.limit = 0.0, ""
        self.outage: str | None = None

    def advance(self, jobs: Sequence[BlockJob]) -> None:
        """Call it about twice a second, with the blocks that aren't over, in their order."""
        if submitted := [job for job in jobs if job.id]:
            self._follow(submitted)
        for job in jobs:
            if job.id is None and job.succeeded is None and not _is_stopping(job):
                self._submit(job, sum(bool(j.id) and j.succeeded is None for j in jobs))

    def _submit(self, job: BlockJob, in_slurm: int) -> None:
        if in_slurm >= (most := job.spec.block.settings.slurm.max_jobs or in_slurm + 1):
            return self._hold(job, f"slurm.max_jobs is {most}")
        if time.monotonic() < self.full_until:
            return self._hold(job, f"Slurm takes no more of your jobs for now ({self.limit})")
        timeline = job.timeline()
        job.jobs_before, job.progress_before = timeline.jobs, timeline.progress
        job.logs.mkdir(parents=True, exist_ok=True)
        self._hold(job, "")
        try:
            job.id = sbatch.submit(job.argv)
        except sbatch.SubmitLimitError as error:
            if not self.limit:
                self.say(f"Slurm takes no more of your jobs for now ({error}); the rest wait")
            self.full_until, self.limit = time.monotonic() + _TRY_AGAIN_S, str(error)
            return self._submit(job, in_slurm)
        except UsageError as error:
            return self._give_up(job, MeasurementError("submission", str(error)))
        return self.say(f"submitted Slurm job {job.id} (log: {job.log})")

    def _hold(self, job: BlockJob, why: str) -> None:
        if why != job.held_by or not why:
            job.held_by = why
            job.events.tell("queued", why)

    def _follow(self, jobs: Sequence[BlockJob]) -> None:
        now = time.monotonic()
        is_ending = [_is_ending(job, now) for job in jobs]
        if now - self.asked_at < (_ASK_SOON_S if any(is_ending) else _ASK_EVERY_S):
            return
        try:
            states, self.outage = job_states(), None
        except UsageError as error:
            if not self.outage:
                self.say(f"the state of this run's jobs is unknown for now: {error}")
            self.outage = str(error)
            return
        finally:
            self.asked_at = time.monotonic()
        for job in jobs:
            state = states.get(str(job.id))
            if (state is None or state in ENDED) and not _is_stopping(job):
                self.full_until = 0
                self._conclude(job, state)

    def _conclude(self, job: BlockJob, state: str | None) -> None:
        """`state` is None for a job that Slurm has forgotten."""
        timeline = job.timeline()
        if state == "COMPLETED" and not _has_arrived(job, timeline):
            job.completed_at = job.completed_at or time.monotonic()
            if time.monotonic() - job.completed_at < self.latency_wait_s:
                return
        if timeline.is_finished:
            job.succeeded = True
            return
        if timeline.phase in HOLDING:
            job.events.tell("stopped")
            timeline = job.timeline()
        ended = f"Slurm job {job.id} " + (f"ended as {state}" if state else "has left the queue")
        has_begun = timeline.jobs > job.jobs_before
        if state == "TIMEOUT" or (has_begun and timeline.wants_more_time):
            self._go_on(job, timeline, has_begun)
        elif state == "OUT_OF_MEMORY":
            error = MeasurementError("job_failed", f"{ended}; raise slurm.mem_mb, or set it to all")
            self._give_up(job, error, _in_flight(job, timeline))
        elif not has_begun and state in ("FAILED", "COMPLETED"):
            self._give_up(job, _never_began(job, ended))
        else:
            self.say(f"{ended}; its log is {job.log}")
            job.succeeded = False

    def _go_on(self, job: BlockJob, timeline: Timeline, has_begun: bool) -> None:
        """Each new job has less to do than the last, so this can't go on for ever."""
        if timeline.progress <= job.progress_before:
            doing = "measuring this alone" if timeline.interrupted.get("name") else "starting"
            error = MeasurementError(
                "time_limit",
                f"Slurm job {job.id} reached its time limit while {doing}; raise slurm.time",
            )
            _fail(job, error, _in_flight(job, timeline) if has_begun else None)
            timeline = job.timeline()
        if timeline.progress > job.progress_before and _remaining(job, timeline):
            self.say(f"Slurm job {job.id} ran out of time; the rest of its block gets another")
            job.id = job.ending_since = job.completed_at = None
        else:
            job.succeeded = not _remaining(job, timeline)

    def _give_up(
        self, job: BlockJob, error: MeasurementError, targets: Sequence[Target] | None = None
    ) -> None:
        if not _is_stopping(job):
            _fail(job, error, targets)
        job.succeeded = False


def _is_stopping(job: BlockJob) -> bool:
    return (job.spec.run_folder / "stop").exists()


def _is_ending(job: BlockJob, now: float) -> bool:
    size = path.stat().st_size if (path := job.events.path).exists() else 0
    if size != job.events_size:
        job.events_size = size
        job.ending_since = now if job.timeline().phase == "over" else None
    return job.ending_since is not None and now - job.ending_since < _ASK_EVERY_S


def _has_arrived(job: BlockJob, timeline: Timeline) -> bool:
    """A network file system may show another machine's files late."""
    folder = ExperimentFolder(job.spec.results / job.spec.block.experiment)
    return timeline.phase == "over" and all(
        folder.result(target.name, target.category).exists()
        for target in job.spec.block.targets
        if timeline.outcomes.get(target.name, {}).get("kind") == "measured"
    )


def _remaining(job: BlockJob, timeline: Timeline) -> list[Target]:
    return [target for target in job.spec.block.targets if target.name not in timeline.outcomes]


def _in_flight(job: BlockJob, timeline: Timeline) -> list[Target]:
    """The target that was being measured, or all of the launch that was starting."""
    remaining = _remaining(job, timeline)
    if not remaining or timeline.interrupted.get("name"):
        return remaining[:1]
    launch = next(launch for launch in job.spec.block.launches if remaining[0] in launch)
    return [target for target in launch if target.name not in timeline.outcomes]


def _fail(job: BlockJob, error: MeasurementError, targets: Sequence[Target] | None) -> None:
    remaining = _remaining(job, job.timeline()) if targets is None else targets
    Outcomes(job.spec, job.events).fail_unstored(remaining, error)


def _never_began(job: BlockJob, ended: str) -> MeasurementError:
    if job.log.exists():
        problem = (
            f"{ended} before infersweep began in it. The nodes must see infersweep's environment,"
            f" and slurm.setup must leave its Python working. The log is {job.log}"
        )
        return MeasurementError("job_failed", problem, log_tail(job.log))
    return MeasurementError(
        "job_failed",
        f"{ended}, and left no log in {job.logs}. Put the project on a file system that the nodes"
        " share and may write to",
    )
