"""Use, memory, power and energy of the GPUs that a launch runs on, and who else is on them."""

import os
from itertools import pairwise

from infersweep.launch.observation import Finding
from infersweep.launch.observers.cards import Card, CardState, all_cards, visible_cards
from infersweep.launch.observers.observer import Notes, Observer, Subject, Window, mean_and_max
from infersweep.launch.observers.sampler import TOO_SHORT, Sampler
from infersweep.launch.observers.tenants import Tenants

_GAUGES = {
    "use": ("gpu_use", "share"),
    "memory_mb": ("gpu_memory", "MB"),
    "power_w": ("gpu_power", "W"),
}
# Cards update their power and energy only every 0.1 s or so.
_SHORTEST_FOR_ENERGY_S = 1


class GpuObserver(Observer):
    def __init__(self, subject: Subject, window: Window) -> None:
        super().__init__(subject, window)
        self._tenants = Tenants(subject.handles)
        self._sampler = Sampler(self._read, window, subject.observe.interval_s)

    def wait_until_ready(self) -> None:
        self._sampler.wait_until_ready()

    def stop(self) -> None:
        self._sampler.join()

    def report(self, notes: Notes) -> None:
        if not self._sampler.readings:
            notes.missed("gpu", self._sampler.error)
        elif not all_cards():
            notes.missed("gpu", "this machine has no NVIDIA or AMD GPU that can be read")
        elif cards := self._used_cards():
            self._report_totals(notes, [self._report_card(notes, card) for card in cards])
            self._report_strangers(notes, cards)
        else:
            notes.missed("gpu", "the launch can't be traced to any GPU of this machine")

    def _read(self) -> dict[int, CardState]:
        states = {card.index: card.read() for card in all_cards()}
        self._tenants.meet(pid for state in states.values() for pid in state.pids or ())
        return states

    def _pids_on(self, card: Card) -> set[int]:
        return {pid for r in self._sampler.readings for pid in r.value[card.index].pids or ()}

    def _used_cards(self) -> list[Card]:
        """By the best evidence that there is: our processes on them, placement, or elimination."""
        subject, tenants = self.subject, self._tenants
        if not subject.handles and subject.metrics_urls:  # someone else's server, anywhere
            return []
        seen = [card for card in all_cards() if tenants.ours_among(self._pids_on(card))]
        placed = self._placed_cards()
        if seen and len(seen) >= len(placed or ()) and subject.allocation.scheduler != "ray":
            return seen
        visible = visible_cards(os.environ) or []
        if placed:
            return placed
        if tenants.comparable:
            pool = all_cards() if subject.allocation.scheduler == "ray" else visible
            return [card for card in pool if tenants.maybe_ours_among(self._pids_on(card))]
        return visible if len(visible) == subject.gpu_count else []

    def _placed_cards(self) -> list[Card] | None:
        """Those that placement gave the workers on this node; None if it left that open."""
        given = visible_cards(os.environ)
        placed: dict[int, Card] = {}
        for process in (handle.process for handle in self.subject.handles):
            for slot in process.slots:
                if slot.node or process.role == "router":
                    continue
                chooses_itself = any(name.endswith("_VISIBLE_DEVICES") for name in process.env)
                if slot.gpus is None or given is None or chooses_itself:
                    return None
                if any(gpu >= len(given) for gpu in slot.gpus):
                    return None
                placed |= {given[gpu].index: given[gpu] for gpu in slot.gpus}
        return list(placed.values())

    def _report_card(self, notes: Notes, card: Card) -> dict[str, float]:
        source, figures = f"gpu-{card.index}", {}
        for field, (name, unit) in _GAUGES.items():
            states = ((r.t_s, r.value[card.index]) for r in self._sampler.within.values())
            points = [(t, v) for t, state in states if (v := getattr(state, field)) is not None]
            notes.plot(name, source, unit, points)
            figures |= mean_and_max(field, [value for _, value in points])
        if (energy_j := self._energy_j(card)) is not None:
            figures |= {"energy_j": energy_j, "power_w_mean": energy_j / self.window.duration_s}
        notes.detail("gpu", source, figures)
        return figures

    def _energy_j(self, card: Card) -> float | None:
        first, last = self._sampler.first, self._sampler.last
        if not first or not last or last.t_s < _SHORTEST_FOR_ENERGY_S:
            return None
        before, after = first.value[card.index].energy_j, last.value[card.index].energy_j
        if before is not None and after is not None and after > before:
            return after - before
        within = ((r.t_s, r.value[card.index].power_w) for r in self._sampler.within.values())
        powers = [(t_s, watts) for t_s, watts in within if watts is not None]
        if not powers:
            return None
        # The readings at the edges see an idle card, so the nearest within stand in for them.
        powers = [(0, powers[0][1]), *powers, (last.t_s, powers[-1][1])]
        return sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in pairwise(powers))

    def _report_totals(self, notes: Notes, cards: list[dict[str, float]]) -> None:
        def total(figure: str) -> float | None:
            return sum(c[figure] for c in cards) if all(figure in c for c in cards) else None

        subject = self.subject
        if len(subject.allocation.nodes) > 1 or len(cards) < (subject.gpu_count or 0):
            read = f"{len(cards)} of its GPUs, on {subject.allocation.nodes[0].name}"
            notes.missed("gpu", f"partial: only {read}, were read, so there is no total")
            return
        use, energy_j = total("use_mean"), total("energy_j")
        notes.headline(
            gpu_use_mean=None if use is None else use / len(cards),
            gpu_power_w_mean=total("power_w_mean"),
            energy_j=energy_j,
        )
        if not self._sampler.within:
            notes.missed("gpu", TOO_SHORT)
        elif energy_j is None and self.window.duration_s < _SHORTEST_FOR_ENERGY_S:
            notes.missed("gpu", f"energy needs a window of {_SHORTEST_FOR_ENERGY_S} s or more")
        elif energy_j is None:
            notes.missed("gpu", "no energy, since a GPU gave no power readings")

    def _report_strangers(self, notes: Notes, cards: list[Card]) -> None:
        if not self._tenants.comparable:
            notes.missed("busy_gpu", "in a container, a GPU's processes can't be told apart")
        elif any(self._sampler.readings[0].value[card.index].pids is None for card in cards):
            notes.missed("busy_gpu", "the driver doesn't list a GPU's processes")
        shared = [
            f"GPU {card.index} with {', '.join(strangers)}"
            for card in cards
            if (strangers := self._tenants.strangers_among(self._pids_on(card)))
        ]
        if shared:
            message = (
                f"The server shared {' and '.join(shared)}, so its speed and energy are not its "
                "own. Free the GPU, then measure again with `--redo invalid`."
            )
            notes.findings.append(Finding(code="busy_gpu", message=message))
