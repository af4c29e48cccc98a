"""The Python interface. `infersweep` hands these out, and imports this file when first asked."""

import gc
import json
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from infersweep.analysis.gates import failed_gates
from infersweep.analysis.grid import read_point
from infersweep.cli.dry_run import show
from infersweep.config.mistakes import did_you_mean
from infersweep.errors import ExitCode, GateFailedError, PointFailedError, UsageError
from infersweep.model import samples
from infersweep.model.metrics import METRICS
from infersweep.pipeline.child import RunCall, run_in_child
from infersweep.pipeline.driver import scheduler_of
from infersweep.pipeline.planning import plan
from infersweep.pipeline.run import Run
from infersweep.pipeline.selection import current_results
from infersweep.plan.identity import flatten
from infersweep.report.exports import point_row
from infersweep.store.folder import ExperimentFolder
from infersweep.store.gather import experiment_folders, gather_folder
from infersweep.store.results import PointEntry, Results
from infersweep.store.stored import with_unlisted

StrPath = str | os.PathLike[str]

_PLACE = ("experiment", "variant", "repeat", "id", "name", "status", "origin", "simulated")
_TIMES = ("started_at", "ended_at")
_PROVENANCE = {*_TIMES, "git_commit", "git_dirty", "gpu_driver", "image_digest", "model_revision"}
_FIGURES = [name for name in METRICS if name != "capacity"]
_SHORTEST_ID = 6


def read_points(results: StrPath, experiment: str | None = None) -> pd.DataFrame:
    """Every stored point of a results folder, or of one of its experiments, oldest first.

    The columns are those of results.csv, with a withheld figure as NaN. Beside them stand each
    setting under its dotted path, `started_at`, `ended_at`, `git_commit`, and the observers'
    headline figures under `observed.`. Raises UsageError for a folder that isn't there.
    """
    with _collectable():
        every = [with_unlisted(gather_folder(folder)) for folder in _folders(results, experiment)]
        return _frame(every)


def read_samples(results: StrPath, id: str) -> pd.DataFrame:
    """One row for each request of a point. `id` may also be its name, or the start of its id.

    Times are seconds from the start of the measurement. Raises UsageError if no point matches, if
    several do, or if the point has no samples.
    """
    found = [
        folder.run(name)
        for folder in map(ExperimentFolder, _folders(results, None))
        for name in sorted(folder.names())
        if name == id or (len(id) >= _SHORTEST_ID and name.rpartition("-")[2].startswith(id))
    ]
    if not found:
        raise UsageError(f"{results} has no point with the id {id}")
    if len(found) > 1:
        places = ", ".join(f"{run.parents[1].name}/{run.name}" for run in found)
        raise UsageError(f"{id} matches {places}; give the whole id, and the experiment's folder")
    try:
        table = samples.read_samples(found[0])
    except (OSError, ValueError) as error:
        raise UsageError(f"the samples in {found[0]} can't be read: {error}") from None
    if table is None:
        raise UsageError(f"{found[0].name} has no samples: an offline or imported point may not")
    frame: pd.DataFrame = table.to_pandas()
    return frame


def run(
    experiment: StrPath | Mapping[str, Any],
    *,
    results: StrPath | None = None,
    profile: str | None = None,
    set: Mapping[str, Any] | Sequence[str] = (),
    sweep: Mapping[str, Sequence[Any]] | Sequence[str] = (),
    redo: str | Sequence[str] = (),
    skip_failed: bool = False,
    dry_run: bool = False,
    detach: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Measures what is missing, as `infersweep run` does, and returns the experiment's points.

    `experiment` is a file or a name, or a mapping with a file's content. `set` and `sweep` map
    dotted paths to values, or list the command's `PATH=VALUE` words. The frame is like that of
    `read_points`. An interrupt ends the run and keeps what is finished.

    Raises UsageError before anything starts, PointFailedError if a point has no result, and
    GateFailedError if a gate failed. The last two carry the stored points as `points`.
    """
    is_mapping = isinstance(experiment, Mapping)
    call = RunCall(
        ["experiment" if isinstance(experiment, Mapping) else os.fspath(experiment)],
        None if results is None else os.fspath(results),
        profile,
        _words(set),
        _words(sweep),
        _words(redo),
        skip_failed,
        detach,
        text=_as_json(experiment) if is_mapping else None,
    )
    request, lines = call.request, list[str]()
    planned = plan(request)
    if planned.passed_over:
        raise UsageError("\n".join(planned.passed_over))

    def say(line: str) -> None:
        lines.append(line)
        if not quiet:
            print(line, end="", file=sys.stdout, flush=True)

    with _collectable():
        if dry_run:
            code: int = show(Run(request, scheduler_of(profile or request.site.profile)))
        else:
            code = run_in_child(call, say)
        every = [current_results(each, request) for each in planned.experiments]
        points = _frame(every)
    if code == ExitCode.GATE_FAILED:
        raise GateFailedError(
            "\n".join(why for each in every for why in failed_gates(each)), points
        )
    if code == ExitCode.USAGE:
        raise UsageError("".join(line for line in lines if line.startswith("error:")).strip())
    if code != ExitCode.OK:
        causes = {e.failure.error: None for each in every for e in each.entries if e.failure}
        raise PointFailedError("\n".join(causes) or "".join(lines[-10:]).strip(), points)
    return points


@contextmanager
def _collectable() -> Iterator[None]:
    """Reading exempts all objects from garbage collection, which suits only a short process."""
    was_enabled = gc.isenabled()
    try:
        yield
    finally:
        gc.unfreeze()
        if not was_enabled:
            gc.disable()


def _folders(results: StrPath, experiment: str | None) -> list[Path]:
    path = Path(results).expanduser().absolute()
    if not path.is_dir():
        raise UsageError(f"{results}: no such folder of results")
    folders = {folder.name: folder for folder in experiment_folders(path)}
    if experiment is not None and experiment not in folders:
        raise UsageError(
            f"{results} has no experiment {experiment!r}{did_you_mean(experiment, folders)}"
        )
    return [folder for name, folder in folders.items() if experiment in (None, name)]


def _frame(every: list[Results]) -> pd.DataFrame:
    for path in (path for results in every for path in results.corrupt):
        warnings.warn(f"{path} is corrupt, and is left out", stacklevel=3)
    rows = [_row(results.name, e) for results in every for e in results.points if e.record]
    keys = dict.fromkeys(key for row in rows for key in row)
    frame = pd.DataFrame(rows, columns=list(dict.fromkeys([*_PLACE, *_TIMES, *keys, *_FIGURES])))
    frame = frame.astype(dict.fromkeys(_FIGURES, float))
    for name in _TIMES:
        frame[name] = pd.to_datetime(frame[name], utc=True, format="ISO8601")
    return frame.sort_values("started_at", kind="stable", ignore_index=True)


def _row(experiment: str, entry: PointEntry) -> dict[str, Any]:
    assert entry.record
    record = entry.record
    settings = {
        path: _as_json(value) if isinstance(value, dict | list) else value
        for path, value in flatten(record.settings)
        if value != {}
    }
    return {
        **entry.labels,
        **settings,
        "experiment": experiment,
        "name": entry.name,
        **point_row(read_point(entry)),
        **record.provenance.model_dump(include=_PROVENANCE),
        **{f"observed.{name}": value for name, value in record.observed.headline.items()},
    }


def _words(given: Mapping[str, Any] | Sequence[str]) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{path}={_as_json(value)}" for path, value in given.items()]
    return [given] if isinstance(given, str) else list(given)


def _as_json(value: Any) -> str:
    """JSON is YAML, in which all text is quoted and so stays text."""

    def plain(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(item, "tolist"):  # numpy's and pandas' numbers and arrays
            return item.tolist()
        if isinstance(item, Mapping | range):
            return dict(item) if isinstance(item, Mapping) else list(item)
        raise UsageError(f"{item!r} can't be a setting; use numbers, text, lists and mappings")

    return json.dumps(value, default=plain, ensure_ascii=False)
