"""Picks what a run measures: the missing targets, and those that `--redo` names."""

from dataclasses import dataclass

from infersweep.measure.blocks import Block, blocks_of
from infersweep.measure.fingerprints import fingerprints_here
from infersweep.pipeline.redo import Redo
from infersweep.pipeline.request import Request
from infersweep.plan.targets import Experiment, Target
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


def current_results(experiment: Experiment, request: Request) -> Results:
    return gather(experiment, request.results, fingerprints_here(experiment.targets))


def select(experiments: tuple[Experiment, ...], request: Request, scheduler: str) -> list[Work]:
    redo, work = Redo(request), []
    for experiment in experiments:
        results = current_results(experiment, request)
        entries = {entry.name: entry for entry in results.entries}
        wanted: list[Target] = []
        again: set[str] = set()
        for target in experiment.targets:
            entry = entries[target.name]
            if request.only is not None and (experiment.name, target.name) not in request.only:
                continue
            again |= redo.names(target, entries)
            passed_over = request.skip_failed and entry.status == "failed"
            if target.name in again or (entry.record is None and not passed_over):
                wanted.append(target)
        # What failed before goes last, since it may well bring the server down again.
        wanted.sort(key=lambda target: entries[target.name].status == "failed")
        blocks = blocks_of(experiment.name, experiment.variants, wanted, scheduler)
        work.append(Work(experiment, results, tuple(blocks), frozenset(again)))
    redo.refuse_unmatched()
    return work
