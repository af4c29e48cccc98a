"""Works through a block: decides what to measure, and when to give up."""

from collections.abc import Sequence
from contextlib import closing

from infersweep.errors import MeasurementError
from infersweep.measure.checkup import check_up
from infersweep.measure.events import EventLog, Streaks
from infersweep.measure.kinds import kind_of
from infersweep.measure.kinds.kind import as_measurement_error
from infersweep.measure.launch_run import LaunchRun
from infersweep.measure.outcomes import Outcomes
from infersweep.measure.provenance import now
from infersweep.measure.spec import BlockSpec
from infersweep.measure.timeline import Timeline
from infersweep.plan.targets import Target
from infersweep.schedulers.scheduler import least_seconds
from infersweep.secrecy import scrub


def run_block(spec: BlockSpec, events: EventLog, keep_open: Sequence[int]) -> bool:
    """Returns false if it has left work for another job, for lack of time."""
    block, outcomes = spec.block, Outcomes(spec, events)
    try:
        allocation = spec.scheduler.allocation(block.settings.cluster, block.needs)
    except MeasurementError as error:
        outcomes.fail_unstored(block.targets, error)
        return True
    outcomes.recorder.allocation = allocation
    if block.is_checkup:
        check_up(block, outcomes)
        return True
    if block.tuned:
        from infersweep.measure.tuner.job import TuningJob  # a plain run imports none of it

        TuningJob(outcomes, keep_open).run()
        return True
    streaks = Streaks(spec.run_folder, block.experiment)
    earlier, has_tried = Timeline.of(spec.run_folder, spec.id), False
    job = f"-job{earlier.jobs}" if earlier.jobs > 1 else ""
    for number, targets in enumerate(block.launches, 1):
        with closing(LaunchRun(f"{spec.id}-{number}{job}", outcomes, keep_open)) as launch:
            for target in targets:
                if target.name in earlier.outcomes:
                    continue
                # A point that is sure to be cut off would hold its GPUs for nothing.
                if has_tried and (needed_s := least_seconds(target)):
                    left_s = spec.scheduler.seconds_left(allocation)
                    if left_s is not None and left_s < needed_s:
                        return False
                has_tried = True
                _attempt(target, launch, streaks)
    return True


def _attempt(target: Target, launch: LaunchRun, streaks: Streaks) -> None:
    kind, outcomes = kind_of(target), launch.outcomes
    if not kind.resumes and outcomes.is_stored(target):
        return outcomes.tell("kept", target)
    if launch.start_error:  # one failed start answers for the whole launch
        return outcomes.fail(target, launch.start_error, launch.fields(target, now()))
    if reason := streaks.reason_to_skip(target):
        return outcomes.fail(target, MeasurementError("skipped", reason))
    try:
        with as_measurement_error():
            outcomes.publish(target, kind.run(target, launch))
    except MeasurementError as error:
        # A point that is known to fail must not get the untried ones skipped in every run.
        if launch.start_error or not outcomes.last_failure(target):
            streaks.note(target, scrub(str(error), outcomes.recorder.secrets))
        return outcomes.fail(target, error, launch.fields(target, now()))
    return streaks.note(target, None)
