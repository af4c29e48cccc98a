"""SGLang: one server, which may span nodes, or several behind its router."""

from pathlib import Path

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags
from infersweep.config.server import Server, Workers
from infersweep.launch.deployment import Deployment, Engine, Needs, Setting
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.engines import checks, router
from infersweep.launch.engines.flags import (
    abbreviations,
    api_key,
    flag_count,
    flag_texts,
    flag_value,
    hides_gpus,
    unless_given,
    variable,
)
from infersweep.launch.engines.layout import LOOPBACK, NO_TELEMETRY, Layout, config_files, peer_env
from infersweep.launch.placement import Pool, Worker, place, pools_of
from infersweep.launch.process import Process

_PORTS_EACH = 3  # HTTP, the ranks' rendezvous, a prefill worker's bootstrap server
_DATA_PARALLEL = (*abbreviations("dp-size", "dp"), *abbreviations("data-parallel-size", "data-p"))
_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
_MANAGED = {
    **checks.LISTENING_FLAGS,
    **dict.fromkeys(("model", "model-path"), "use `server.model`"),
    "config": "put the file's keys in `server.config`",
    **dict.fromkeys(
        (*abbreviations("tp-size", "tp"), *abbreviations("tensor-parallel-size", "tensor")),
        "use `server.tensor_parallel`",
    ),
    **dict.fromkeys(
        (*abbreviations("pp-size", "pp"), *abbreviations("pipeline-parallel-size", "pipe")),
        "use `server.pipeline_parallel`",
    ),
    **dict.fromkeys(
        ("nnodes", "node-rank", "dist-init-addr", "nccl-init-addr"),
        "nodes follow from the parallel sizes and `cluster.gpus_per_node`",
    ),
    **dict.fromkeys(("disaggregation-mode", "disaggregation-bootstrap-port"), "use `server.roles`"),
}


class Sglang(Engine):
    # No `context_parallel`: SGLang's splits the tensor-parallel GPUs, so it belongs in `args`.
    keys = frozenset(
        {"replicas", "tensor_parallel", "pipeline_parallel", "config", "roles", "router"}
    )
    managed_flags = _MANAGED
    program = "python3"
    package = "sglang"

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        checks.require_model(server)
        checks.check_config(server, _MANAGED)
        checks.refuse_uneven_spans(_pools(server), settings.cluster.gpus_per_node)
        router.check(server)
        workers = _pools(server)[0].settings
        name = _name(server, workers)
        adapters = [path.partition("=")[0] for path in flag_texts(workers, "lora-paths")]
        checks.refuse_unserved_model(settings, [name, *(f"{name}:{each}" for each in adapters)])

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return place(_pools(server), cluster.gpus_per_node).needs

    def describe(self, settings: PointSettings, where: Setting) -> Deployment:
        server = settings.server
        layout = Layout(
            settings, where, _pools(server), ports_each=_PORTS_EACH, router_ports=router.PORTS
        )
        processes = [
            _worker(layout, worker, rank, where.folder)
            for worker in layout.workers
            for rank in range(len(worker.slots))
        ]
        if layout.routed:
            processes.append(_router(layout))
        first = layout.workers[0].settings
        key = api_key(settings.load, *flag_texts(first, "api-key"))
        dialect = Dialect(
            takes_token_ids=not layout.routed,  # its router answers 422 to them
            takes_min_tokens=True,
            reset_cache_path="/flush_cache",
        )
        endpoint = Endpoint(layout.url, _name(server, first), dialect, key)
        files = config_files(layout, where.folder)
        return layout.deployment(endpoint, processes, router.probes(layout), files)

    def default_tokenizer(self, server: Server) -> str | None:
        return next(iter(flag_texts(server, "tokenizer-path")), super().default_tokenizer(server))


def _name(server: Server, workers: Workers) -> str:
    return next(iter(flag_texts(workers, "served-model-name")), str(server.model))


def _pools(server: Server) -> list[Pool]:
    def gpus_each(workers: Workers) -> int:
        if hides_gpus(server, workers) or flag_texts(workers, "device") == ["cpu"]:
            return 0
        if flag_value(workers, "enable-dp-attention"):  # which splits the same GPUs
            return workers.gpus_each
        return workers.gpus_each * flag_count(workers, *_DATA_PARALLEL)

    return pools_of(server, gpus_each)


def _worker(layout: Layout, worker: Worker, rank: int, folder: Path) -> Process:
    model, own, node = layout.server.model, worker.settings, layout.node_of(worker, rank)
    assert model
    ours: dict[str, object] = {
        "model-path": model.source,
        "host": node.address if layout.routed else layout.host(worker),
        "port": worker.ports[0],
        "tp-size": own.tensor_parallel,
    }
    if own.pipeline_parallel > 1:
        ours["pp-size"] = own.pipeline_parallel
    if len(worker.slots) > 1:
        rendezvous = f"{layout.node_of(worker).address}:{worker.ports[1]}"
        ours |= {"nnodes": len(worker.slots), "node-rank": rank, "dist-init-addr": rendezvous}
    if layout.disaggregated:
        ours["disaggregation-mode"] = worker.role
    if worker.role == "prefill":
        ours["disaggregation-bootstrap-port"] = worker.ports[2]
    if own.config:
        ours["config"] = str(folder / f"{worker.role}.yaml")
    defaults: dict[str, object] = {"enable-metrics": True, "enable-cache-report": True}
    if model.source != model:
        defaults["served-model-name"] = model
    if layout.disaggregated:
        defaults["disaggregation-transfer-backend"] = "nixl"
    # SGLang has no --no-NAME for these, so `false` just takes our default away.
    given = {k: v for k, v in own.args.items() if v is not False or k not in defaults}
    flags = as_flags(ours | unless_given(own, defaults) | given)
    env = {**NO_TELEMETRY, "SGLANG_HOST_IP": node.address, **peer_env(node)}
    env |= _proxy_exemption(layout, own)
    return layout.worker_process(
        worker, ["python3", "-m", "sglang.launch_server", *flags], env, rank
    )


def _proxy_exemption(layout: Layout, workers: Workers) -> dict[str, str]:
    """A worker calls itself to warm up, and its peers, with a library that honours proxies."""
    proxies = (variable(workers, name) for name in _PROXY_VARIABLES)
    exempt = variable(workers, "no_proxy") or variable(workers, "NO_PROXY")
    if not any(proxies) or exempt == "*":
        return {}
    hosts = dict.fromkeys([exempt, LOOPBACK, *(node.address for node in layout.nodes)])
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, hosts)))


def _router(layout: Layout) -> Process:
    prefill = ["--pd-disaggregation"]
    for worker in layout.placement.with_role("prefill"):
        prefill += ["--prefill", layout.url_of(worker), str(worker.ports[2])]
    return router.process(layout, ["python3", "-m", "sglang_router.launch_router"], prefill)
