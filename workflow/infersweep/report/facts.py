"""What was measured, on what and when, and by which limits and prices it is judged."""

from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

import msgspec

from infersweep.analysis.differences import as_words
from infersweep.analysis.study import Study
from infersweep.model.records import Record
from infersweep.model.settings import LoadView
from infersweep.store.results import PointEntry, SearchEntry
from infersweep.terminal import listed

_ACCEPTANCE = "speculation_acceptance_rate"
_MOST_VALUES = 4


def facts_of(study: Study) -> dict[str, str]:
    results = study.results
    entries: tuple[PointEntry | SearchEntry, ...] = (*results.points, *results.searches)
    records = [record for entry in results.entries if (record := entry.record or entry.failure)]
    loads = [r.settings.get("load") or {} for p in entries if (r := p.record or p.failure)]
    found: dict[str, dict[str, None]] = {}
    for record in records:
        for key, value in _of_record(record).items():
            if value:
                found.setdefault(key, {})[str(value)] = None
    shown = {key: listed(values, 3) for key, values in found.items()}
    if counts := _values(record.provenance.gpu_count for record in records):
        shown["GPU"] = (
            f"{counts} × {shown['GPU']}" if "GPU" in shown else f"{counts}, of an unknown model"
        )
    days = sorted({at[:10] for record in records if (at := record.provenance.ended_at)})
    slos = {id(entry.slo): entry.slo for entry in entries if entry.slo}
    unit = "GPU-hour" if study.has_gpus else "server-hour, as no GPU is recorded"
    costs = {id(entry.cost): entry.cost for entry in results.points if entry.cost}
    prices = {f"{cost.gpu_hour:g} {cost.currency}": None for cost in costs.values()}
    shown |= {
        "workload": "; ".join(_workload(loads)),
        "load": "; ".join(_load(loads)),
        "SLO": listed({str(slo): None for slo in slos.values()}, 3),
        **{f"SLO of {n}": str(slo) for p in results.points for n, slo in p.class_slos.items()},
        "price": f"{listed(prices, 3)} per {unit}" if prices else "",
        "measured": " to ".join(dict.fromkeys(days[:1] + days[-1:])),
    }
    for variant in results.variants if _ACCEPTANCE in study.present else ():
        points = [p for p in study.measured if p.valid and p.entry.variant == variant]
        if rates := [p.values[_ACCEPTANCE] for p in points if _ACCEPTANCE in p.values]:
            shown[f"speculation acceptance rate of {variant}"] = f"{fmean(rates):.1%}"
    return {key: value for key, value in shown.items() if value}


def _of_record(record: Record) -> dict[str, Any]:
    server, provenance = record.settings.get("server") or {}, record.provenance
    is_elsewhere = server.get("engine") == "external"  # this machine only sent the requests
    return {
        "engine": " ".join(filter(None, [server.get("engine"), provenance.engine_version])),
        "model": server.get("model"),
        "hardware": record.settings.get("hardware"),
        "GPU": provenance.gpus and ", ".join(provenance.gpus),
        "client's CPU" if is_elsewhere else "CPU": not provenance.gpus and provenance.cpu,
    }


def _workload(loads: list[dict[str, Any]]) -> Iterator[str]:
    if classes := {name: None for load in loads for name in load.get("mix") or ()}:
        yield f"a mix of {listed(classes)}"
        return
    if sources := {_dataset(load["dataset"]): None for load in loads if load.get("dataset")}:
        yield listed(sources, 3)
    lengths = [
        f"{values} {kind}"
        for key, kind in (("input_tokens", "in"), ("output_tokens", "out"))
        if (values := _values(load.get(key) for load in loads))
    ]
    if lengths:
        yield f"tokens: {', '.join(lengths)}"
    if prefixes := _values(load.get("prefix_tokens") for load in loads):
        yield f"a shared prefix of {prefixes}"
    if (turns := _values(load.get("turns") for load in loads)) not in ("", "1"):
        yield f"{turns} turns"
    if any(msgspec.convert(load, LoadView, strict=False).is_offline for load in loads):
        yield "offline"
    elif endpoints := _values(load.get("endpoint") for load in loads):
        yield f"{endpoints} API"


def _load(loads: list[dict[str, Any]]) -> Iterator[str]:
    if streams := _values(load.get("concurrency") for load in loads):
        yield f"{streams} stream{'s' * (streams != '1')}"
    if rates := _values(load.get("rate") for load in loads):
        yield f"{rates} request{'s' * (rates != '1')}/s"
    if any(load.get("replay") for load in loads):
        yield "a replayed trace"


def _dataset(dataset: Any) -> str:
    if isinstance(dataset, dict):
        return str(dataset.get("name") or dataset.get("path") or "a file").rpartition("/")[2]
    return "random prompts" if dataset == "random" else str(dataset)


def _values(given: Iterable[Any]) -> str:
    """A few in order, or the range of many."""
    distinct = {tuple(v.values()) if isinstance(v, dict) else v: None for v in given if v}
    numbers = sorted(value for value in distinct if isinstance(value, int | float))
    if len(numbers) == len(distinct) > _MOST_VALUES:
        return f"{numbers[0]:,g} to {numbers[-1]:,g}"
    others = (
        "–".join(map(str, dict.fromkeys(value))) if isinstance(value, tuple) else as_words(value)
        for value in distinct
        if not isinstance(value, int | float)
    )
    return " / ".join([*(f"{number:g}" for number in numbers), *others][:_MOST_VALUES])
