"""NVIDIA Dynamo: a frontend over mock or vLLM workers, with no etcd or NATS."""

import json
from dataclasses import replace
from urllib.parse import quote

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.config.server import PARALLEL_SIZES, SIZES, Server
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, Engine, FatalLine, Needs, Probe, Setting
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.engines import checks, vllm_flags
from infersweep.launch.engines.flags import api_key, unless_given
from infersweep.launch.engines.layout import LOOPBACK, NO_TELEMETRY, Layout
from infersweep.launch.placement import Pool, Worker, place, pools_of
from infersweep.launch.process import Node, Process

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


class Dynamo(Engine):
    keys = frozenset(
        {*SIZES, "config", "roles", "router", "fresh_compile_cache"}
        | {"worker", "speedup", "models", "tokenizer_backend"}
    )
    managed_flags = _MANAGED
    program = "python3"
    package = "ai-dynamo"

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

    def describe(self, settings: PointSettings, where: Setting) -> Deployment:
        server, names = settings.server, _names(settings.server)
        layout = Layout(
            settings, where, _pools(server), ports_each=vllm_flags.PORTS_EACH, routed=True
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


def _env(node: Node, where: Setting) -> dict[str, str]:
    hosts = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST")
    return {
        **NO_TELEMETRY,
        **dict.fromkeys(hosts, node.address),
        "DYN_FILE_KV": str(where.scratch / "discovery"),
        "DYN_SDK_DISABLE_ANSI_LOGGING": "1",
    }


def _frontend(layout: Layout, where: Setting) -> Process:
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


def _worker(layout: Layout, worker: Worker, rank: int, model: int, where: Setting) -> Process:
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
