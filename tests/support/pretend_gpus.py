"""GPUs for a machine that has none: NVML's functions, and AMD's files."""

import time
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml

from infersweep.observers import cards
from infersweep.observers.machine import describe_machine

VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


@dataclass
class Nvidia:
    name: str = "NVIDIA H200"
    uuid: str = "GPU-0000"
    percent: int = 80
    bytes_used: int = 100_000_000_000
    milliwatts: int | None = 500_000
    millijoules: int | None = None
    mig_mode: int | None = None
    pids: list[int] | None = field(default_factory=list)
    drawing: dict[int, int] = field(default_factory=dict)  # graphics processes, with their percent


def nvml_functions(gpus):
    def supported(value):
        if value is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return value

    def init():
        if not gpus:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    def rates(gpu):
        return pynvml.c_nvmlUtilization_t(gpu=gpu.percent, memory=1)

    return {
        "nvmlInit": init,
        "nvmlSystemGetDriverVersion": lambda: "580.65.06",
        "nvmlDeviceGetCount": lambda: len(gpus),
        "nvmlDeviceGetHandleByIndex": gpus.__getitem__,
        "nvmlDeviceGetUUID": lambda gpu: gpu.uuid,
        "nvmlDeviceGetName": lambda gpu: gpu.name,
        "nvmlDeviceGetMigMode": lambda gpu: [supported(gpu.mig_mode), 0],
        "nvmlDeviceGetUtilizationRates": rates,
        "nvmlDeviceGetMemoryInfo": lambda gpu: pynvml.c_nvmlMemory_t(used=gpu.bytes_used),
        "nvmlDeviceGetPowerUsage": lambda gpu: supported(gpu.milliwatts),
        "nvmlDeviceGetTotalEnergyConsumption": lambda gpu: supported(gpu.millijoules),
        "nvmlDeviceGetGraphicsRunningProcesses": lambda gpu: [
            SimpleNamespace(pid=pid, usedGpuMemory=200_000_000) for pid in gpu.drawing
        ],
        "nvmlDeviceGetProcessUtilization": lambda gpu, _since: [
            SimpleNamespace(pid=pid, smUtil=percent) for pid, percent in gpu.drawing.items()
        ],
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [
            SimpleNamespace(pid=pid) for pid in supported(gpu.pids)
        ],
    }


def pretend_in_this_process(count, watts):
    """For a `sitecustomize`: cards whose energy counters rise with the clock."""

    class Running(Nvidia):
        millijoules = property(lambda _: int(time.monotonic() * watts * 1000), lambda *_: None)

    vars(pynvml).update(nvml_functions([Running() for _ in range(count)]))


class Machine:
    def __init__(self, root, monkeypatch):
        self.root = root
        self._monkeypatch = monkeypatch
        self._amd = 0
        self.nvidia()
        self.write("sys/class/kfd/kfd/topology/nodes/0/properties", "simd_count 0\n")

    def nvidia(self, *gpus):
        for name, function in nvml_functions(gpus).items():
            self._monkeypatch.setattr(pynvml, name, function)  # fails unless NVML has that name
        return gpus

    def amd(self, *, name=None, power_file="power1_average", microwatts=600_000_000, vram=None):
        self._amd += 1
        node, render = f"sys/class/kfd/kfd/topology/nodes/{self._amd}", 127 + self._amd
        properties = f"simd_count 1216\ndevice_id 29857\ndrm_render_minor {render}\nunique_id 255\n"
        self.write(f"{node}/properties", properties)
        self.write(f"{node}/gpu_id", 5000 + self._amd)
        self.write(f"dev/dri/renderD{render}", "")
        device = f"sys/class/drm/renderD{render}/device"
        self.write(f"{device}/gpu_busy_percent", 90)
        self.write(f"{device}/mem_info_vram_used", 150_000_000_000)
        self.write(f"{device}/hwmon/hwmon3/{power_file}", microwatts)
        if name:
            self.write(f"{device}/product_name", name)
        for pid, used in (vram or {}).items():
            self.write(f"sys/class/kfd/kfd/proc/{pid}/vram_{5000 + self._amd}", used)

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{content}\n")


def pretend_machine(tmp_path_factory, monkeypatch):
    """A fixture's body: a machine without GPUs, until the test adds some."""
    for name in VISIBILITY:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(cards, "ROOT", tmp_path_factory.mktemp("root"))
    cards.all_cards.cache_clear()
    describe_machine.cache_clear()
    yield Machine(cards.ROOT, monkeypatch)
    cards.all_cards.cache_clear()
    describe_machine.cache_clear()
