"""Picks what a run measures: the missing targets, and those that `--redo` names."""

from dataclasses import dataclass

from infersweep.config.base import identity_of
from infersweep.config.document import UNSET
from infersweep.config.mistakes import did_you_mean
from infersweep.config.overrides import from_options, value_at
from infersweep.config.passthrough import as_text
from infersweep.errors import UsageError
from infersweep.measure.blocks import Block, blocks_of
from infersweep.measure.fingerprints import fingerprints_here
from infersweep.measure.search import INVALID_PROBE
from infersweep.pipeline.request import Request
from infersweep.plan.targets import Experiment, Target
from infersweep.store.gather import gather
from infersweep.store.results import AnyEntry, Results, SearchEntry

_REDO_WORDS = ("all", "invalid", "stale")
_SHORTEST_ID = 6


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
    unmatched = {which for which in request.redo if which not in _REDO_WORDS}
    work = []
    for experiment in experiments:
        results = current_results(experiment, request)
        entries = {entry.name: entry for entry in results.entries}
        wanted: list[Target] = []
        redo: set[str] = set()
        for target in experiment.targets:
            entry = entries[target.name]
            if request.only is not None and (experiment.name, target.name) not in request.only:
                continue
            for part in (target, *_probes(target, entry)) if request.redo else ():
                if hits := {w for w in request.redo if _names(w, part, entries[part.name])}:
                    unmatched -= hits
                    redo |= {part.name, target.name}  # a search rests on its probes
            passed_over = request.skip_failed and entry.status == "failed"
            if target.name in redo or (entry.record is None and not passed_over):
                wanted.append(target)
        # What failed before goes last, so that it can't get the untried points skipped again.
        wanted.sort(key=lambda target: entries[target.name].status == "failed")
        blocks = blocks_of(experiment.name, experiment.variants, wanted, scheduler)
        work.append(Work(experiment, results, tuple(blocks), frozenset(redo)))
    for which in unmatched:
        raise UsageError(
            f"--redo {which}: no point matches; expected all, invalid, stale, an id or PATH=VALUE"
            + did_you_mean(which, _REDO_WORDS)
        )
    return work


def _probes(target: Target, entry: AnyEntry) -> list[Target]:
    if isinstance(entry, SearchEntry) and entry.record:
        return [target.probe(probe.value) for probe in entry.record.probes]
    return []


def _names(which: str, target: Target, entry: AnyEntry) -> bool:
    if which in _REDO_WORDS:
        invalid = entry.status == "invalid" or (
            entry.failure and entry.failure.kind == INVALID_PROBE
        )
        return bool({"all": True, "invalid": invalid, "stale": entry.stale}[which])
    if "=" not in which:
        by_name = which.rpartition("/")[2].removesuffix(".json") == target.name
        return by_name or (len(which) >= _SHORTEST_ID and target.id.startswith(which))
    [(path, wanted)] = from_options("--redo", [which]).items()
    places = {**target.labels, "variant": target.variant, "repeat": target.repeat}
    value = places.get(path, value_at(target.settings, path))
    return value is not UNSET and as_text(identity_of(value)) == as_text(wanted)
