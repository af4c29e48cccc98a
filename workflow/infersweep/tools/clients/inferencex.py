"""InferenceX (once InferenceMAX): latencies in seconds, and throughput divided by GPUs."""

import math
from typing import Any

from infersweep.model.deviations import Deviation
from infersweep.model.measurement import Metrics
from infersweep.tools.clients.vllm_bench import latency
from infersweep.tools.harness.documents import (
    Refused,
    at,
    count,
    number,
    text,
)
from infersweep.tools.harness.labels import other_settings
from infersweep.tools.harness.tool import Tool, ToolRun, request_counts

_ENGINES = {"trt": "trtllm"}
_SIZE_KEYS = ("num_workers", "tp", "pp", "ep", "dp_attention")
_KNOWN_KEYS = {
    *("hw", "framework", "model", "image", "precision", "spec_decoding", "mtp", "offload_mode"),
    *("scenario_type", "conc", "users", "isl", "osl", "infmax_model_prefix", "is_multinode"),
    *("disagg", "num_gpus", "num_prefill_gpu", "num_decode_gpu", "num_requests_total"),
    "num_requests_successful",
}


def matches(document: dict[str, Any]) -> bool:
    return "hw" in document and not {"tput_per_gpu", "framework"}.isdisjoint(document)


def read(document: dict[str, Any]) -> ToolRun:
    if "tput_per_gpu" not in document:
        raise Refused("an InferenceX result without tput_per_gpu; import its client's own file")
    sent = count(document, "num_requests_total")
    succeeded = count(document, "num_requests_successful")
    failed = None if sent is None or succeeded is None else max(0, sent - succeeded)
    gpus = _gpus(document)
    metrics = Metrics(ttft_ms=latency(document, "ttft", 1e3))
    _read_rates(document, gpus, metrics)
    run = ToolRun(document, _settings(document), request_counts(succeeded, failed), metrics)
    run.gpu_count = gpus
    run.notes.append(f"Its rates per GPU are multiplied back, for {gpus} GPUs.")
    if "mean_ttlt" in document:
        _read_agentic(document, run)
        return run
    metrics.tpot_ms, metrics.itl_ms = latency(document, "tpot", 1e3), latency(document, "itl", 1e3)
    metrics.e2e_ms = latency(document, "e2el", 1e3)
    run.deviations.append(Deviation.EMPTY_CHUNKS)
    if failed is None:
        run.notes.append("The file doesn't say how many requests were sent, or how many failed.")
    if "isl" in document:
        run.notes.append("Its lengths are upper bounds; the file doesn't give the lower ones.")
    return run


def _gpus(document: dict[str, Any]) -> int:
    if told := count(document, "num_gpus"):
        return told
    if tensor := count(document, "tp"):
        return tensor * (count(document, "pp") or 1) * (count(document, "pcp_size") or 1)
    if both := sum(count(document, f"num_{role}_gpu") or 0 for role in ("prefill", "decode")):
        return both
    raise Refused("it has rates per GPU, but neither tp nor num_prefill_gpu to multiply them by")


def _read_rates(document: dict[str, Any], gpus: int, metrics: Metrics) -> None:
    """With roles, the output rate is per decode GPU and the input rate per prefill GPU."""

    def whole(key: str, divisor: int | None) -> float | None:
        rate = number(document, key)
        return rate and rate * (divisor or gpus)

    total = whole("tput_per_gpu", gpus)
    output = whole("output_tput_per_gpu", count(document, "num_decode_gpu"))
    prompt = whole("input_tput_per_gpu", count(document, "num_prefill_gpu"))
    if total and output and prompt and not math.isclose(total, output + prompt, rel_tol=0.01):
        raise Refused(
            f"its input and output rates don't add up to the total for {gpus} GPUs, so the GPU "
            "counts behind them are unknown; import its client's own file"
        )
    metrics.total_tokens_per_s, metrics.output_tokens_per_s = total, output


def _read_agentic(document: dict[str, Any], run: ToolRun) -> None:
    """The replay of agent traces has a client, and names, of its own."""
    metrics, succeeded = run.metrics, run.requests.succeeded
    metrics.duration_s = number(document, "duration_seconds")
    metrics.tpot_ms, metrics.e2e_ms = latency(document, "itl", 1e3), latency(document, "ttlt", 1e3)
    run.notes.append("Its ITL is an average per request, so it is our TPOT; our ITL is unknown.")
    # Its token totals are the server's, over more requests than were measured.
    prompt = number(document, "mean_input_tokens")
    output = number(document, "mean_output_tokens_actual")
    if succeeded and prompt and output:
        metrics.input_tokens = round(prompt * succeeded)
        metrics.output_tokens = round(output * succeeded)


def _settings(document: dict[str, Any]) -> dict[str, Any]:
    framework = text(document, "framework")
    speculation = text(document, "spec_decoding", "mtp")
    settings: dict[str, Any] = {
        "hardware": text(document, "hw"),
        "server.engine": framework and _ENGINES.get(framework, framework),
        "server.model": text(document, "model"),
        "server.runtime.image": text(document, "image"),
        "server.args.precision": text(document, "precision"),
        "server.args.speculation": None if speculation in ("none", "off") else speculation,
        "server.args.offload": text(document, "offload_mode"),
        "load.dataset": text(document, "scenario_type"),
        "load.concurrency": count(document, "conc", "users"),
        "load.input_tokens": count(document, "isl") or None,
        "load.output_tokens": count(document, "osl") or None,
    }
    sections = {"server": "", "server.roles.prefill": "prefill_", "server.roles.decode": "decode_"}
    for path, prefix in sections.items():
        attention = at(document, f"{prefix}dp_attention")
        settings |= {
            f"{path}.replicas": count(document, f"{prefix}num_workers"),
            f"{path}.tensor_parallel": count(document, f"{prefix}tp") or None,
            f"{path}.pipeline_parallel": count(document, f"{prefix}pp") or None,
            f"{path}.args.expert-parallel": count(document, f"{prefix}ep") or None,
            f"{path}.args.dp-attention": attention and str(attention).lower() == "true",
        }
    known = {f"{prefix}{key}" for prefix in sections.values() for key in _SIZE_KEYS}
    return other_settings(document, _KNOWN_KEYS | known) | {
        path: value for path, value in settings.items() if value is not None
    }


TOOL = Tool("InferenceX", "inferencex", matches, read)
