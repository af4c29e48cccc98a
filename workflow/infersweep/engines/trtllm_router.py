"""TensorRT-LLM's own router, `trtllm-serve disaggregated`."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.config.server import Server
from infersweep.engines import checks
from infersweep.engines.layout import LOOPBACK, Layout
from infersweep.errors import SettingError
from infersweep.launch.placement import merged
from infersweep.launch.process import Process

AUTH_KEY = "internal_request_auth_key"  # signs what the router and the workers tell each other
METRICS_PATH = "/prometheus/metrics"  # its /metrics is JSON, and reading it empties it
_PATIENCE_S = 7200  # at least; our own time limits are the ones that should run out
_SECTIONS = {"context_servers": "prefill", "generation_servers": "decode"}
_MANAGED_FLAGS = {
    **dict.fromkeys(("c", "config", "config_file"), "use `server.router.config`"),
    **dict.fromkeys(("t", "server_start_timeout"), "use `server.ready_timeout_s`"),
    **dict.fromkeys(("r", "request_timeout"), "use `load.request_timeout_s`"),
}
_MANAGED_WORKERS = dict.fromkeys(("urls", "num_instances", "disagg_cluster"), "use `server.roles`")
_MANAGED_KEYS = {"hostname": "remove it", "port": "use `server.port`", **_MANAGED_WORKERS}


def check(server: Server) -> None:
    config, key = server.router.config, "server.router.config"
    checks.refuse_idle_router(server)
    refuse_managed(server.router.args, _MANAGED_FLAGS, "server.router.args")
    refuse_managed(config, _MANAGED_KEYS, key)
    checks.refuse_secrets(config, key)
    for section in _SECTIONS:
        if not isinstance(servers := config.get(section, {}), dict):
            raise SettingError(
                f"{key}.{section}", "expected a mapping, such as {router: {type: load_balancing}}"
            )
        refuse_managed(servers, _MANAGED_WORKERS, f"{key}.{section}")
    given = [own for own, workers in checks.written_workers(server) if AUTH_KEY in workers.config]
    if config.get(AUTH_KEY, True) is not True:
        given.append("server.router")
    if given:
        raise SettingError(
            f"{given[0]}.config.{AUTH_KEY}",
            f"`config` is written to a file beside the results; set {key}.{AUTH_KEY} to true, "
            "and each launch makes up a key of its own",
        )


def shared_config(server: Server) -> dict[str, str]:
    """The keys on which the router's file and every worker's must agree. Ask once per launch."""
    return {AUTH_KEY: secrets.token_hex(32)} if AUTH_KEY in server.router.config else {}


def config(layout: Layout) -> dict[str, Any]:
    ours: dict[str, Any] = {"backend": "pytorch", "hostname": LOOPBACK, "port": layout.port}
    for section, role in _SECTIONS.items():
        urls = [url.removeprefix("http://") for url in layout.urls(role)]
        ours[section] = {"num_instances": len(urls), "urls": urls}
    return merged(ours, layout.server.router.config)


def process(
    settings: PointSettings, layout: Layout, config_file: Path, env: Mapping[str, str]
) -> Process:
    server = settings.server
    start_s, request_s = (
        str(max(_PATIENCE_S, math.ceil(limit)))
        for limit in (server.ready_timeout_s, settings.load.request_timeout_s)
    )
    argv = ["trtllm-serve", "disaggregated", "-c", str(config_file), "-t", start_s, "-r", request_s]
    router = layout.router_process([*argv, *as_flags(server.router.args)], env)
    return replace(router, metrics_url=f"{layout.url}{METRICS_PATH}/")  # else it redirects
