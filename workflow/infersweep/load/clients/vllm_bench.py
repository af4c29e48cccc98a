"""`vllm bench serve`."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar

from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.clients.flags import managed, option
from infersweep.load.clients.outside import OutsideClient
from infersweep.load.clients.replies import Reply, Report, failure
from infersweep.load.clients.running import Marks

RESULT_FILE = "vllm-bench.json"
# TensorRT-LLM's client descends from this one, and shares these.
MARKS = Marks((r"Maximum request concurrency: ",), r"Serving Benchmark Result")
EMPTY_CHUNKS_COUNT = {
    "ttft_ms": "ends at the first chunk with choices, even one without text",
    "tpot_ms": "runs between the first and last chunks with choices, even ones without text",
    "itl_ms": "includes gaps next to chunks without text",
    "e2e_ms": "ends at the last chunk with choices, even one without text",
}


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
            *("vllm", "bench", "serve", "--backend", "openai-chat" if call.is_chat else "openai"),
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

    def read(self, call: Call, prompts: Sequence[Prompt]) -> Report:
        result = json.loads((call.folder / RESULT_FILE).read_bytes())
        waits = result.get("queue_times") if call.load.rate else None
        replies = []
        for index, (prompt, sent) in enumerate(zip(prompts, result["start_times"], strict=True)):
            replies.append(
                Reply(
                    sent_s=sent,
                    scheduled_s=sent - waits[index] if waits else None,
                    asked_input_tokens=prompt.input_tokens,
                    asked_output_tokens=prompt.output_tokens,
                    **detailed_fields(result, index),
                )
            )
        counts = "the server's usage where it has a chunk of its own, else the client's tokenizer"
        return Report(replies, EMPTY_CHUNKS_COUNT, {"token_counts": counts})


def detailed_fields(result: dict[str, Any], index: int) -> dict[str, Any]:
    """One request of a `--save-detailed` file. A failed one has zeros, and perhaps no message."""
    ttft, gaps, error = result["ttfts"][index], result["itls"][index], result["errors"][index]
    if error or not ttft:
        return failure(error or "")
    counts = {
        "input_tokens": result["input_lens"][index],
        "output_tokens": result["output_lens"][index],
    }
    if ttft < 0:  # not streamed
        return counts
    return counts | {
        "first_token_after_s": ttft,
        "last_token_after_s": ttft + sum(gaps),
        "chunk_gaps_ms": [gap * 1e3 for gap in gaps],
    }
