"""SGLang's `benchmark.serving`, through sglang_launcher.py."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.model.deviations import Deviation
from infersweep.model.findings import Problem
from infersweep.model.measurement import Distribution
from infersweep.tools.clients.vllm_bench import read_details, serving_metrics
from infersweep.tools.harness.call import Call, managed, option
from infersweep.tools.harness.documents import (
    at,
    count,
    items,
    number,
    numbers_in,
    text,
)
from infersweep.tools.harness.outside import OutsideClient
from infersweep.tools.harness.replies import Prompt, ReportedRequest, failure
from infersweep.tools.harness.running import Marks
from infersweep.tools.harness.tool import RECORDS, Tool, ToolRun, beside, request_counts

LAUNCHER = Path(__file__).with_name("sglang_launcher.py")
OWN_FILE = "sglang-bench.jsonl"
RECORDS_FILE = "sglang-requests.jsonl"
_BACKENDS = {"completions": "vllm", "chat": "vllm-chat"}
_LEAST_RETOKENIZED_SHARE = 0.9


class SglangClient(OutsideClient):
    program = "python"
    package = "sglang"
    result_file = RECORDS_FILE
    marks = Marks((r"The load begins\.",), r"The load has ended\.")
    managed_flags: ClassVar = {
        **managed("backend", "set load.endpoint"),
        **managed("disable-stream", "set load.stream"),
        **managed("disable-ignore-eos", "set load.ignore_eos"),
        **managed("extra-request-body top-p", "set load.extra_body"),
        **managed("warmup-requests", "set load.warmup"),
        **managed("flush-cache", "set load.prefix_cache"),
        **managed(
            "apply-chat-template prompt-suffix tokenize-prompt use-trace-timestamps",
            "it is given the prompts",
        ),
        **managed("rust-client", "only its Python client can be given the prompts"),
        **managed("output-file output-details", f"{OWN_FILE} is kept in the point's folder"),
    }

    def check(self, load: Load) -> None:
        super().check(load)
        if load.rate and load.arrival != "poisson":
            raise SettingError("load.arrival", "the sglang client has only poisson arrivals")

    def prompt_row(self, call: Call, number: int, prompt: Prompt) -> dict[str, Any]:
        return {
            "prompt": prompt.text,
            "prompt_len": prompt.input_tokens,
            "output_len": prompt.output_tokens,
        }

    def write_files(self, call: Call, prompts: Sequence[Prompt]) -> None:
        super().write_files(call, prompts)
        shutil.copyfile(LAUNCHER, call.folder / LAUNCHER.name)  # a container sees this folder
        (call.folder / OWN_FILE).unlink(missing_ok=True)  # it appends

    def environment(self, call: Call) -> dict[str, str | None]:
        return {"API_KEY": None}  # it would send this one to a server that has no key

    def arguments(self, call: Call) -> list[str]:
        load = call.load
        body = call.body
        if load.stream:
            body.setdefault("stream_options", {"include_usage": True})
        return [
            *("python", str(call.folder / LAUNCHER.name)),
            *(str(call.prompts_file), str(call.folder / RECORDS_FILE)),
            *("--backend", _BACKENDS[load.endpoint]),
            *("--base-url", call.endpoint.url, "--served-model-name", call.model),
            *("--model", call.tokenizer, "--tokenizer", call.tokenizer, "--dataset-name", "custom"),
            *("--num-prompts", str(call.requests), "--seed", str(call.seed)),
            *option("--max-concurrency", load.concurrency),
            *option("--request-rate", load.rate),
            *option("--disable-stream", not load.stream),
            *option("--disable-ignore-eos", not load.ignore_eos),
            *("--extra-request-body", as_text(body), "--warmup-requests", "0"),
            *("--ready-check-timeout-sec", "0", "--disable-tqdm", "--output-details"),
            *("--output-file", str(call.folder / OWN_FILE)),
        ]

    def read(self, call: Call, prompts: Sequence[Prompt]) -> ToolRun:
        with (call.folder / RECORDS_FILE).open("rb") as file:
            run = read({RECORDS: list(map(json.loads, file))}, call.load.stream)
        run.facts["token_counts"] = "the server's usage"
        return run


def matches(document: dict[str, Any]) -> bool:
    own_keys = {"total_output_tokens_retokenized", "mean_e2e_latency_ms"}
    return "completed" in document and not own_keys.isdisjoint(document)


def regroup(documents: list[Any], file: Path) -> list[Any]:
    """Adds the launcher's records to a run that we made. They have what its own file lacks."""
    records = beside(file, OWN_FILE, RECORDS_FILE)
    ttfts = sorted(numbers_in([at(record, "ttft") for record in records], "ttft"))
    if not records or len(ttfts) < len(records):
        return documents
    return [
        run | {RECORDS: records} if ttfts == sorted(numbers_in(at(run, "ttfts"), "ttfts")) else run
        for run in documents
    ]


def read(joined: dict[str, Any], streamed: bool = True) -> ToolRun:
    document = {key: value for key, value in joined.items() if key != RECORDS}
    succeeded, sent = count(document, "completed"), len(items(document, "errors"))
    failed = sent - succeeded if succeeded is not None and sent >= max(succeeded, 1) else None
    requests = request_counts(succeeded, failed)
    metrics = serving_metrics(document, e2e="e2e_latency_ms")
    run = ToolRun(document, _settings(document), requests, metrics)
    run.settings["load.requests"] = requests.attempted
    run.engine_version = text(document, "server_info.version")
    if not streamed or (metrics.ttft_ms.p50 and metrics.ttft_ms.p50 == metrics.e2e_ms.p50):
        streamed = run.settings["load.stream"] = False
        metrics.ttft_ms = metrics.tpot_ms = metrics.itl_ms = Distribution()
    if records := joined.get(RECORDS):
        run.replies, run.replies_overrule = [_reply(record, streamed) for record in records], True
        metrics.duration_s = None
        return run
    if streamed:
        read_details(run)
        run.deviations += [] if run.lists_all else [Deviation.ENDS_AT_DONE]
    if failed is None:
        run.notes.append("The file doesn't say how many requests failed.")
    retokenized = count(document, "total_output_tokens_retokenized")
    claimed = metrics.output_tokens
    if retokenized is not None and claimed and retokenized < claimed * _LEAST_RETOKENIZED_SHARE:
        message = (
            f"SGLang counted {claimed:,} output tokens, but the text holds {retokenized:,}. "
            "Without usage from the server it counts the length asked for."
        )
        run.findings.append(Problem.TOKENS_ESTIMATED.found(message))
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


def _reply(record: dict[str, Any], streamed: bool) -> ReportedRequest:
    usage = record.get("usage") or {}
    fields: dict[str, Any] = {
        "sent_s": record["sent_s"],
        "turn": 1,
        "ended_after_s": record["ended_s"] - record["sent_s"],
        "asked_input_tokens": record["asked"][0],
        "asked_output_tokens": record["asked"][1],
        "finish_reason": record.get("finish_reason"),
    }
    if not record["success"]:
        return ReportedRequest(**fields, **failure(record["error"]))
    if streamed and not (record["ttft"] or usage.get("completion_tokens")):
        return ReportedRequest(
            **fields, error="empty", error_message="the reply held no generated text"
        )
    if streamed and not (fields["finish_reason"] or usage):
        return ReportedRequest(
            **fields, error="truncated", error_message="the stream gave no finish reason"
        )
    fields["input_tokens"] = usage.get("prompt_tokens", record["asked"][0])
    fields["output_tokens"] = usage["completion_tokens"] if usage else record["retokenized"]
    fields["cached_tokens"] = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    if not streamed:
        fields["last_token_after_s"] = record["latency"]
    elif record["ttft"]:
        fields["first_token_after_s"] = record["ttft"]
        fields["last_token_after_s"] = record["ttft"] + sum(record["itl"])
        fields["chunk_gaps_ms"] = [gap * 1e3 for gap in record["itl"]]
    return ReportedRequest(**fields, tokens_estimated=not usage)


TOOL = Tool("SGLang", "sglang", matches, read, SglangClient, regroup)
