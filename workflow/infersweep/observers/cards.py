"""The GPUs of this machine, through NVML for NVIDIA and the kernel's sysfs files for AMD."""

import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from infersweep.observers.cuda_order import fastest_first

ROOT = Path("/")  # of /sys and /dev
_IN_USE_FROM_MB = 32
_DESKTOP_BYTES, _IDLE_PERCENT = 2_000_000_000, 5


@dataclass(frozen=True)
class CardState:
    """What a card doesn't report is None."""

    use: float | None  # the share of the time in which a kernel ran
    memory_mb: float | None
    power_w: float | None
    energy_j: float | None  # a counter
    pids: list[int] | None  # its compute processes, as the host numbers them


class Card(Protocol):
    index: int
    uuid: str
    model: str
    driver: str
    # The variables that hide cards from a program. Each step sees what the one before left,
    # and obeys the first of its variables that is set.
    visibility: tuple[tuple[str, ...], ...]

    def read(self) -> CardState: ...


class NvidiaCard:
    visibility: tuple[tuple[str, ...], ...] = (("CUDA_VISIBLE_DEVICES",),)

    def __init__(self, nvml: Any, index: int) -> None:
        self._nvml = nvml
        self._handle = nvml.nvmlDeviceGetHandleByIndex(index)
        self.index = index
        self.uuid: str = nvml.nvmlDeviceGetUUID(self._handle)
        self.model: str = nvml.nvmlDeviceGetName(self._handle)
        self.driver: str = nvml.nvmlSystemGetDriverVersion()

    def read(self) -> CardState:
        nvml = self._nvml
        if self._ask(nvml.nvmlDeviceGetMigMode, lambda current_and_next: current_and_next[0]):
            return CardState(None, None, None, None, None)  # its figures are not one slice's
        return CardState(
            use=self._ask(nvml.nvmlDeviceGetUtilizationRates, lambda rates: rates.gpu / 100),
            memory_mb=self._ask(nvml.nvmlDeviceGetMemoryInfo, lambda memory: memory.used / 1e6),
            power_w=self._ask(nvml.nvmlDeviceGetPowerUsage, lambda milli: milli / 1000),
            energy_j=self._ask(nvml.nvmlDeviceGetTotalEnergyConsumption, lambda mj: mj / 1000),
            pids=self._pids(),
        )

    def _pids(self) -> list[int] | None:
        """A desktop's programs are listed as computing too; they count only while they work."""
        nvml = self._nvml
        computing = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses, list)
        drawing = self._ask(nvml.nvmlDeviceGetGraphicsRunningProcesses, list) or []
        if computing is None:
            return None
        idle = {each.pid for each in drawing if (each.usedGpuMemory or 0) < _DESKTOP_BYTES}
        if idle:
            since_us = int((time.time() - 1) * 1e6)
            recent = self._ask(
                lambda card: nvml.nvmlDeviceGetProcessUtilization(card, since_us), list
            )
            idle -= {sample.pid for sample in recent or () if sample.smUtil > _IDLE_PERCENT}
        pids = dict.fromkeys(each.pid for each in [*computing, *drawing])
        return [pid for pid in pids if pid not in idle]

    def _ask(self, query: Callable[[Any], Any], convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(query(self._handle))
        except self._nvml.NVMLError:
            return None


class AmdCard:
    visibility: tuple[tuple[str, ...], ...] = (
        ("ROCR_VISIBLE_DEVICES",),
        ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    )

    def __init__(self, node: Path, properties: Mapping[str, int], index: int) -> None:
        self._device = ROOT / f"sys/class/drm/renderD{properties['drm_render_minor']}/device"
        self._gpu_id = _text(node / "gpu_id")
        self.index = index
        self.uuid = f"GPU-{properties.get('unique_id', 0):016x}"
        # Only server cards know their product's name.
        self.model = _text(self._device / "product_name") or (
            f"AMD GPU {properties.get('device_id', 0):#06x}"
        )
        self.driver = _text(ROOT / "sys/module/amdgpu/version") or f"Linux {platform.release()}"
        self._power_files = sorted(self._device.glob("hwmon/*/power1_average")) + sorted(
            self._device.glob("hwmon/*/power1_input")
        )

    def read(self) -> CardState:
        powers = (_number(file, 1e6) for file in self._power_files)
        return CardState(
            use=_number(self._device / "gpu_busy_percent", 100),
            memory_mb=_number(self._device / "mem_info_vram_used", 1e6),
            power_w=next((power for power in powers if power is not None), None),
            energy_j=None,
            pids=self._pids(),
        )

    def _pids(self) -> list[int] | None:
        try:
            folders = list((ROOT / "sys/class/kfd/kfd/proc").iterdir())
        except OSError:
            return None
        # ROCm opens every card that a process can see, and puts a few pages on each.
        return [
            int(folder.name)
            for folder in folders
            if (_number(folder / f"vram_{self._gpu_id}", 1e6) or 0) >= _IN_USE_FROM_MB
        ]


@cache
def all_cards() -> tuple[Card, ...]:
    """The cards that this process may open, in the order in which their maker's runtime counts."""
    return tuple(_nvidia_cards() or _amd_cards())


def visible_cards(env: Mapping[str, str | None]) -> list[Card] | None:
    """The cards that a program with this environment sees; None if it names unknown ones."""
    cards: list[Card] | None = list(all_cards())
    visibility = cards[0].visibility if cards else ()
    is_mixed = len({card.model for card in all_cards() if isinstance(card, NvidiaCard)}) > 1
    by_number = (env.get("CUDA_VISIBLE_DEVICES") or "").strip()[:1].isdecimal()
    if is_mixed and by_number and env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        order = fastest_first()
        cards = _pick(all_cards(), ",".join(order)) if order else None
    for variables in visibility:
        listed = next((env[name] for name in variables if env.get(name) is not None), None)
        if listed is not None and cards is not None:
            cards = _pick(cards, listed)
    return cards


def _pick(cards: Sequence[Card], listed: str) -> list[Card] | None:
    picked: list[Card] = []
    for name in filter(None, map(str.strip, listed.split(","))):
        if name.startswith("-"):  # an invalid index ends the list
            break
        if name.isdecimal():
            matches = cards[int(name) : int(name) + 1]
        else:
            matches = [card for card in cards if card.uuid.startswith(name)]
        if len(matches) != 1:
            return None
        picked += matches
    return picked


def _nvidia_cards() -> list[Card]:
    import pynvml  # type: ignore[import-untyped, unused-ignore]

    cards: list[Card] = []
    with suppress(pynvml.NVMLError):  # no driver
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # a card that isn't ours to open
                cards.append(NvidiaCard(pynvml, index))
    return cards


def _amd_cards() -> list[Card]:
    cards: list[Card] = []
    nodes = (ROOT / "sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    for node in sorted(nodes, key=lambda node: int(node.name)):
        lines = (_text(node / "properties") or "").splitlines()
        properties = {name: int(value) for name, value in map(str.split, lines)}
        device = ROOT / f"dev/dri/renderD{properties.get('drm_render_minor')}"
        if properties.get("simd_count") and os.path.lexists(device):  # a CPU's node has no SIMDs
            cards.append(AmdCard(node, properties, len(cards)))
    return cards


def _text(file: Path) -> str | None:
    try:
        return file.read_text().strip()
    except OSError:
        return None


def _number(file: Path, divisor: float) -> float | None:
    text = _text(file)
    return int(text) / divisor if text and text.isdecimal() else None
