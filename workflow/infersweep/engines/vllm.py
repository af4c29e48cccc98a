"""vLLM: one server, which may span nodes, or several behind `vllm-router`."""

import json
from dataclasses import replace
from pathlib import Path

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.server import SIZES, Server, Workers
from infersweep.engines import checks, router, vllm_errors, vllm_flags, vllm_ray
from infersweep.engines.flags import api_key, flag_texts, unless_given, variable
from infersweep.engines.hub_models import hub_models
from infersweep.engines.layout import LOOPBACK, Layout, config_files, has_router
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, Engine, LaunchContext, Needs
from infersweep.launch.endpoint import Dialect, Endpoint, OfflineEngine
from infersweep.launch.metric_names import Gauge, MetricNames
from infersweep.launch.placement import Worker, place
from infersweep.launch.process import Process
from infersweep.launch.weights import HubModel

_DEV_MODE = "VLLM_SERVER_DEV_MODE"
_METRIC_NAMES = MetricNames(
    "vllm:",
    gauges={
        "queue_length": Gauge("vllm:num_requests_waiting"),
        "running": Gauge("vllm:num_requests_running"),
        "kv_cache_use": Gauge("vllm:kv_cache_usage_perc", "share"),
    },
    counters={
        "prompt_tokens": "vllm:prompt_tokens_total",
        "output_tokens": "vllm:generation_tokens_total",
        "prefix_cache_queries": "vllm:prefix_cache_queries_total",
        "prefix_cache_hits": "vllm:prefix_cache_hits_total",
        "drafts": "vllm:spec_decode_num_drafts_total",
        "draft_tokens": "vllm:spec_decode_num_draft_tokens_total",
        "accepted_tokens": "vllm:spec_decode_num_accepted_tokens_total",
        "preemptions": "vllm:num_preemptions_total",
        "kv_transfers": "vllm:nixl_xfer_time_seconds_count",
        "kv_transfer_bytes": "vllm:nixl_bytes_transferred_sum",
        "kv_transfers_failed": "vllm:nixl_num_failed_transfers_total",
    },
    stages={
        "queue": "vllm:request_queue_time_seconds",
        "prefill": "vllm:request_prefill_time_seconds",
        "decode": "vllm:request_decode_time_seconds",
        "ttft": "vllm:time_to_first_token_seconds",
        "e2e": "vllm:e2e_request_latency_seconds",
        "itl": "vllm:inter_token_latency_seconds",
        "kv_transfer": "vllm:nixl_xfer_time_seconds",
    },
)


class Vllm(Engine):
    keys = frozenset({*SIZES, "config", "roles", "router", "fresh_compile_cache"})
    stops_early_on = ("messages",)
    managed_flags = vllm_flags.MANAGED | checks.LISTENING_FLAGS
    caveats = vllm_errors.CAVEATS
    known_errors = vllm_errors.KNOWN_ERRORS
    program = "vllm"
    package = "vllm"
    metric_names = _METRIC_NAMES
    router_policy = router.POLICY
    runs_offline = True

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        vllm_flags.check(server, settings.cluster.gpus_per_node)
        checks.check_config(server, self.managed_flags)
        router.check(server)
        if settings.load.is_offline:
            self._check_offline(settings)
        else:
            workers = vllm_flags.pools(server)[0].settings
            checks.refuse_unserved_model(settings, [*_names(server, workers), *_adapters(workers)])

    def _check_offline(self, settings: PointSettings) -> None:
        server = settings.server
        if has_router(server) or server.port:
            key = "port" if server.port else "roles" if server.roles else "replicas"
            raise SettingError(f"server.{key}", "`offline` loads one engine and starts no server")
        needs = self.needs(server, settings.cluster)
        if needs.nodes > 1 and not vllm_flags.uses_ray(server):
            raise SettingError(
                "server.tensor_parallel",
                f"{needs.gpus} GPUs take {needs.nodes} nodes, which `offline` can span through Ray "
                "only; add `distributed-executor-backend: ray` to server.args",
            )

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        needs = place(vllm_flags.pools(server), cluster.gpus_per_node).needs
        return replace(needs, takes_gpus_from_ray=vllm_flags.uses_ray(server))

    def hub_models(self, server: Server) -> list[HubModel]:
        return hub_models(server)

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server, pools = settings.server, vllm_flags.pools(settings.server)
        if through_ray := vllm_flags.uses_ray(server):
            pools = [replace(pool, gpus_each=0) for pool in pools]  # Ray places the ranks
        layout = Layout(
            settings,
            where,
            pools,
            ports_each=vllm_flags.PORTS_EACH,
            router_ports=router.PORTS,
            derived=vllm_flags.derived_ports,
        )
        first = layout.workers[0].settings
        own_keys = (*flag_texts(first, "api-key"), variable(first, "VLLM_API_KEY"))
        # Dev mode opens the cache reset, but also remote calls that no API key guards.
        dev_mode = {} if layout.routed or any(own_keys) else {_DEV_MODE: "1"}
        files = config_files(layout, where.folder)
        processes = []
        for worker in layout.workers:
            for rank in range(len(worker.slots)):
                env = (
                    self._lone_env(settings, where)
                    if through_ray
                    else vllm_flags.worker_env(layout, worker, rank)
                    | vllm_flags.cache_env(server, where.scratch, f"{worker.name}-{rank}")
                )
                argv = _serve(layout, worker, rank, where.folder)
                processes.append(layout.worker_process(worker, argv, env | dev_mode, rank))
        can_reset = not layout.routed and processes[0].env.get(_DEV_MODE) == "1"
        if layout.routed:
            processes.append(_router(layout))
        dialect = Dialect(
            takes_token_ids=True,
            takes_min_tokens=True,
            reset_cache_path="/reset_prefix_cache" if can_reset else None,
        )
        key = api_key(settings.load, *own_keys)
        endpoint = Endpoint(layout.url, _names(server, first)[0], dialect, key)
        return layout.deployment(endpoint, processes, router.probes(layout), files)

    def describe_offline(self, settings: PointSettings, where: LaunchContext) -> OfflineEngine:
        server = settings.server
        assert server.model
        args = vllm_flags.config_as_args(server).args
        flags = (
            "--model",
            server.model.source,
            *vllm_flags.size_flags(server),
            *vllm_flags.given_flags(args),
        )
        env = {**self._lone_env(settings, where), **server.env}
        return OfflineEngine(flags, env, cpus=server.cpus)

    def _lone_env(self, settings: PointSettings, where: LaunchContext) -> dict[str, str]:
        """The environment of an engine that is one process to us, however many it starts."""
        server = settings.server
        env = vllm_flags.base_env(server) | vllm_flags.cache_env(server, where.scratch, "server")
        if not vllm_flags.uses_ray(server):
            return env | {"VLLM_HOST_IP": LOOPBACK, "GLOO_SOCKET_IFNAME": "lo"}
        env |= vllm_ray.driver_env(where.allocation, self.needs(server, settings.cluster))
        return env | vllm_ray.carried_to_ranks({**env, **server.env})

    def default_tokenizer(self, server: Server) -> str | None:
        return next(iter(flag_texts(server, "tokenizer")), super().default_tokenizer(server))


def _names(server: Server, workers: Workers) -> list[str]:
    return flag_texts(workers, "served-model-name") or [str(server.model)]


def _adapters(workers: Workers) -> list[str]:
    """LoRA adapters are served as models. Each is given as NAME=PATH or as JSON."""
    names = []
    for module in flag_texts(workers, "lora-modules"):
        try:
            names.append(str(json.loads(module)["name"]))
        except (ValueError, KeyError, TypeError):
            names.append(module.partition("=")[0])
    return names


def _serve(layout: Layout, worker: Worker, rank: int, folder: Path) -> list[str]:
    model, own = layout.server.model, worker.settings
    assert model
    argv = ["vllm", "serve", model.source]
    defaults: dict[str, object] = {"served-model-name": model}
    if not rank:
        argv += ["--host", layout.host(worker), "--port", str(worker.ports[0])]
        defaults["enable-prompt-tokens-details"] = True  # replies then count their cached tokens
    if own.config:
        argv += ["--config", str(folder / f"{worker.role}.yaml")]
    args = unless_given(own, defaults) | own.args
    return argv + vllm_flags.worker_flags(layout, worker, rank, args)


def _router(layout: Layout) -> Process:
    prefill = [part for url in layout.urls("prefill") for part in ("--prefill", url)]
    return router.process(layout, ["vllm-router"], ["--vllm-pd-disaggregation", *prefill])
