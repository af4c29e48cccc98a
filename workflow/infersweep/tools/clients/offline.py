"""vLLM's offline benchmark, which loads the engine into its own process."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from infersweep.audit.dataset import rows_ran_out
from infersweep.config.load import Load, Warmup
from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.errors import SettingError
from infersweep.launch.endpoint import OfflineEngine
from infersweep.launch.process import Process
from infersweep.load.client import Client, LoadJob, Measurement
from infersweep.load.workloads.checks import check_workload
from infersweep.model.findings import Finding, Problem
from infersweep.model.measurement import Metrics
from infersweep.model.settings import WorkloadFacts
from infersweep.tools.harness.call import BUILTIN_WORKLOADS, managed, option, refuse_keys, seed_of
from infersweep.tools.harness.documents import (
    count,
    number,
    text,
)
from infersweep.tools.harness.running import QUIET, Finished, Marks, package_version, run_to_end
from infersweep.tools.harness.tool import Tool, ToolRun, request_counts

RESULT_FILE = "throughput.json"
PROMPTS_FILE = "prompts.json"
_TEMPERATURE = 1  # fixed in the benchmark's source
_TOLERANCE = 0.02  # tokenizers add a token or two to a prompt
# The benchmark drops the rows outside these bounds.
_SHORTEST, _LONGEST_PROMPT, _LONGEST_ROW = 4, 1024, 2048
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
    "api_key_env request_timeout_s max_template_tokens headers max_tokens_field batch_size"
)


@dataclass
class Totals:
    requests: int
    input_tokens: int = 0
    output_tokens: int = 0


class OfflineClient(Client):
    runs_as_process = True
    program = "vllm"

    def check(self, load: Load) -> None:
        refuse_managed(load.args, _MANAGED_FLAGS, "load.args")
        refuse_keys(load, _ONLINE_KEYS, "`offline` hands all prompts to the engine at once")
        refuse_keys(load, "runtime cpus", "`offline` runs as the engine, so `server` sets this")
        refuse_keys(load, f"{BUILTIN_WORKLOADS} prefix_groups", "`offline` can't do this")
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
            _choose_rows(load, tokenizer)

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
            run = read(json.loads(result.read_bytes()))
            ran, by_engine = _totals(run, finished, load)
        metrics = run.metrics
        if not (ran.requests and ran.output_tokens and metrics.duration_s):
            raise finished.failure("exited with 0 but generated nothing")
        workload |= {
            "temperature": _TEMPERATURE,
            "warmup_requests": _warmups(load),
            "token_counts": "the engine's"
            if by_engine
            else "the lengths that the script asked for",
            "load_observed": finished.saw_load,
        }
        metrics.input_tokens, metrics.output_tokens = ran.input_tokens, ran.output_tokens
        metrics.work_out_rates(ran.requests)
        return Measurement(
            requests=run.requests,
            metrics=metrics,
            findings=_findings(asked, ran, by_engine, workload),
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


def _write_workload(job: LoadJob) -> tuple[Totals, WorkloadFacts]:
    load = job.load
    count = load.requests or 0
    if load.dataset == "random":
        assert load.input_tokens and load.output_tokens
        return Totals(count, count * load.input_tokens.min, count * load.output_tokens.min), {}
    rows, totals, facts = _choose_rows(load, job.tokenizer, job.repeat)
    (job.folder / PROMPTS_FILE).write_text(json.dumps(rows))
    return totals, facts


def _choose_rows(
    load: Load, tokenizer: str, repeat: int = 1
) -> tuple[list[Any], Totals, WorkloadFacts]:
    """A dataset's rows as the ShareGPT file that the benchmark reads.

    Left to itself, it takes a conversation's first two messages whatever their roles, and repeats
    rows silently. With just the rows to run, the totals that it must report are known.
    """
    from infersweep.load.workloads.workload import Workload

    workload = Workload(load.model_copy(update={"requests": None}), tokenizer, repeat)
    assert workload.dataset is not None
    if workload.is_trace:
        raise SettingError("load.dataset", "`offline` needs text, and this is a trace")
    counter, totals = workload.tokenizer, Totals(load.requests or 0)
    rows: list[Any] = []
    special = len(counter.opening_ids) + len(counter.closing_ids)
    for drawn, conversation in enumerate(workload.measured(), 1):
        (turn,) = conversation.turns
        inputs, outputs = turn.input_tokens or 0, turn.output_tokens
        is_short = inputs < _SHORTEST or (outputs < _SHORTEST and not load.output_tokens)
        if not (is_short or inputs > _LONGEST_PROMPT or inputs + outputs > _LONGEST_ROW):
            # Of a reply, only its length is used.
            reply = "-" if load.output_tokens else counter.fit("", outputs - special)
            said = [{"from": "human", "value": turn.prompt}, {"from": "gpt", "value": reply}]
            rows.append({"conversations": said})
            totals.input_tokens += inputs
            totals.output_tokens += outputs
        if len(rows) == load.requests:
            break
        if not rows and drawn >= workload.dataset.rows_read:
            raise SettingError(
                "load.dataset",
                f"`offline` runs prompts of {_SHORTEST} to {_LONGEST_PROMPT} tokens, at most "
                f"{_LONGEST_ROW} with their output, and no row fits; lower load.output_tokens, or "
                "use random prompts",
            )
    facts: WorkloadFacts = {"tokenizer": tokenizer, "rows_out_of_bounds": drawn - len(rows)}
    return rows, totals, workload.facts(drawn) | facts


def _marks(load: Load) -> Marks:
    """Its progress bars are all that tells generation from loading the model."""

    def done(count: int | None) -> str:
        return rf"Processed prompts:[^\r\n]* {count}/{count} \["

    begun = r"(Rendering prompts|Adding requests|Processed prompts): +0%"
    warmed = (done(_warmups(load)),) if _warmups(load) else ()
    return Marks((*warmed, begun), f"{done(load.requests)}|Throughput: ")


def matches(document: dict[str, Any]) -> bool:
    return {"elapsed_time", "num_requests", "total_num_tokens"} <= document.keys()


def read(document: dict[str, Any]) -> ToolRun:
    requests, model = count(document, "num_requests"), text(document, "model_id")
    settings = {"server.engine": "vllm", "server.model": model, "load.requests": requests}
    metrics = Metrics(duration_s=number(document, "elapsed_time"))
    run = ToolRun(document, settings, request_counts(requests, 0), metrics)
    run.total_tokens = count(document, "total_num_tokens")
    run.notes.append("Its tokens_per_second counts prompt tokens too, so it is total_tokens_per_s.")
    return run


def _totals(run: ToolRun, finished: Finished, load: Load) -> tuple[Totals, bool]:
    """Its file has only the sum of prompt and output tokens; the split is in its log.

    Also returns whether the engine counted them.
    """
    requests, duration_s = run.requests.succeeded or 0, run.metrics.duration_s or 0
    if run.total_tokens is None:
        raise KeyError("total_num_tokens")
    log = finished.log.read_text(errors="replace")
    if counts := re.findall(r"Total num output tokens: +(\d+)", log):
        output = int(counts[-1])
    elif rates := re.findall(r"Throughput: .* ([\d.]+) output tokens/s", log):
        output = round(float(rates[-1]) * duration_s)
        asked = requests * load.output_tokens.min if load.output_tokens else 0
        if abs(output - asked) <= 0.005 * duration_s + 1:  # the rate is rounded
            output = asked
    elif load.script and load.output_tokens:
        output = requests * load.output_tokens.min
    else:
        raise finished.failure("didn't print its output tokens; set load.output_tokens")
    is_async = {"--async-engine", "--async_engine"} & set(finished.command.argv)
    return Totals(requests, run.total_tokens - output, output), bool(counts) and not is_async


def _findings(
    asked: Totals, ran: Totals, by_engine: bool, workload: WorkloadFacts
) -> list[Finding]:
    found = [rows_ran_out(workload)]
    if ran.requests != asked.requests:
        cause = f"{ran.requests} prompts ran where {asked.requests} were asked."
        found.append(Problem.LOAD_NOT_REACHED.found(cause, "See offline.log."))
    # Means, with a token to spare for a BOS.
    for problem, side, got, wanted in (
        (Problem.PROMPT_LENGTH, "Prompts", ran.input_tokens, asked.input_tokens),
        (Problem.SHORT_OUTPUTS, "Replies", ran.output_tokens, asked.output_tokens),
    ):
        mean, wanted_mean = got / ran.requests, wanted / asked.requests
        if abs(mean - wanted_mean) > max(1, _TOLERANCE * wanted_mean):
            cause = f"{side} averaged {mean:.1f} tokens where {wanted_mean:.1f} were asked."
            remedy = (
                "This release of vLLM reads the length flags differently, or cut them to its "
                "context; see offline.log, and check load.script and max-model-len."
            )
            found.append(problem.found(cause, remedy))
    if not by_engine:
        cause = "The benchmark reports the lengths that it asked for, not those that were produced."
        remedy = "A current `vllm bench throughput` without async-engine counts them."
        found.append(Problem.TOKENS_ESTIMATED.found(cause, remedy))
    return list(filter(None, found))


def _split_tokens(run: ToolRun, load: dict[str, Any]) -> None:
    """Such a file has one token total. A known output length splits it, if the total agrees."""
    prompt, output = load.get("input_tokens"), load.get("output_tokens")
    requests, total = run.requests.succeeded, run.total_tokens
    if not (isinstance(output, int) and requests and total):
        run.notes.append("The output rate is unknown; --set load.output_tokens=N gives it.")
        return
    each = total / requests
    agrees = each > output
    if isinstance(prompt, int):
        agrees &= math.isclose(each, prompt + output, rel_tol=_TOLERANCE, abs_tol=2)
    if not agrees:
        message = (
            f"The file has {each:g} tokens per request, prompt and output, which doesn't fit the "
            "lengths given."
        )
        remedy = "vLLM may have run its default ones; import with those that ran."
        run.findings.append(Problem.PROMPT_LENGTH.found(message, remedy))
        return
    run.metrics.output_tokens = requests * output
    run.metrics.input_tokens = total - requests * output
    run.notes.append("The output tokens are the requests times the length that --set gave.")
    run.metrics.work_out_rates(requests)


TOOL = Tool(
    "vllm bench throughput", "offline", matches, read, OfflineClient, complete=_split_tokens
)
