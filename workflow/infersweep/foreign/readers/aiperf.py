"""aiperf: its summary (profile_export_aiperf.json) and its records (profile_export.jsonl)."""

import math
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from infersweep.foreign.readers.documents import (
    Unreadable,
    at,
    count,
    documents_in,
    items,
    number,
    numbers_in,
    text,
)
from infersweep.foreign.readers.run import ForeignRun, Refused, counted
from infersweep.launch.observation import Finding
from infersweep.load.measurement import Distribution, Metrics

_RECORDS = "request records"  # the key that `joined` puts them under
_SUMMARY_END, _RECORDS_END = "_aiperf.json", ".jsonl"
_MS_PER = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "sec": 1e3, "s": 1e3}
_STATISTICS = {"mean": "avg", "p50": "p50", "p90": "p90", "p95": "p95", "p99": "p99", "max": "max"}
_TOKEN_TOTALS = {"total_isl": "input_sequence_length", "total_osl": "output_sequence_length"}


def joined(documents: list[Any], file: Path) -> list[Any]:
    """The two files of one run as one document, whichever was named. Others pass unchanged."""
    if any(map(_is_record, documents)):
        if broken := [document for document in documents if isinstance(document, Unreadable)]:
            raise Refused(broken[0].problem)
        summaries = _sibling(file, _RECORDS_END, _SUMMARY_END)
        summary = summaries[0] if summaries and _belong(summaries[0], documents) else {}
        return [{**summary, _RECORDS: documents}]
    if len(documents) == 1 and isinstance(documents[0], dict) and matches(documents[0]):
        records = _sibling(file, _SUMMARY_END, _RECORDS_END)
        if _belong(documents[0], records):
            return [{**documents[0], _RECORDS: records}]
    return documents


def _is_record(document: Any) -> bool:
    return at(document, "metadata.request_start_ns") is not None and "metrics" in document


def _sibling(file: Path, own_end: str, other_end: str) -> list[Any]:
    if file.name.endswith(own_end):
        with suppress(Refused):
            return documents_in(file.with_name(file.name.removesuffix(own_end) + other_end))
    return []


def _belong(summary: Any, records: list[Any]) -> bool:
    """aiperf reuses its folder, so the other file may be left from an earlier run."""
    told = number(summary, "request_latency.avg", "records.request_latency.avg")
    good = [record for record in _measured(records) if not at(record, "error")]
    latencies = [number(record, "metrics.request_latency.value") or 0 for record in good]
    return bool(told and good and math.isclose(told, sum(latencies) / len(good), rel_tol=1e-6))


def _measured(records: list[Any]) -> list[Any]:
    return [r for r in records if _is_record(r) and at(r, "metadata.benchmark_phase") != "warmup"]


def matches(document: dict[str, Any]) -> bool:
    return _RECORDS in document or {"input_config", "was_cancelled"} <= document.keys()


def read(document: dict[str, Any]) -> ForeignRun:
    summary = {key: value for key, value in document.items() if key != _RECORDS}
    rows = _rows(_measured(document.get(_RECORDS, [])))
    if summary:
        run = _from_summary(summary)
        run.take_samples(rows)
        return run
    errors = Counter(row["error"] for row in rows if row.get("error"))
    requests = counted(len(rows) - errors.total(), errors.total(), errors)
    run = ForeignRun("aiperf", document, {"load.client": "aiperf"}, requests, Metrics())
    run.metrics = run.take_samples(rows) or run.metrics
    run.notes.append("Its settings are in its summary file, which doesn't lie beside it.")
    return run


def _from_summary(summary: dict[str, Any]) -> ForeignRun:
    figures = at(summary, "records") or summary
    errors: Counter[str] = Counter()
    for entry in items(summary, "error_summary"):
        errors[_error_kind(at(entry, "error_details"))] += count(entry, "count") or 0
    succeeded = count(figures, "request_count.avg") or 0
    failed = count(figures, "error_request_count.avg") or errors.total()
    prompt, output = (_total(figures, *names, succeeded) for names in _TOKEN_TOTALS.items())
    duration_ms = _latency(figures, "benchmark_duration").mean
    metrics = Metrics(
        duration_s=duration_ms and duration_ms / 1e3,
        input_tokens=prompt,
        output_tokens=output,
        requests_per_s=number(figures, "request_throughput.avg"),
        output_tokens_per_s=number(figures, "output_token_throughput.avg"),
        ttft_ms=_latency(figures, "time_to_first_token", "ttft"),
        tpot_ms=_latency(figures, "inter_token_latency"),
        itl_ms=_latency(figures, "inter_chunk_latency"),
        e2e_ms=_latency(figures, "request_latency"),
        first_answer_ms=_latency(figures, "time_to_first_output_token"),
    )
    config = summary.get("input_config")
    requests = counted(succeeded, failed, errors if errors.total() == failed else None)
    run = ForeignRun("aiperf", summary, _settings(config), requests, metrics)
    run.client_version = text(summary, "aiperf_version")
    run.notes.append("Its inter-token latency is our TPOT, and its inter-chunk latency our ITL.")
    if not at(config, "endpoint.use_server_token_count"):
        message = "aiperf counted the tokens in the text; --use-server-token-count asks the server."
        run.findings.append(Finding(code="tokens_estimated", message=message))
    if summary.get("was_cancelled") or summary.get("is_complete") is False:
        message = "The run was stopped before its end; measure it again."
        run.findings.append(Finding(code="load_not_reached", message=message))
    return run


def _error_kind(details: Any) -> str:
    code = count(details, "code")
    return f"http_{code}" if code else text(details, "type") or "error"


def _total(figures: Any, total: str, per_request: str, succeeded: int) -> int | None:
    """`total_osl` has the reasoning tokens, which `total_output_tokens` lacks."""
    told, mean = count(figures, f"{total}.avg"), number(figures, f"{per_request}.avg")
    return round(mean * succeeded) if told is None and mean is not None else told


def _to_ms(figure: Any, name: str) -> float:
    unit = text(figure, "unit") or "ms"
    if unit not in _MS_PER:
        raise Refused(f"{name} is in {unit}, which is not a known unit of time")
    return _MS_PER[unit]


def _latency(figures: Any, *names: str) -> Distribution:
    figure = at(figures, *names)
    to_ms = _to_ms(figure, names[0])
    values = {ours: number(figure, theirs) for ours, theirs in _STATISTICS.items()}
    return Distribution(**{key: value and value * to_ms for key, value in values.items()})


def _settings(config: Any) -> dict[str, Any]:
    phases = [p for p in items(config, "phases") if at(p, "kind", "name") != "warmup"]
    load = phases[0] if phases else at(config, "loadgen")
    rate = number(load, "request_rate", "rate")
    arrival = text(load, "arrival_pattern", "request_rate_mode", "type")
    settings: dict[str, Any] = {
        "server.model": text(config, "endpoint.model_names.0", "models.items.0.name"),
        "load.client": "aiperf",
        "load.endpoint": text(config, "endpoint.type"),
        "load.stream": bool(at(config, "endpoint.streaming")),
        "load.concurrency": count(load, "concurrency"),
        "load.rate": rate,
        "load.arrival": arrival if rate else None,
        "load.requests": count(load, "request_count", "requests"),
        "load.duration_s": number(load, "benchmark_duration", "duration"),
    }
    for side, short in (("input", "isl"), ("output", "osl")):
        length = at(config, f"input.prompt.{side}_tokens", f"datasets.0.prompts.{short}")
        if not number(length, "stddev"):  # we have no setting for a normal distribution
            settings[f"load.{side}_tokens"] = count(length, "mean")
    return settings


def _rows(records: list[Any]) -> list[dict[str, Any]]:
    began_ns = min((_ns(record, "request_start_ns") or 0 for record in records), default=0)
    return [_row(record, began_ns) for record in records]


def _ns(record: Any, name: str) -> int | None:
    value = at(record, f"metadata.{name}")
    return value if isinstance(value, int) else count(record, f"metadata.{name}")


def _row(record: Any, began_ns: int) -> dict[str, Any]:
    sent_s = ((_ns(record, "request_start_ns") or began_ns) - began_ns) / 1e9
    if error := at(record, "error"):
        return {"sent_s": sent_s, "error": _error_kind(error)}
    metrics = record["metrics"]

    def after_sending(*names: str) -> float | None:
        figure = at(metrics, *names)
        value = number(figure, "value")
        return None if value is None else sent_s + value * _to_ms(figure, names[0]) / 1e3

    gaps = at(metrics, "inter_chunk_latency")
    to_ms = _to_ms(gaps, "inter_chunk_latency")
    return {
        "sent_s": sent_s,
        "first_token_s": after_sending("time_to_first_token", "ttft"),
        "first_answer_s": after_sending("time_to_first_output_token"),
        "last_token_s": after_sending("request_latency"),
        "chunk_gaps_ms": [gap * to_ms for gap in numbers_in(at(gaps, "value"), "a chunk's gap")],
        "input_tokens": count(metrics, "input_sequence_length.value"),
        "output_tokens": count(metrics, "output_sequence_length.value"),
    }
