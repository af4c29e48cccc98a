"""A placement on a real allocation: who listens where. Engines build their deployments on it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import plain_name
from infersweep.config.server import Server, Workers
from infersweep.engines.flags import as_yaml
from infersweep.errors import MeasurementError
from infersweep.launch.deployment import Deployment, LaunchContext, Probe
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.placement import Pool, Worker, place
from infersweep.launch.process import Node, Process, Slot

LOOPBACK = "127.0.0.1"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_MOST_SPARE_PORTS = 2000


def has_router(server: Server) -> bool:
    return server.roles is not None or server.replicas > 1


class Layout:
    """The workers, and the front: the router, or else the only worker.

    The front runs on the first node, as the client does, so it listens on loopback. Each worker
    has `ports_each` ports, and serves on the first. `derived` gives a worker's further ports, which
    its engine works out for itself: the offsets from each of its own, by that one's place.
    """

    def __init__(
        self,
        settings: PointSettings,
        where: LaunchContext,
        pools: Sequence[Pool],
        *,
        ports_each: int = 1,
        routed: bool | None = None,
        router_ports: int = 1,
        derived: Callable[[Workers], Mapping[int, Sequence[int]]] = lambda _: {},
    ) -> None:
        self.server = settings.server
        self.routed = has_router(self.server) if routed is None else routed
        own = router_ports if self.routed else 0
        offsets: list[Sequence[int]] = [()] * own
        for pool in pools:
            each = [derived(pool.settings).get(place, ()) for place in range(ports_each)]
            offsets += each * pool.settings.replicas
        ports = _choose_ports(where, offsets, self.server.port)
        self._derived = dict(zip(ports, offsets, strict=True))
        self.port = ports[0]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.router_ports = tuple(ports[:own])
        self.placement = place(pools, settings.cluster.gpus_per_node, ports[own:], ports_each)
        self.workers = self.placement.workers
        needed, held = self.placement.needs.nodes, where.allocation.nodes
        if needed > len(held):
            raise MeasurementError(
                "allocation",
                f"this server needs {needed} nodes and the launch has {len(held)}; use the slurm "
                "or ray profile, or correct `cluster.gpus_per_node`",
            )
        self.spans_nodes = needed > 1
        self.nodes = held[:needed] if self.spans_nodes else (Node(held[0].name, LOOPBACK),)

    def host(self, worker: Worker) -> str:
        return self.node_of(worker).address if self.routed else LOOPBACK

    def node_of(self, worker: Worker, rank: int = 0) -> Node:
        return self.nodes[worker.slots[rank].node]

    def url_of(self, worker: Worker) -> str:
        return f"http://{self.host(worker)}:{worker.ports[0]}"

    def urls(self, role: str) -> list[str]:
        return [self.url_of(worker) for worker in self.placement.with_role(role)]

    @property
    def disaggregated(self) -> bool:
        """Without prefill workers, the decode workers read their own prompts."""
        return bool(self.placement.with_role("prefill"))

    def worker_process(
        self,
        worker: Worker,
        argv: Iterable[str],
        env: Mapping[str, str | None],
        rank: int = 0,
        *,
        metrics: bool = True,
    ) -> Process:
        """The worker's process on the `rank`th of its nodes. The user's `env` outranks ours."""
        is_alone = len(self.workers) == 1 and not self.spans_nodes
        return Process(
            name=f"{worker.name}-node{rank}" if rank else worker.name,
            argv=tuple(argv),
            env={**env, **worker.settings.env},
            role=worker.role,
            slots=(Slot() if is_alone else worker.slots[rank],),
            cpus=worker.settings.cpus,
            metrics_url=f"{self.url_of(worker)}/metrics" if metrics and not rank else None,
        )

    def router_process(
        self,
        argv: Iterable[str],
        env: Mapping[str, str | None],
        metrics_port: int | None = None,
        name: str = "router",
    ) -> Process:
        return Process(
            name=name,
            argv=tuple(argv),
            env={**env, **self.server.router.env},
            role="router",
            cpus=self.server.router.cpus,
            metrics_url=f"http://{LOOPBACK}:{metrics_port or self.port}/metrics",
        )

    def health_probes(self) -> list[Probe]:
        probes = [Probe(worker.name, f"{self.url_of(worker)}/health") for worker in self.workers]
        return [*probes, Probe("router", f"{self.url}/health")] if self.routed else probes

    def deployment(
        self,
        endpoint: Endpoint,
        processes: Iterable[Process],
        probes: Iterable[Probe],
        files: Mapping[Path, str] | None = None,
    ) -> Deployment:
        here = [port for worker in self.workers if not worker.node for port in worker.ports]
        here += [port + offset for port in here for offset in self._derived[port]]
        ports = (*self.router_ports, *here)
        return Deployment(endpoint, tuple(processes), files or {}, tuple(probes), ports)


def _choose_ports(
    where: LaunchContext, offsets: Sequence[Sequence[int]], first: int | None
) -> list[int]:
    """A port for each entry, such that it and those at its offsets are free and no other's."""
    spare = sum(4 * max(each, default=0) for each in offsets)
    candidates = iter(where.free_ports(len(offsets) + min(spare, _MOST_SPARE_PORTS)))
    chosen, taken = list[int](), set[int]()
    for further in offsets:
        for port in candidates if chosen or not first else [first]:
            group = [port, *(port + offset for offset in further)]
            if taken.isdisjoint(group) and (port == first or all(map(where.is_free, group[1:]))):
                break
        else:
            raise MeasurementError("port_in_use", "too few ports are free for this server")
        chosen.append(port)
        taken.update(group)
    return chosen


def config_files(layout: Layout, folder: Path) -> dict[Path, str]:
    """Each role's `config`, as ROLE.yaml. vLLM would skip a `false` under a name with `_`."""
    configs = {worker.role: _config(worker.settings) for worker in layout.workers}
    return {folder / f"{role}.yaml": as_yaml(config) for role, config in configs.items() if config}


def _config(workers: Workers) -> dict[str, Any]:
    """A `false` in `args` may become no flag at all, so it must outrank `config` here."""
    off = {plain_name(name) for name, value in workers.args.items() if value is False}
    named = {plain_name(name): value for name, value in workers.config.items()}
    return named | dict.fromkeys(off & named.keys(), False)


def lone_process(
    server: Server, argv: Iterable[str], port: int, *, has_metrics: bool = True, most_gpus: int = 0
) -> Process:
    """`most_gpus` hides all further GPUs from an engine that would spread over every one."""
    return Process(
        name="server",
        argv=tuple(argv),
        env={**NO_TELEMETRY, **server.env},
        slots=(Slot(gpus=tuple(range(most_gpus)) or None),),
        cpus=server.cpus,
        metrics_url=f"http://{LOOPBACK}:{port}/metrics" if has_metrics else None,
    )


def lone_deployment(endpoint: Endpoint, process: Process, port: int) -> Deployment:
    """One process on the first node, with a `/health`."""
    probe = Probe(process.name, f"{endpoint.url}/health")
    return Deployment(endpoint, (process,), probes=(probe,), ports=(port,))


def lone_port(server: Server, where: LaunchContext) -> int:
    return server.port or where.free_ports(1)[0]


def peer_env(node: Node) -> dict[str, str]:
    """Keeps collective traffic on the node's interface on `cluster.subnet`, if one is known."""
    if not node.interface:
        return {"GLOO_SOCKET_IFNAME": "lo"} if node.address == LOOPBACK else {}
    return {"NCCL_SOCKET_IFNAME": node.interface, "GLOO_SOCKET_IFNAME": node.interface}
