"""What several engines refuse."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_plain, refuse_managed
from infersweep.config.server import Router, Server, Workers
from infersweep.engines.layout import has_router
from infersweep.errors import SettingError
from infersweep.launch.placement import Pool, place
from infersweep.secrecy import redact

LISTENING_FLAGS = {
    "port": "use `server.port`",
    **dict.fromkeys(("host", "uds"), "remove it"),
    **dict.fromkeys(
        ("ssl-keyfile", "ssl-certfile", "ssl-key-file", "ssl-cert-file"),
        "it serves plain HTTP; start a TLS server yourself and use `engine: external`",
    ),
}
_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def written_workers(server: Server) -> Iterator[tuple[str, Workers]]:
    """The server and each of its roles as they were written, with their keys."""
    yield "server", server
    if server.roles:
        yield "server.roles.decode", server.roles.decode
        if server.roles.prefill:
            yield "server.roles.prefill", server.roles.prefill


def key_of(pool: Pool) -> str:
    return "server" if pool.role == "server" else f"server.roles.{pool.role}"


def require_model(server: Server, what: str = "a hub name or a path") -> None:
    if not server.model:
        raise SettingError("server.model", f"{server.engine} needs a model: {what}")


def refuse_unserved_model(settings: PointSettings, served: Sequence[str]) -> None:
    load = settings.load
    wanted = {f"load.mix.{name}": part.model for name, part in load.classes.items()}
    for key, model in ({"load": load.model} | wanted).items():
        if model and model not in served:
            problem = f"{model} is not served; this server has {', '.join(served)}"
            raise SettingError(f"{key}.model", problem)


def refuse_idle_router(server: Server) -> None:
    if server.router != Router() and not has_router(server):
        raise SettingError(
            "server.router", "one worker is served without a router; set `replicas` or `roles`"
        )


def refuse_gpus_by_role(server: Server) -> None:
    for key, workers in list(written_workers(server))[1:]:
        for name in filter(workers.env.get, _VISIBILITY):
            raise SettingError(
                f"{key}.env.{name}",
                "infersweep deals the GPUs out to the roles; list them all in `server.env`",
            )


def check_config(server: Server, managed: Mapping[str, str]) -> None:
    """Refuses managed flags and secrets in `config`, where an engine's YAML file holds flags."""
    for key, workers in written_workers(server):
        refuse_managed(workers.config, managed, f"{key}.config")
        refuse_secrets(workers.config, f"{key}.config")


def refuse_secrets(config: Mapping[str, Any], key: str) -> None:
    for name, value in as_plain(config).items():
        if redact({name: value}) != {name: value}:
            raise SettingError(
                f"{key}.{name}",
                "`config` is written to a file beside the results; put a secret in `args` or `env`",
            )


def refuse_second_node(gpus: int, settings: PointSettings, key: str) -> None:
    if (limit := settings.cluster.gpus_per_node) and gpus > limit:
        raise SettingError(
            key, f"{settings.server.engine} is given {gpus} GPUs; a node has {limit}"
        )


def refuse_uneven_spans(pools: Sequence[Pool], gpus_per_node: int | None) -> None:
    for pool in pools:
        for worker in place([pool], gpus_per_node).workers[:1]:
            if len({len(slot.gpus or ()) for slot in worker.slots}) > 1:
                raise SettingError(
                    f"{key_of(pool)}.tensor_parallel",
                    f"{pool.gpus_each} GPUs don't divide evenly over {len(worker.slots)} nodes of "
                    f"{gpus_per_node}; change the parallel sizes or `cluster.gpus_per_node`",
                )
