"""The flags and variables of a vLLM engine, whether vLLM, Dynamo or a benchmark starts it."""

import json
from pathlib import Path
from typing import Any

from infersweep.config.passthrough import as_flags, plain_name
from infersweep.config.server import Server, Workers
from infersweep.engines import checks
from infersweep.engines.flags import (
    abbreviations,
    flag_count,
    flag_texts,
    flag_value,
    hides_gpus,
    start_up_limit,
    without_false,
)
from infersweep.engines.layout import NO_TELEMETRY, Layout, peer_env
from infersweep.errors import SettingError
from infersweep.launch.placement import Pool, Worker, pools_of

MANAGED = {
    "model": "use `server.model`",
    "config": "put the file's keys in `server.config`",
    **dict.fromkeys(
        ("tp", *abbreviations("tensor-parallel-size", "tensor")), "use `server.tensor_parallel`"
    ),
    **dict.fromkeys(
        ("pp", *abbreviations("pipeline-parallel-size", "pipe")), "use `server.pipeline_parallel`"
    ),
    **dict.fromkeys(
        ("pcp", *abbreviations("prefill-context-parallel-size", "prefill-context")),
        "use `server.context_parallel`",
    ),
    **dict.fromkeys(
        ("nnodes", "n", "node-rank", "r", "master-addr", "master-port", "headless"),
        "nodes follow from the parallel sizes and `cluster.gpus_per_node`",
    ),
}
PORTS_EACH = 3  # HTTP, the ranks' rendezvous, NIXL's side channel
_READY_TIMEOUT = "VLLM_ENGINE_READY_TIMEOUT_S"
# The switches that have no --no-NAME.
_ONE_SIDED = {
    *("disable-log-stats", "aggregate-engine-logging", "grpc"),
    "data-parallel-multi-port-external-lb",
}
_KV_TRANSFER = "kv-transfer-config"
_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}


def pools(server: Server) -> list[Pool]:
    def gpus_each(workers: Workers) -> int:
        on_cpu = workers.env.get("VLLM_TARGET_DEVICE") == "cpu" or hides_gpus(server, workers)
        if on_cpu or flag_texts(workers, "device") == ["cpu"]:
            return 0
        return workers.gpus_each * flag_count(workers, "data-parallel-size", "dp")

    return pools_of(server, gpus_each)


def uses_ray(workers: Workers) -> bool:
    backends = (("distributed-executor-backend",), ("data-parallel-backend", "dpb"))
    return any(flag_texts(workers, *names) == ["ray"] for names in backends)


def check(server: Server, gpus_per_node: int | None) -> None:
    checks.require_model(server)
    checks.check_config(server, MANAGED)
    for pool in pools(server):
        key = checks.key_of(pool)
        if server.fresh_compile_cache and pool.settings.env.get("VLLM_CACHE_ROOT"):
            raise SettingError(
                f"{key}.env.VLLM_CACHE_ROOT", "`fresh_compile_cache` sets this; keep one of the two"
            )
        if server.roles:
            _given_kv_transfer(pool.settings, key)
    if not any(uses_ray(pool.settings) for pool in pools(server)):
        checks.refuse_uneven_spans(pools(server), gpus_per_node)
    elif server.roles or server.replicas > 1 or server.engine != "vllm":
        raise SettingError(
            "server.args.distributed-executor-backend",
            "Ray picks its own GPUs, so it serves one vllm worker only; remove this flag, and "
            "infersweep spreads each worker over nodes itself",
        )


def given_flags(args: dict[str, Any]) -> list[str]:
    return as_flags(without_false(args, _ONE_SIDED.__contains__))


def base_env(server: Server) -> dict[str, str]:
    return {**NO_TELEMETRY, "VLLM_NO_USAGE_STATS": "1", **start_up_limit(server, _READY_TIMEOUT)}


def derived_ports(workers: Workers) -> dict[int, range]:
    """Each data-parallel rank adds its number to the port of NIXL's side channel."""
    return {2: range(1, flag_count(workers, "data-parallel-size", "dp"))}


def size_flags(workers: Workers) -> list[str]:
    """Sizes of 1 are left out where older releases lack the flag."""
    further = {
        "pipeline-parallel-size": workers.pipeline_parallel,
        "prefill-context-parallel-size": workers.context_parallel,
    }
    above_one = {flag: size for flag, size in further.items() if size > 1}
    return as_flags({"tensor-parallel-size": workers.tensor_parallel, **above_one})


def config_as_args(workers: Workers) -> Workers:
    """The keys of `config` become flags, for programs that read no YAML file."""
    given = set(map(plain_name, workers.args))
    kept = {
        name: value
        for name, value in workers.config.items()
        if plain_name(name) not in given and value is not None
    }
    return workers.model_copy(update={"args": kept | workers.args, "config": {}})


def worker_flags(layout: Layout, worker: Worker, rank: int, args: dict[str, Any]) -> list[str]:
    """The flags of the worker's process on the `rank`th of its nodes, ending with `args`."""
    flags = size_flags(worker.settings)
    if len(worker.slots) > 1:
        flags += ["--nnodes", str(len(worker.slots)), "--node-rank", str(rank)]
        flags += ["--master-addr", layout.node_of(worker).address]
        flags += ["--master-port", str(worker.ports[1]), *(["--headless"] if rank else [])]
    left_out = {"api-server-count", "asc"} if rank else set()  # refused beside --headless
    if layout.disaggregated:
        ours = {"kv_connector": "NixlConnector", "kv_role": _KV_ROLES[worker.role]}
        flags += as_flags({_KV_TRANSFER: ours | _given_kv_transfer(worker.settings, "server")})
        left_out.add(_KV_TRANSFER)
    return flags + given_flags({k: v for k, v in args.items() if plain_name(k) not in left_out})


def worker_env(layout: Layout, worker: Worker, rank: int) -> dict[str, str]:
    node = layout.node_of(worker, rank)
    env = {**base_env(layout.server), "VLLM_HOST_IP": node.address, **peer_env(node)}
    if layout.disaggregated:
        env["VLLM_NIXL_SIDE_CHANNEL_HOST"] = node.address
        env["VLLM_NIXL_SIDE_CHANNEL_PORT"] = str(worker.ports[2])
    return env


def cache_env(server: Server, scratch: Path, owner: str) -> dict[str, str]:
    """Points the compile caches at an empty folder, and leaves the user's own alone."""
    if not server.fresh_compile_cache:
        return {}
    root = scratch / "compile-cache" / owner
    return {
        "VLLM_CACHE_ROOT": str(root),
        "TORCHINDUCTOR_CACHE_DIR": str(root / "inductor"),
        "TRITON_CACHE_DIR": str(root / "triton"),
    }


def _given_kv_transfer(workers: Workers, key: str) -> dict[str, Any]:
    given = flag_value(workers, _KV_TRANSFER) or {}
    try:
        given = json.loads(given) if isinstance(given, str) else given
    except ValueError:
        given = None
    if not isinstance(given, dict):
        raise SettingError(
            f"{key}.args.{_KV_TRANSFER}", "expected a mapping, such as {kv_buffer_device: cpu}"
        )
    return given
