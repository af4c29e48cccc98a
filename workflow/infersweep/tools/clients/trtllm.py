"""TensorRT-LLM's `benchmark_serving`, fed in its own `trtllm_custom` format."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar

from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError
from infersweep.load.apis import APIS
from infersweep.model.deviations import Deviation
from infersweep.tools.clients import vllm_bench
from infersweep.tools.harness.call import Call, managed, option
from infersweep.tools.harness.documents import (
    items,
)
from infersweep.tools.harness.outside import OutsideClient
from infersweep.tools.harness.replies import Prompt
from infersweep.tools.harness.tool import Tool, ToolRun

RESULT_FILE = "trtllm-bench.json"


class TrtllmClient(OutsideClient):
    program = "python"
    package = "tensorrt_llm"
    result_file = RESULT_FILE
    marks = vllm_bench.MARKS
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
            *("--backend", vllm_bench.BACKENDS[load.endpoint]),
            *("--base-url", call.endpoint.url, "--endpoint", call.path),
            *("--model", call.model, "--tokenizer", call.tokenizer),
            *("--dataset-name", "trtllm_custom", "--dataset-path", str(call.prompts_file)),
            *("--num-prompts", str(call.requests), "--seed", str(call.seed)),
            *option("--max-concurrency", load.concurrency),
            *option("--ignore-eos", load.ignore_eos),
            *option("--non-streaming", not load.stream),
            *("--temperature", as_text(load.temperature), "--no-test-input", "--disable-tqdm"),
            *("--percentile-metrics", "ttft,tpot,itl,e2el"),
            *("--metric-percentiles", "50,90,95,99,100"),
            *("--save-result", "--save-detailed", "--result-dir", str(call.folder)),
            *("--result-filename", RESULT_FILE),
        ]

    def read(self, call: Call, prompts: Sequence[Prompt]) -> ToolRun:
        run = read(json.loads((call.folder / RESULT_FILE).read_bytes()))
        # It shuffles its prompts, so they are matched with its rows by length.
        lengths = list(zip(run.document["input_lens"], run.document["output_lens"], strict=True))
        rows = sorted(range(len(lengths)), key=lengths.__getitem__)
        by_length = sorted(prompts, key=lambda prompt: (prompt.input_tokens, prompt.output_tokens))
        run.replies = [run.replies[row].asking(p) for row, p in zip(rows, by_length, strict=True)]
        run.facts = {
            "token_counts": "prompts by the client's tokenizer, replies by the server's usage",
            "send_times": "not reported; each sample's times count from its own sending",
        }
        return run


def matches(document: dict[str, Any]) -> bool:
    return vllm_bench.matches(document) and "user_throughput" in document


def read(document: dict[str, Any]) -> ToolRun:
    ttfts = items(document, "ttfts")
    if -1 in ttfts:  # it was not streamed, so it knows only whole latencies
        kept = {
            k: v for k, v in document.items() if not k.endswith(("ttft_ms", "tpot_ms", "itl_ms"))
        }
        run = vllm_bench.read(kept | {"ttfts": [0] * len(ttfts)})
        run.document, run.settings["load.stream"], run.deviations = document, False, []
    else:
        run = vllm_bench.read(document)
    run.deviations.append(Deviation.CLIENT_COUNTS_PROMPTS)
    if (api := run.settings["load.endpoint"]) and APIS[api].has_chat_template:
        run.deviations.append(Deviation.NO_TEMPLATE_TOKENS)
    return run


# Its results have always been imported under vLLM's name, which counts in their ids.
TOOL = Tool(vllm_bench.TOOL.name, "trtllm", matches, read, TrtllmClient)
