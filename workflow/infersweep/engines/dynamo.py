"""NVIDIA Dynamo: a frontend over mock or vLLM workers, with no etcd or NATS."""

import json
from dataclasses import replace
from urllib.parse import quote

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.config.server import PARALLEL_SIZES, SIZES, Server
from infersweep.engines import checks, vllm_errors, vllm_flags
from infersweep.engines.flags import api_key, unless_given
from infersweep.engines.hub_models import hub_models
from infersweep.engines.layout import LOOPBACK, NO_TELEMETRY, Layout
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, Engine, FatalLine, LaunchContext, Needs, Probe
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.metric_names import Gauge, MetricNames
from infersweep.launch.placement import Pool, Worker, place, pools_of
from infersweep.launch.process import Node, Process
from infersweep.launch.weights import HubModel

_DIALECT = Dialect(takes_token_ids=True, takes_min_tokens=True)
_PLANES = {"discovery-backend": "file", "request-plane": "tcp", "event-plane": "zmq"}
_TOKENIZERS = {"hf": "default", "fastokens": "fastokens"}
_UNLIMITED = 1_000_000  # the mocker takes a speed-up of 0 for 1, whatever its help says
_MANAGED = {
    **vllm_flags.MANAGED,
    "model-path": "use `server.model`",
    **dict.fromkeys(
        ("model-name", "served-model-name", "endpoint", "namespace"), "use `server.models`"
    ),
    "num-workers": "use `server.replicas`",
    "speedup-ratio": "use `server.speedup`",
    **dict.fromkeys(
        ("disaggregation-mode", "is-prefill-worker", "is-decode-worker"), "use `server.roles`"
    ),
}
_FRONTEND_MANAGED = {
    **dict.fromkeys(("http-host", "namespace", "tls-cert-path", "tls-key-path"), "remove it"),
    "http-port": "use `server.port`",
    "tokenizer": "use `server.tokenizer_backend`",
    "tokenizer-fallback": "a point must not pass for a tokenizer that it didn't use",
}
_METRIC_NAMES = MetricNames(
    "dynamo_",
    gauges={
        "kv_cache_use": Gauge("dynamo_component_gpu_cache_usage_percent", "share"),
        "worker_in_flight": Gauge("dynamo_component_inflight_requests"),
        "frontend_queue": Gauge("dynamo_frontend_queued_requests"),
        "frontend_in_flight": Gauge("dynamo_frontend_inflight_requests"),
        "request_plane_in_flight": Gauge("dynamo_request_plane_inflight_requests"),
        "runtime_busy": Gauge("dynamo_tokio_worker_busy_ratio", "share", scale=0.001),
        "runtime_tasks": Gauge("dynamo_tokio_alive_tasks", "tasks"),
        "runtime_queue": Gauge("dynamo_tokio_global_queue_depth", "tasks"),
        "runtime_blocking_queue": Gauge("dynamo_tokio_blocking_queue_depth", "tasks"),
    },
    counters={
        "frontend_prompt_tokens": "dynamo_frontend_input_sequence_tokens_sum",
        "frontend_cached_tokens": "dynamo_frontend_cached_tokens_sum",
        "frontend_cache_reports": "dynamo_frontend_cached_tokens_count",
        "frontend_output_tokens": "dynamo_frontend_output_tokens_total",
        "event_loop_stalls": "dynamo_frontend_event_loop_stall_total",
        "transport_errors": "dynamo_transport_tcp_errors_total",
    },
    stages={
        "{stage}": "dynamo_frontend_stage_duration_seconds",
        "template": "dynamo_frontend_template_seconds",
        "tokenize": "dynamo_frontend_tokenize_seconds",
        "request_plane_queue": "dynamo_request_plane_queue_seconds",
        "request_plane_send": "dynamo_request_plane_send_seconds",
        "request_plane_first_reply": "dynamo_request_plane_roundtrip_ttft_seconds",
        "event_loop_delay": "dynamo_frontend_event_loop_delay_seconds",
        "worker_request": "dynamo_component_request_duration_seconds",
        "ttft": "dynamo_frontend_time_to_first_token_seconds",
        "itl": "dynamo_frontend_inter_token_latency_seconds",
        "e2e": "dynamo_frontend_request_duration_seconds",
    },
    relays=True,
)


class Dynamo(Engine):
    keys = frozenset(
        {*SIZES, "config", "roles", "router", "fresh_compile_cache"}
        | {"worker", "speedup", "models", "tokenizer_backend"}
    )
    managed_flags = _MANAGED
    caveats = vllm_errors.CAVEATS
    known_errors = vllm_errors.KNOWN_ERRORS
    program = "python3"
    package = "ai-dynamo"
    metric_names = _METRIC_NAMES
    router_policy = ("router-mode", "round-robin", "round-robin")
    always_has_router = True  # its frontend

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        checks.require_model(server)
        checks.check_config(server, _MANAGED)
        refuse_managed(server.router.args, _FRONTEND_MANAGED, "server.router.args")
        checks.refuse_unserved_model(settings, _names(server))
        if server.worker == "mock":
            _refuse_vllm_settings(server)
        elif server.speedup != 1:
            raise SettingError("server.speedup", "only mock workers have one; set `worker: mock`")
        else:
            vllm_flags.check(server, settings.cluster.gpus_per_node)
            _check_discovery(server, settings.cluster.gpus_per_node)

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return place(_pools(server), cluster.gpus_per_node).needs

    def hub_models(self, server: Server) -> list[HubModel]:
        return hub_models(server, with_weights=server.worker != "mock")

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server, names = settings.server, _names(settings.server)
        layout = Layout(
            settings,
            where,
            _pools(server),
            ports_each=vllm_flags.PORTS_EACH,
            routed=True,
            derived=vllm_flags.derived_ports,
        )
        processes = [_frontend(layout, where)]
        for role in dict.fromkeys(worker.role for worker in layout.workers):
            for index, worker in enumerate(layout.placement.with_role(role)):
                model = index * len(names) // len(layout.placement.with_role(role))
                ranks = range(len(worker.slots))
                processes += [_worker(layout, worker, rank, model, where) for rank in ranks]
        endpoint = Endpoint(layout.url, names[0], _DIALECT, api_key(settings.load))
        probes = [_all_workers_probe(layout, name) for name in names]
        refusal = FatalLine(
            "frontend",
            "fallback is disabled",
            f"{server.tokenizer_backend} can't load this model's tokenizer; use "
            "`tokenizer_backend: hf`, or another model",
        )
        return replace(layout.deployment(endpoint, processes, probes), fatal_lines=(refusal,))

    def worker_package(self, server: Server) -> str | None:
        return "vllm" if server.worker == "vllm" else None

    def is_simulated(self, server: Server) -> bool:
        return server.worker == "mock"


def _refuse_vllm_settings(server: Server) -> None:
    for key, workers in checks.written_workers(server):
        for name in PARALLEL_SIZES:
            if getattr(workers, name) > 1:
                raise SettingError(f"{key}.{name}", "mock workers use no GPU; remove this")
    if server.fresh_compile_cache:
        raise SettingError("server.fresh_compile_cache", "mock workers compile nothing")


def _check_discovery(server: Server, gpus_per_node: int | None) -> None:
    """Files are watched through inotify, which misses what another machine writes."""
    workers = place(_pools(server), gpus_per_node).workers
    programs = [server.router, *(worker.settings for worker in workers)]
    uses_files = any("discovery-backend" in unless_given(each, _PLANES) for each in programs)
    if uses_files and any(worker.node for worker in workers):
        raise SettingError(
            "server.args.discovery-backend",
            "the frontend can't find workers on other nodes through files; start etcd, set this to "
            "etcd in both `args` and `router.args`, and export ETCD_ENDPOINTS",
        )


def _names(server: Server) -> list[str]:
    if server.models == 1:
        # The frontend can't be asked whether a model is ready if its name begins as a path does.
        return [str(server.model).strip("./~") or "model"]
    return [f"model-{number}" for number in range(1, server.models + 1)]


def _pools(server: Server) -> list[Pool]:
    """Each model has workers of its own; the first model's come first."""
    pools = pools_of(server, lambda _: 0) if server.worker == "mock" else vllm_flags.pools(server)
    return [
        replace(
            pool,
            settings=vllm_flags.config_as_args(pool.settings).model_copy(
                update={"replicas": pool.settings.replicas * server.models}
            ),
        )
        for pool in pools
    ]


def _env(node: Node, where: LaunchContext) -> dict[str, str]:
    hosts = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST")
    return {
        **NO_TELEMETRY,
        **dict.fromkeys(hosts, node.address),
        "DYN_FILE_KV": str(where.scratch / "discovery"),
        "DYN_SDK_DISABLE_ANSI_LOGGING": "1",
    }


def _frontend(layout: Layout, where: LaunchContext) -> Process:
    own = layout.server.router
    ours = {
        "http-host": LOOPBACK,
        "http-port": layout.port,
        "tokenizer": _TOKENIZERS[layout.server.tokenizer_backend],
        "tokenizer-fallback": False,
    }
    flags = as_flags(ours | unless_given(own, _PLANES) | own.args)
    argv = ["python3", "-m", "dynamo.frontend", *flags]
    return layout.router_process(argv, _env(layout.nodes[0], where), name="frontend")


def _worker(layout: Layout, worker: Worker, rank: int, model: int, where: LaunchContext) -> Process:
    server, own, node = layout.server, worker.settings, layout.node_of(worker, rank)
    assert server.model
    # Models that shared a namespace would all be answered by the first one's workers.
    component = "prefill" if worker.role == "prefill" else "backend"
    args: dict[str, object] = {"endpoint": f"dyn://model{model + 1}.{component}.generate"}
    if layout.disaggregated:
        args["disaggregation-mode"] = worker.role
    args |= unless_given(own, _PLANES) | own.args
    env = _env(node, where)
    if not rank:
        env |= {"DYN_SYSTEM_HOST": node.address, "DYN_SYSTEM_PORT": str(worker.ports[0])}
    name = _names(server)[model]
    if server.worker == "mock":
        argv = ["dynamo.mocker", "--model-path", server.model.source, "--model-name", name]
        argv += as_flags({"speedup-ratio": server.speedup or _UNLIMITED, **args})
    else:
        argv = ["dynamo.vllm", "--model", server.model.source, "--served-model-name", name]
        argv += vllm_flags.worker_flags(layout, worker, rank, args)
        env |= vllm_flags.worker_env(layout, worker, rank)
        env |= vllm_flags.cache_env(server, where.scratch, f"{worker.name}-{rank}")
    return layout.worker_process(worker, ["python3", "-m", *argv], env, rank)


def _all_workers_probe(layout: Layout, name: str) -> Probe:
    """The frontend calls a model ready once it has one worker of each role."""
    expected = len(layout.workers) // layout.server.models

    def has_all(reply: str) -> bool:
        namespaces = json.loads(reply).get("namespaces", {}).values()
        kinds = [kind for each in namespaces for kind in each.get("worker_types", {}).values()]
        return bool(sum(kind.get("workers", 0) for kind in kinds) >= expected)

    return Probe("frontend", f"{layout.url}/v1/models/{quote(name, safe='')}/ready", has_all)
