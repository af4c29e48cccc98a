"""SGLang: one server, which may span nodes, or several behind its router."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags
from infersweep.config.server import Server, Workers
from infersweep.engines import checks, router
from infersweep.engines.flags import (
    abbreviations,
    api_key,
    flag_count,
    flag_texts,
    flag_value,
    hides_gpus,
    start_up_limit,
    unless_given,
    variable,
    without_false,
)
from infersweep.engines.hub_models import hub_models
from infersweep.engines.layout import LOOPBACK, NO_TELEMETRY, Layout, config_files, peer_env
from infersweep.errors import Cause
from infersweep.launch.causes import OUT_OF_GPU_MEMORY, KnownError
from infersweep.launch.deployment import Deployment, Engine, LaunchContext, Needs
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.metric_names import Gauge, MetricNames
from infersweep.launch.placement import Pool, Worker, place, pools_of
from infersweep.launch.process import Process
from infersweep.launch.weights import HubModel

_PORTS_EACH = 3  # HTTP, the ranks' rendezvous, a prefill worker's bootstrap server
_DATA_PARALLEL = (*abbreviations("dp-size", "dp"), *abbreviations("data-parallel-size", "data-p"))
_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
# Of the switches in 0.5.23, only these have a --no-NAME.
_TWO_SIDED = {
    *("mm-enable-dp-encoder", "speculative-enable-w4a4-mxfp4-megamoe", "enable-tf32-matmul"),
    *("enable-decoder-swa-bounded-replay", "enable-fused-qk-norm-rope", "enable-dsa-fused-indexer"),
    *("ple-offload-embedding", "dllm-fdfo", "experts-shared-outer-loras", "lora-strict-loading"),
    *("dcp-replicate-q-proj", "enable-tp-lm-head-all-to-all"),
}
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
_METRIC_NAMES = MetricNames(
    "sglang:",
    gauges={
        # No `running`: it is renewed at a prefill, without that prefill's requests, and then only
        # every 40 steps, so it can read 0 throughout a load.
        "queue_length": Gauge("sglang:num_queue_reqs", summed_over="dp_rank"),
        "kv_cache_use": Gauge("sglang:token_usage", "share"),
        "batch_acceptance_rate": Gauge("sglang:spec_accept_rate", "share"),
    },
    counters={
        "prompt_tokens": "sglang:prompt_tokens_total",
        "output_tokens": "sglang:generation_tokens_total",
        "prefix_cache_queries": "sglang:prompt_tokens_total",
        "prefix_cache_hits": "sglang:cached_tokens_total",
        "preemptions": "sglang:num_retracted_requests_total",
        "kv_transfers": "sglang:kv_transfer_latency_ms_count",
        "kv_transfers_failed": "sglang:num_transfer_failed_reqs_total",
    },
    stages={
        "queue": "sglang:queue_time_seconds",
        "ttft": "sglang:time_to_first_token_seconds",
        "itl": "sglang:inter_token_latency_seconds",
        "e2e": "sglang:e2e_request_latency_seconds",
        "kv_transfer": "sglang:kv_transfer_latency_ms",
    },
    absent_until_raised=("prefix_cache_hits",),
)
_KNOWN_ERRORS = (
    KnownError(
        Cause.MEMORY,
        r"Not enough memory\. Please try to increase|leave no GPU memory for the KV cache",
        "Raise `mem-fraction-static` in `server.args`, or `server.tensor_parallel`",
    ),
    KnownError(
        Cause.MEMORY,
        OUT_OF_GPU_MEMORY,
        "Raise `server.tensor_parallel`, or lower `mem-fraction-static`, `chunked-prefill-size` "
        "or `max-running-requests` in `server.args`",
    ),
    KnownError(
        Cause.CONTEXT_TOO_LONG,
        r"Error: .*is greater than the derived context_length",
        "Lower `context-length` in `server.args` to what the model allows",
    ),
    KnownError(
        Cause.CONTEXT_TOO_LONG,
        r"(longer than|exceeds) the model's (maximum )?context length",
        "Shorten `load.input_tokens` or `load.output_tokens`, or raise `context-length` in "
        "`server.args`",
    ),
    KnownError(
        Cause.PARALLEL_SIZE,
        r"(must be|is not) divisible by .*\b(tp|tp_size|tensor parallel)\b"
        r"|AssertionError: \d+ is not divisible by \d+",
        "Set `server.tensor_parallel` to a size that divides it, or use `server.pipeline_parallel`",
    ),
)


class Sglang(Engine):
    # No `context_parallel`: SGLang's splits the tensor-parallel GPUs, so it belongs in `args`.
    stops_early_on = ("responses", "messages")
    keys = frozenset(
        {"replicas", "tensor_parallel", "pipeline_parallel", "config", "roles", "router"}
    )
    managed_flags = _MANAGED
    known_errors = _KNOWN_ERRORS
    program = "python3"
    package = "sglang"
    metric_names = _METRIC_NAMES
    router_policy = router.POLICY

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

    def hub_models(self, server: Server) -> list[HubModel]:
        return hub_models(server)

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server = settings.server
        layout = Layout(
            settings,
            where,
            _pools(server),
            ports_each=_PORTS_EACH,
            router_ports=router.PORTS,
            derived=_derived_ports,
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
    given = without_false(own.args, lambda name: name not in _TWO_SIDED)
    flags = as_flags(ours | unless_given(own, defaults) | given)
    env = {**NO_TELEMETRY, "SGLANG_HOST_IP": node.address, **peer_env(node)}
    env |= _proxy_exemption(layout, own)
    env |= start_up_limit(layout.server, "SGLANG_WARMUP_TIMEOUT")
    argv = ["python3", "-m", "sglang.launch_server", *flags]
    # Each node tells only of its own data-parallel ranks, and only the first is asked.
    is_partial = len(worker.slots) > 1 and _data_parallel(own) > 1
    return replace(layout.worker_process(worker, argv, env, rank), has_partial_gauges=is_partial)


def _data_parallel(workers: Workers) -> int:
    return flag_count(workers, *_DATA_PARALLEL) * flag_count(workers, "attn-dp-size")


def _derived_ports(workers: Workers) -> dict[int, Sequence[int]]:
    """With data-parallel attention, its processes meet on ports after its own, or the ranks'."""
    if flag_value(workers, "enable-dp-attention") or flag_count(workers, "attn-dp-size") > 1:
        return {0: (13, *range(233, 240)), 1: (*range(1, 7), 13)}
    return {}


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
