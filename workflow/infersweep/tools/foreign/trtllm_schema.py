"""The YAML file of TensorRT-LLM's Slurm benchmark (examples/disaggregated/slurm/benchmark)."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from infersweep.config.base import Count, CountOrZero, Positive, Settings, Share


def _words(value: Any) -> Any:
    if isinstance(value, list):
        return value
    return [word for word in re.split(r"[\s,]+", str(value)) if word]


def _shell_words(value: Any) -> Any:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("a quotation mark is not closed") from None


def _pairs(words: list[str]) -> dict[str, str]:
    pairs = {}
    for number, word in enumerate(words, 1):
        name, equals, value = word.strip().partition("=")
        if not name or not equals:  # the entry is not shown, since it may be a secret
            raise ValueError(f"entry {number} is not NAME=VALUE")
        pairs[name] = value
    return pairs


def _variables(value: Any) -> Any:
    return _pairs(_shell_words(value)) if isinstance(value, str) else value


def _model_args(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = _pairs([part for part in value.split(",") if part.strip()])
    return {name: _typed(text) for name, text in pairs.items()}


def _typed(text: str) -> Any:
    """As lm-eval reads such a list: `false` is a switch, and `512` a number."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    return None if text == "None" else text


Variables = Annotated[dict[str, str], BeforeValidator(_variables)]


class _Section(Settings):
    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item not in (None, "")}


class SlurmSection(_Section):
    partition: str | None = None
    account: str | None = None
    job_time: str | None = None
    job_name: str | None = None
    script_file: str | None = None
    numa_bind: bool = False
    set_segment: bool = True
    extra_args: Annotated[list[str], BeforeValidator(_shell_words)] = Field(default_factory=list)


class SequenceSection(_Section):
    input_length: Count | None = None
    output_length: Count | None = None


class BenchmarkSection(SequenceSection):
    mode: Literal["e2e", "gen_only", "gen_only_no_context"] = "e2e"
    use_nv_sa_benchmark: bool = False
    multi_round: Count
    benchmark_ratio: Share = 1
    streaming: bool = True
    concurrency_list: Annotated[list[Count], Field(min_length=1), BeforeValidator(_words)]
    dataset_file: str | None = None


class HardwareSection(_Section):
    gpus_per_node: Count
    num_ctx_servers: CountOrZero
    num_gen_servers: Count
    gpu_type: str | None = None
    compact_packing: bool = False


class EnvironmentSection(_Section):
    container_image: str
    container_mount: str = ""
    model_path: str
    work_dir: str | None = None
    log_dir: str | None = None
    dataset_file: str | None = None
    trtllm_repo: str | None = None
    build_wheel: bool = False
    cuda_architectures: str | None = None
    trtllm_wheel_path: str | None = None
    server_health_timeout: Positive | None = None
    worker_env_var: Variables = Field(default_factory=dict)
    ctx_worker_env_var: Variables = Field(default_factory=dict)
    gen_worker_env_var: Variables = Field(default_factory=dict)
    server_env_var: Variables = Field(default_factory=dict)


class ProfilingSection(_Section):
    nsys_on: bool = False
    ctx_profile_range: str = "10-30"
    gen_profile_range: str = "200-250"


class AccuracySection(_Section):
    enable_accuracy_test: bool = False
    model: str = "local-completions"
    tasks: Annotated[list[str], BeforeValidator(_words)] = Field(default_factory=lambda: ["gsm8k"])
    model_args_extra: Annotated[dict[str, Any], BeforeValidator(_model_args)] = Field(
        default_factory=dict
    )


class WorkerSection(_Section):
    """What is read of a worker's config. All the rest goes to the engine unread."""

    model_config = ConfigDict(extra="ignore")

    tensor_parallel_size: Count = 1
    pipeline_parallel_size: Count = 1
    context_parallel_size: Count = 1
    enable_attention_dp: bool = False
    max_batch_size: Count | None = None
    moe_config: dict[str, Any] = Field(default_factory=dict)
    speculative_config: dict[str, Any] = Field(default_factory=dict)


class WorkerConfigSection(_Section):
    gen: WorkerSection
    ctx: WorkerSection | None = None
    eplb_num_slots: CountOrZero = 0


class TrtllmJob(_Section):
    metadata: dict[str, Any] | None = None
    slurm: SlurmSection = SlurmSection()
    benchmark: BenchmarkSection
    hardware: HardwareSection
    sequence: SequenceSection | None = None  # older files have the lengths here
    environment: EnvironmentSection
    profiling: ProfilingSection = ProfilingSection()
    accuracy: AccuracySection = AccuracySection()
    worker_config: WorkerConfigSection
    router_config: dict[str, Any] = Field(default_factory=dict)  # the policy, for both roles
    server_config_extra: dict[str, Any] = Field(default_factory=dict)  # for the router's file
