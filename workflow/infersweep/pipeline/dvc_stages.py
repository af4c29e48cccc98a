"""The stages of dvc.yaml.

DVC records nothing of a stage that fails. So `measure` succeeds once its failures are stored,
and `check`, which has no outputs, fails in its place.
"""

import csv
import io
import json
from collections.abc import Callable
from pathlib import Path

from infersweep.config.document import read_table
from infersweep.config.overrides import value_at
from infersweep.disk import write_atomically
from infersweep.errors import ExitCode, UsageError
from infersweep.pipeline import closing, preflight
from infersweep.pipeline.driver import drive, scheduler_of
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.planning import plan
from infersweep.pipeline.run import Run
from infersweep.pipeline.selection import Work, current_results, select
from infersweep.pipeline.tuning import lacks_answer
from infersweep.schedulers import LOCAL
from infersweep.terminal import counted, plain_console, print_error

METRICS_FOLDER = Path("metrics")


def project_request() -> RunOptions:
    request = RunOptions.from_command_line(None, None)
    outs = value_at(read_table(Path("dvc.yaml")), "stages.measure.outs")
    tracked = [name for out in outs for name in (out if isinstance(out, dict) else [out])]
    if request.results.resolve() not in [Path(name).resolve() for name in tracked]:
        raise UsageError(
            f"config/config.yaml puts results in {request.results}, but dvc.yaml tracks "
            f"{', '.join(tracked)}; name the same folder in both"
        )
    return request


def datasets(request: RunOptions) -> int:
    work = select(plan(request).experiments, request, LOCAL)
    _refuse_unpulled_results(work, request.results)
    make_datasets_folder(request)
    preflight.fetch_datasets(work, plain_console(stderr=True))
    return ExitCode.OK


def make_datasets_folder(request: RunOptions) -> None:
    """DVC refuses a missing folder, and warns of an empty one."""
    if not (note := request.site.catalog.folder / "README").exists():
        write_atomically(note, "Named datasets are fetched into this folder.\n")


def _refuse_unpulled_results(work: list[Work], results: Path) -> None:
    """A point that looks missing may only be waiting for `dvc pull` or `dvc checkout`."""
    missing = {
        f"{each.experiment.name}/{target.category}/{target.name}.json"
        for each in work
        for target in each.targets
        if not each.results.folder.run(target.name).exists()  # else it was deleted on purpose
    }
    if not missing or not Path("dvc.lock").exists():
        return
    from dvc.repo import Repo

    with Repo() as repo:
        for out in repo.index.outs:
            if Path(out.fs_path).resolve() != results.resolve() or not out.hash_info:
                continue
            listing = Path(out.cache.oid_to_path(out.hash_info.value))
            recorded = json.loads(listing.read_text()) if listing.exists() else None
            if recorded is None or not missing.isdisjoint(file["relpath"] for file in recorded):
                raise UsageError(
                    "dvc.lock records results that aren't here, and they would be measured again. "
                    "Run `dvc pull` or `dvc checkout` first; to go on without them, delete dvc.lock"
                )


def measure(request: RunOptions) -> int:
    run = Run(request, scheduler_of(request.site.profile))
    try:
        drive(run, request.site.profile)
    except SystemExit:  # the workflow's last handler
        if not run.finished:
            raise
    return ExitCode.OK if run.finished else ExitCode.POINT_FAILED


def metrics(request: RunOptions) -> int:
    """Gathers each experiment's figures into two small files, which git tracks."""
    headline, rows = {}, []
    experiments = plan(request).experiments
    for experiment in experiments:
        folder = request.results / experiment.name
        headline[experiment.name] = json.loads((folder / "metrics.json").read_text())
        with (folder / "curves.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                prefix = f"{experiment.name}: " * (len(experiments) > 1)
                rows.append(
                    {"experiment": experiment.name, **row, "series": prefix + row["series"]}
                )
    table = io.StringIO()
    columns = list(dict.fromkeys(["experiment", *(column for row in rows for column in row)]))
    writer = csv.DictWriter(table, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(METRICS_FOLDER / "headline.json", json.dumps(headline, indent=1) + "\n")
    write_atomically(METRICS_FOLDER / "curves.csv", table.getvalue())
    return ExitCode.OK


def check(request: RunOptions) -> int:
    planned, console = plan(request), plain_console()
    every = [current_results(experiment, request) for experiment in planned.experiments]
    gated = [closing.gate_fails(results, console) for results in every]
    if planned.passed_over:
        raise UsageError("\n".join(planned.passed_over))
    if unanswered := [results.name for results in every if lacks_answer(results)]:
        print_error(f"the tuning of {unanswered[0]} has no answer; `infersweep status` says why")
        return ExitCode.POINT_FAILED
    if lacking := sum(entry.record is None for results in every for entry in results.entries):
        print_error(
            f"{counted(lacking, 'point')} failed; `infersweep status` gives the causes. The others "
            "are recorded, and `dvc push` saves them."
        )
        return ExitCode.POINT_FAILED
    return ExitCode.GATE_FAILED if any(gated) else ExitCode.OK


STAGES: dict[str, Callable[[RunOptions], int]] = {
    stage.__name__: stage for stage in (datasets, measure, metrics, check)
}
