"""TensorRT-LLM's `benchmark_serving`, fed in its own `trtllm_custom` format."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.clients.flags import managed, option
from infersweep.load.clients.outside import OutsideClient
from infersweep.load.clients.replies import Reply, Report
from infersweep.load.clients.vllm_bench import EMPTY_CHUNKS_COUNT, MARKS, detailed_fields
from infersweep.load.measurement import Distribution

RESULT_FILE = "trtllm-bench.json"
_PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}


class TrtllmClient(OutsideClient):
    program = "python"
    package = "tensorrt_llm"
    result_file = RESULT_FILE
    marks = MARKS
    managed_flags: ClassVar = {
        **managed("backend endpoint", "set load.endpoint"),
        **managed("non-streaming", "set load.stream"),
        **managed("no-test-input", "set load.warmup"),
        **managed("burstiness", "this client takes no rate"),
        **managed(
            "save-result save-detailed result-dir result-filename percentile-metrics "
            "metric-percentiles",
            f"{RESULT_FILE} is kept in the point's folder",
        ),
    }

    def check(self, load: Load) -> None:
        super().check(load)
        if load.rate:
            raise SettingError(
                "load.rate",
                "the trtllm client doesn't say when it sent its requests, so a missed rate would "
                "go unnoticed; set load.concurrency, or use another client",
            )
        if load.extra_body:
            raise SettingError(
                "load.extra_body",
                "the trtllm client sends no further fields; give top-p, top-k and min-p in "
                "load.args, or use another client",
            )

    def prompt_row(self, call: Call, number: int, prompt: Prompt) -> dict[str, Any]:
        # It reads the second message, whatever the first is.
        messages = [{"role": "system", "content": ""}, {"role": "user", "content": prompt.text}]
        return {"input": {"messages": messages, "max_tokens": prompt.output_tokens}}

    def arguments(self, call: Call) -> list[str]:
        load = call.load
        if load.ignore_eos and "ignore_eos" not in call.body:
            raise SettingError(
                "load.ignore_eos",
                "this server doesn't take ignore_eos, and the trtllm client can send nothing else; "
                "set it to false, or use another client",
            )
        return [
            *("python", "-m", "tensorrt_llm.serve.scripts.benchmark_serving"),
            *("--backend", "openai-chat" if call.is_chat else "openai"),
            *("--base-url", call.endpoint.url, "--endpoint", call.path),
            *("--model", call.model, "--tokenizer", call.tokenizer),
            *("--dataset-name", "trtllm_custom", "--dataset-path", str(call.prompts_file)),
            *("--num-prompts", str(call.requests), "--seed", str(call.seed)),
            *option("--max-concurrency", load.concurrency),
            *option("--ignore-eos", load.ignore_eos),
            *option("--non-streaming", not load.stream),
            *("--temperature", as_text(load.temperature), "--no-test-input", "--disable-tqdm"),
            *("--percentile-metrics", "ttft,tpot,itl,e2el"),
            *("--metric-percentiles", ",".join(map(str, _PERCENTILES.values()))),
            *("--save-result", "--save-detailed", "--result-dir", str(call.folder)),
            *("--result-filename", RESULT_FILE),
        ]

    def read(self, call: Call, prompts: Sequence[Prompt]) -> Report:
        result = json.loads((call.folder / RESULT_FILE).read_bytes())
        # It shuffles its prompts, so they are matched with its rows by length.
        rows = sorted(
            range(len(result["ttfts"])),
            key=lambda row: (result["input_lens"][row], result["output_lens"][row]),
        )
        by_length = sorted(prompts, key=lambda prompt: (prompt.input_tokens, prompt.output_tokens))
        replies = [
            Reply(
                sent_s=0,
                asked_input_tokens=prompt.input_tokens,
                asked_output_tokens=prompt.output_tokens,
                **detailed_fields(result, row),
            )
            for row, prompt in zip(rows, by_length, strict=True)
        ]
        unlike = {"input_tokens": "counted by the client's tokenizer, without a chat template"}
        if call.is_chat:
            unlike["total_tokens_per_s"] = "leaves out the chat template's tokens"
        notes = {
            "token_counts": "prompts by the client's tokenizer, replies by the server's usage",
            "send_times": "not reported; each sample's times count from its own sending",
        }
        report = Report(replies, unlike | EMPTY_CHUNKS_COUNT, notes, float(result["duration"]))
        if call.load.stream:
            return report
        whole = {name: result[f"p{rank}_e2el_ms"] for name, rank in _PERCENTILES.items()}
        e2e = Distribution(mean=result["mean_e2el_ms"], **whole)
        return replace(report, unlike_metrics=unlike, e2e_ms=e2e)
