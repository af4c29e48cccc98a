"""The layout that vLLM's serving benchmark began, and SGLang and InferenceX took over."""

from typing import Any

from infersweep.foreign.readers.documents import as_number, count, items, number, numbers_in
from infersweep.foreign.readers.run import ForeignRun
from infersweep.load.measurement import Distribution, Metrics

_PREFIXES = {"mean": "mean", "p90": "p90", "p95": "p95", "p99": "p99", "max": "max"}


def latency(document: dict[str, Any], name: str, to_ms: float = 1) -> Distribution:
    """From keys such as `mean_NAME` and `p99_NAME`."""
    values = {ours: number(document, f"{theirs}_{name}") for ours, theirs in _PREFIXES.items()}
    values["p50"] = number(document, f"median_{name}", f"p50_{name}")
    return Distribution(**{key: value and value * to_ms for key, value in values.items()})


def serving_metrics(document: dict[str, Any], e2e: str) -> Metrics:
    return Metrics(
        duration_s=number(document, "duration"),
        input_tokens=count(document, "total_input_tokens"),
        output_tokens=count(document, "total_output_tokens"),
        requests_per_s=number(document, "request_throughput"),
        output_tokens_per_s=number(document, "output_throughput"),
        total_tokens_per_s=number(document, "total_token_throughput", "total_throughput"),
        ttft_ms=latency(document, "ttft_ms"),
        tpot_ms=latency(document, "tpot_ms"),
        itl_ms=latency(document, "itl_ms"),
        e2e_ms=latency(document, e2e),
    )


def take_details(run: ForeignRun) -> None:
    """Reads the per-request lists of `--save-detailed` or `--output-details`."""
    names = ("ttfts", "itls", "input_lens", "output_lens", "errors")
    columns = {name: items(run.document, name) for name in names}
    size = len(columns["ttfts"])
    if not size or any(len(column) != size for column in columns.values()):
        return
    starts = numbers_in(items(run.document, "start_times"), "start_times")
    is_timed = len(starts) == size
    first = min(starts, default=0)
    rows = [
        _row(start - first if is_timed else 0, *values)
        for start, *values in zip(
            starts if is_timed else [0] * size, *columns.values(), strict=True
        )
    ]
    if run.take_samples(rows) and not is_timed:
        run.notes.append(
            "The file has no send times: each sample's times count from its own start."
        )


def _row(sent_s: float, ttft: Any, itls: Any, prompt: Any, output: Any, error: Any) -> Any:
    wait_s, output_tokens = as_number(ttft, "ttfts"), as_number(output, "output_lens")
    if error or not (wait_s or output_tokens):
        return {"sent_s": sent_s, "error": "error"}  # its text may quote a key, so it is dropped
    gaps = numbers_in(itls, "itls")
    input_tokens = as_number(prompt, "input_lens")
    row = {
        "sent_s": sent_s,
        "input_tokens": input_tokens and round(input_tokens),
        "output_tokens": output_tokens and round(output_tokens),
    }
    if not wait_s:
        return row
    times = {"first_token_s": sent_s + wait_s, "last_token_s": sent_s + wait_s + sum(gaps)}
    return row | times | {"chunk_gaps_ms": [gap * 1e3 for gap in gaps]}
