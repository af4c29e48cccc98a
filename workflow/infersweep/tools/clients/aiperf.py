"""NVIDIA's aiperf, with its summary (profile_export_aiperf.json) and its records."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from infersweep.config.passthrough import as_text
from infersweep.model.findings import Problem
from infersweep.model.measurement import Distribution, Metrics
from infersweep.tools.harness.call import Call, managed, option
from infersweep.tools.harness.documents import (
    Refused,
    Unreadable,
    at,
    count,
    distribution_at,
    items,
    number,
    numbers_in,
    text,
)
from infersweep.tools.harness.outside import OutsideClient
from infersweep.tools.harness.replies import Prompt, ReportedRequest, failure
from infersweep.tools.harness.running import Marks
from infersweep.tools.harness.tool import RECORDS, Tool, ToolRun, beside, request_counts

RECORDS_FILE = "aiperf/profile_export.jsonl"
_SUMMARY_END, _RECORDS_END = "_aiperf.json", ".jsonl"
_MS_PER = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "sec": 1e3, "s": 1e3}
_STATISTICS = {"mean": "avg", "p50": "p50", "p90": "p90", "p95": "p95", "p99": "p99", "max": "max"}
_TOKEN_TOTALS = {"total_isl": "input_sequence_length", "total_osl": "output_sequence_length"}
# It takes a key only as a flag. Added inside the process, that shows in no process list.
_WITH_KEY = (
    "import os, sys; from aiperf.cli import app; "
    "sys.exit(app([*sys.argv[1:], '--api-key=' + os.environ['OPENAI_API_KEY']]))"
)


class AiperfClient(OutsideClient):
    program = "aiperf"
    package = "aiperf"
    result_file = RECORDS_FILE
    marks = Marks(
        (r"(?i)Phase profiling[^\n]* started",), r"(?i)Phase profiling[^|\n]* (?<!sending )complete"
    )
    bulky_files = ("aiperf/inputs.json",)
    takes_duration = True
    managed_flags: ClassVar = {
        **managed("model-names m url u", "it is pointed at the server; see load.model"),
        **managed("endpoint-type custom-endpoint endpoint", "set load.endpoint"),
        **managed("streaming", "set load.stream"),
        **managed("api-key", "set load.api_key_env"),
        **managed("extra-inputs", "set load.extra_body"),
        **managed("request-timeout-seconds", "set load.request_timeout_s"),
        **managed("concurrency", "set load.concurrency"),
        **managed("request-count num-requests num-conversations", "set load.requests"),
        **managed("conversation-num num-sessions num-dataset-entries", "set load.requests"),
        **managed("benchmark-duration benchmark-grace-period", "set load.duration_s"),
        **managed("arrival-pattern request-rate-mode", "set load.arrival"),
        **managed("arrival-smoothness vllm-burstiness", "set load.burstiness"),
        **managed("random-seed", "set load.seed"),
        **managed("reset-kv-cache cache-bust", "set load.prefix_cache"),
        **managed("warmup-request-count num-warmup-requests warmup-duration", "set load.warmup"),
        **managed("num-warmup-sessions", "set load.warmup"),
        **managed("num-profile-runs", "set repeats"),
        **managed(
            "isl isl-stddev prompt-input-tokens-mean prompt-input-tokens-stddev "
            "synthetic-input-tokens-mean synthetic-input-tokens-stddev osl osl-stddev "
            "prompt-output-tokens-mean prompt-output-tokens-stddev output-tokens-mean "
            "output-tokens-stddev seq-dist sequence-distribution",
            "set load.input_tokens and load.output_tokens",
        ),
        **managed(
            "input-file custom-dataset-type public-dataset dataset-sampling-strategy config f "
            "fixed-schedule",
            "it is given the prompts; see load.dataset",
        ),
        **managed("use-server-token-count", "token counts are always the server's"),
        **managed("gpu-telemetry server-metrics", "see `observe`"),
        **managed(
            "artifact-dir output-artifact-dir export-level profile-export-level "
            "profile-export-prefix profile-export-file ui ui-type",
            "its files are kept in the point's folder",
        ),
    }

    def prompt_row(self, call: Call, number: int, prompt: Prompt) -> dict[str, Any]:
        body = call.body
        if call.load.ignore_eos and call.endpoint.dialect.takes_min_tokens:
            body.setdefault("min_tokens", prompt.output_tokens)  # as in published aiperf runs
        return {
            "session_id": str(number),
            "text": prompt.text,
            "output_length": prompt.output_tokens,
            "extra": body,
        }

    def environment(self, call: Call) -> dict[str, str | None]:
        # Offline, it takes a tokenizer's folder for the name of one on the hub.
        return {"HF_HUB_OFFLINE": None, "TRANSFORMERS_OFFLINE": None}

    def arguments(self, call: Call) -> list[str]:
        load = call.load
        duration_s = None if call.requests else load.duration_s
        return [
            *(("python", "-c", _WITH_KEY) if call.endpoint.api_key else ("aiperf",)),
            *("profile", "--url", call.endpoint.url, "--endpoint-type", load.endpoint),
            *("--model", call.model, "--tokenizer", call.tokenizer),
            *("--input-file", str(call.prompts_file), "--custom-dataset-type", "single_turn"),
            *("--dataset-sampling-strategy", "sequential", "--random-seed", str(call.seed)),
            *option("--streaming", load.stream),
            *option("--concurrency", load.concurrency),
            *option("--request-count", call.requests),
            *option("--benchmark-duration", duration_s),
            *option("--benchmark-grace-period", duration_s and "inf"),
            *option("--request-rate", load.rate),
            *option("--arrival-pattern", load.rate and load.arrival),
            *option(
                "--arrival-smoothness",
                bool(load.rate) and load.arrival == "gamma" and load.burstiness,
            ),
            *("--request-timeout-seconds", as_text(load.request_timeout_s)),
            *("--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics"),
            *("--ui", "none", "--artifact-dir", str((call.folder / RECORDS_FILE).parent)),
        ]

    def read(self, call: Call, prompts: Sequence[Prompt]) -> ToolRun:
        with (call.folder / RECORDS_FILE).open("rb") as file:
            run = read({RECORDS: map(json.loads, file)}, by_server=True)
        numbered: dict[int | None, Prompt] = dict(enumerate(prompts))
        run.replies = [reply.asking(numbered[reply.prompt_number]) for reply in run.replies]
        sends_minimum = "min_tokens" in self.prompt_row(call, 0, prompts[0])["extra"]
        run.facts = {"token_counts": "the server's usage", "min_tokens_sent": sends_minimum}
        return run


def regroup(documents: list[Any], file: Path) -> list[Any]:
    """The two files of one run as one document, whichever was named."""
    if any(map(_is_record, documents)):
        if broken := [document for document in documents if isinstance(document, Unreadable)]:
            raise Refused(broken[0].problem)
        summaries = beside(file, _RECORDS_END, _SUMMARY_END)
        summary = summaries[0] if summaries and _belong(summaries[0], documents) else {}
        return [{**summary, RECORDS: documents}]
    if len(documents) == 1 and isinstance(documents[0], dict) and matches(documents[0]):
        records = beside(file, _SUMMARY_END, _RECORDS_END)
        if _belong(documents[0], records):
            return [{**documents[0], RECORDS: records}]
    return documents


def _is_record(document: Any) -> bool:
    return at(document, "metadata.request_start_ns") is not None and "metrics" in document


def _belong(summary: Any, records: list[Any]) -> bool:
    """aiperf reuses its folder, so the other file may be left from an earlier run."""
    told = number(summary, "request_latency.avg", "records.request_latency.avg")
    good = [record for record in _measured(records) if not at(record, "error")]
    latencies = [number(record, "metrics.request_latency.value") or 0 for record in good]
    return bool(told and good and math.isclose(told, sum(latencies) / len(good), rel_tol=1e-6))


def _measured(records: Iterable[Any]) -> Iterator[Any]:
    return (r for r in records if _is_record(r) and at(r, "metadata.benchmark_phase") != "warmup")


def matches(document: dict[str, Any]) -> bool:
    return RECORDS in document or {"input_config", "was_cancelled"} <= document.keys()


def read(document: dict[str, Any], by_server: bool = False) -> ToolRun:
    """`by_server`: it ran with --use-server-token-count, though no summary may say so."""
    if summary := {key: value for key, value in document.items() if key != RECORDS}:
        run = _from_summary(summary)
        by_server = bool(at(summary, "input_config.endpoint.use_server_token_count"))
        if not by_server:
            cause, remedy = (
                "aiperf counted the tokens in the text.",
                "Run it with --use-server-token-count.",
            )
            run.findings.insert(0, Problem.TOKENS_ESTIMATED.found(cause, remedy))
    else:
        run = ToolRun(document, {}, request_counts(0, 0), Metrics())
        run.notes.append("Its settings are in its summary file, which doesn't lie beside it.")
    origin_ns = None  # seconds since 1970 would lose their nanoseconds as floats
    for record in _measured(document.get(RECORDS, [])):
        origin_ns = origin_ns or _ns(record, "request_start_ns")
        run.replies.append(_reply(record, origin_ns, by_server))
    run.replies.sort(key=lambda reply: reply.sent_s or 0)
    if by_server and any(reply.output_tokens for reply in run.replies):
        run.replies = list(map(_failed_without_usage, run.replies))
    if not summary:  # as its summary would have it
        ends = [(r.sent_s or 0) + r.last_token_after_s for r in run.replies if r.last_token_after_s]
        run.metrics.duration_s = max(ends) - (run.replies[0].sent_s or 0) if ends else None
    run.replies_overrule = bool(run.replies) and (by_server or not summary)
    return run


def _from_summary(summary: dict[str, Any]) -> ToolRun:
    figures = at(summary, "records") or summary
    errors: Counter[str] = Counter()
    for entry in items(summary, "error_summary"):
        errors[_failure(at(entry, "error_details"))["error"]] += count(entry, "count") or 0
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
    requests = request_counts(succeeded, failed, errors if errors.total() == failed else None)
    run = ToolRun(summary, _settings(summary.get("input_config")), requests, metrics)
    run.client_version = text(summary, "aiperf_version")
    run.notes.append("Its inter-token latency is our TPOT, and its inter-chunk latency our ITL.")
    if summary.get("was_cancelled") or summary.get("is_complete") is False:
        cause = "The run was stopped before its end."
        run.findings.append(Problem.LOAD_NOT_REACHED.found(cause, "Measure it again."))
    return run


def _failure(error: Any) -> dict[str, Any]:
    return failure(f"{at(error, 'type')}: {at(error, 'message')}", count(error, "code"))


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
    return distribution_at(figure, _to_ms(figure, names[0]), **_STATISTICS)


def _settings(config: Any) -> dict[str, Any]:
    phases = [p for p in items(config, "phases") if at(p, "kind", "name") != "warmup"]
    load = phases[0] if phases else at(config, "loadgen")
    rate = number(load, "request_rate", "rate")
    arrival = text(load, "arrival_pattern", "request_rate_mode", "type")
    settings: dict[str, Any] = {
        "server.model": text(config, "endpoint.model_names.0", "models.items.0.name"),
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


def _ns(record: Any, name: str) -> int:
    value = at(record, f"metadata.{name}")
    return value if isinstance(value, int) else count(record, f"metadata.{name}") or 0


def _reply(record: Any, origin_ns: int, by_server: bool) -> ReportedRequest:
    figures, conversation = record["metrics"], text(record, "metadata.conversation_id") or ""
    start_ns, end_ns = _ns(record, "request_start_ns"), _ns(record, "request_end_ns")
    sent = ReportedRequest(
        sent_s=(start_ns - origin_ns) / 1e9,
        prompt_number=int(conversation) if conversation.isdecimal() else None,
        ended_after_s=(end_ns - start_ns) / 1e9 if end_ns else None,
    )
    if error := at(record, "error"):
        return replace(sent, **_failure(error))
    if at(record, "metadata.was_cancelled"):
        return replace(sent, error="cancelled", error_message="aiperf cancelled the request")

    def seconds(*names: str) -> float | None:
        figure = at(figures, *names)
        value = number(figure, "value")
        return value and value * _to_ms(figure, names[0]) / 1e3

    gaps = at(figures, "inter_chunk_latency")
    to_ms = _to_ms(gaps, "inter_chunk_latency")
    return replace(
        sent,
        first_token_after_s=seconds("time_to_first_token", "ttft"),
        first_answer_after_s=seconds("time_to_first_output_token"),
        last_token_after_s=seconds("request_latency"),
        chunk_gaps_ms=gaps
        and [gap * to_ms for gap in numbers_in(at(gaps, "value"), "a chunk's gap")],
        input_tokens=count(figures, "input_sequence_length.value"),
        output_tokens=count(figures, "output_sequence_length.value"),
        cached_tokens=count(figures, "usage_prompt_cache_read_tokens.value"),
        tokens_estimated=not by_server,
    )


def _failed_without_usage(reply: ReportedRequest) -> ReportedRequest:
    """Usage comes last, and aiperf takes a stream that was closed before then for a whole one."""
    if reply.error or reply.output_tokens is not None:
        return reply
    return replace(reply, error="truncated", error_message="the reply ended before its usage")


TOOL = Tool("aiperf", "aiperf", matches, read, AiperfClient, regroup)
