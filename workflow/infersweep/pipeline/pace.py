"""Where a run's time has gone, and how much of it is left."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from infersweep.measure.timeline import HOLDING, Phase, Timeline
from infersweep.pipeline.ledger import RunEntry


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def time_spent(timelines: Iterable[Timeline], now: float) -> dict[str, dict[str, float]]:
    """In each phase that holds machines, summed over the blocks."""
    blocks = list(timelines)
    return {
        "seconds": {phase: sum(b.seconds_in(phase, now) for b in blocks) for phase in HOLDING},
        "gpu_hours": {
            phase: sum(b.seconds_in(phase, now) * b.gpus for b in blocks) / 3600
            for phase in HOLDING
        },
    }


def time_spent_line(spent: Mapping[str, Mapping[str, float]]) -> str:
    hours = spent["gpu_hours"]
    if not (total := sum(hours.values())):
        parts = ", ".join(f"{clock(time)} {phase}" for phase, time in spent["seconds"].items())
        return f"GPU-hours: none, since its jobs held no GPU. Time: {parts}"
    digits = 1 if total >= 10 else 2 if total >= 0.1 else 4
    parts = ", ".join(f"{h:,.{digits}f} {phase} ({h / total:.0%})" for phase, h in hours.items())
    return f"GPU-hours: {total:,.{digits}f} in all; {parts}"


def seconds_left(run: RunEntry, timelines: Mapping[str, Timeline], now: float) -> float | None:
    """At the pace so far, with as many blocks at once as now. A queue's wait can't be told."""
    blocks = list(timelines.values())

    def mean(phase: Phase) -> float:
        count = sum(block.phases[phase] for block in blocks)
        return sum(block.seconds[phase] for block in blocks) / max(count, 1)

    measured = {
        name: run.least_s.get(name, 0)
        for block in blocks
        for name, outcome in block.outcomes.items()
        if outcome["kind"] == "measured"
    }
    if not (measured and run.launches):
        return None
    # Planned lengths differ from point to point; what comes on top of them is taken as even.
    spent = sum(block.seconds["measuring"] + block.seconds["waiting"] for block in blocks)
    extra_s, start_s = max(0, spent - sum(measured.values())) / len(measured), mean("starting")
    left = []
    for name, launches in run.launches.items():
        block = timelines.get(name, Timeline())
        if block.is_finished:
            continue
        remaining = [[each for each in launch if each not in block.outcomes] for launch in launches]
        targets = [each for launch in remaining for each in launch]
        seconds = sum(run.least_s.get(each, 0) + extra_s for each in targets)
        seconds += start_s * sum(map(bool, remaining))
        if targets and block.phase in HOLDING:
            going_s = now - block.last["at"]
            if block.phase == "starting":
                seconds -= min(going_s, start_s)
            else:
                is_fresh = block.phase == "waiting" and next(filter(None, remaining)) in launches
                seconds -= 0 if is_fresh else start_s
                seconds -= min(going_s, run.least_s.get(targets[0], 0) + extra_s)
        left.append(seconds)
    at_once = max(1, sum(block.phase in HOLDING for block in blocks))
    return max([*left, sum(left) / at_once])
