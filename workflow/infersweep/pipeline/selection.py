"""Picks what a run measures: the missing targets, and those that `--redo` names."""

from dataclasses import dataclass, replace

from infersweep.measure.blocks import Block, blocks_of
from infersweep.measure.fingerprints import fingerprints_here
from infersweep.measure.tuner.blocks import tuning_blocks
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.redo import Redo
from infersweep.pipeline.tuning import lacks_answer, tuned_results, with_final_runs
from infersweep.plan.targets import Experiment, Target
from infersweep.schedulers.scheduler import Scheduler
from infersweep.store.gather import gather
from infersweep.store.results import Results


@dataclass(frozen=True)
class Work:
    """What a run does for one experiment."""

    experiment: Experiment
    results: Results  # as they were before the run
    blocks: tuple[Block, ...]
    redo: frozenset[str]

    @property
    def targets(self) -> list[Target]:
        return [target for block in self.blocks for target in block.targets]


def current_results(experiment: Experiment, request: RunOptions) -> Results:
    if experiment.options.tune:
        return tuned_results(experiment, request.results)
    return gather(experiment, request.results, fingerprints_here(experiment.targets))


def select(
    experiments: tuple[Experiment, ...], request: RunOptions, scheduler: Scheduler
) -> list[Work]:
    redo, work = Redo(request), []
    for experiment in experiments:
        results = listed = current_results(experiment, request)
        targets = experiment.targets
        if results.tuning:
            # Its points are measured outright only where they are named.
            is_named = request.redo or request.only is not None
            targets = with_final_runs(experiment, request.results) if is_named else ()
            whole = replace(experiment, targets=targets)
            listed = gather(whole, request.results, fingerprints_here(targets))
        entries = {entry.name: entry for entry in listed.entries}
        wanted: list[Target] = []
        again: set[str] = set()
        for target in targets:
            entry = entries[target.name]
            if request.only is not None and (experiment.name, target.name) not in request.only:
                continue
            is_owed = not results.tuning or request.only is not None
            if not is_owed and entry.status == "missing":
                continue
            again |= redo.names(target, entries)
            passed_over = request.skip_failed and entry.status == "failed"
            if target.name in again or (is_owed and entry.record is None and not passed_over):
                wanted.append(target)
        # What failed before goes last, since it may well bring the server down again.
        wanted.sort(key=lambda target: entries[target.name].status == "failed")
        blocks = blocks_of(experiment.name, experiment.variants, wanted, scheduler)
        if results.tuning and request.only is None and (blocks or lacks_answer(results)):
            blocks += tuning_blocks(experiment, scheduler)
        work.append(Work(experiment, results, tuple(blocks), frozenset(again)))
    redo.refuse_unmatched()
    return work
