"""GuideLLM's reports. Its releases keep the same facts in different places."""

from typing import Any

from infersweep.foreign.readers.documents import at, count, items, number, text
from infersweep.foreign.readers.run import ForeignRun, Refused, counted
from infersweep.load.measurement import Distribution, Metrics

_BENCHMARK = "one benchmark"  # the key that `split` puts it under


def split(document: Any) -> list[Any]:
    """A report as one document per benchmark. Others pass unchanged."""
    benchmarks = items(document, "benchmarks")
    if not any(at(benchmark, "metrics.request_latency") for benchmark in benchmarks):
        return [document]
    shared = {key: value for key, value in document.items() if key != "benchmarks"}
    return [{**shared, _BENCHMARK: benchmark} for benchmark in benchmarks]


def matches(document: dict[str, Any]) -> bool:
    return _BENCHMARK in document


def read(document: dict[str, Any]) -> ForeignRun:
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
    requests = counted(succeeded, count(totals, "errored"))
    run = ForeignRun("GuideLLM", benchmark, _settings(document, benchmark), requests, metrics)
    run.client_version = text(document, "metadata.guidellm_version")
    run.notes.append(
        "Its inter-token latency is our TPOT; its TPOT, which has TTFT in it, is unused."
    )
    if cut_off := count(totals, "incomplete"):
        run.notes.append(f"Left out: {cut_off} that its time limit cut off, and their tokens.")
    if not run.take_samples(_rows(benchmark)):
        run.unlike["e2e_ms"] = "ends with the reply, not at its last text"
        weights = count(benchmark, "metrics.inter_token_latency_ms.successful.count")
        if weights and weights > succeeded:
            run.unlike["tpot_ms"] = "weighs each request by its output tokens"
    return run


def _latency(benchmark: Any, name: str, to_ms: float = 1) -> Distribution:
    figure = at(benchmark, f"metrics.{name}.successful")
    paths = {"mean": "mean", "p50": "median", "max": "max"}
    paths |= {key: f"percentiles.{key}" for key in ("p90", "p95", "p99")}
    values = {key: number(figure, path) for key, path in paths.items()}
    return Distribution(**{key: value and value * to_ms for key, value in values.items()})


def _settings(report: Any, benchmark: Any) -> dict[str, Any]:
    strategy = at(benchmark, "config.strategy", "scheduler.strategy", "args.strategy")
    backend = at(benchmark, "config.backend", "benchmarker.backend", "worker")
    kind, rate = text(strategy, "type_"), number(strategy, "rate")
    route = text(backend, "request_format") or text(benchmark, "requests.successful.0.request_type")
    limits = at(benchmark, "config.constraints", "scheduler.constraints", "args")
    settings: dict[str, Any] = {
        "server.model": text(backend, "model", "backend_model"),
        "load.client": "guidellm",
        "load.endpoint": route and ("chat" if "chat" in route else "completions"),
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


def _rows(benchmark: Any) -> list[dict[str, Any]]:
    began = number(benchmark, "start_time") or 0

    def time(request: Any, *paths: str) -> float | None:
        value = number(request, *paths)
        return None if value is None else value - began

    def sent(request: Any) -> dict[str, Any]:
        return {"sent_s": time(request, "start_time", "info.timings.request_start")}

    good = [
        sent(request)
        | {
            "first_token_s": time(
                request, "first_token_time", "info.timings.first_token_iteration"
            ),
            "last_token_s": time(request, "last_token_time", "info.timings.last_token_iteration"),
            "ended_s": time(request, "end_time", "info.timings.request_end"),
            "input_tokens": count(request, "prompt_tokens"),
            "output_tokens": count(request, "output_tokens"),
        }
        for request in items(benchmark, "requests.successful")
    ]
    return good + [sent(bad) | {"error": "error"} for bad in items(benchmark, "requests.errored")]
