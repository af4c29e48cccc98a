"""What several engines refuse."""

from collections.abc import Iterator, Sequence

from infersweep.config.experiment import PointSettings
from infersweep.config.server import Server, Workers
from infersweep.errors import SettingError
from infersweep.launch.engines.layout import has_router
from infersweep.launch.placement import Pool, place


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
    if settings.load.model and settings.load.model not in served:
        raise SettingError(
            "load.model",
            f"{settings.load.model} is not served; this server has {', '.join(served)}",
        )


def refuse_idle_router(server: Server) -> None:
    if server.router != type(server.router)() and not has_router(server):
        raise SettingError(
            "server.router", "one worker is served without a router; set `replicas` or `roles`"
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
