"""Deals nodes, GPUs and ports out to a server's workers. Nothing here looks at a machine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

from infersweep.config.server import Server, Workers
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Slot


@dataclass(frozen=True)
class Pool:
    """The workers of one role."""

    role: str  # server, prefill or decode
    settings: Workers  # with what a role inherits from its server
    gpus_each: int  # 0 for workers on the CPU


@dataclass(frozen=True)
class Worker:
    name: str  # `decode-0`; the only worker of a server without roles is `server`
    role: str
    settings: Workers
    slots: tuple[Slot, ...]  # its ranks take these GPUs in order; it serves on the first's node
    ports: tuple[int, ...]

    @property
    def node(self) -> int:
        return self.slots[0].node


@dataclass(frozen=True)
class Placement:
    workers: tuple[Worker, ...]  # decode first

    def with_role(self, role: str) -> list[Worker]:
        return [worker for worker in self.workers if worker.role == role]

    @property
    def needs(self) -> Needs:
        used = {0: 0}
        for worker in self.workers:
            for slot in worker.slots:
                used[slot.node] = used.get(slot.node, 0) + len(slot.gpus or ())
        return Needs(len(used), max(used.values()), sum(used.values()))


def pools_of(
    server: Server, gpus_each: Callable[[Workers], int] = lambda workers: workers.gpus_each
) -> list[Pool]:
    """A server's pools, decode first."""
    if not server.roles:
        return [Pool("server", server, gpus_each(server))]
    roles = {"decode": server.roles.decode, "prefill": server.roles.prefill}
    inheriting = {role: _inheriting(own, server) for role, own in roles.items() if own}
    return [Pool(role, workers, gpus_each(workers)) for role, workers in inheriting.items()]


def place(
    pools: Sequence[Pool],
    gpus_per_node: int | None,
    ports: Iterable[int] | None = None,
    ports_each: int = 1,
) -> Placement:
    """Gives each worker, in order, the first node with room for it, and the next of `ports`.

    A worker larger than a node is spread as evenly as can be over nodes that were empty. Without
    `gpus_per_node` there is one node. Without `ports` they count up from 8001.
    """
    unused_ports = count(8001) if ports is None else iter(ports)
    taken: list[int] = []  # GPUs, by node
    workers = []
    for pool in pools:
        is_lone = pool.role == "server" and pool.settings.replicas == 1
        for replica in range(pool.settings.replicas):
            own_ports = tuple(islice(unused_ports, ports_each))
            if len(own_ports) < ports_each:
                raise ValueError("fewer ports than the workers need")
            name = pool.role if is_lone else f"{pool.role}-{replica}"
            slots = _take(pool.gpus_each, gpus_per_node, taken)
            workers.append(Worker(name, pool.role, pool.settings, slots, own_ports))
    return Placement(tuple(workers))


def _take(gpus: int, gpus_per_node: int | None, taken: list[int]) -> tuple[Slot, ...]:
    if not gpus:
        return (Slot(),)
    for node, used in enumerate(taken):
        if gpus_per_node is None or used + gpus <= gpus_per_node:
            taken[node] += gpus
            return (Slot(node, tuple(range(used, used + gpus))),)
    nodes = -(-gpus // (gpus_per_node or gpus))
    shares = [gpus // nodes + (index < gpus % nodes) for index in range(nodes)]
    slots = tuple(Slot(node, tuple(range(share))) for node, share in enumerate(shares, len(taken)))
    taken += shares
    return slots


def _inheriting(own: Workers, server: Server) -> Workers:
    respelt = {name.replace("_", "-") for name in own.args}
    args = {
        name: value
        for name, value in server.args.items()
        if name in own.args or name.replace("_", "-") not in respelt
    }
    return own.model_copy(
        update={
            "args": merged(args, own.args),
            "env": {**server.env, **own.env},
            "config": merged(server.config, own.config),
            "cpus": own.cpus or server.cpus,
        }
    )


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings are merged at every depth; anything else in `over` replaces what `base` has."""
    result = dict(base)
    for key, value in over.items():
        both_mappings = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_mappings else value
    return result
