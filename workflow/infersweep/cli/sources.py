"""What `status` and `report` read: experiment files, and results that have none."""

from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.analysis.runs import as_a_sweep, stored_runs
from infersweep.config.overrides import overlap
from infersweep.config.site import experiment_files
from infersweep.errors import UsageError
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.planning import Plan, plan
from infersweep.pipeline.selection import current_results
from infersweep.plan.targets import Experiment
from infersweep.store.gather import experiment_folders, gather_folder
from infersweep.store.results import Results


@dataclass(frozen=True)
class Sources:
    found: list[tuple[Experiment | None, Results]]
    mistakes: tuple[str, ...]


def read_sources(request: RunOptions) -> Sources:
    planned, folders = find_sources(request)
    found: list[tuple[Experiment | None, Results]] = [
        (experiment, current_results(experiment, request)) for experiment in planned.experiments
    ]
    found += [(None, gather_folder(folder)) for folder in folders]
    return Sources(found, planned.passed_over)


def find_sources(request: RunOptions) -> tuple[Plan, list[Path]]:
    """A name that is no experiment file may be a folder of results, such as `imported`."""
    folders = [] if request.experiments else experiment_folders(request.results)
    files = []
    for name in request.experiments:
        try:
            experiment_files([name], request.site)
            files.append(name)
        except UsageError:
            stored = experiment_folders(request.results / name) or experiment_folders(Path(name))
            if not stored:
                raise
            folders += stored
    planned = plan(replace(request, experiments=tuple(files))) if files or not folders else Plan(())
    return planned, [folder.absolute() for folder in folders]


def read_one_source(request: RunOptions) -> Results:
    sources = read_sources(request)
    if sources.mistakes:
        raise UsageError("\n".join(sources.mistakes))
    if len(sources.found) > 1:
        names = ", ".join(found.name for _, found in sources.found)
        raise UsageError(f"name one experiment, of {names}")
    return sources.found[0][1]


def stored_runs_instead(found: Results, request: RunOptions) -> Results | None:
    """For an experiment that was only ever run with `--set server.build=...`: those runs."""
    over = found.options.history.over
    is_asked_for = any(overlap(over, path) for path in (*request.sets, *request.sweeps))
    if is_asked_for or any(entry.record or entry.failure for entry in found.entries):
        return None
    runs = stored_runs(found, over)
    return as_a_sweep(runs, over) if runs.runs else None
