"""vLLM's router and SGLang's, of which it is a fork: they share their flags and their API."""

import json
import math
from collections.abc import Sequence

from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.config.server import Server
from infersweep.engines import checks
from infersweep.engines.flags import unless_given, without_false
from infersweep.engines.layout import LOOPBACK, NO_TELEMETRY, Layout
from infersweep.launch.deployment import Probe
from infersweep.launch.process import Process

PORTS = 2  # requests, metrics
POLICY = ("policy", "cache_aware", "round_robin")
_MANAGED = {
    **dict.fromkeys(("host", "prometheus-host", "prometheus-port"), "remove it"),
    "port": "use `server.port`",
    **dict.fromkeys(
        ("worker-urls", "prefill", "decode", "pd-disaggregation", "vllm-pd-disaggregation"),
        "use `server.replicas` or `server.roles`",
    ),
}


def check(server: Server) -> None:
    checks.refuse_idle_router(server)
    refuse_managed(server.router.args, _MANAGED, "server.router.args")


def process(layout: Layout, command: Sequence[str], prefill_flags: Sequence[str]) -> Process:
    """`prefill_flags` name the prefill workers, if there are any."""
    own, metrics_port = layout.server.router, layout.router_ports[1]
    argv = [*command, "--host", LOOPBACK, "--port", str(layout.port)]
    argv += ["--prometheus-host", LOOPBACK, "--prometheus-port", str(metrics_port)]
    if layout.disaggregated:
        argv += prefill_flags
        argv += [part for url in layout.urls("decode") for part in ("--decode", url)]
    else:
        argv += ["--worker-urls", *map(layout.url_of, layout.workers)]
    patience = {
        "worker-startup-timeout-secs": math.ceil(layout.server.ready_timeout_s),
        "worker-startup-check-interval": 1,
    }
    argv += as_flags(unless_given(own, patience) | without_false(own.args, lambda _: True))
    # Its HTTP client honours proxy variables, which must not catch its traffic to the workers.
    direct = {"NO_PROXY": "*", "no_proxy": "*"}
    return layout.router_process(argv, NO_TELEMETRY | direct, metrics_port)


def probes(layout: Layout) -> list[Probe]:
    """A router is healthy with one worker, so it is also asked whether it has them all."""
    if not layout.routed:
        return layout.health_probes()
    expected = [layout.url_of(worker) for worker in layout.workers]

    def has_all(reply: str) -> bool:
        listed = json.loads(reply).get("workers", [])
        # A data-parallel worker is listed once for each rank, as URL@RANK.
        healthy = {each["url"].partition("@")[0] for each in listed if each.get("is_healthy")}
        return healthy.issuperset(expected)

    return [*layout.health_probes(), Probe("router", f"{layout.url}/workers", has_all)]
