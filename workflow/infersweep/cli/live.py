"""What a run that is going on does now: each block's state, its figures, and the time left."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from infersweep.measure.timeline import HOLDING, Timeline, timelines_of
from infersweep.pipeline.ledger import Ledger, RunEntry
from infersweep.pipeline.pace import clock, seconds_left, time_spent, time_spent_line
from infersweep.pipeline.progress import outcome_text
from infersweep.schedulers import SCHEDULERS
from infersweep.schedulers.scheduler import ClusterJob
from infersweep.terminal import counted

_MOST_BLOCKS = 20
_MOST_RESULTS = 10


def live_run(
    ledger: Ledger, jobs: Sequence[ClusterJob] | None, *, has_driver: bool
) -> dict[str, Any] | None:
    """`jobs` is None if the scheduler can't be asked."""
    if not (has_driver or jobs or jobs is None) or not (runs := ledger.runs()):
        return None
    run, now = runs[-1], time.time()
    timelines = timelines_of(ledger.run_folder(run.id))
    job_of = {job.block: job for job in jobs or ()}
    if jobs is not None and not SCHEDULERS[run.scheduler].is_local:
        for name, timeline in timelines.items():
            # A job that was killed has told no end, and its time must not go on counting.
            if timeline.phase in HOLDING and (name not in job_of or job_of[name].queued):
                timeline.add({"kind": "stopped", "at": timeline.last["at"]})
    blocks = [
        _block(run, name, timelines.get(name, Timeline()), job_of.get(name), now, has_driver)
        for name in run.blocks
    ]
    outcomes = [outcome for each in timelines.values() for outcome in each.outcomes.values()]
    return {
        "id": run.id,
        "total": sum(map(len, run.blocks.values())),
        "concluded": len(outcomes),
        "seconds_left": seconds_left(run, timelines, now),
        "spent": time_spent(timelines.values(), now),
        "blocks": blocks,
        "results": [
            {
                "name": outcome["name"],
                "title": outcome["text"],
                "outcome": outcome_text(outcome)[0],
                "output_tokens_per_s": outcome.get("output_tokens_per_s"),
                "ttft_ms.p50": outcome.get("ttft_ms"),
            }
            for outcome in sorted(outcomes, key=lambda outcome: outcome["at"])
        ],
    }


def _block(
    run: RunEntry,
    name: str,
    timeline: Timeline,
    job: ClusterJob | None,
    now: float,
    has_driver: bool,
) -> dict[str, Any]:
    state, detail = _doing(timeline, job, has_driver)
    return {
        "block": name.rpartition("-")[2],
        "job": job and job.id,
        "state": state,
        "detail": detail,
        "point": timeline.last.get("name") if state == "measuring" else None,
        "for_s": max(0, now - timeline.last["at"]) if timeline.last else None,
        "concluded": len(timeline.outcomes),
        "total": len(run.blocks[name]),
        "limit_left": job and job.limit_left,
    }


def _doing(timeline: Timeline, job: ClusterJob | None, has_driver: bool) -> tuple[str, str]:
    last = timeline.last
    if timeline.is_finished:
        return "done", ""
    if job and job.queued:
        return "queued", job.reason or ""
    if job and job.reason:
        return job.reason, ""
    if timeline.phase == "measuring":
        return "measuring", last["text"]
    if last.get("kind") == "launching":
        return "loading", f"{last['engine']} for {last['text']}"
    if timeline.phase == "waiting":
        return "between points", ""
    if job or timeline.phase == "starting":
        return "setting up", ""
    if timeline.phase == "over" or (timeline.outcomes and not last.get("text")):
        return "stopped", ""
    if not has_driver:
        return "not submitted", "its driver has gone; the same command goes on"
    return "queued", last.get("text") or "for its turn"


def live_lines(run: dict[str, Any]) -> Iterator[str]:
    left = run["seconds_left"]
    estimate = (
        "the time left is known after the first"
        if left is None
        else f"about {clock(left)} left, not counting a queue"
    )
    yield f"This run: {run['concluded']:,} of {counted(run['total'], 'point')}; {estimate}"
    going = [block for block in run["blocks"] if block["state"] != "done"]
    going.sort(key=lambda block: block["job"] is None and block["state"] == "queued")
    for block in going[:_MOST_BLOCKS]:
        who = f"job {block['job']}" if block["job"] else f"block {block['block']}"
        detail = f"({block['detail']})" if block["state"] == "queued" else block["detail"]
        notes = [
            " ".join([block["state"], *[detail] * bool(block["detail"])]),
            block["for_s"] and f"for {clock(block['for_s'])}",
            f"{block['concluded']} of {block['total']} done",
            block["limit_left"] and f"{block['limit_left']} to its time limit",
        ]
        yield f"  {who}: " + "; ".join(filter(None, notes))
    if len(going) > _MOST_BLOCKS:
        yield f"  ... and {len(going) - _MOST_BLOCKS:,} more"
    if results := run["results"]:
        yield "So far" + f" (the last {_MOST_RESULTS})" * (len(results) > _MOST_RESULTS) + ":"
        yield from (f"  {each['title']}: {each['outcome']}" for each in results[-_MOST_RESULTS:])
    if any(run["spent"]["seconds"].values()):
        yield time_spent_line(run["spent"])
