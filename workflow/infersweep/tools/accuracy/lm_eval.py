"""lm-eval's command, and one run of it."""

import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.config.accuracy import Accuracy
from infersweep.config.passthrough import as_flags, as_plain, as_text, refuse_managed
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.process import Checkpoint, Process, Session
from infersweep.model.measurement import RanCommand
from infersweep.secrecy import known_secrets, redact
from infersweep.tools.accuracy.results import NoScoreError, read_scores
from infersweep.tools.accuracy.tasks import staged_files
from infersweep.tools.harness.running import (
    environment_for,
    package_version,
    run_to_end,
    scrub_files,
)

PROGRAM = "lm_eval"
_MANAGED_FLAGS = {
    "model": "set accuracy.model",
    "model_args": "set accuracy.model_args",
    "tasks": "set accuracy.tasks",
    "limit": "set accuracy.limit",
    "output_path": "its files go to the target's folder",
    "log_samples": "samples are always logged",
    "predict_only": "without scores there would be nothing to report",
    "use_cache": "cached answers could be another server's",
}


@dataclass(frozen=True)
class Scores:
    scores: dict[str, float]  # task or group -> its main score
    details: dict[str, dict[str, float]]  # subtasks too -> `metric,filter` -> value
    command: RanCommand
    version: str | None


def check(accuracy: Accuracy) -> None:
    """Raises SettingError for what can't work. Reads the local tasks' YAML files."""
    managed = dict(_MANAGED_FLAGS)
    if accuracy.task_files:
        managed["include_path"] = "list all local tasks in accuracy.task_files"
    refuse_managed(accuracy.args, managed, "accuracy.args")
    for name, value in as_plain(accuracy.model_args).items():
        key = f"accuracy.model_args.{name}"
        if name in ("base_url", "pretrained"):
            raise SettingError(key, "infersweep points lm-eval at the server itself; remove it")
        if redact({name: value}) != {name: value}:
            raise SettingError(key, "a key would show in the command; set load.api_key_env")
    staged_files(accuracy.task_files, Path())


def describe(accuracy: Accuracy, endpoint: Endpoint, tokenizer: str, folder: Path) -> Process:
    argv = [
        *(PROGRAM, "run", "--model", accuracy.model),
        *("--model_args", as_text(_model_args(accuracy, endpoint, tokenizer))),
        *("--tasks", ",".join(accuracy.tasks)),
        *("--output_path", str(folder / "lm-eval"), "--log_samples"),
    ]
    if accuracy.task_files:
        argv += ["--include_path", str(folder / "tasks")]
    if accuracy.limit:
        argv += ["--limit", str(accuracy.limit)]
    if accuracy.model == "local-chat-completions":
        argv.append("--apply_chat_template")
    return Process(
        "lm-eval",
        (*argv, *as_flags(accuracy.args)),
        {**environment_for(endpoint), **accuracy.env},
        role="client",
        cpus=accuracy.cpus,
    )


def _model_args(accuracy: Accuracy, endpoint: Endpoint, tokenizer: str) -> dict[str, Any]:
    is_chat = accuracy.model == "local-chat-completions"
    # Prompts go as text, which every server takes. Only likelihood tasks need the tokenizer.
    tokenizing = {"tokenizer_backend": "huggingface", "tokenizer": tokenizer}
    if is_chat or tokenizer in ("words", "server") or Path(tokenizer).is_file():
        tokenizing = {"tokenizer_backend": "huggingface"}
        if "tokenizer" not in accuracy.model_args:
            tokenizing = {"tokenizer_backend": "none"}
    return {
        "model": endpoint.model,
        "base_url": endpoint.address("/chat/completions" if is_chat else "/completions"),
        "tokenized_requests": False,
        **tokenizing,
        **accuracy.model_args,
    }


def score(
    accuracy: Accuracy,
    endpoint: Endpoint,
    tokenizer: str,
    folder: Path,
    session: Session,
    checkpoint: Checkpoint,
) -> Scores:
    """Raises MeasurementError if lm-eval fails, runs out of time or leaves a task unscored."""
    output, tasks = folder / "lm-eval", folder / "tasks"
    for earlier in (output, tasks):
        shutil.rmtree(earlier, ignore_errors=True)
    for name, content in staged_files(accuracy.task_files, tasks).items():
        tasks.mkdir(parents=True, exist_ok=True)
        (tasks / name).write_bytes(content)
    started = time.monotonic()

    def in_time() -> None:
        checkpoint()
        if accuracy.timeout_s and time.monotonic() - started > accuracy.timeout_s:
            raise MeasurementError(
                "timeout", f"lm-eval ran past accuracy.timeout_s ({accuracy.timeout_s:g} s)"
            )

    process = describe(accuracy, endpoint, tokenizer, folder)
    try:
        finished = run_to_end(process, session, folder, in_time)
    finally:
        scrub_files(output, [endpoint.api_key, *known_secrets(accuracy.env, accuracy.args)])
    result = max(output.rglob("results*.json"), default=output / "results.json")
    with finished.reading(result):
        try:
            scores, details = read_scores(json.loads(result.read_bytes()), accuracy.metric)
        except NoScoreError as error:
            raise MeasurementError("no_score", str(error)) from None
    return Scores(scores, details, finished.command, package_version(session, "lm_eval"))
