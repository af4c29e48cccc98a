"""NVIDIA's aiperf."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from infersweep.config.passthrough import as_text
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.clients.flags import managed, option
from infersweep.load.clients.outside import OutsideClient
from infersweep.load.clients.replies import Reply, Report, failure
from infersweep.load.clients.running import Marks

RECORDS_FILE = "aiperf/profile_export.jsonl"
# It takes a key only as a flag. Added inside the process, that shows in no process list.
_WITH_KEY = (
    "import os, sys; from aiperf.cli import app; "
    "sys.exit(app([*sys.argv[1:], '--api-key=' + os.environ['OPENAI_API_KEY']]))"
)


class AiperfClient(OutsideClient):
    program = "aiperf"
    package = "aiperf"
    result_file = RECORDS_FILE
    marks = Marks(
        (r"(?i)Phase profiling[^\n]* started",), r"(?i)Phase profiling[^|\n]* (?<!sending )complete"
    )
    bulky_files = ("aiperf/inputs.json",)
    takes_duration = True
    managed_flags: ClassVar = {
        **managed("model-names m url u", "it is pointed at the server; see load.model"),
        **managed("endpoint-type custom-endpoint endpoint", "set load.endpoint"),
        **managed("streaming", "set load.stream"),
        **managed("api-key", "set load.api_key_env"),
        **managed("extra-inputs", "set load.extra_body"),
        **managed("request-timeout-seconds", "set load.request_timeout_s"),
        **managed("concurrency", "set load.concurrency"),
        **managed("request-count num-requests num-conversations", "set load.requests"),
        **managed("conversation-num num-sessions num-dataset-entries", "set load.requests"),
        **managed("benchmark-duration benchmark-grace-period", "set load.duration_s"),
        **managed("arrival-pattern request-rate-mode", "set load.arrival"),
        **managed("arrival-smoothness vllm-burstiness", "set load.burstiness"),
        **managed("random-seed", "set load.seed"),
        **managed("reset-kv-cache cache-bust", "set load.prefix_cache"),
        **managed("warmup-request-count num-warmup-requests warmup-duration", "set load.warmup"),
        **managed("num-warmup-sessions", "set load.warmup"),
        **managed("num-profile-runs", "set repeats"),
        **managed(
            "isl isl-stddev prompt-input-tokens-mean prompt-input-tokens-stddev "
            "synthetic-input-tokens-mean synthetic-input-tokens-stddev osl osl-stddev "
            "prompt-output-tokens-mean prompt-output-tokens-stddev output-tokens-mean "
            "output-tokens-stddev seq-dist sequence-distribution",
            "set load.input_tokens and load.output_tokens",
        ),
        **managed(
            "input-file custom-dataset-type public-dataset dataset-sampling-strategy config f "
            "fixed-schedule",
            "it is given the prompts; see load.dataset",
        ),
        **managed("use-server-token-count", "token counts are always the server's"),
        **managed("gpu-telemetry server-metrics", "see `observe`"),
        **managed(
            "artifact-dir output-artifact-dir export-level profile-export-level "
            "profile-export-prefix profile-export-file ui ui-type",
            "its files are kept in the point's folder",
        ),
    }

    def prompt_row(self, call: Call, number: int, prompt: Prompt) -> dict[str, Any]:
        body = call.body
        if call.load.ignore_eos and call.endpoint.dialect.takes_min_tokens:
            body.setdefault("min_tokens", prompt.output_tokens)  # as in published aiperf runs
        return {
            "session_id": str(number),
            "text": prompt.text,
            "output_length": prompt.output_tokens,
            "extra": body,
        }

    def environment(self, call: Call) -> dict[str, str | None]:
        # Offline, it takes a tokenizer's folder for the name of one on the hub.
        return {"HF_HUB_OFFLINE": None, "TRANSFORMERS_OFFLINE": None}

    def arguments(self, call: Call) -> list[str]:
        load = call.load
        duration_s = None if call.requests else load.duration_s
        return [
            *(("python", "-c", _WITH_KEY) if call.endpoint.api_key else ("aiperf",)),
            *("profile", "--url", call.endpoint.url, "--endpoint-type", load.endpoint),
            *("--model", call.model, "--tokenizer", call.tokenizer),
            *("--input-file", str(call.prompts_file), "--custom-dataset-type", "single_turn"),
            *("--dataset-sampling-strategy", "sequential", "--random-seed", str(call.seed)),
            *option("--streaming", load.stream),
            *option("--concurrency", load.concurrency),
            *option("--request-count", call.requests),
            *option("--benchmark-duration", duration_s),
            *option("--benchmark-grace-period", duration_s and "inf"),
            *option("--request-rate", load.rate),
            *option("--arrival-pattern", load.rate and load.arrival),
            *option(
                "--arrival-smoothness",
                bool(load.rate) and load.arrival == "gamma" and load.burstiness,
            ),
            *("--request-timeout-seconds", as_text(load.request_timeout_s)),
            *("--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics"),
            *("--ui", "none", "--artifact-dir", str((call.folder / RECORDS_FILE).parent)),
        ]

    def read(self, call: Call, prompts: Sequence[Prompt]) -> Report:
        replies: list[Reply] = []
        origin_ns = None  # seconds since 1970 would lose their nanoseconds as floats
        with (call.folder / RECORDS_FILE).open("rb") as file:
            for record in map(json.loads, file):
                about = record["metadata"]
                if about["benchmark_phase"] == "profiling":
                    origin_ns = origin_ns or about["request_start_ns"]
                    prompt = prompts[int(about["conversation_id"])]
                    replies.append(_reply(record, prompt, origin_ns))
        replies.sort(key=lambda reply: reply.sent_s)
        if any(reply.output_tokens for reply in replies):
            replies = list(map(_failed_without_usage, replies))
        sends_minimum = "min_tokens" in self.prompt_row(call, 0, prompts[0])["extra"]
        notes = {"token_counts": "the server's usage", "min_tokens_sent": sends_minimum}
        return Report(replies, notes=notes)


def _failed_without_usage(reply: Reply) -> Reply:
    """Usage comes last, and aiperf takes a stream that was closed before then for a whole one."""
    if reply.error or reply.output_tokens is not None:
        return reply
    return replace(reply, error="truncated", error_message="the reply ended before its usage")


def _reply(record: dict[str, Any], prompt: Prompt, origin_ns: int) -> Reply:
    about = record["metadata"]
    figures = {name: figure["value"] for name, figure in record["metrics"].items()}
    fields: dict[str, Any] = {
        "sent_s": (about["request_start_ns"] - origin_ns) / 1e9,
        "ended_after_s": (about["request_end_ns"] - about["request_start_ns"]) / 1e9,
        "asked_input_tokens": prompt.input_tokens,
        "asked_output_tokens": prompt.output_tokens,
    }
    if error := record.get("error"):
        return Reply(**fields, **failure(f"{error['type']}: {error['message']}", error.get("code")))
    if about.get("was_cancelled"):
        return Reply(**fields, error="cancelled", error_message="aiperf cancelled the request")

    def seconds(name: str) -> float | None:
        return figures[name] / 1e3 if name in figures else None

    return Reply(
        **fields,
        first_token_after_s=seconds("time_to_first_token"),
        first_answer_after_s=seconds("time_to_first_output_token"),
        last_token_after_s=seconds("request_latency"),
        chunk_gaps_ms=figures.get("inter_chunk_latency"),
        input_tokens=figures.get("usage_prompt_tokens"),
        output_tokens=figures.get("usage_completion_tokens"),
        cached_tokens=figures.get("usage_prompt_cache_read_tokens"),
        tokens_estimated=False,
    )
