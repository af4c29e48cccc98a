"""What vLLM's offline benchmark really ran, set against what it was asked to."""

import re
from dataclasses import dataclass
from typing import Any

from infersweep.config.load import Load
from infersweep.launch.observation import Finding
from infersweep.load.clients.running import Finished
from infersweep.load.findings import as_findings, rows_ran_out

_TOLERANCE = 0.02


@dataclass(frozen=True)
class Totals:
    requests: int
    input_tokens: int
    output_tokens: int


def read_totals(figures: dict[str, Any], finished: Finished, load: Load) -> tuple[Totals, bool]:
    """Its file has only the sum of prompt and output tokens; the split is in its log.

    Also returns whether the engine counted them.
    """
    requests, both = int(figures["num_requests"]), int(figures["total_num_tokens"])
    log = finished.log.read_text(errors="replace")
    if counts := re.findall(r"Total num output tokens: +(\d+)", log):
        output = int(counts[-1])
    elif rates := re.findall(r"Throughput: .* ([\d.]+) output tokens/s", log):
        output = round(float(rates[-1]) * figures["elapsed_time"])
        asked = requests * load.output_tokens.min if load.output_tokens else 0
        if abs(output - asked) <= 0.005 * figures["elapsed_time"] + 1:  # the rate is rounded
            output = asked
    elif load.script and load.output_tokens:
        output = requests * load.output_tokens.min
    else:
        raise finished.failure("didn't print its output tokens; set load.output_tokens")
    is_async = {"--async-engine", "--async_engine"} & set(finished.command.argv)
    return Totals(requests, both - output, output), bool(counts) and not is_async


def check_totals(
    asked: Totals, ran: Totals, counted: bool, workload: dict[str, Any]
) -> list[Finding]:
    found: dict[str, str | None] = {}
    if ran.requests != asked.requests:
        found["load_not_reached"] = (
            f"{ran.requests} prompts ran where {asked.requests} were asked. See offline.log."
        )
    # Means, with a token to spare for a BOS.
    for code, side, got, wanted in (
        ("prompt_length", "Prompts", ran.input_tokens, asked.input_tokens),
        ("short_outputs", "Replies", ran.output_tokens, asked.output_tokens),
    ):
        mean, wanted_mean = got / ran.requests, wanted / asked.requests
        if abs(mean - wanted_mean) > max(1, _TOLERANCE * wanted_mean):
            found[code] = (
                f"{side} averaged {mean:.1f} tokens where {wanted_mean:.1f} were asked. This "
                "release of vLLM reads the length flags differently, or cut them to its context; "
                "see offline.log, and check load.script and max-model-len."
            )
    found["few_samples"] = rows_ran_out(workload)
    if not counted:
        found["tokens_estimated"] = (
            "The benchmark reports the lengths that it asked for, not those that the engine "
            "produced. A current `vllm bench throughput` without async-engine counts them."
        )
    return as_findings(found)
