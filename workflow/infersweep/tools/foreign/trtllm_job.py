"""Turns a config of TensorRT-LLM's disaggregated Slurm benchmark into an experiment."""

import math
import re
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from infersweep.config.document import YamlTable, read_table
from infersweep.config.mistakes import validate
from infersweep.config.paths import absolute
from infersweep.config.server import PARALLEL_SIZES
from infersweep.engines.trtllm_router import AUTH_KEY
from infersweep.errors import UsageError
from infersweep.launch.placement import merged
from infersweep.tools.foreign.draft import Draft
from infersweep.tools.foreign.placeholders import PLACEHOLDER
from infersweep.tools.foreign.trtllm_schema import TrtllmJob

_TIME_LIMIT_S = 7200  # what that benchmark's router allows a start-up and a request
_LM_EVAL_PINS = Path("envs/lm-eval.txt")
_WITHOUT_EFFECT = (
    "metadata",
    "slurm.script_file",
    "slurm.job_name",
    "hardware.compact_packing",
    "environment.work_dir",
    "environment.log_dir",
)


def is_trtllm_job(table: YamlTable) -> bool:
    return "server" not in table and ("worker_config" in table or "benchmark" in table)


def convert_trtllm_job(table: YamlTable, file: Path) -> Draft:
    job, draft = validate(TrtllmJob, table, file), Draft(table, file)
    draft.put("description", f"Disaggregated TensorRT-LLM, from {file.name}")
    draft.put("cluster.gpus_per_node", job.hardware.gpus_per_node, "hardware.gpus_per_node")
    draft.carry("hardware", "hardware.gpu_type")
    _slurm(job, draft)
    _server(job, draft)
    _load(job, draft)
    _profiling(job, draft)
    _accuracy(job, draft)
    draft.put("variants", {_label(job, draft): {}}, "worker_config")
    concurrencies = list(dict.fromkeys(job.benchmark.concurrency_list))
    draft.put("sweep", {"load.concurrency": concurrencies}, "benchmark.concurrency_list")
    if unused := [key for key in _WITHOUT_EFFECT if draft.written(key)]:
        draft.notes.append(f"Not needed: {', '.join(unused)}.")
    return draft


def _refusal(draft: Draft, key: str, problem: str) -> UsageError:
    return UsageError(f"{draft.origin(key)}: {key}: {problem}")


def _file(draft: Draft, key: str) -> str:
    """Only a file's content counts, so an absolute path lets the printed experiment move."""
    written = draft.written(key)
    if not isinstance(written, str):
        raise _refusal(draft, key, "expected a file's path")
    return written if PLACEHOLDER.search(written) else str(absolute(written))


def _slurm(job: TrtllmJob, draft: Draft) -> None:
    for ours, theirs in (("partition", "partition"), ("account", "account"), ("time", "job_time")):
        draft.carry(f"slurm.{ours}", f"slurm.{theirs}")
    draft.put("slurm.segment", job.slurm.set_segment, "slurm.set_segment")
    flags: list[str] = []
    for word in job.slurm.extra_args:
        if flags and re.fullmatch(r"--[\w-]+", flags[-1]) and not word.startswith("-"):
            flags[-1] += f"={word}"
        else:
            flags.append(word)
    extra = []
    for flag in flags:
        if re.fullmatch(r"--gres=gpu:\d+", flag):
            draft.notes.append(f"{flag} is left out: GPUs are asked for as the placement needs.")
        elif named := re.fullmatch(r"--(qos|constraint)=(.+)", flag):
            draft.put(f"slurm.{named[1]}", named[2], "slurm.extra_args")
        else:
            extra.append(flag)
    if extra:
        draft.put("slurm.extra_args", extra, "slurm.extra_args")


def _server(job: TrtllmJob, draft: Draft) -> None:
    draft.put("server.engine", "trtllm", "worker_config")
    draft.carry("server.model", "environment.model_path")
    draft.put("server.mode", job.benchmark.mode, "benchmark.mode")
    draft.put("server.numa_bind", job.slurm.numa_bind, "slurm.numa_bind")
    timeout_s = job.environment.server_health_timeout or _TIME_LIMIT_S
    draft.put("server.ready_timeout_s", timeout_s, "environment.server_health_timeout")
    if job.sequence:  # files of that age name images without --config
        draft.put("server.args", {"extra_llm_api_options": True}, "sequence")
    _runtime(job, draft, "server.runtime")
    _variables(job, draft, "server.env", "worker_env_var")
    _variables(job, draft, "server.router.env", "server_env_var")
    _router(job, draft)
    prefill_count = job.hardware.num_ctx_servers
    if job.benchmark.mode == "gen_only_no_context":
        if prefill_count:
            draft.notes.append("gen_only_no_context starts no ctx servers.")
    elif not prefill_count:
        problem = "0 needs the mode gen_only_no_context"
        raise _refusal(draft, "hardware.num_ctx_servers", problem)
    elif job.worker_config.ctx is None:
        raise _refusal(draft, "worker_config.ctx", "this key is required")
    else:
        _role(job, draft, "prefill", "ctx")
    _role(job, draft, "decode", "gen")


def _router(job: TrtllmJob, draft: Draft) -> None:
    sections = ("context_servers", "generation_servers") if job.router_config else ()
    policies = {section: {"router": job.router_config} for section in sections}
    config = merged(policies, job.server_config_extra)
    holders = ("server_config_extra", "worker_config.ctx", "worker_config.gen")
    if any(draft.written(f"{holder}.{AUTH_KEY}") for holder in holders):
        config[AUTH_KEY] = True
        draft.notes.append(f"{AUTH_KEY} is left out: each launch makes up its own.")
    if config:
        key = "server_config_extra" if job.server_config_extra else "router_config"
        draft.put("server.router.config", config, key)


def _variables(job: TrtllmJob, draft: Draft, path: str, key: str) -> None:
    if variables := getattr(job.environment, key):
        draft.put(path, variables, f"environment.{key}")


def _runtime(job: TrtllmJob, draft: Draft, path: str) -> None:
    environment = job.environment
    draft.put(f"{path}.kind", "pyxis", "environment.container_image")
    draft.carry(f"{path}.image", "environment.container_image")
    if mounts := [part.strip() for part in environment.container_mount.split(",") if part.strip()]:
        draft.put(f"{path}.mounts", mounts, "environment.container_mount")
    if environment.trtllm_wheel_path:
        key = "environment.trtllm_wheel_path"
        draft.put(f"{path}.install.wheel", _file(draft, key), key)
    elif environment.trtllm_repo:
        draft.carry(f"{path}.install.repo", "environment.trtllm_repo")
        if environment.build_wheel:
            draft.put(f"{path}.install.build", True, "environment.build_wheel")
            draft.carry(f"{path}.install.cuda_architectures", "environment.cuda_architectures")
    elif environment.build_wheel:
        raise _refusal(draft, "environment.build_wheel", "it needs environment.trtllm_repo")


def _role(job: TrtllmJob, draft: Draft, role: str, theirs: str) -> None:
    path, key = f"server.roles.{role}", f"worker_config.{theirs}"
    count = f"num_{theirs}_servers"
    draft.put(f"{path}.replicas", getattr(job.hardware, count), f"hardware.{count}")
    for size in PARALLEL_SIZES:
        value = getattr(getattr(job.worker_config, theirs), f"{size}_size")
        if value > 1 or size == "tensor_parallel":
            draft.put(f"{path}.{size}", value, f"{key}.{size}_size")
    _variables(job, draft, f"{path}.env", f"{theirs}_worker_env_var")
    written: YamlTable = draft.written(key)
    set_by_us = {AUTH_KEY, *(f"{size}_size" for size in PARALLEL_SIZES)}
    draft.put(f"{path}.config", written.only(written.keys() - set_by_us), key)
    balancer = "moe_config.load_balancer"
    if isinstance(draft.written(f"{key}.{balancer}"), str):
        file = {"file": _file(draft, f"{key}.{balancer}")}
        draft.put(f"{path}.config.{balancer}", file, f"{key}.{balancer}")
    elif role == "decode" and (slots := job.worker_config.eplb_num_slots):
        settings = {"num_slots": slots, "layer_updates_per_iter": 1}
        draft.put(f"{path}.config.{balancer}", settings, "worker_config.eplb_num_slots")


def _load(job: TrtllmJob, draft: Draft) -> None:
    benchmark = job.benchmark
    if benchmark.use_nv_sa_benchmark:
        draft.put("load.endpoint", "chat", "benchmark.use_nv_sa_benchmark")
        _length(job, draft, "input")
        _length(job, draft, "output")
    else:
        key = f"{'environment' if job.environment.dataset_file else 'benchmark'}.dataset_file"
        if not draft.written(key):
            raise _refusal(draft, key, "name a dataset, or set use_nv_sa_benchmark: true")
        draft.put("load.client", "trtllm", "benchmark.use_nv_sa_benchmark")
        draft.put("load.dataset", _file(draft, key), key)
        _runtime(job, draft, "load.runtime")
        draft.notes.append("The dataset gives the lengths, so input_length and the like don't.")
    draft.put("load.stream", benchmark.streaming, "benchmark.streaming")
    draft.put("load.concurrency_per", "decode", "benchmark.concurrency_list")
    draft.put("load.rounds", benchmark.multi_round, "benchmark.multi_round")
    draft.put("load.request_timeout_s", _TIME_LIMIT_S)
    if benchmark.mode == "gen_only":  # a warm-up would use up the wait for a full batch
        draft.put("load.warmup", 0, "benchmark.mode")


def _length(job: TrtllmJob, draft: Draft, side: str) -> None:
    name = f"{side}_length"
    section = "sequence" if getattr(job.sequence, name, None) else "benchmark"
    longest = getattr(getattr(job, section), name)
    if longest is None:
        raise _refusal(draft, f"benchmark.{name}", "use_nv_sa_benchmark needs this key")
    shortest = max(1, math.ceil(Decimal(str(job.benchmark.benchmark_ratio)) * longest))
    length = longest if shortest == longest else {"min": shortest, "max": longest}
    draft.put(f"load.{side}_tokens", length, f"{section}.{name}")


def _profiling(job: TrtllmJob, draft: Draft) -> None:
    profiling = job.profiling
    if profiling.nsys_on:
        ranges = {"prefill": profiling.ctx_profile_range, "decode": profiling.gen_profile_range}
        ranges = {role: ranges[role] for role in draft.table["server"]["roles"]}
        draft.put("observe.profilers", [{"kind": "nsys", "ranges": ranges}], "profiling.nsys_on")


def _accuracy(job: TrtllmJob, draft: Draft) -> None:
    accuracy = job.accuracy
    if not accuracy.enable_accuracy_test:
        return
    draft.put("accuracy.tasks", accuracy.tasks, "accuracy.tasks")
    draft.put("accuracy.model", accuracy.model, "accuracy.model")
    if accuracy.model_args_extra:
        draft.put("accuracy.model_args", accuracy.model_args_extra, "accuracy.model_args_extra")
    if _LM_EVAL_PINS.is_file():
        draft.put(
            "accuracy.runtime", {"kind": "venv", "requirements": str(absolute(_LM_EVAL_PINS))}
        )
    else:
        draft.notes.append("lm_eval must be on PATH, unless you set accuracy.runtime.")


def _label(job: TrtllmJob, draft: Draft) -> str:
    """Names the variant after the layout: `ctx1_gen4_tep8_batch32_eplb0_mtp0`."""
    gen, roles = job.worker_config.gen, draft.table["server"]["roles"]
    speculation = gen.speculative_config
    parts = {
        "ctx": roles["prefill"]["replicas"] if "prefill" in roles else 0,
        "gen": job.hardware.num_gen_servers,
        "dep" if gen.enable_attention_dp else "tep": gen.tensor_parallel_size,
        "batch": gen.max_batch_size,
        "eplb": job.worker_config.eplb_num_slots or _slots(gen.moe_config.get("load_balancer")),
        "mtp": speculation.get("num_nextn_predict_layers", speculation.get("max_draft_len", 0)),
    }
    return "_".join(f"{name}{value}" for name, value in parts.items() if value is not None)


def _slots(balancer: Any) -> Any:
    if isinstance(balancer, str):
        with suppress(UsageError):  # planning refuses a file that can't be read
            return read_table(absolute(balancer)).get("num_slots", 0)
        return None
    return balancer.get("num_slots", 0) if isinstance(balancer, dict) else 0
