"""The state of each point, with the reason for each that isn't done."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from infersweep.errors import UsageError
from infersweep.pipeline.jobs import ClusterJob
from infersweep.pipeline.ledger import Ledger
from infersweep.pipeline.redo import Redo
from infersweep.pipeline.request import Request
from infersweep.pipeline.sources import read_sources
from infersweep.plan.targets import Experiment, title_of
from infersweep.store.changes import Explainer
from infersweep.store.results import AnyEntry, PointEntry, Results

# `done` includes the invalid and stale points, and `failed` the skipped ones.
COUNTS = ("total", "done", "missing", "failed", "skipped", "invalid", "stale")
_MOST_LISTED = 40


def status_of(request: Request) -> dict[str, Any]:
    sources, ledger = read_sources(request), Ledger(request.results)
    jobs: list[ClusterJob] = []
    unknown = None
    try:
        jobs = ledger.active_jobs()
    except UsageError as error:
        unknown = str(error)
    blocks = {block: names for run in ledger.runs() for block, names in run.blocks.items()}
    job_of = {name: job for job in jobs for name in blocks.get(job.block, [])}
    experiments = [_experiment(*source, job_of) for source in sources.found]
    driver = ledger.driver()
    return {
        **{key: sum(experiment[key] for experiment in experiments) for key in COUNTS},
        "experiments": experiments,
        "driver": driver and driver.pid,
        "jobs": [{"scheduler": job.scheduler, "id": job.id, "state": _state(job)} for job in jobs],
        "jobs_unknown": unknown,
        "unfinished_redo": Redo(request).unfinished,
        "mistakes": list(sources.mistakes),
    }


def _state(job: ClusterJob) -> str:
    return "queued" if job.queued else "running"


def _experiment(
    experiment: Experiment | None, results: Results, job_of: dict[str, ClusterJob]
) -> dict[str, Any]:
    targets = {target.name: target for target in experiment.targets} if experiment else {}
    explainer = None
    points = []
    for entry in results.entries:
        why = _cause(entry)
        if job := entry.record is None and job_of.get(f"{results.name}/{entry.name}"):
            why = f"{_state(job)} in {job.scheduler} job {job.id}"
        elif entry.status == "missing" and entry.name in targets:
            explainer = explainer or Explainer(results)
            why = explainer.why_missing(targets[entry.name])
        points.append(
            {
                "name": entry.name,
                "variant": entry.variant,
                "repeat": entry.repeat,
                "labels": entry.labels,
                "status": entry.status,
                "why": why,
                "stale": entry.stale,
                "failed_redo": entry.failed_redo,
            }
        )
    counts = Counter(point["status"] for point in points)
    return {
        "name": results.name,
        "total": len(points),
        "done": counts["done"] + counts["invalid"],
        "missing": counts["missing"],
        "failed": counts["failed"] + counts["skipped"],
        "skipped": counts["skipped"],
        "invalid": counts["invalid"],
        "stale": sum(bool(point["stale"]) for point in points),
        "points": points,
    }


def _cause(entry: AnyEntry) -> str | None:
    if entry.failure:
        return entry.failure.error
    if isinstance(entry, PointEntry) and entry.record and entry.status == "invalid":
        findings = entry.record.validity.faults
        return " ".join(f"{finding.code}: {finding.message}" for finding in findings)
    return None


def status_lines(state: dict[str, Any]) -> Iterator[str]:
    for experiment in state["experiments"]:
        shown = ["done", "missing", "failed", "invalid", *["stale"] * bool(experiment["stale"])]
        yield f"{experiment['name']}: " + ", ".join(f"{experiment[key]} {key}" for key in shown)
        noted = [
            point
            for point in experiment["points"]
            if point["status"] != "done" or point["stale"] or point["failed_redo"]
        ]
        noted.sort(key=lambda point: point["status"] == "missing")
        for point in noted[:_MOST_LISTED]:
            word = "stale" if point["status"] == "done" and point["stale"] else point["status"]
            redo = point["failed_redo"] and f"--redo kept the old result: {point['failed_redo']}"
            why = "; ".join(filter(None, (point["why"], point["stale"], redo)))
            title = title_of(point["variant"], point["labels"], point["repeat"], point["name"])
            yield f"  {word:8} {title}" + (f": {why}" if why else "")
        if len(noted) > _MOST_LISTED:
            yield f"  ... and {len(noted) - _MOST_LISTED:,} more; --json lists them all"
        if experiment["stale"]:
            yield "  `infersweep run --redo stale` measures the stale points again."
    if which := state["unfinished_redo"]:
        yield f"`--redo {' '.join(which)}` is not finished; its old results count until it is."
    if state["driver"]:
        yield f"A run is going on, as process {state['driver']}."
    for word in ("queued", "running"):
        if ids := [job["id"] for job in state["jobs"] if job["state"] == word]:
            yield f"Jobs {word}: {', '.join(ids)}"
    if state["jobs_unknown"]:
        yield f"The state of the cluster's jobs is unknown: {state['jobs_unknown']}"
