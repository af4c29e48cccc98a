"""The state of each point, with the reason for each that isn't done."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from infersweep.cli.live import live_lines, live_run
from infersweep.cli.sources import find_sources
from infersweep.cli.status_cache import remembered
from infersweep.errors import UsageError
from infersweep.model.withholding import in_brief, withheld_words
from infersweep.pipeline.ledger import Ledger
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.redo import Redo
from infersweep.pipeline.selection import current_results
from infersweep.plan.targets import Experiment, title_of
from infersweep.schedulers.scheduler import ClusterJob
from infersweep.store.changes import Explainer
from infersweep.store.gather import gather_folder
from infersweep.store.results import AnyEntry, PointEntry, Results, SearchEntry
from infersweep.store.tuning import TuningSummary

# `done` includes the invalid and stale points, and `failed` the skipped ones.
COUNTS = ("total", "done", "missing", "failed", "skipped", "invalid", "stale")
_MOST_LISTED = 40
_LONGEST_REPEATED = 120  # characters of a cause


def status_of(request: RunOptions) -> dict[str, Any]:
    (planned, folders), ledger = find_sources(request), Ledger(request.results)
    running = run_state(ledger)
    blocks = {block: names for run in ledger.runs() for block, names in run.blocks.items()}
    run: dict[str, Any] = running["run"] or {"blocks": []}
    job_of = {job["id"]: job for job in running["jobs"]}
    place_of = {
        name: f"{job['state']} in {job['scheduler']} job {job['id']}"
        for block in run["blocks"]
        if (job := job_of.get(block["job"]))
        for name in blocks.get(f"{run['id']}-{block['block']}", [])
    }

    def read(experiment: Experiment) -> dict[str, Any]:
        return _experiment(experiment, current_results(experiment, request), place_of)

    experiments = [
        *(remembered(each, request.results, partial(read, each)) for each in planned.experiments),
        *(_experiment(None, gather_folder(folder), place_of) for folder in folders),
    ]
    return {
        **{key: sum(experiment[key] for experiment in experiments) for key in COUNTS},
        "experiments": experiments,
        **running,
        "unfinished_redo": Redo(request).unfinished,
        "mistakes": list(planned.passed_over),
    }


def run_state(ledger: Ledger) -> dict[str, Any]:
    """The part of the status that needs no result to be read."""
    jobs: list[ClusterJob] = []
    unknown = None
    try:
        jobs = ledger.active_jobs()
    except UsageError as error:
        unknown = str(error)
    driver = ledger.driver()
    return {
        "driver": driver and driver.pid,
        "jobs": [{"scheduler": job.scheduler, "id": job.id, "state": _state(job)} for job in jobs],
        "jobs_unknown": unknown,
        "run": live_run(ledger, None if unknown else jobs, has_driver=ledger.is_taken()),
    }


def _state(job: ClusterJob) -> str:
    return "queued" if job.queued else "running"


def _experiment(
    experiment: Experiment | None, results: Results, place_of: dict[str, str]
) -> dict[str, Any]:
    targets = {target.name: target for target in experiment.targets} if experiment else {}
    explainer = None
    points = []
    for entry in results.entries:
        why = _cause(entry)
        if place := entry.record is None and place_of.get(f"{results.name}/{entry.name}"):
            why = place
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
                "withheld": _withheld(entry),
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
        **({"tuning": results.tuning.model_dump(mode="json")} if results.tuning else {}),
    }


def _cause(entry: AnyEntry) -> str | None:
    if entry.failure:
        return entry.failure.error
    if isinstance(entry, PointEntry) and entry.record and entry.status == "invalid":
        return " ".join(map(str, entry.record.validity.faults))
    if isinstance(entry, PointEntry) and entry.record and entry.record.validity.findings:
        return withheld_words(entry.record.validity.faults) or None
    if isinstance(entry, SearchEntry) and entry.record and entry.record.unsettled:
        return f"Unsettled. {entry.record.unsettled}"
    return None


def _withheld(entry: AnyEntry) -> dict[str, str]:
    """By figure, the finding's code. An invalid point's are left out, since it has none left."""
    if not isinstance(entry, PointEntry) or not entry.record or entry.status != "done":
        return {}
    return {name: each.code for each in entry.record.validity.faults for name in in_brief([each])}


def status_lines(state: dict[str, Any]) -> Iterator[str]:
    for experiment in state["experiments"]:
        shown = ["done", "missing", "failed", "invalid", *["stale"] * bool(experiment["stale"])]
        yield f"{experiment['name']}: " + ", ".join(f"{experiment[key]} {key}" for key in shown)
        if tuning := experiment.get("tuning"):
            from infersweep.report.tuning import status_lines as tuning_lines

            yield from (f"  {line}" for line in tuning_lines(TuningSummary(**tuning)))
        noted = [
            point
            for point in experiment["points"]
            if point["status"] != "done" or point["why"] or point["stale"] or point["failed_redo"]
        ]
        if state["run"]:  # it says more of these, and the screen has room for one list only
            noted = [point for point in noted if point["status"] != "missing"]
        noted.sort(key=lambda point: (point["status"] == "missing", point["status"] == "done"))
        before = None
        for point in noted[:_MOST_LISTED]:
            word = "stale" if point["status"] == "done" and point["stale"] else point["status"]
            redo = point["failed_redo"] and f"--redo kept the old result: {point['failed_redo']}"
            why = "; ".join(filter(None, (point["why"], point["stale"], redo)))
            title = title_of(point["variant"], point["labels"], point["repeat"], point["name"])
            told = "as above" if why == before and len(why) > _LONGEST_REPEATED else why
            before = why
            yield f"  {word:8} {title}" + (f": {told}" if told else "")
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
    if state["run"]:
        yield from live_lines(state["run"])
    if state["jobs_unknown"]:
        yield f"The state of the cluster's jobs is unknown: {state['jobs_unknown']}"
