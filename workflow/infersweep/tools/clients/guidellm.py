"""GuideLLM's reports. Its releases keep the same facts in different places."""

from pathlib import Path
from typing import Any

from infersweep.model.deviations import Deviation
from infersweep.model.measurement import Distribution, Metrics
from infersweep.tools.harness.documents import (
    Refused,
    at,
    count,
    distribution_at,
    items,
    number,
    text,
)
from infersweep.tools.harness.replies import ReportedRequest
from infersweep.tools.harness.tool import Tool, ToolRun, api_named_in, request_counts

_BENCHMARK = "one benchmark"  # the key that `regroup` puts it under


def regroup(documents: list[Any], file: Path) -> list[Any]:
    return [part for document in documents for part in _benchmarks(document)]


def _benchmarks(document: Any) -> list[Any]:
    benchmarks = items(document, "benchmarks")
    if not any(at(benchmark, "metrics.request_latency") for benchmark in benchmarks):
        return [document]
    shared = {key: value for key, value in document.items() if key != "benchmarks"}
    return [{**shared, _BENCHMARK: benchmark} for benchmark in benchmarks]


def matches(document: dict[str, Any]) -> bool:
    return _BENCHMARK in document


def read(document: dict[str, Any]) -> ToolRun:
    benchmark = document[_BENCHMARK]
    totals = at(benchmark, "request_totals", "metrics.request_totals")
    succeeded = count(totals, "successful")
    if succeeded is None:
        raise Refused("a GuideLLM benchmark without request_totals")

    def tokens(name: str) -> int | None:
        mean = number(benchmark, f"metrics.{name}.successful.mean")
        return None if mean is None else round(mean * succeeded)

    metrics = Metrics(
        duration_s=number(benchmark, "duration"),
        input_tokens=tokens("prompt_token_count"),
        output_tokens=tokens("output_token_count"),
        ttft_ms=_latency(benchmark, "time_to_first_token_ms"),
        tpot_ms=_latency(benchmark, "inter_token_latency_ms"),
        e2e_ms=_latency(benchmark, "request_latency", to_ms=1e3),
        first_answer_ms=_latency(benchmark, "time_to_first_output_token_ms"),
    )
    requests = request_counts(succeeded, count(totals, "errored"))
    run = ToolRun(benchmark, _settings(document, benchmark), requests, metrics, _replies(benchmark))
    run.client_version = text(document, "metadata.guidellm_version")
    run.notes.append(
        "Its inter-token latency is our TPOT; its TPOT, which has TTFT in it, is unused."
    )
    if cut_off := count(totals, "incomplete"):
        run.notes.append(f"Left out: {cut_off} that its time limit cut off, and their tokens.")
    if _leaves_time_out(benchmark):
        _take_own_rates(benchmark, run)
    if not run.lists_all:
        run.deviations.append(Deviation.ENDS_WITH_REPLY)
        weights = count(benchmark, "metrics.inter_token_latency_ms.successful.count")
        if weights and weights > succeeded:
            run.deviations.append(Deviation.WEIGHTED_TPOT)
    return run


def _leaves_time_out(benchmark: Any) -> bool:
    """Whether it had a warm-up or a cool-down, which some of its requests overlap."""
    spans = [
        f"{phase}_{amount}" for phase in ("warmup", "cooldown") for amount in ("duration", "number")
    ]
    paths = [*spans, *(f"args.{span}" for span in spans)]
    paths += [
        f"config.{phase}.{key}" for phase in ("warmup", "cooldown") for key in ("percent", "value")
    ]
    return any(number(benchmark, path) for path in paths)


def _take_own_rates(benchmark: Any, run: ToolRun) -> None:
    def rate(name: str) -> float | None:
        return number(benchmark, f"metrics.{name}_per_second.successful.mean")

    run.has_own_rates, metrics = True, run.metrics
    metrics.requests_per_s, metrics.output_tokens_per_s = rate("requests"), rate("output_tokens")
    metrics.total_tokens_per_s = rate("tokens")
    run.notes.append("Its rates are its own, since some requests overlap its warm-up or cool-down.")


def _latency(benchmark: Any, name: str, to_ms: float = 1) -> Distribution:
    figure = at(benchmark, f"metrics.{name}.successful")
    ranks = {key: f"percentiles.{key}" for key in ("p90", "p95", "p99")}
    return distribution_at(figure, to_ms, mean="mean", p50="median", max="max", **ranks)


def _settings(report: Any, benchmark: Any) -> dict[str, Any]:
    strategy = at(benchmark, "config.strategy", "scheduler.strategy", "args.strategy")
    backend = at(benchmark, "config.backend", "benchmarker.backend", "worker")
    kind, rate = text(strategy, "type_"), number(strategy, "rate")
    route = text(backend, "request_format") or text(benchmark, "requests.successful.0.request_type")
    limits = at(benchmark, "config.constraints", "scheduler.constraints", "args")
    settings: dict[str, Any] = {
        "server.model": text(backend, "model", "backend_model"),
        "load.endpoint": api_named_in(route),
        "load.concurrency": 1 if kind == "synchronous" else count(strategy, "streams"),
        "load.rate": rate,
        "load.arrival": kind if rate else None,
        "load.requests": count(
            limits, "max_requests.args.count", "max_requests.max_num", "max_number"
        ),
        "load.duration_s": number(limits, "max_seconds.max_duration", "max_duration.args.seconds")
        or _plain_number(at(limits, "max_duration")),
    }
    data = at(report, "config.spec.data.0", "args.data.0") or at(benchmark, "request_loader.data")
    if isinstance(data, str):
        data = dict(part.strip().partition("=")[::2] for part in data.split(","))
    for ours, theirs in (("input_tokens", "prompt_tokens"), ("output_tokens", "output_tokens")):
        if not any(number(data, f"{theirs}_{spread}") for spread in ("stdev", "min", "max")):
            settings[f"load.{ours}"] = count(data, theirs)
    if (turns := count(data, "turns")) and turns > 1:
        settings["load.turns"] = turns
    return settings


def _plain_number(value: Any) -> float | None:
    return value if isinstance(value, int | float) else None


def _replies(benchmark: Any) -> list[ReportedRequest]:
    bad = [ReportedRequest(_sent(r), error="error") for r in items(benchmark, "requests.errored")]
    return [*map(_reply, items(benchmark, "requests.successful")), *bad]


def _sent(request: Any) -> float | None:
    return number(request, "start_time", "info.timings.request_start")


def _reply(request: Any) -> ReportedRequest:
    sent_s = _sent(request)

    def after(old_key: str, new_key: str) -> float | None:
        moment = number(request, old_key, f"info.timings.{new_key}")
        return None if moment is None or sent_s is None else moment - sent_s

    return ReportedRequest(
        sent_s,
        first_token_after_s=after("first_token_time", "first_token_iteration"),
        last_token_after_s=after("last_token_time", "last_token_iteration"),
        ended_after_s=after("end_time", "request_end"),
        input_tokens=count(request, "prompt_tokens"),
        output_tokens=count(request, "output_tokens"),
    )


TOOL = Tool("GuideLLM", "guidellm", matches, read, regroup=regroup)
