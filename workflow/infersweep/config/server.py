"""`server`: what is measured."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from infersweep.config.base import (
    Affects,
    Count,
    CountOrZero,
    CpuSet,
    NonNegative,
    Port,
    Positive,
    Settings,
    identity_of,
    setting,
)
from infersweep.config.passthrough import (
    Args,
    Command,
    Config,
    Env,
    args_identity,
    command_identity,
)
from infersweep.config.paths import Location
from infersweep.config.runtime import HOST, Runtime

EngineName = Literal[
    "sim", "vllm", "sglang", "trtllm", "dynamo", "llamacpp", "transformers", "command", "external"
]
PARALLEL_SIZES = ("tensor_parallel", "pipeline_parallel", "context_parallel")
SIZES = ("replicas", *PARALLEL_SIZES)  # their product is a number of GPUs


MOST_PROCESSES, MOST_GPUS = 4096, 65_536  # more is a slip, which planning would choke on
_Size = Annotated[Count, Field(le=MOST_PROCESSES)]


def _api_path(path: str) -> str:
    if re.search(r"[\s?#]|://", path):
        raise ValueError("expected a path such as /v1beta/openai; a query belongs in `server.url`")
    if path.rstrip("/").endswith("/completions"):
        raise ValueError("end it before /chat/completions; `load.endpoint` picks the API")
    return f"/{path.strip('/')}".rstrip("/")


class Program(Settings):
    """What is passed through to a process."""

    args: Args = setting({}, "Flags for the program.", affects=Affects.WORK | Affects.LAUNCH)
    env: Env = setting(
        {}, "Environment variables; `null` removes an inherited one.", affects=Affects.LAUNCH
    )
    cpus: CpuSet | None = setting(
        None, "The CPUs to pin it to, such as `0-7,16`.", affects=Affects.LAUNCH
    )

    def identity(self) -> Any:
        parts = super().identity()
        if "args" in parts:
            parts["args"] = args_identity(self.args)
        return parts


class Workers(Program):
    """Replicas of one model server."""

    replicas: Annotated[CountOrZero, Field(le=MOST_PROCESSES)] = setting(
        1, "How many workers to start."
    )
    tensor_parallel: _Size = setting(1, "Tensor parallel size of each.")
    pipeline_parallel: _Size = setting(1, "Pipeline parallel size of each.")
    context_parallel: _Size = setting(1, "Context parallel size of each.")
    config: Config = setting({}, "Written out as the engine's YAML file.")

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if (gpus := self.replicas * self.gpus_each) > MOST_GPUS:
            raise ValueError(f"these sizes make {gpus:,} GPUs, and the limit is {MOST_GPUS:,}")
        return self

    @property
    def gpus_each(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel * self.context_parallel


class Roles(Settings):
    """Prefill and decode on separate workers. Each inherits `args`, `env` and `config`."""

    prefill: Workers | None = setting(None, "The workers that read prompts.")
    decode: Workers = setting(Workers(), "The workers that generate.")


class Router(Program):
    """What is passed through to the router or frontend."""

    config: Config = setting({}, "`trtllm`: more keys for the router's YAML file.")


class Server(Workers):
    engine: EngineName = setting(..., "The engine to start.")
    model: Location | None = setting(None, "A hub name or a path. It counts in the id as written.")
    runtime: Runtime = setting(HOST, "Where the engine runs.")
    build: str | None = setting(None, "Free text; change it after rebuilding an engine in place.")
    port: Port | None = setting(None, "The port to serve on; by default a free one.", in_id=False)
    ready_timeout_s: Positive = setting(1800, "How long start-up may take.", in_id=False)
    restart: Literal["repeat", "point"] = setting("repeat", "Start afresh for each of these.")
    roles: Roles | None = setting(None, "Separate prefill and decode workers.")
    router: Router = setting(Router(), "The router or frontend before several workers.")
    url: str | None = setting(None, "`external`: the address of the running server.")
    api_path: Annotated[str, AfterValidator(_api_path)] = setting(
        "/v1", "`external` and `command`: what stands before `/chat/completions`."
    )
    command: Command = setting(
        (), "`command`: arguments; `{host}`, `{port}`, `{model}` are filled."
    )
    detaches: bool = setting(False, "`command`: it may exit once the server is up.", in_id=False)
    fresh_compile_cache: bool = setting(False, "`vllm`: start with an empty compile cache.")
    mode: Literal["e2e", "gen_only", "gen_only_no_context"] = setting(
        "e2e", "`trtllm`: the benchmark mode."
    )
    numa_bind: bool = setting(False, "`trtllm`: bind memory to NUMA nodes 0 and 1.")
    worker: Literal["mock", "vllm"] = setting("vllm", "`dynamo`: the kind of worker.")
    speedup: NonNegative = setting(1, "`dynamo`: the mock workers' speed-up; 0 is unlimited.")
    models: _Size = setting(1, "`dynamo`: serve this many models, as `model-1`, `model-2`, ...")
    tokenizer_backend: Literal["hf", "fastokens"] = setting("hf", "`dynamo`: the tokenizer.")

    def identity(self) -> Any:
        parts = super().identity()
        if "command" in parts:
            parts["command"] = command_identity(self.command)
        if "url" in parts:
            parts |= identity_of({"url": parts["url"].rstrip("/").removesuffix("/v1")})
        return parts
