"""What `status` and `report` read: experiment files, and results that have none."""

from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.config.site import experiment_files
from infersweep.errors import UsageError
from infersweep.pipeline.planning import Plan, plan
from infersweep.pipeline.request import Request
from infersweep.pipeline.selection import current_results
from infersweep.plan.targets import Experiment
from infersweep.store.gather import experiment_folders, gather_folder
from infersweep.store.results import Results


@dataclass(frozen=True)
class Sources:
    found: list[tuple[Experiment | None, Results]]
    mistakes: tuple[str, ...]


def read_sources(request: Request) -> Sources:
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
    found: list[tuple[Experiment | None, Results]] = [
        (experiment, current_results(experiment, request)) for experiment in planned.experiments
    ]
    found += [(None, gather_folder(folder.absolute())) for folder in folders]
    return Sources(found, planned.passed_over)
