"""Use, memory, power and energy of the GPUs that a launch runs on, and who else is on them."""

from dataclasses import dataclass
from itertools import pairwise

import psutil

from infersweep.launch.process_table import own_pids
from infersweep.model.findings import Problem
from infersweep.observers.cards import all_cards
from infersweep.observers.gpu_processes import GpuProcess, Ours, age_s, outsiders
from infersweep.observers.node_gpus import Gpu, ThisNode, other_node
from infersweep.observers.observer import Notes, Observer, WatchedLaunch, Window, mean_and_max
from infersweep.observers.sampler import TOO_SHORT, Sampler
from infersweep.schedulers import SCHEDULERS

_GAUGES = {
    "use": ("gpu_use", "share"),
    "memory_mb": ("gpu_memory", "MB"),
    "power_w": ("gpu_power", "W"),
}
_SHORTEST_FOR_ENERGY_S = 1  # cards update their power and energy only every 0.1 s or so
_IDLE_MEMORY_MB = 1000
_IDLE_USE = 0.05


@dataclass(frozen=True)
class GpuReadings:
    """One GPU's readings."""

    name: str
    sampler: Sampler[list[Gpu]]
    at: int  # in each reading

    @property
    def history(self) -> list[Gpu]:
        return [reading.value[self.at] for reading in self.sampler.readings]

    @property
    def processes(self) -> list[GpuProcess]:
        return list(dict.fromkeys(each for gpu in self.history for each in gpu.processes or ()))

    @property
    def is_occupied(self) -> bool:
        states = (gpu.state for gpu in self.history)
        return any(state.pids or (state.memory_mb or 0) > _IDLE_MEMORY_MB for state in states)

    def gauge(self, field: str) -> list[tuple[float, float]]:
        states = ((r.t_s, r.value[self.at].state) for r in self.sampler.within.values())
        return [(t, value) for t, state in states if (value := getattr(state, field)) is not None]

    def energy_j(self) -> float | None:
        first, last = self.sampler.first, self.sampler.last
        if not first or not last or last.t_s < _SHORTEST_FOR_ENERGY_S:
            return None
        before, after = first.value[self.at].state.energy_j, last.value[self.at].state.energy_j
        if before is not None and after is not None and after > before:
            return after - before
        if not (powers := self.gauge("power_w")):
            return None
        # The readings at the edges see an idle card, so the nearest within stand in for them.
        powers = [(0, powers[0][1]), *powers, (last.t_s, powers[-1][1])]
        return sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in pairwise(powers))


class GpuObserver(Observer):
    def __init__(self, subject: WatchedLaunch, window: Window) -> None:
        super().__init__(subject, window)
        self._workers = [h.process for h in subject.handles if h.process.role != "router"]
        self._nodes = sorted({slot.node for worker in self._workers for slot in worker.slots} | {0})
        self._samplers: dict[int, Sampler[list[Gpu]]] = {}
        allocation, interval_s = subject.allocation, subject.observe.interval_s
        for node in self._nodes if all_cards() else ():
            if node == 0:
                read = ThisNode(self._our_pids, age_s(psutil.Process())).read
            elif SCHEDULERS[allocation.scheduler].runs_steps and allocation.job:
                read = other_node(allocation.job, allocation.nodes[node].name).read
            else:
                continue
            self._samplers[node] = Sampler(read, window, interval_s)

    def wait_until_ready(self) -> None:
        for sampler in self._samplers.values():
            sampler.wait_until_ready()

    def stop(self) -> None:
        for sampler in self._samplers.values():
            sampler.join()

    def report(self, notes: Notes) -> None:
        subject = self.subject
        if not all_cards():
            notes.missed("gpu", "this machine has no NVIDIA or AMD GPU that can be read")
            return
        if not subject.handles and subject.metrics_urls:
            notes.missed("gpu", "the GPUs of an external server are unknown")
            return
        by_node = [self._used_on(node, notes) for node in self._nodes]
        used = [track for tracks in by_node for track in tracks]
        cards = [self._report_card(notes, track) for track in used]
        # Ray places workers on nodes that no slot names.
        allocation = subject.allocation
        spread_by_ray = SCHEDULERS[allocation.scheduler].runs_in_ray and len(allocation.nodes) > 1
        if all(by_node) and len(used) >= (subject.gpu_count or 0) and not spread_by_ray:
            self._report_totals(notes, cards)
        elif used:
            notes.missed("gpu", f"partial: {len(used)} of its GPUs were read, so there is no total")
        _report_outsiders(notes, used)
        _report_surplus(notes, cards, subject.gpu_count)

    def _our_pids(self) -> Ours:
        """With no worker to be seen, as under an offline benchmark, any may be the engine."""
        workers = (h for h in self.subject.handles if h.process.role != "router")
        engine = {pid for worker in workers for pid in worker.pids()}
        return dict.fromkeys(own_pids(), not engine) | dict.fromkeys(engine, True)

    def _used_on(self, node: int, notes: Notes) -> list[GpuReadings]:
        host, sampler = self.subject.allocation.nodes[node].name, self._samplers.get(node)
        if not sampler or not sampler.readings:
            notes.missed("gpu", f"{host}: {sampler.error if sampler else 'it is out of reach'}")
            return []
        prefix = f"{host} " if len(self._nodes) > 1 else ""
        gpus = enumerate(sampler.readings[0].value)
        used = self._choose(
            node, [GpuReadings(f"{prefix}gpu-{g.index}", sampler, at) for at, g in gpus]
        )
        if not used:
            notes.missed("gpu", f"{host}: the launch can't be traced to any GPU there")
        return used

    def _choose(self, node: int, tracks: list[GpuReadings]) -> list[GpuReadings]:
        """The launch's GPUs, known by our processes, placement, new processes or elimination."""
        on_ray = SCHEDULERS[self.subject.allocation.scheduler].runs_in_ray
        given = {at: track for track in tracks if (at := track.history[0].position) is not None}
        positions = self._placement_on(node)
        placed = [given[at] for at in sorted(positions)] if positions <= given.keys() else []
        seen = [track for track in tracks if any(each.ours for each in track.processes)]
        # Under Ray, the ranks on further cards may be Ray's own children.
        if seen and len(seen) >= max(len(placed), (self.subject.gpu_count or 0) if on_ray else 0):
            return seen
        if placed:
            return placed
        pool = tracks if on_ray else list(given.values())
        if all(track.history[0].processes is not None for track in pool):
            pool = [t for t in pool if any(who.agent or not who.older for who in t.processes)]
            # With more than the launch needs, some belong to others and we can't say which.
            return pool if len(pool) <= (self.subject.gpu_count or len(pool)) else []
        pool = [track for track in pool if track.is_occupied]
        return pool if len(pool) == (self.subject.gpu_count or 1) else []

    def _placement_on(self, node: int) -> set[int]:
        """Positions among the job's GPUs there; none if a worker is left to choose its own."""
        positions: set[int] = set()
        for worker in self._workers:
            for slot in (slot for slot in worker.slots if slot.node == node):
                if slot.gpus is None or any(v.endswith("_VISIBLE_DEVICES") for v in worker.env):
                    return set()
                positions.update(slot.gpus)
        return positions

    def _report_card(self, notes: Notes, track: GpuReadings) -> dict[str, float]:
        figures: dict[str, float] = {}
        for field, (name, unit) in _GAUGES.items():
            notes.plot(name, track.name, unit, points := track.gauge(field))
            figures |= mean_and_max(field, [value for _, value in points])
        if (energy_j := track.energy_j()) is not None:
            figures |= {"energy_j": energy_j, "power_w_mean": energy_j / self.window.duration_s}
        notes.detail("gpu", track.name, figures)
        return figures

    def _report_totals(self, notes: Notes, cards: list[dict[str, float]]) -> None:
        def total(figure: str) -> float | None:
            return sum(c[figure] for c in cards) if all(figure in c for c in cards) else None

        use, energy_j = total("use_mean"), total("energy_j")
        notes.headline(
            gpu_use_mean=None if use is None else use / len(cards),
            gpu_power_w_mean=total("power_w_mean"),
            energy_j=energy_j,
        )
        if not self._samplers[0].within:
            notes.missed("gpu", TOO_SHORT)
        elif energy_j is None and self.window.duration_s < _SHORTEST_FOR_ENERGY_S:
            notes.missed("gpu", f"energy needs a window of {_SHORTEST_FOR_ENERGY_S} s or more")
        elif energy_j is None:
            notes.missed("gpu", "no energy, since a GPU gave no power readings")


def _report_surplus(notes: Notes, cards: list[dict[str, float]], counted: int | None) -> None:
    working = sum(card.get("use_mean", 0) > _IDLE_USE for card in cards)
    if counted and working > counted:
        message = (
            f"The server worked on {working} GPUs, but its settings count {counted}, so its cost "
            "and figures per GPU are too good."
        )
        notes.findings.append(Problem.GPU_COUNT.found(message))


def _report_outsiders(notes: Notes, used: list[GpuReadings]) -> None:
    if any(track.history[0].processes is None for track in used):
        notes.missed("busy_gpu", "a GPU's processes can't be told apart here, as in a container")
    elif any(track.processes and all(each.hidden for each in track.processes) for track in used):
        notes.missed("busy_gpu", "/proc hides all of a GPU's processes, so ours can't be told")
    shared = [
        f"{t.name} with {', '.join(names)}" for t in used if (names := outsiders(t.processes))
    ]
    if shared:
        message = (
            f"The server shared {' and '.join(shared)}, so its speed and energy are not its own."
        )
        notes.findings.append(Problem.BUSY_GPU.found(message))
