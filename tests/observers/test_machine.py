import shutil
import socket

import pytest

from infersweep.observers.machine import cpu_model, describe_machine
from support.pretend_gpus import Nvidia, pretend_machine

machine = pytest.fixture(pretend_machine, autouse=True, name="machine")


def test_without_a_gpu_the_models_are_unknown_not_empty():
    described = describe_machine()
    assert (described.gpus, described.gpu_driver) == (None, None)
    assert described.hostname == socket.gethostname()
    assert described.cpu


def test_each_nvidia_model_is_named_once(machine):
    machine.nvidia(Nvidia("NVIDIA H200"), Nvidia("NVIDIA A10"), Nvidia("NVIDIA H200"))
    described = describe_machine()
    assert (described.gpus, described.gpu_driver) == (["NVIDIA A10", "NVIDIA H200"], "580.65.06")


@pytest.mark.parametrize(
    ("visible", "models"),
    [("1", ["B"]), ("GPU-a", ["A"]), ("0,-1,1", ["A"]), ("", None), ("MIG-1234", ["A", "B"])],
)
def test_hidden_gpus_are_left_out(machine, monkeypatch, visible, models):
    machine.nvidia(Nvidia("A", "GPU-aa"), Nvidia("B", "GPU-bb"))
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert describe_machine().gpus == models


def test_amd_cards_are_named_with_the_kernel_modules_version(machine):
    machine.amd(name="AMD Instinct MI300X")
    machine.amd()
    machine.write("sys/module/amdgpu/version", "6.12.12")
    described = describe_machine()
    assert described.gpus == ["AMD GPU 0x74a1", "AMD Instinct MI300X"]
    assert described.gpu_driver == "6.12.12"


def test_hip_counts_within_what_rocr_leaves(machine, monkeypatch):
    for name in "ABC":
        machine.amd(name=name)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1,2")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert describe_machine().gpus == ["C"]


def test_amd_cards_that_a_container_was_not_given_are_left_out(machine):
    machine.amd(name="A")
    shutil.rmtree(machine.root / "dev")
    assert describe_machine().gpus is None


@pytest.mark.parametrize(
    ("cpuinfo", "model"),
    [
        ("processor\t: 0\nmodel\t\t: 2\nmodel name\t: AMD  EPYC 9654 \n\n", "AMD EPYC 9654"),
        ("CPU implementer\t: 0x41\nCPU part\t: 0xd4f\n", "Arm, implementer 0x41, part 0xd4f"),
        ("", None),
    ],
)
def test_the_cpu_is_named(cpuinfo, model):
    assert cpu_model(cpuinfo) == model
