"""TensorRT-LLM's `benchmark_serving`, fed in its own `trtllm_custom` format."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from infersweep.config.datasets import Dataset
from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.disk import cache_folder, write_atomically
from infersweep.errors import SettingError
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.clients.flags import managed, option
from infersweep.load.clients.outside import OutsideClient
from infersweep.load.clients.replies import Reply, Report
from infersweep.load.clients.vllm_bench import EMPTY_CHUNKS_COUNT, MARKS, detailed_fields
from infersweep.load.measurement import Distribution
from infersweep.load.workloads.files import read_rows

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

    def readable(self, load: Load) -> Load:
        if load.dataset == "random":
            return load
        return load.model_copy(update={"dataset": _as_plain_prompts(load.dataset)})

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


def _as_plain_prompts(dataset: Dataset) -> Dataset:
    """A `trtllm_custom` file as its client reads it. A file in another format stays as it is."""
    first = next(read_rows(dataset.path), None)
    if not (isinstance(first, dict) and isinstance(first.get("input"), dict)):
        return dataset
    copy = cache_folder() / "datasets" / f"{dataset.sha256}.prompts.jsonl"
    if not copy.exists():
        lines = []
        for number, row in enumerate(read_rows(dataset.path), 1):
            try:
                request = row["input"]
                text, length = request["messages"][1]["content"], request["max_tokens"]
            except (LookupError, TypeError):
                raise SettingError(
                    "load.dataset",
                    f"row {number} of {dataset.path} lacks input.messages[1].content or "
                    "input.max_tokens, which the trtllm_custom format needs",
                ) from None
            lines.append(json.dumps({"prompt": text, "max_tokens": length}) + "\n")
        write_atomically(copy, "".join(lines))
    return dataset.model_copy(update={"path": copy, "format": "prompts"})
