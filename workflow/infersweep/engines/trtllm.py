"""TensorRT-LLM: one `trtllm-serve`, or prefill and decode workers behind its own router."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags, plain_name
from infersweep.config.server import PARALLEL_SIZES, SIZES, Server
from infersweep.engines import checks, trtllm_router
from infersweep.engines.flags import api_key, as_yaml
from infersweep.engines.hub_models import hub_models
from infersweep.engines.layout import NO_TELEMETRY, Layout, peer_env
from infersweep.errors import Cause, MeasurementError, SettingError
from infersweep.launch.causes import OUT_OF_GPU_MEMORY, KnownError
from infersweep.launch.deployment import Deployment, Engine, LaunchContext, Needs
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.metric_names import Gauge, MetricNames
from infersweep.launch.placement import Pool, Worker, place, pools_of
from infersweep.launch.process import Process
from infersweep.launch.weights import HubModel
from infersweep.schedulers import SCHEDULERS

_DIALECT = Dialect(takes_token_ids=True, takes_min_tokens=True)
_OLD_CONFIG_FLAG = "extra_llm_api_options"  # `true` in `args` picks it in place of --config
_NO_CONTEXT = {"TRTLLM_DISAGG_BENCHMARK_GEN_ONLY": "1"}
_MANAGED = {
    "host": "remove it",
    "port": "use `server.port`",
    "config": "put that file's settings under `config`",
    **{f"{size[0]}p_size": f"use `{size}`" for size in PARALLEL_SIZES},
    **{f"{size}_size": f"use `{size}`" for size in PARALLEL_SIZES},
}
_METRIC_NAMES = MetricNames(
    "trtllm_",
    gauges={
        "queue_length": Gauge("trtllm_num_requests_waiting"),
        "running": Gauge("trtllm_num_requests_running"),
        "kv_cache_use": Gauge("trtllm_kv_cache_utilization", "share"),
    },
    counters={
        "prompt_tokens": "trtllm_prompt_tokens_total",
        "output_tokens": "trtllm_generation_tokens_total",
        "prefix_cache_queries": "trtllm_prompt_tokens_total",
        "prefix_cache_hits": "trtllm_prompt_cached_tokens_total",
        "draft_tokens": "trtllm_spec_decode_num_draft_tokens_total",
        "accepted_tokens": "trtllm_spec_decode_num_accepted_tokens_total",
        "kv_transfers": "trtllm_kv_transfer_success_total",
    },
    stages={
        "queue": "trtllm_request_queue_time_seconds",
        "prefill": "trtllm_request_prefill_time_seconds",
        "decode": "trtllm_request_decode_time_seconds",
        "ttft": "trtllm_time_to_first_token_seconds",
        "e2e": "trtllm_e2e_request_latency_seconds",
    },
)
_KNOWN_ERRORS = (
    KnownError(
        Cause.MEMORY,
        rf"failed due to insufficient GPU memory|{OUT_OF_GPU_MEMORY}",
        "Raise `tensor_parallel`, or lower `kv_cache_config.free_gpu_memory_fraction`, "
        "`max_batch_size` or `max_num_tokens` in `config`",
    ),
    KnownError(
        Cause.CONTEXT_TOO_LONG,
        r"should not exceed max_(num_tokens|seq_len)|exceeds maximum input length",
        "Shorten `load.input_tokens`, or raise `max_seq_len` and `max_num_tokens` in `config`",
    ),
    KnownError(
        Cause.UNKNOWN_FLAG,
        r"LLM got invalid argument|Extra inputs are not permitted",
        "Remove or correct that key in `config`; this release of TensorRT-LLM lacks it",
    ),
    KnownError(
        Cause.PARALLEL_SIZE,
        r"(must|should) be divisible by .*\btp_size\b|must equal to moe_tp_size",
        "Set `tensor_parallel` to a size that divides it, or use `pipeline_parallel`",
    ),
)


class Trtllm(Engine):
    keys = frozenset({*SIZES, "config", "roles", "router", "mode", "numa_bind"})
    managed_flags = _MANAGED
    known_errors = _KNOWN_ERRORS
    program = "trtllm-serve"
    package = "tensorrt_llm"
    metric_names = _METRIC_NAMES
    counts_transfers_as_cached = True  # up to 1.2, and in any release without a prefill worker
    router_reads_config = True
    counts_iterations = True

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        checks.require_model(server)
        _check_roles(server)
        _check_passed_through(server)
        trtllm_router.check(server)
        checks.refuse_unserved_model(settings, [_model(server)])
        checks.refuse_uneven_spans(_pools(server), settings.cluster.gpus_per_node)
        if server.mode == "gen_only":
            _check_full_batch(settings)

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return place(_pools(server), cluster.gpus_per_node).needs

    def launch_key(self, settings: PointSettings) -> object:
        """A `gen_only` worker is told the concurrency at its start, and waits for it only once."""
        return settings.load.identity() if settings.server.mode == "gen_only" else None

    def hub_models(self, server: Server) -> list[HubModel]:
        return hub_models(server)

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server, pools = settings.server, _pools(settings.server)
        layout, shared = Layout(settings, where, pools), trtllm_router.shared_config(server)
        files = {_config_file(where, pool.role): as_yaml(_config(pool) | shared) for pool in pools}
        processes = [_worker(settings, where, layout, worker) for worker in layout.workers]
        if layout.routed:
            files[_config_file(where, "router")] = as_yaml(trtllm_router.config(layout) | shared)
            processes.append(_router(settings, where, layout))
        files[where.folder / "placement.yaml"] = as_yaml(_placement(layout))
        endpoint = Endpoint(layout.url, _model(server), _DIALECT, api_key(settings.load))
        deployment = layout.deployment(endpoint, processes, layout.health_probes(), files)
        return replace(deployment, answers_lone_request=server.mode != "gen_only")


def _model(server: Server) -> str:
    assert server.model
    return server.model.source


def _pools(server: Server) -> list[Pool]:
    idle = "prefill" if server.mode == "gen_only_no_context" else None
    return [pool for pool in pools_of(server) if pool.role != idle]


def _check_roles(server: Server) -> None:
    if not server.roles:
        if server.mode != "e2e":
            raise SettingError("server.mode", f"{server.mode} needs `server.roles`")
        if server.replicas > 1:
            raise SettingError(
                "server.replicas",
                "TensorRT-LLM's router serves only prefill and decode workers; use `server.roles`",
            )
    elif server.mode != "gen_only_no_context" and not (
        server.roles.prefill and server.roles.prefill.replicas
    ):
        raise SettingError(
            "server.roles.prefill",
            f"{server.mode} needs a prefill worker; `mode: gen_only_no_context` runs without",
        )


def _check_passed_through(server: Server) -> None:
    for key, workers in checks.written_workers(server):
        checks.refuse_secrets(workers.config, f"{key}.config")
        for size in PARALLEL_SIZES:
            if f"{size}_size" in workers.config:
                raise SettingError(
                    f"{key}.config.{size}_size", f"GPUs are placed by `{size}`; set that instead"
                )
        for name, value in workers.args.items():
            if _is_old_config_flag(name) and value is not True:
                raise SettingError(
                    f"{key}.args.{name}",
                    "put that file's settings under `config`; `true` here passes them by this flag",
                )


def _check_full_batch(settings: PointSettings) -> None:
    """Refuses a load that would leave a decode worker waiting for ever, or not at all."""
    load, why = settings.load, "gen_only generates nothing until every stream has sent a request"
    assert settings.server.roles
    if not load.concurrency:
        raise SettingError("load.concurrency", f"{why}, so it needs a concurrency")
    if load.concurrency < settings.server.roles.decode.replicas:
        raise SettingError("load.concurrency", "gen_only needs a stream for each decode worker")
    if load.request_count and load.request_count < load.concurrency:
        raise SettingError("load.requests", f"{why}; send at least {load.concurrency}")
    once = "a gen_only worker waits for a full batch only once, which must be the measured one"
    if load.warmup.count(load.concurrency):
        raise SettingError("load.warmup", f"{once}; set this to 0")
    if load.prefix_cache == "warm":
        raise SettingError("load.prefix_cache", f"{once}; remove this")


def _is_old_config_flag(name: str) -> bool:
    return plain_name(name) == plain_name(_OLD_CONFIG_FLAG)


def _config_file(where: LaunchContext, role: str) -> Path:
    return where.folder / f"{role}.yaml"


def _config(pool: Pool) -> dict[str, Any]:
    config = dict(pool.settings.config)
    for size in PARALLEL_SIZES:
        # Older releases refuse context_parallel_size, so a size of 1 goes unsaid.
        if (value := getattr(pool.settings, size)) > 1 or size == "tensor_parallel":
            config[f"{size}_size"] = value
    if pool.role != "server":  # without one, a worker starts and then refuses every request
        config.setdefault("cache_transceiver_config", {"backend": "DEFAULT"})
    return config


def _runs_in_steps(settings: PointSettings, where: LaunchContext) -> bool:
    return (
        SCHEDULERS[where.allocation.scheduler].runs_steps
        and settings.server.runtime.kind != "docker"
    )


def _worker(
    settings: PointSettings, where: LaunchContext, layout: Layout, worker: Worker
) -> Process:
    """A worker in a Slurm step is one MPI rank per GPU. Elsewhere it spawns ranks, on one node."""
    as_ranks = _runs_in_steps(settings, where)
    if len(worker.slots) > 1 and not as_ranks:
        raise MeasurementError(
            "allocation",
            f"{worker.name} spans {len(worker.slots)} nodes, which TensorRT-LLM does only as MPI "
            "ranks; use the slurm profile, with another runtime than docker",
        )
    given = worker.settings.args
    args = {name: value for name, value in given.items() if not _is_old_config_flag(name)}
    argv = [
        *(["trtllm-llmapi-launch"] if as_ranks else []),
        *(["numactl", "-m", "0,1"] if settings.server.numa_bind else []),
        *("trtllm-serve", _model(settings.server)),
        *("--host", layout.host(worker), "--port", str(worker.ports[0])),
        "--config" if args == given else f"--{_OLD_CONFIG_FLAG}",
        str(_config_file(where, worker.role)),
        *as_flags(args),
    ]
    env: dict[str, str | None] = {"UCX_TLS": None, **NO_TELEMETRY}
    if len({layout.nodes[slot.node].interface for slot in worker.slots}) == 1:
        env |= peer_env(layout.nodes[worker.node])
    env |= _mode_env(settings, worker.role)
    has_metrics = worker.settings.config.get("return_perf_metrics")
    metrics_url = layout.url_of(worker) + trtllm_router.METRICS_PATH if has_metrics else None
    process = layout.worker_process(worker, argv, env)
    profile_env = _profile_env(settings, worker.role)
    process = replace(process, env={**process.env, **profile_env}, metrics_url=metrics_url)
    return replace(process, slots=worker.slots, task_per_gpu=True) if as_ranks else process


def _profile_env(settings: PointSettings, role: str) -> dict[str, str]:
    """A worker starts and stops nsys itself, at the iterations that these variables name."""
    for profiler in settings.observe.profilers:
        if span := profiler.ranges.get(role):
            return {
                "TLLM_PROFILE_START_STOP": span,
                "TLLM_PROFILE_RECORD_GC": "1",
                "TLLM_NVTX_DEBUG": "1",
            }
    return {}


def _mode_env(settings: PointSettings, role: str) -> dict[str, str]:
    server = settings.server
    if server.mode == "gen_only_no_context":
        return _NO_CONTEXT
    # A prefill worker that is given these may never release its KV blocks.
    if server.mode == "gen_only" and role == "decode":
        assert server.roles and settings.load.concurrency
        streams_each = settings.load.concurrency // server.roles.decode.replicas
        return {
            "TRTLLM_DISABLE_KV_CACHE_TRANSFER_OVERLAP": "1",
            "TLLM_BENCHMARK_REQ_QUEUES_SIZE": str(streams_each),
        }
    return {}


def _router(settings: PointSettings, where: LaunchContext, layout: Layout) -> Process:
    """Importing TensorRT-LLM starts MPI, so in a step the router is a rank too."""
    env = NO_TELEMETRY | _mode_env(settings, "router")
    process = trtllm_router.process(settings, layout, _config_file(where, "router"), env)
    return replace(process, task_per_gpu=_runs_in_steps(settings, where))


def _placement(layout: Layout) -> dict[str, Any]:
    return {
        worker.name: {
            "port": worker.ports[0],
            "gpus": {layout.nodes[slot.node].name: list(slot.gpus or ()) for slot in worker.slots},
        }
        for worker in layout.workers
    }
