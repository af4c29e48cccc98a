import errno
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from infersweep.config.paths import Location
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.process import Allocation, Process, Slot
from infersweep.runtimes import check_runtime, local_image_digest, shown_argv, unmet_needs
from infersweep.runtimes.docker_container import Container, given_nvidia_gpus
from infersweep.runtimes.docker_images import report_pull
from infersweep.schedulers import SCHEDULERS

real = pytest.mark.docker


def shown(place):
    return shown_argv(place.runtime, place.allocation, Process("p", ("vllm", "serve")))


def test_the_rocm_preset_passes_devices_and_no_privileges(place_of):
    place = place_of(kind="docker", image="rocm/vllm", gpus="rocm")
    host = Container(place.runtime, [], [], None).for_sdk("name", "id")["host_config"]
    assert [device["PathOnHost"] for device in host["Devices"]] == ["/dev/kfd", "/dev/dri"]
    assert not host["Privileged"]
    assert not {"DeviceRequests", "CapAdd", "SecurityOpt"} & host.keys()
    assert "--device=/dev/kfd" in shown(place)
    assert shown(place)[-3:] == ("rocm/vllm", "vllm", "serve")


def test_privileges_are_asked_for_on_request(place_of):
    place = place_of(kind="docker", image="vllm", privileged=True)
    assert Container(place.runtime, [], [], None).for_sdk("n", "id")["host_config"]["Privileged"]
    assert "--privileged" in shown(place)


def test_the_nvidia_preset_passes_only_the_blocks_gpus(place_of, monkeypatch):
    place = place_of(kind="docker", image="vllm")
    assert "--gpus=all" in shown(place)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert '--gpus="device=2,5"' in shown(place)
    description = Container(place.runtime, [], [], given_nvidia_gpus(SCHEDULERS["ray"])).for_sdk(
        "name", "id"
    )
    assert description["host_config"]["DeviceRequests"] == [
        {"DeviceIDs": ["2", "5"], "Capabilities": [["gpu"]]}
    ]


@pytest.mark.parametrize(
    ("given", "privileged", "inside"),
    [("2,5", False, "0,1"), ("2,5", True, "2,5"), ("-1", True, "")],
)
def test_a_privileged_container_keeps_to_the_blocks_gpus_too(
    place_of, monkeypatch, given, privileged, inside
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    runtime = place_of(kind="docker", image="vllm", privileged=privileged).runtime
    container = Container(runtime, [], [], given_nvidia_gpus(SCHEDULERS["local"]))
    assert container.gpu_variables == {"CUDA_VISIBLE_DEVICES": inside}


def test_amd_cards_that_the_job_may_not_open_stay_outside(place_of, tmp_path, monkeypatch):
    refusals = {"renderD128": errno.EPERM, "renderD129": errno.EACCES}
    for name in refusals:
        (tmp_path / name).touch()

    def refuse(path, _):
        raise OSError(refusals[path.name], "refused")

    container = Container(place_of(kind="docker", image="i", gpus="rocm").runtime, [], [], None)
    with monkeypatch.context() as patched:
        patched.setattr("infersweep.runtimes.docker_container._DRI", tmp_path)
        patched.setattr(os, "open", refuse)
        devices = container.for_sdk("name", "id")["host_config"]["Devices"]
    assert [each["PathOnHost"] for each in devices] == ["/dev/kfd", f"{tmp_path}/renderD129"]


def test_a_slurm_jobs_gpus_are_named_to_the_daemon_by_uuid(on_path, monkeypatch):
    on_path("nvidia-smi", "echo GPU-a; echo GPU-b")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert given_nvidia_gpus(SCHEDULERS["slurm"]) == ["GPU-b"]


@pytest.mark.parametrize(
    ("settings", "nodes", "key"),
    [
        ({}, 2, "kind"),
        ({"image": "/images/a.sqsh"}, 1, "image"),
        ({"mounts": ["/a:b"]}, 1, "mounts"),
        ({"mounts": ["/a:/b:fast"]}, 1, "mounts"),
        ({"mounts": ["/a:/a,/b:/b"]}, 1, "mounts"),
    ],
)
def test_what_cannot_work_is_refused_by_key(place_of, settings, nodes, key):
    runtime = place_of(**{"kind": "docker", "image": "vllm", **settings}).runtime
    with pytest.raises(SettingError) as refusal:
        check_runtime(runtime, "slurm", "server.runtime", nodes)
    assert refusal.value.key == f"server.runtime.{key}"


def test_no_daemon_is_named_with_its_remedy(place_of, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    place = place_of(kind="docker", image="vllm")
    [lack] = unmet_needs(place.runtime, None, "local")
    assert "none.sock. Start one" in lack
    assert local_image_digest(place.runtime) is None
    with pytest.raises(MeasurementError, match="No Docker daemon"):
        place.run("true")


def test_an_error_in_the_middle_of_a_pull_is_raised():
    events = [{"status": "Pulling fs layer", "id": "a"}, {"error": "no space left"}]
    with pytest.raises(MeasurementError, match="Can't pull vllm: no space left"):
        report_pull("vllm", events, print)


@real
def test_a_session_has_one_unprivileged_container_and_leaves_none(docker, docker_daemon):
    with docker.open() as session:
        session.output(("touch", "/tmp/first"))
        assert session.output(("python", "-c", "open('/tmp/first')")) == ""
        [container] = docker_daemon.containers()
        details = docker_daemon.client.api.inspect_container(container)
    assert not details["HostConfig"]["Privileged"]
    assert session.image_digest == details["Image"] == local_image_digest(docker.runtime)
    assert docker_daemon.containers() == []


@real
def test_mounts_the_model_cache_and_the_hub_token_are_there(busybox, tmp_path_factory, monkeypatch):
    project = tmp_path_factory.mktemp("project")
    (project / "data").mkdir()
    (project / "data/file").write_text("mounted\n")
    mount = Location.of({"written": "data:/data:ro", "path": f"{project}/data:/data:ro"})
    busybox.runtime = busybox.runtime.model_copy(update={"mounts": (mount,)})
    monkeypatch.setenv("HF_TOKEN", "given")
    script = "cat /data/file; echo $HF_TOKEN; touch $HF_HOME/weights; touch /data/x 2>/dev/null"
    assert busybox.run("sh", "-c", script) == (1, "mounted\ngiven\n")
    assert Path(os.environ["HF_HOME"], "weights").exists()


@real
def test_a_slots_gpus_are_set_in_the_container(busybox):
    slots = (Slot(gpus=(2, 3)),)
    assert busybox.run("sh", "-c", "echo $CUDA_VISIBLE_DEVICES", slots=slots) == (0, "2,3\n")


@real
@pytest.mark.parametrize("is_killed", [False, True])
def test_what_the_container_wrote_belongs_to_the_user(busybox, docker_daemon, until, is_killed):
    os.chown(busybox.folder, 1234, 1234)
    (old := busybox.folder / "old").touch()
    os.utime(old, (0, 0))
    with busybox.open() as session:
        script = f"cd {busybox.folder}; mkdir cache; touch cache/file"
        session.output(("sh", "-c", script))
        if is_killed:
            docker_daemon.client.api.kill(docker_daemon.containers()[0])
    paths = [busybox.folder / "cache", busybox.folder / "cache/file", old]
    assert [path.stat().st_uid for path in paths] == [1234, 1234, 0]
    assert docker_daemon.containers() == []


@real
def test_a_killed_container_shows_as_a_dead_handle(busybox, docker_daemon, sleepers, until):
    with busybox.open() as session:
        handle = session.start(Process("p", ("sleep", sleepers.duration)), busybox.folder / "log")
        sleepers.wait_for(1)
        docker_daemon.client.api.kill(docker_daemon.containers()[0])
        until(lambda: handle.poll() is not None)
        assert handle.poll() == 137
        assert session.output(("true",)) is None
    assert docker_daemon.containers() == []


@real
def test_the_container_is_gone_when_all_our_processes_are_killed(busybox, docker_daemon, until):
    code = f"""
import time
from infersweep.config.runtime import DockerRuntime
from infersweep.launch.process import Allocation
from infersweep.runtimes import open_session
runtime = DockerRuntime(kind="docker", image="{docker_daemon.image}", gpus="none")
with open_session(runtime, Allocation()):
    print(flush=True)
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as caller:
        caller.stdout.readline()
        ours = [psutil.Process(caller.pid), *psutil.Process(caller.pid).children(recursive=True)]
        running = docker_daemon.containers()
        for process in ours:
            process.suspend()
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert len(running) == 1
    until(lambda: docker_daemon.containers() == [])


@real
@pytest.mark.xfail(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU", run=False)
def test_a_container_that_cannot_start_says_why_and_is_removed(busybox, docker_daemon):
    busybox.runtime = busybox.runtime.model_copy(update={"gpus": "rocm"})
    assert "/dev/kfd is missing" in unmet_needs(busybox.runtime, None, "local")[0]
    with pytest.raises(MeasurementError, match=r"Can't start a container.*/dev/kfd"):
        busybox.run("true")
    assert docker_daemon.containers() == []


@real
def test_the_shown_command_does_the_same_through_dockers_own_client(busybox, docker_daemon):
    (busybox.folder / "file").write_text("seen")
    process = Process("p", ("sh", "-c", f"echo $A; cat {busybox.folder}/file"), {"A": "set"})
    argv = shown_argv(busybox.runtime, Allocation(), process, [busybox.folder])
    assert docker_daemon.run("A=set", *argv) == "set\nseen"
