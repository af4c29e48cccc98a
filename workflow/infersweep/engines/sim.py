"""The built-in simulated engine."""

import sys
from functools import cache

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.config.server import SIZES, Server
from infersweep.engines import checks
from infersweep.engines.flags import api_key, flag_texts
from infersweep.engines.layout import LOOPBACK, Layout
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, Engine, LaunchContext, Needs
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.metric_names import Gauge, MetricNames
from infersweep.launch.placement import Pool, Worker, place, pools_of
from infersweep.launch.process import Process

_SIMULATOR = (sys.executable, "-m", "infersweep.launch.simulator")
_DIALECT = Dialect(
    takes_token_ids=True, takes_min_tokens=True, reset_cache_path="/reset_prefix_cache"
)
_MANAGED = {
    "host": "remove it",
    "port": "use `server.port`",
    "model": "use `server.model`",
    **dict.fromkeys(("role", "prefill", "decode"), "use `server.roles`"),
}
_METRIC_NAMES = MetricNames(
    "sim:",
    gauges={
        "queue_length": Gauge("sim:num_requests_waiting"),
        "running": Gauge("sim:num_requests_running"),
        "kv_cache_use": Gauge("sim:kv_cache_usage_perc", "share"),
    },
    counters={
        "prefix_cache_queries": "sim:prefix_cache_queries_total",
        "prefix_cache_hits": "sim:prefix_cache_hits_total",
        "kv_transfers": "sim:kv_transfers_total",
    },
)


class Sim(Engine):
    keys = frozenset({*SIZES, "roles", "router"})
    managed_flags = _MANAGED
    package = "infersweep"
    metric_names = _METRIC_NAMES
    uses_this_machine = False

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        if server.runtime.kind != "host":
            raise SettingError(
                "server.runtime", "sim runs in infersweep's own environment; remove this"
            )
        checks.refuse_idle_router(server)
        checks.refuse_unserved_model(settings, [_model(server), *flag_texts(server, "adapters")])
        refuse_managed(server.router.args, _MANAGED, "server.router.args")
        for key, program in (*checks.written_workers(server), ("server.router", server.router)):
            _check_flags(f"{key}.args", tuple(as_flags(program.args)))

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return place(_pools(server, cluster), cluster.gpus_per_node).needs

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server = settings.server
        layout = Layout(settings, where, _pools(server, settings.cluster))
        processes = [_worker(layout, worker) for worker in layout.workers]
        if layout.routed:
            processes.append(_router(layout))
        endpoint = Endpoint(layout.url, _model(server), _DIALECT, api_key(settings.load))
        return layout.deployment(endpoint, processes, layout.health_probes())

    def is_simulated(self, server: Server) -> bool:
        return True

    def default_tokenizer(self, server: Server) -> str | None:
        return "words"


@cache  # a sweep's points share few servers
def _check_flags(key: str, flags: tuple[str, ...]) -> None:
    from infersweep.simulator.options import parse

    try:
        parse(flags)
    except ValueError as error:
        raise SettingError(key, str(error)) from None


def _model(server: Server) -> str:
    return str(server.model or "sim")


def _pools(server: Server, cluster: Cluster) -> list[Pool]:
    """On a cluster the simulator holds GPUs as a real engine would, and leaves them idle."""
    return pools_of(server, lambda workers: workers.gpus_each if cluster.gpus_per_node else 0)


def _command(server: Server, host: str, port: int) -> list[str]:
    return [*_SIMULATOR, "--host", host, "--port", str(port), "--model", _model(server)]


def _worker(layout: Layout, worker: Worker) -> Process:
    """One process, on the first of its nodes, stands for all of a worker's ranks."""
    argv = _command(layout.server, layout.host(worker), worker.ports[0])
    if layout.disaggregated:
        argv += ["--role", worker.role]
    return layout.worker_process(worker, [*argv, *as_flags(worker.settings.args)], {})


def _router(layout: Layout) -> Process:
    argv = [*_command(layout.server, LOOPBACK, layout.port), "--role", "router"]
    if layout.disaggregated:
        argv += ["--prefill", *layout.urls("prefill")]
    argv += ["--decode", *layout.urls("decode"), *layout.urls("server")]
    return layout.router_process([*argv, *as_flags(layout.server.router.args)], {})
