"""Made-up records and results, for tests of what reads them."""

import itertools
import math
import random
from dataclasses import replace

from infersweep.audit.judge import judge_stored
from infersweep.audit.limits import Limits
from infersweep.config.experiment import ExperimentSettings
from infersweep.disk import write_atomically
from infersweep.model.findings import Finding
from infersweep.model.measurement import Distribution, Metrics, RanCommand, Requests
from infersweep.model.records import (
    AccuracyRecord,
    FailureRecord,
    PointRecord,
    Provenance,
    SearchRecord,
    Validity,
)
from infersweep.store.folder import ExperimentFolder, write_record
from infersweep.store.judgements import apply_judgement
from infersweep.store.listing import LISTING_FILE, Listed, Listing
from infersweep.store.results import AccuracyEntry, PointEntry, Results, SearchEntry

_serial = itertools.count(1)


def distribution(p50):
    return Distribution(
        mean=p50 * 1.05, p50=p50, p90=p50 * 1.3, p95=p50 * 1.5, p99=p50 * 2, max=p50 * 2.5
    )


def point_record(
    throughput=1000.0, *, ttft=50.0, tpot=10.0, load=None, server=None, findings=(), **fields
):
    """`findings` are codes, and `provenance` may be a dict of changes."""
    load = {"concurrency": 8, "input_tokens": 128, "output_tokens": 100, **(load or {})}
    repeat = fields.get("repeat", 1)
    provenance = {
        "block": f"block-{repeat}",
        "launch": f"launch-{repeat}",
        "engine_version": "1.0",
        "gpu_count": 1,
        "commands": [RanCommand(name="server", argv=["vllm", "serve", "m"], env={"A": "1"})],
        **fields.pop("provenance", {}),
    }
    metrics = Metrics(
        duration_s=8000 / throughput,
        input_tokens=10240,
        output_tokens=8000,
        requests_per_s=throughput / 100,
        output_tokens_per_s=throughput,
        total_tokens_per_s=throughput * 2.28,
        **{
            name: distribution(p50)
            for name, p50 in {"ttft_ms": ttft, "tpot_ms": tpot, "itl_ms": tpot}.items()
            if p50
        },
        **({"e2e_ms": distribution(ttft + 99 * tpot)} if ttft and tpot else {}),
    )
    settings = {"hardware": "test", "server": {"engine": "vllm", **(server or {})}, "load": load}
    defaults = {
        **_record_fields("default", 1),
        "settings": settings,
        "identity": {**settings, "repeat": repeat},
        "provenance": Provenance(**provenance),
        "requests": Requests(attempted=80, succeeded=80, failed=0),
        "metrics": metrics,
        "validity": Validity.of([Finding(code=c, message=f"About {c}.") for c in findings]),
    }
    return PointRecord(**defaults | fields)


def point(variant="default", repeat=1, labels=None, throughput=1000.0, *, entry=None, **fields):
    """A measured point. Labels under `load.` become its load; `entry` changes the entry."""
    labels = labels or {}
    load = {path[5:]: value for path, value in labels.items() if path.startswith("load.")}
    load |= fields.pop("load", {})
    record = point_record(throughput, variant=variant, repeat=repeat, load=load, **fields)
    status = "done" if record.validity.valid else "invalid"
    made = PointEntry(
        f"point-r{repeat}-{record.id}", variant, repeat, labels, status, record=record
    )
    return replace(made, **entry or {})


def absent(variant="default", repeat=1, labels=None, status="failed", error="The server died."):
    fields, failure = _record_fields(variant, repeat), None
    if status != "missing":
        failure = FailureRecord(
            **fields, status=status, kind="server_died", error=error, log_tail="CUDA out of memory"
        )
    return PointEntry(
        f"point-r{repeat}-{fields['id']}", variant, repeat, labels or {}, status, failure
    )


def accuracy(variant, **scores):
    record = AccuracyRecord(**_record_fields(variant, 1), scores=scores)
    return AccuracyEntry(f"accuracy-{variant}", variant, 1, {}, "done", record=record)


def repeats(variant, throughputs, labels=None, **fields):
    return [point(variant, n, labels, value, **fields) for n, value in enumerate(throughputs, 1)]


def judged(entry, folder):
    """As `gather` would give it. Its samples must have been written by now."""
    if not entry.record or not (entry.slo or entry.record.validity.findings):
        return entry
    judgement = judge_stored(entry.record, folder.run(entry.name), Limits(slo=entry.slo))
    apply_judgement(entry.record, judgement)
    return replace(entry, judgement=judgement)


def results(folder, points, *, searches=(), accuracy=(), name="test", **options):
    """The first variant is the baseline."""
    points = [judged(entry, ExperimentFolder(folder / name)) for entry in points]
    entries = (*points, *searches, *accuracy)
    variants = tuple(dict.fromkeys(entry.variant for entry in entries)) or ("default",)
    return Results(
        name,
        ExperimentFolder(folder / name),
        ExperimentSettings(**options),
        variants,
        variants[0],
        tuple(points),
        tuple(searches),
        tuple(accuracy),
    )


def sweep(speeds, loads=(1, 4, 16, 64, 256), lengths=(128,), count=3, noise=0.005, **fields):
    """Points on curves that bend. `speeds` maps each variant to a factor."""
    rng, points = random.Random(1), []
    for length, load, (variant, speed) in itertools.product(lengths, loads, speeds.items()):
        labels = {"load.input_tokens": length} if len(lengths) > 1 else {}
        labels["load.concurrency"] = load
        for repeat in range(1, count + 1):
            slow = math.exp(rng.gauss(0, noise)) / speed
            tpot, ttft = (8 + load * 0.3) * slow, (20 + length / 20) * (1 + load / 16) * slow
            throughput = load * 100_000 / (ttft + 99 * tpot)
            points.append(
                point(variant, repeat, labels, throughput, ttft=ttft, tpot=tpot, **fields)
            )
    return points


def write_requests(folder, rows):
    """Samples from rows of (ttft_ms, tpot_ms) or of column values; None is a failed request."""
    import pyarrow as pa

    from infersweep.model.samples import SCHEMA, write_samples

    def columns(row):
        if row is None:
            return {"sent_s": 0.0, "error": "http_503"}
        if isinstance(row, dict):
            return row
        first = row[0] / 1000
        last = first + row[1] / 100
        return {"sent_s": 0.0, "first_token_s": first, "last_token_s": last, "output_tokens": 11}

    folder.mkdir(parents=True, exist_ok=True)
    write_samples(pa.Table.from_pylist([columns(row) for row in rows], SCHEMA), folder)


def searched(folder, answers, **options):
    """Results of searches over concurrency. `answers` gives each variant's best, by repeat."""
    points, searches, over = [], [], "load.concurrency"
    for variant, bests in answers.items():
        for repeat, best in enumerate(bests, 1):
            probes = {
                load: point(variant, repeat, {over: load}, load * 100.0, entry={"is_probe": True})
                for load in sorted({1, best or 1, 64})
            }
            record = SearchRecord(
                **_record_fields(variant, repeat),
                over=over,
                best=best,
                best_point=probes[best].name if best else None,
                at_limit=best == 64,
                probes=[],
            )
            points += probes.values()
            searches.append(SearchEntry(record.id, variant, repeat, {}, "done", record=record))
    search = {"over": over, "min": 1, "max": 64}
    return results(folder, points, searches=searches, search=search, **options)


def store(made):
    """Writes results as a run would have, and returns their folder."""
    for entry in made.points:
        if entry.record:
            write_record(made.folder.result(entry.name), entry.record)
        elif entry.failure:
            write_record(made.folder.failure(entry.name), entry.failure)
    targets = [
        Listed(category="points", name=p.name, variant=p.variant, repeat=p.repeat, labels=p.labels)
        for p in made.points
    ]
    listing = Listing(
        options=made.options, variants=made.variants, baseline=made.baseline, targets=targets
    )
    write_atomically(made.folder.path / LISTING_FILE, listing.model_dump_json())
    return made.folder.path


def _record_fields(variant, repeat):
    return {
        "id": f"{next(_serial):016x}",
        "experiment": "test",
        "variant": variant,
        "repeat": repeat,
        "simulated": False,
        "settings": {},
    }
