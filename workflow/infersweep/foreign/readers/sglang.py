"""SGLang's serving benchmark, which appends one line per run."""

from typing import Any

from infersweep.foreign.readers.documents import at, count, items, number, text
from infersweep.foreign.readers.flat import serving_metrics, take_details
from infersweep.foreign.readers.run import ForeignRun, counted
from infersweep.launch.observation import Finding
from infersweep.load.measurement import Distribution

_LEAST_RETOKENIZED_SHARE = 0.9


def matches(document: dict[str, Any]) -> bool:
    own_keys = {"total_output_tokens_retokenized", "mean_e2e_latency_ms"}
    return "completed" in document and not own_keys.isdisjoint(document)


def read(document: dict[str, Any]) -> ForeignRun:
    succeeded, sent = count(document, "completed"), len(items(document, "errors"))
    failed = sent - succeeded if succeeded is not None and sent >= max(succeeded, 1) else None
    requests = counted(succeeded, failed)
    metrics = serving_metrics(document, e2e="e2e_latency_ms")
    run = ForeignRun("SGLang", document, _settings(document), requests, metrics)
    run.settings["load.requests"] = requests.attempted
    run.engine_version = text(document, "server_info.version")
    is_streamed = not (metrics.ttft_ms.p50 and metrics.ttft_ms.p50 == metrics.e2e_ms.p50)
    take_details(run)
    if not is_streamed:
        run.settings["load.stream"], run.samples = False, None
        metrics.ttft_ms = metrics.tpot_ms = metrics.itl_ms = Distribution()
    elif run.samples is None:
        run.unlike |= dict.fromkeys(("tpot_ms", "e2e_ms"), "ends at [DONE], not at the last text")
    if failed is None:
        run.notes.append("The file doesn't say how many requests failed.")
    retokenized = count(document, "total_output_tokens_retokenized")
    claimed = metrics.output_tokens
    if retokenized is not None and claimed and retokenized < claimed * _LEAST_RETOKENIZED_SHARE:
        message = (
            f"SGLang counted {claimed:,} output tokens, but the text holds {retokenized:,}. "
            "Without usage from the server it counts the length asked for; measure again."
        )
        run.findings.append(Finding(code="tokens_estimated", message=message))
    return run


def _sizes(server: Any) -> dict[str, int | None]:
    """With prefill and decode apart, the file describes one worker of an unknown number."""
    if text(server, "disaggregation_mode") not in (None, "null"):
        return {}
    # Data-parallel attention splits the tensor-parallel GPUs, and takes no more.
    replicas = None if at(server, "enable_dp_attention") else count(server, "dp_size")
    further = {"server.replicas": replicas, "server.pipeline_parallel": count(server, "pp_size")}
    above_one = {path: size for path, size in further.items() if size and size > 1}
    return {"server.tensor_parallel": count(server, "tp_size"), **above_one}


def _settings(document: dict[str, Any]) -> dict[str, Any]:
    dataset, backend = text(document, "dataset_name"), text(document, "backend") or ""
    settings: dict[str, Any] = {
        # Its other back ends only name an API, which any engine may serve.
        "server.engine": "sglang" if backend.startswith("sglang") else None,
        "server.model": text(document, "server_info.model_path"),
        **_sizes(at(document, "server_info")),
        "load.client": "sglang",
        "load.dataset": dataset,
        "load.concurrency": count(document, "max_concurrency"),
        "load.rate": number(document, "request_rate"),
    }
    if dataset in ("random", "random-ids"):
        ratio = number(document, "random_range_ratio")
        for side in ("input", "output"):
            longest = count(document, f"random_{side}_len")
            if longest and ratio is not None:
                shortest = max(1, int(longest * ratio))
                span = longest if shortest >= longest else {"min": shortest, "max": longest}
                settings[f"load.{side}_tokens"] = span
    elif dataset == "sharegpt":
        settings["load.output_tokens"] = count(document, "sharegpt_output_len")
    return settings
