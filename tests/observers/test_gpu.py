import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from infersweep.launch.process import Allocation, Node, Slot
from infersweep.observers import gpu, gpu_processes, node_gpus
from infersweep.observers.machine import describe_machine
from support.pretend_gpus import Nvidia, pretend_machine
from support.watching import python_running, series, started, wait_for, watch

machine = pytest.fixture(pretend_machine, autouse=True, name="machine")
OURS, OTHER = os.getpid(), os.getppid()
TWO_NODES = (Node("n1", "127.0.0.1"), Node("n2", "127.0.0.1"))


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setattr(gpu_processes, "numbers_pids_as_the_host_does", lambda: True)
    monkeypatch.setattr(gpu, "_SHORTEST_FOR_ENERGY_S", 0)
    job_age(monkeypatch, 1e9)


def job_age(monkeypatch, seconds):
    """Below zero, every process is older than the job."""
    monkeypatch.setattr(gpu, "age_s", lambda _: seconds)


def observe(folder, handles=None, during=lambda: None, **more):
    handles = [started()] if handles is None else handles
    watching = watch(folder, {"gpu": True}, handles=handles, **more)
    with watching.window():
        samplers = watching._running["gpu"]._samplers.values()
        wait_for(lambda: all(sampler.within or sampler.failures for sampler in samplers))
        during()
    return watching.finish()


def test_energy_is_the_rise_of_the_counters_of_the_cards_in_use(tmp_path, machine):
    cards = machine.nvidia(
        Nvidia(pids=[OURS], millijoules=7_000, percent=60),
        Nvidia(pids=[OTHER], millijoules=0),
        Nvidia(pids=[OURS], millijoules=1_000, percent=100),
    )

    def work():
        for card in cards:
            card.millijoules += 250_000

    seen, findings = observe(tmp_path, during=work)
    assert (seen.headline["energy_j"], seen.headline["gpu_use_mean"]) == (500, 0.8)
    assert list(seen.details["gpu"]) == ["gpu-0", "gpu-2"]
    assert seen.details["gpu"]["gpu-0"]["memory_mb_max"] == 100_000
    assert set(series(tmp_path)["gpu_power", "gpu-2"]["values"]) == {500}
    assert (findings, seen.not_captured) == ([], {})


@pytest.mark.parametrize("power_file", ["power1_average", "power1_input"])
def test_amd_power_is_integrated_over_the_window(tmp_path, machine, power_file):
    machine.amd(vram={OURS: 4096})
    machine.amd(power_file=power_file, vram={OURS: 10**11, OTHER: 4096})
    began = time.monotonic()
    seen, findings = observe(tmp_path, during=lambda: time.sleep(0.1))
    assert 600 * 0.1 <= seen.headline["energy_j"] <= 600 * (time.monotonic() - began)
    assert (seen.headline["gpu_power_w_mean"], seen.headline["gpu_use_mean"]) == (600, 0.9)
    assert (list(seen.details["gpu"]), findings) == (["gpu-1"], [])


def test_a_card_without_power_readings_gives_no_energy(tmp_path, machine):
    machine.nvidia(Nvidia(pids=[OURS]), Nvidia(pids=[OURS], milliwatts=None))
    seen, _ = observe(tmp_path)
    assert seen.headline == {"gpu_use_mean": 0.8}
    assert "no power" in seen.not_captured["gpu"]


def test_a_window_too_short_for_the_sensors_gives_no_energy(tmp_path, machine, monkeypatch):
    monkeypatch.setattr(gpu, "_SHORTEST_FOR_ENERGY_S", 3600)
    machine.nvidia(Nvidia(pids=[OURS]))
    seen, _ = observe(tmp_path)
    assert "energy_j" not in seen.headline
    assert "needs a window" in seen.not_captured["gpu"]


def test_no_gpu_is_said_not_counted_as_zero(tmp_path):
    seen, _ = observe(tmp_path)
    assert (seen.headline, list(seen.not_captured)) == ({}, ["gpu"])


def test_someone_who_joins_our_card_makes_it_busy(tmp_path, machine):
    (card,) = machine.nvidia(Nvidia(pids=[OURS]))
    _, (finding,) = observe(tmp_path, during=lambda: card.pids.append(OTHER))
    assert finding.code == "busy_gpu"
    assert f"(pid {OTHER})" in finding.message


@pytest.mark.parametrize(("age_s", "codes"), [(1e9, []), (-60, ["busy_gpu"])])
def test_an_unknown_process_alone_on_our_card_is_a_stranger_only_if_it_came_first(
    tmp_path, machine, monkeypatch, age_s, codes
):
    job_age(monkeypatch, age_s)
    machine.nvidia(Nvidia(pids=[OTHER]))
    _, findings = observe(tmp_path, [started(slots=(Slot(gpus=(0,)),))])
    assert [finding.code for finding in findings] == codes


def test_a_card_cut_into_slices_gives_neither_figures_nor_an_alarm(tmp_path, machine):
    machine.nvidia(Nvidia(pids=[OURS, OTHER], mig_mode=1))
    seen, findings = observe(tmp_path)
    assert (seen.headline, findings, list(seen.not_captured)) == ({}, [], ["gpu"])


def test_rays_workers_are_no_outsiders():
    here = [
        gpu_processes.GpuProcess("vllm", True, False, False),
        gpu_processes.GpuProcess("ray::", False, True, True),
    ]
    assert gpu_processes.outsiders(here) == []


@pytest.mark.parametrize(("parent", "codes"), [("raylet", []), ("other", ["busy_gpu"])])
def test_a_ray_worker_is_no_stranger_under_another_name(
    tmp_path, machine, monkeypatch, parent, codes
):
    job_age(monkeypatch, -60)
    (tmp_path / parent).symlink_to("/bin/sh")
    argv = [tmp_path / parent, "-c", "/bin/sh -c 'echo $$; read line'; exit"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        machine.nvidia(Nvidia(pids=[int(shell.stdout.readline())]))
        monkeypatch.setattr(gpu, "own_pids", set)
        _, findings = observe(tmp_path, [started(slots=(Slot(gpus=(0,)),))])
    assert [finding.code for finding in findings] == codes


def test_a_card_that_only_our_client_opened_is_not_the_servers(tmp_path, machine):
    with python_running("print(); input()") as server:
        machine.nvidia(Nvidia(pids=[OURS, OTHER]), Nvidia(pids=[OURS, server.pid]))
        seen, findings = observe(tmp_path, [started(pids=[server.pid])], gpu_count=1)
    assert (list(seen.details["gpu"]), findings) == (["gpu-1"], [])


def test_under_ray_the_cards_of_a_job_beside_ours_are_left_out(tmp_path, machine):
    machine.nvidia(Nvidia(pids=[OTHER]), Nvidia(pids=[OURS]))
    seen, findings = observe(tmp_path, allocation=Allocation("ray"), gpu_count=1)
    assert (list(seen.details["gpu"]), findings) == (["gpu-1"], [])


@pytest.mark.parametrize(
    ("percent", "counted", "codes"), [(60, 1, ["gpu_count"]), (0, 1, []), (60, 2, [])]
)
def test_work_on_more_cards_than_are_counted_is_invalid(tmp_path, machine, percent, counted, codes):
    machine.nvidia(Nvidia(pids=[OURS]), Nvidia(pids=[OURS], percent=percent))
    _, findings = observe(tmp_path, gpu_count=counted)
    assert [finding.code for finding in findings] == codes


def test_in_a_container_placement_finds_the_cards_and_no_alarm_is_raised(
    tmp_path, machine, monkeypatch
):
    monkeypatch.setattr(gpu_processes, "numbers_pids_as_the_host_does", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-bb")
    machine.nvidia(*(Nvidia(uuid=f"GPU-{x * 4}", pids=[OURS, OTHER]) for x in "abc"))
    handles = [started(slots=(Slot(gpus=(1,)),)), started("router", role="router")]
    seen, findings = observe(tmp_path, handles)
    assert (list(seen.details["gpu"]), findings) == (["gpu-1"], [])
    assert list(seen.not_captured) == ["busy_gpu"]


@pytest.mark.parametrize(("gpu_count", "used"), [(2, ["gpu-1", "gpu-2"]), (1, [])])
def test_without_pids_the_occupied_cards_count_only_if_their_number_fits(
    tmp_path, machine, gpu_count, used
):
    machine.nvidia(Nvidia(pids=None, bytes_used=0), Nvidia(pids=None), Nvidia(pids=None))
    seen, _ = observe(tmp_path, gpu_count=gpu_count)
    assert list(seen.details.get("gpu", ())) == used
    assert ("energy_j" in seen.headline) == bool(used)


def test_an_offline_engine_in_a_container_is_on_the_card_with_a_newcomer(tmp_path, machine):
    machine.nvidia(Nvidia(), Nvidia(pids=[OTHER]))
    seen, findings = observe(tmp_path, [])
    assert (list(seen.details["gpu"]), findings) == (["gpu-1"], [])


def test_an_external_server_is_not_given_this_machines_energy(tmp_path, machine):
    machine.nvidia(Nvidia(pids=[OTHER]))
    seen, _ = observe(tmp_path, [], metrics_urls={"server": "unused"})
    assert (seen.headline, seen.details) == ({}, {})


@pytest.mark.parametrize("more", [{"gpu_count": 2}, {"allocation": Allocation("ray", TWO_NODES)}])
def test_part_of_the_gpus_gives_no_total(tmp_path, machine, more):
    machine.nvidia(Nvidia(pids=[OURS]))
    seen, _ = observe(tmp_path, **more)
    assert (seen.headline, list(seen.details["gpu"])) == ({}, ["gpu-0"])
    assert seen.not_captured["gpu"].startswith("partial")


def observe_two_nodes(folder, monkeypatch, srun, job=None):
    """The other node has four cards of 300 W, and the launch uses the second of its job's."""
    (folder / "srun").write_text(f"#!/bin/sh\n{srun}\n")
    (folder / "srun").chmod(0o755)
    (folder / "sitecustomize.py").write_text(
        "from support.pretend_gpus import pretend_in_this_process as pretend\npretend(4, 300)\n"
    )
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", f"{folder}:{Path(__file__).parents[1]}")
    monkeypatch.setattr(node_gpus, "_ANSWER_TIMEOUT_S", 300)
    monkeypatch.setattr("infersweep.observers.sampler._LONGEST_WAIT_S", 300)
    handles = [started(slots=(Slot(0, (0,)), Slot(1, (1,))))]
    allocation = Allocation("slurm", TWO_NODES, job or folder.name)
    try:
        return observe(folder, handles, allocation=allocation)[0]
    finally:
        node_gpus.other_node(allocation.job, "n2").close()


def test_other_nodes_are_read_through_a_step_and_join_the_total(tmp_path, machine, monkeypatch):
    machine.nvidia(Nvidia())
    srun = f'while [ "$1" != "{sys.executable}" ]; do shift; done; exec "$@"'
    seen = observe_two_nodes(tmp_path, monkeypatch, srun)
    cards = seen.details["gpu"]
    assert list(cards) == ["n1 gpu-0", "n2 gpu-1"]
    assert seen.headline["energy_j"] == pytest.approx(
        sum(c["energy_j"] for c in cards.values()), abs=1e-4
    )
    assert cards["n2 gpu-1"]["energy_j"] > 0


def test_a_node_that_can_not_be_read_leaves_no_total(tmp_path, machine, monkeypatch):
    machine.nvidia(Nvidia())
    seen = observe_two_nodes(tmp_path, monkeypatch, "echo 'srun: error: no such job' >&2; exit 1")
    assert (seen.headline, list(seen.details["gpu"])) == ({}, ["n1 gpu-0"])
    assert "n2: its Slurm step failed: srun: error: no such job" in seen.not_captured["gpu"]


@pytest.mark.slurm
def test_a_real_step_reads_the_cards_that_slurm_gave_the_job(
    tmp_path,
    machine,
    monkeypatch,
    slurm_cluster,
):
    def hold(*flags):
        slurm_cluster.run("salloc", "--no-shell", "--mem=100M", "--job-name=watched", *flags)
        return max(slurm_cluster.run("squeue", "-h", "-n", "watched", "-o", "%i").split(), key=int)

    machine.nvidia(Nvidia())
    jobs = hold("--nodelist=n2", "--gres=gpu:1"), hold("--nodelist=n1,n2", "--gres=gpu:2", "-c12")
    try:
        srun = f'exec {slurm_cluster.srun} "$@"'
        seen = observe_two_nodes(tmp_path, monkeypatch, srun, jobs[1])
    finally:
        monkeypatch.undo()
        slurm_cluster.run("scancel", *jobs)
    assert list(seen.details["gpu"]) == ["n1 gpu-0", "n2 gpu-2"]
    assert seen.headline["energy_j"] > seen.details["gpu"]["n1 gpu-0"]["energy_j"]


@pytest.mark.parametrize(("percent", "codes"), [(0, []), (40, ["busy_gpu"])])
def test_a_desktop_on_our_card_counts_only_while_it_works(tmp_path, machine, percent, codes):
    machine.nvidia(Nvidia(pids=[OURS, OTHER], drawing={OTHER: percent}))
    assert [finding.code for finding in observe(tmp_path)[1]] == codes


@pytest.mark.parametrize(
    ("answer", "codes"), [(PermissionError, ["busy_gpu"]), (ProcessLookupError, [])]
)
def test_a_process_that_proc_hides_is_another_users_unless_it_has_ended(
    tmp_path, machine, monkeypatch, answer, codes
):
    def kill(_pid, _number):
        raise answer

    unseen = 2**22 + 1  # above the highest pid
    assert not psutil.pid_exists(unseen)
    monkeypatch.setattr(gpu_processes, "os", SimpleNamespace(kill=kill))
    machine.nvidia(Nvidia(pids=[OURS, unseen]))
    assert [finding.code for finding in observe(tmp_path)[1]] == codes


@pytest.mark.parametrize(
    ("order", "asked", "models"),
    [
        (None, ("GPU-b", "GPU-a"), ["H100"]),
        ("PCI_BUS_ID", ("GPU-b", "GPU-a"), ["T400"]),
        (None, None, ["H100", "T400"]),
    ],
)
def test_of_mixed_cards_number_0_is_the_fastest(machine, monkeypatch, order, asked, models):
    machine.nvidia(Nvidia("T400", "GPU-a"), Nvidia("H100", "GPU-b"))
    monkeypatch.setattr("infersweep.observers.cards.fastest_first", lambda: asked)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order or "FASTEST_FIRST")
    assert describe_machine().gpus == models
