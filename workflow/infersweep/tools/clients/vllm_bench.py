"""`vllm bench serve`. SGLang, TensorRT-LLM and InferenceX took over its file's layout."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar

from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.model.deviations import Deviation
from infersweep.model.measurement import Distribution, Metrics
from infersweep.tools.harness.call import Call, managed, option
from infersweep.tools.harness.documents import (
    Refused,
    as_number,
    count,
    distribution_at,
    items,
    number,
    numbers_in,
    text,
)
from infersweep.tools.harness.labels import other_settings
from infersweep.tools.harness.outside import OutsideClient
from infersweep.tools.harness.replies import Prompt, ReportedRequest, failure
from infersweep.tools.harness.running import Marks
from infersweep.tools.harness.tool import Tool, ToolRun, api_named_in, request_counts

RESULT_FILE = "vllm-bench.json"
# TensorRT-LLM's client descends from this one, and shares these.
MARKS = Marks((r"Maximum request concurrency: ",), r"Serving Benchmark Result")
BACKENDS = {"completions": "openai", "chat": "openai-chat"}


class VllmBenchClient(OutsideClient):
    program = "vllm"
    package = "vllm"
    result_file = RESULT_FILE
    marks = MARKS
    managed_flags: ClassVar = {
        **managed("backend endpoint", "set load.endpoint"),
        **managed("burstiness", "set load.arrival and load.burstiness"),
        **managed("ramp-up-strategy probe-request-rate", "sweep load.rate"),
        **managed("custom-output-len", "set load.output_tokens"),
        **managed("disable-shuffle skip-chat-template no-oversample", "it is given the prompts"),
        **managed("skip-tokenizer-init", "without a tokenizer it asks for one token a reply"),
        **managed("num-warmups ready-check-timeout-sec", "set load.warmup"),
        **managed(
            "save-result save-detailed append-result result-dir result-filename",
            f"{RESULT_FILE} is kept in the point's folder",
        ),
    }

    def check(self, load: Load) -> None:
        super().check(load)
        if not load.stream:
            raise SettingError("load.stream", "vllm-bench always streams; use another client")

    def prompt_row(self, call: Call, number: int, prompt: Prompt) -> dict[str, Any]:
        return {"prompt": prompt.text, "output_tokens": prompt.output_tokens}

    def environment(self, call: Call) -> dict[str, str | None]:
        # A CUDA build can't even parse its flags on a machine without a GPU.
        return {"VLLM_TARGET_DEVICE": "cpu"}

    def arguments(self, call: Call) -> list[str]:
        load = call.load
        burstiness = {"poisson": 1, "constant": "inf", "gamma": load.burstiness}[load.arrival]
        return [
            *("vllm", "bench", "serve", "--backend", BACKENDS[load.endpoint]),
            *("--base-url", call.endpoint.url, "--endpoint", call.path),
            *("--model", call.model, "--tokenizer", call.tokenizer),
            *("--dataset-name", "custom", "--dataset-path", str(call.prompts_file)),
            *("--custom-output-len", "-1", "--skip-chat-template", "--disable-shuffle"),
            *("--num-prompts", str(call.requests), "--seed", str(call.seed)),
            *option("--max-concurrency", load.concurrency),
            *option("--request-rate", load.rate),
            *option("--burstiness", load.rate and burstiness),
            *("--temperature", as_text(load.temperature), "--extra-body", as_text(call.body)),
            *("--ready-check-timeout-sec", "0", "--disable-tqdm", "--save-result"),
            *("--save-detailed", "--result-dir", str(call.folder)),
            *("--result-filename", RESULT_FILE),
        ]

    def read(self, call: Call, prompts: Sequence[Prompt]) -> ToolRun:
        run = read(json.loads((call.folder / RESULT_FILE).read_bytes()))
        run.replies = [
            reply.asking(prompt) for reply, prompt in zip(run.replies, prompts, strict=True)
        ]
        counts = "the server's usage where it has a chunk of its own, else the client's tokenizer"
        run.facts["token_counts"] = counts
        return run


_KNOWN_KEYS = {
    *("backend", "endpoint_type", "num_prompts", "request_rate", "burstiness", "max_concurrency"),
    *("duration", "completed", "failed", "request_throughput", "output_throughput", "best_of"),
    *("max_output_tokens_per_s", "max_concurrent_requests", "rtfx", "model_id", "tokenizer_id"),
}


def matches(document: dict[str, Any]) -> bool:
    return {"completed", "duration", "total_input_tokens"} <= document.keys()


def read(document: dict[str, Any]) -> ToolRun:
    succeeded, sent = count(document, "completed"), count(document, "num_prompts")
    failed = count(document, "failed")
    if failed is None and sent is not None and succeeded is not None:
        if succeeded > sent:
            raise Refused(f"completed ({succeeded}) is above num_prompts ({sent})")
        failed = sent - succeeded
    rate, burstiness = number(document, "request_rate"), number(document, "burstiness")
    is_gamma = bool(rate) and burstiness not in (None, 1)
    settings = {
        "server.model": text(document, "model_id"),
        "load.endpoint": api_named_in(text(document, "endpoint_type", "backend")),
        "load.concurrency": count(document, "max_concurrency"),
        "load.rate": rate,
        "load.arrival": "gamma" if is_gamma else None,
        "load.burstiness": burstiness if is_gamma else None,
        "load.requests": sent,
    }
    settings |= other_settings(document, _KNOWN_KEYS)
    run = ToolRun(
        document, settings, request_counts(succeeded, failed), serving_metrics(document, "e2el_ms")
    )
    run.deviations.append(Deviation.EMPTY_CHUNKS)
    read_details(run)
    if rate and run.has_send_times and run.lists_all:  # its clock starts before the first is sent
        run.replies_overrule, run.metrics.duration_s = True, None
    return run


def latency(document: dict[str, Any], name: str, to_ms: float = 1) -> Distribution:
    """From keys such as `mean_NAME` and `p99_NAME`."""
    keys = {statistic: f"{statistic}_{name}" for statistic in ("mean", "p90", "p95", "p99")}
    keys |= {"p50": f"median_{name} p50_{name}", "max": f"max_{name} p100_{name}"}
    return distribution_at(document, to_ms, **keys)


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


def read_details(run: ToolRun) -> None:
    """Reads the per-request lists of `--save-detailed` or `--output-details`."""
    names = ("ttfts", "itls", "input_lens", "output_lens", "errors")
    columns = [items(run.document, name) for name in names]
    size = len(columns[0])
    if not size or any(len(column) != size for column in columns):
        return
    starts, waits = (
        numbers_in(run.document.get(key), key) for key in ("start_times", "queue_times")
    )
    is_timed = run.has_send_times = len(starts) == size
    is_paced = is_timed and len(waits) == size and run.settings["load.rate"]
    for index, values in enumerate(zip(*columns, strict=True)):
        sent_s = starts[index] if is_timed else 0
        scheduled_s = sent_s - waits[index] if is_paced else None
        run.replies.append(ReportedRequest(sent_s, scheduled_s=scheduled_s, **_fields(*values)))
    if run.lists_all and not is_timed:
        run.notes.append(
            "The file has no send times: each sample's times count from its own start."
        )


def _fields(ttft: Any, itls: Any, prompt: Any, output: Any, error: Any) -> dict[str, Any]:
    """A request that failed has zeros, and perhaps no message."""
    wait_s, gaps = as_number(ttft, "ttfts"), numbers_in(itls, "itls")
    inputs, outputs = as_number(prompt, "input_lens"), as_number(output, "output_lens")
    if error or not (wait_s or outputs):
        return failure(str(error or ""))
    counts = {"input_tokens": inputs and round(inputs), "output_tokens": outputs and round(outputs)}
    if not wait_s:
        return counts
    times = {"first_token_after_s": wait_s, "last_token_after_s": wait_s + sum(gaps)}
    return counts | times | {"chunk_gaps_ms": [gap * 1e3 for gap in gaps]}


TOOL = Tool("vllm bench serve", "vllm-bench", matches, read, VllmBenchClient)
