"""SGLang's `benchmark.serving`, through sglang_launcher.py."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.clients.flags import managed, option
from infersweep.load.clients.outside import OutsideClient
from infersweep.load.clients.replies import Reply, Report, failure
from infersweep.load.clients.running import Marks

LAUNCHER = Path(__file__).with_name("sglang_launcher.py")
OWN_FILE = "sglang-bench.jsonl"
RECORDS_FILE = "sglang-requests.jsonl"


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
            *("--backend", "vllm-chat" if call.is_chat else "vllm"),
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

    def read(self, call: Call, prompts: Sequence[Prompt]) -> Report:
        with (call.folder / RECORDS_FILE).open("rb") as file:
            replies = [_reply(json.loads(line), call.load.stream) for line in file]
        return Report(replies, notes={"token_counts": "the server's usage"})


def _reply(record: dict[str, Any], streamed: bool) -> Reply:
    usage = record.get("usage") or {}
    fields: dict[str, Any] = {
        "sent_s": record["sent_s"],
        "ended_after_s": record["ended_s"] - record["sent_s"],
        "asked_input_tokens": record["asked"][0],
        "asked_output_tokens": record["asked"][1],
        "finish_reason": record.get("finish_reason"),
    }
    if not record["success"]:
        return Reply(**fields, **failure(record["error"]))
    if streamed and not (record["ttft"] or usage.get("completion_tokens")):
        return Reply(**fields, error="empty", error_message="the reply held no generated text")
    if streamed and not (fields["finish_reason"] or usage):
        return Reply(**fields, error="truncated", error_message="the stream gave no finish reason")
    fields["input_tokens"] = usage.get("prompt_tokens", record["asked"][0])
    fields["output_tokens"] = usage["completion_tokens"] if usage else record["retokenized"]
    fields["cached_tokens"] = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    if not streamed:
        fields["last_token_after_s"] = record["latency"]
    elif record["ttft"]:
        fields["first_token_after_s"] = record["ttft"]
        fields["last_token_after_s"] = record["ttft"] + sum(record["itl"])
        fields["chunk_gaps_ms"] = [gap * 1e3 for gap in record["itl"]]
    return Reply(**fields, tokens_estimated=not usage)
