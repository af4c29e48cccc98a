"""vLLM's offline benchmark, which loads the engine into its own process."""

import json
from typing import Any

from infersweep.config.load import Load, Warmup
from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.errors import SettingError
from infersweep.launch.endpoint import OfflineEngine
from infersweep.launch.process import Process
from infersweep.load.client import Client, LoadJob
from infersweep.load.clients.flags import managed, option, refuse_keys, seed_of
from infersweep.load.clients.offline_totals import Totals, check_totals, read_totals
from infersweep.load.clients.running import QUIET, Marks, package_version, run_to_end
from infersweep.load.measurement import Measurement, Metrics, Requests
from infersweep.load.workloads.checks import check_workload

RESULT_FILE = "throughput.json"
PROMPTS_FILE = "prompts.json"
_TEMPERATURE = 1  # fixed in the benchmark's source
_MANAGED_FLAGS = {
    **managed("num-prompts", "set load.requests"),
    **managed("input-len random-input-len random-range-ratio", "set load.input_tokens"),
    **managed("output-len random-output-len", "set load.output_tokens"),
    **managed("prefix-len random-prefix-len", "set load.prefix_tokens"),
    **managed("dataset dataset-name dataset-path", "set load.dataset"),
    **managed("num-warmups", "set load.warmup"),
    **managed("seed", "set load.seed"),
    **managed("output-json", f"{RESULT_FILE} is kept in the point's folder"),
    **managed("model tensor-parallel-size pipeline-parallel-size", "set it under `server`"),
    **managed("backend", "it always measures vLLM"),
    **managed("n", "each prompt gets one reply; raise load.requests"),
}
_ONLINE_KEYS = (
    "concurrency concurrency_per rate arrival burstiness rounds duration_s turns replay "
    "replay_speed endpoint model stream ignore_eos extra_body prefix_cache max_error_rate workers "
    "api_key_env request_timeout_s max_template_tokens"
)


class OfflineClient(Client):
    runs_as_process = True
    program = "vllm"

    def check(self, load: Load) -> None:
        refuse_managed(load.args, _MANAGED_FLAGS, "load.args")
        refuse_keys(load, _ONLINE_KEYS, "`offline` hands all prompts to the engine at once")
        refuse_keys(load, "runtime cpus", "`offline` runs as the engine, so `server` sets this")
        check_workload(load)
        if load.temperature not in (0, _TEMPERATURE):
            raise SettingError("load.temperature", "`offline` always samples at 1; remove it")
        for key in ("input_tokens", "output_tokens"):
            if (length := getattr(load, key)) and length.min != length.max:
                raise SettingError(f"load.{key}", "`offline` takes one length, not a range")
        if load.dataset == "random":
            refuse_keys(load, "tokenizer", "`offline` makes random prompts with the model's")
        else:
            refuse_keys(load, "input_tokens prefix_tokens", "`offline` sends a dataset as it is")
            if load.tokenizer == "words":
                raise SettingError("load.tokenizer", "`offline` needs the model's own; remove this")
        if load.script:
            refuse_keys(load, "prefix_tokens", "the old script has no shared prefix")
        if _warmups(load):
            if load.script or load.dataset != "random":
                raise SettingError(
                    "load.warmup", "`offline` can warm up only with random prompts and no `script`"
                )
            if load.warmup.input_tokens or load.warmup.output_tokens:
                raise SettingError("load.warmup", "`offline` warms up with the load's own lengths")

    def prepare(self, load: Load, tokenizer: str) -> None:
        if load.dataset != "random":
            from infersweep.load.clients.offline_prompts import choose_conversations

            choose_conversations(load, tokenizer)

    def describe(self, job: LoadJob) -> list[Process]:
        load, engine = job.load, job.target
        assert isinstance(engine, OfflineEngine)
        given = {flag[2:].partition("=")[0]: True for flag in engine.flags if flag.startswith("--")}
        refuse_managed(given, managed("seed", "set load.seed"), "server.args")
        argv = (
            *(("python", load.script) if load.script else ("vllm", "bench", "throughput")),
            *engine.flags,
            *_workload_flags(job),
            *("--num-prompts", str(load.requests), "--seed", str(seed_of(load, job.repeat))),
            *option("--num-warmups", _warmups(load) or None),
            *("--output-json", str(job.folder / RESULT_FILE)),
            *as_flags(load.args),
        )
        env = {**QUIET, **engine.env, **load.env}
        return [Process("offline", argv, env, slots=engine.slots, cpus=engine.cpus)]

    def run(self, job: LoadJob) -> Measurement:
        assert job.session is not None
        load, result = job.load, job.folder / RESULT_FILE
        asked, workload = _write_workload(job)
        result.unlink(missing_ok=True)
        finished = run_to_end(
            self.describe(job)[0], job.session, job.folder, job.checkpoint, _marks(load), job.window
        )
        with finished.reading(result):
            figures = json.loads(result.read_bytes())
            duration = float(figures["elapsed_time"])
            ran, counted = read_totals(figures, finished, load)
        if not (ran.requests and ran.output_tokens and duration > 0):
            raise finished.failure("exited with 0 but generated nothing")
        workload |= {
            "temperature": _TEMPERATURE,
            "warmup_requests": _warmups(load),
            "token_counts": "the engine's" if counted else "the lengths that the script asked for",
            "load_observed": finished.saw_load,
        }
        return Measurement(
            requests=Requests(attempted=ran.requests, succeeded=ran.requests, failed=0),
            metrics=Metrics(
                duration_s=duration,
                input_tokens=ran.input_tokens,
                output_tokens=ran.output_tokens,
                requests_per_s=ran.requests / duration,
                output_tokens_per_s=ran.output_tokens / duration,
                total_tokens_per_s=(ran.input_tokens + ran.output_tokens) / duration,
            ),
            findings=check_totals(asked, ran, counted, workload),
            workload=workload,
            commands=[finished.command],
            client_version=package_version(job.session, "vllm"),
        )


def _warmups(load: Load) -> int:
    """None unless asked for: older releases have no flag for it."""
    return 0 if load.warmup.identity() == Warmup().identity() else load.warmup.count(None)


def _workload_flags(job: LoadJob) -> list[str]:
    load = job.load
    output = load.output_tokens and load.output_tokens.min
    if load.dataset != "random":
        source = ["--dataset"] if load.script else ["--dataset-name", "sharegpt", "--dataset-path"]
        return [*source, str(job.folder / PROMPTS_FILE), *option("--output-len", output)]
    assert load.input_tokens is not None
    if load.script:
        return ["--input-len", str(load.input_tokens), "--output-len", str(output)]
    # Given only --input-len and --output-len, it would run its default lengths.
    return [
        *("--dataset-name", "random"),
        *("--random-input-len", str(load.input_tokens.min - load.prefix_tokens)),
        *("--random-output-len", str(output)),
        *option("--random-prefix-len", load.prefix_tokens or None),
    ]


def _write_workload(job: LoadJob) -> tuple[Totals, dict[str, Any]]:
    load = job.load
    count = load.requests or 0
    if load.dataset == "random":
        assert load.input_tokens and load.output_tokens
        return Totals(count, count * load.input_tokens.min, count * load.output_tokens.min), {}
    from infersweep.load.clients.offline_prompts import choose_conversations

    chosen = choose_conversations(load, job.tokenizer, job.repeat)
    (job.folder / PROMPTS_FILE).write_text(json.dumps(chosen.rows))
    return Totals(count, chosen.input_tokens, chosen.output_tokens), chosen.notes


def _marks(load: Load) -> Marks:
    """Its progress bars are all that tells generation from loading the model."""

    def done(count: int | None) -> str:
        return rf"Processed prompts:[^\r\n]* {count}/{count} \["

    begun = r"(Rendering prompts|Adding requests|Processed prompts): +0%"
    warmed = (done(_warmups(load)),) if _warmups(load) else ()
    return Marks((*warmed, begun), f"{done(load.requests)}|Throughput: ")
