"""A search's answer by today's judgement of its probes."""

from collections.abc import Mapping

from infersweep.config.base import whole
from infersweep.model.judgement import Attainment
from infersweep.model.records import FailureRecord, PointRecord, SearchRecord
from infersweep.plan.targets import SEARCH_KEYS


def highest_held(outcomes: Mapping[float, bool | None]) -> float | None:
    """The highest load that met the SLO with no miss below it; 0 if the lowest missed."""
    held = None
    for index, load in enumerate(sorted(outcomes)):
        if outcomes[load] is False:
            return held if index else 0
        held = load if outcomes[load] else held
    return held


def rejudge_search(record: SearchRecord, outcomes: Mapping[str, Attainment]) -> str | None:
    """Corrects the record in memory. `outcomes` are its probes', by name.

    Returns why its `best` is only a lower bound, if it is.
    """
    stored_best = record.best
    for probe in record.probes:
        if outcome := outcomes.get(probe.point):
            probe.meets_slo = outcome.met
    if not any(probe.point in outcomes for probe in record.probes):
        return record.unsettled
    points = {probe.value: probe.point for probe in record.probes}
    met = {probe.value: probe.meets_slo for probe in record.probes}
    met |= dict.fromkeys(record.timed_out, False)
    record.best = highest_held(met) or None
    record.best_point = points[record.best] if record.best else None
    record.at_limit &= record.best == stored_best
    above = min((load for load in met if load > (record.best or 0)), default=None)
    if above is not None and met[above] is None:
        return unknown_probe(record.over, above, "; ".join(outcomes[points[above]].problems))
    if record.best != stored_best:
        return (
            "Its probes are now judged otherwise than when it ran, so the answer may be higher. "
            "`infersweep run --redo invalid` goes on with the search, and keeps its probes."
        )
    return None


def probes_of(
    search: FailureRecord, points: Mapping[str, PointRecord | None]
) -> dict[str, dict[str, float]]:
    """The points that differ from a search only in the load that it raises, by rising load."""
    if not (over := search.identity.get("search", {}).get("over")):
        return {}
    key, rounds = over.removeprefix("load."), search.identity.get("rounds")
    same = {k: v for k, v in search.identity.items() if k not in SEARCH_KEYS}
    found = []
    for name, point in points.items():
        if point and (value := point.identity.get("load", {}).get(key)):
            load = same["load"] | {key: value}
            if rounds and key == "concurrency":
                load["requests"] = rounds * value
            if point.identity == same | {"load": load}:
                found.append((whole(value), name))
    return {name: {over: value} for value, name in sorted(found)}


def unknown_probe(over: str, value: float, why: str) -> str:
    return f"Whether {over} {value:g} meets the SLO is unknown: {why.rstrip('.')}."
