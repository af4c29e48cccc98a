"""What a container sees of the host, on real Docker and real Apptainer."""

import os
import resource
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from infersweep.errors import MeasurementError
from infersweep.launch.process import Allocation, Node, Process, Slot
from infersweep.runtimes import RUNNERS, local_image_digest, prepare_runtime, shown_argv
from infersweep.runtimes.docker_container import Container
from support.apptainer import PYTHON_MOUNTS, sandbox_image
from support.watching import http_server

APPTAINER = pytest.mark.real("apptainer")
IN_A_JOB = Allocation("slurm", (Node("n1", "n1"),), "7")
OF_THE_HOST = ("CC", "CUDA_HOME", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "BASH_ENV")


def with_variables(place, place_of, folder, **variables):
    folder.mkdir()
    image = str(sandbox_image(folder, **variables))
    return place_of(
        place.allocation, kind="apptainer", image=image, gpus="none", mounts=PYTHON_MOUNTS
    )


@pytest.mark.parametrize("named", ["hub/snapshots/abc", "models/latest"])
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("busybox", marks=pytest.mark.docker),
        pytest.param("real_apptainer", marks=APPTAINER),
    ],
)
def test_a_snapshots_links_lead_to_its_blobs(request, tmp_path, monkeypatch, kind, named):
    monkeypatch.setenv("APPTAINER_NO_MOUNT", "tmp,home,cwd")  # or it would see all of tmp_path
    for folder in ("hub/snapshots/abc", "hub/blobs", "models", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "hub/blobs/1").write_text("weights\n")
    (tmp_path / "elsewhere/config").write_text("config\n")
    (tmp_path / "hub/snapshots/abc/model").symlink_to("../../blobs/1")
    (tmp_path / "hub/snapshots/abc/config").symlink_to(tmp_path / "elsewhere/config")
    (tmp_path / "models/latest").symlink_to("../hub/snapshots/abc")
    model = tmp_path / named
    with request.getfixturevalue(kind).open(visible=[model]) as session:
        assert session.output(("cat", f"{model}/model", f"{model}/config")) == "weights\nconfig\n"


@APPTAINER
def test_the_images_own_variables_hold(real_apptainer, place_of, tmp_path, monkeypatch):
    place = with_variables(
        real_apptainer, place_of, tmp_path / "i", CC="cc", OWN="image", OURS="image"
    )
    for name in (*OF_THE_HOST, "OWN", "OURS", "NCCL_DEBUG"):
        monkeypatch.setenv(name, "/host")
    seen = dict(
        line.partition("=")[::2] for line in place.run("env", env={"OURS": "env"})[1].splitlines()
    )
    assert [name for name, value in seen.items() if "/host" in value] == ["NCCL_DEBUG"]
    assert (seen["CC"], seen["OWN"], seen["OURS"]) == ("cc", "image", "env")


def test_pyxis_is_not_handed_the_hosts_compilers_and_libraries(place_of, monkeypatch):
    for name in (*OF_THE_HOST, "NCCL_DEBUG"):
        monkeypatch.setenv(name, "/host")
    runner = RUNNERS["pyxis"](place_of(kind="pyxis", image="/i.sqsh").runtime, IN_A_JOB)
    command = runner.command(Process("p", ("true",)))
    assert [name for name, value in command.environment.items() if value == "/host"] == [
        "NCCL_DEBUG"
    ]
    assert command.keeper_orders.splitlines()[1] == "read_bash_env"


@APPTAINER
def test_what_an_image_sets_for_bash_is_set_under_our_own(real_apptainer, place_of, tmp_path):
    (script := tmp_path / "bashrc").write_text(
        "echo hi >/dev/null\nexport LIBS='/a b:$c' OURS=image\n"
    )
    place = with_variables(real_apptainer, place_of, tmp_path / "i", BASH_ENV=script)
    assert place.run("sh", "-c", 'echo "$LIBS" $OURS', env={"OURS": "env"}) == (0, "/a b:$c env\n")


@APPTAINER
@pytest.mark.slurm
def test_apptainer_in_a_step_sees_its_own_gpus(job, real_apptainer):
    place, script = (
        replace(real_apptainer, allocation=job),
        "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES",
    )
    assert place.run("sh", "-c", script, slots=(Slot(1, (0,)),)) == (0, "n2 1\n")


@APPTAINER
def test_a_remote_image_is_fetched_once_and_beforehand(
    real_apptainer, place_of, tmp_path, monkeypatch
):
    monkeypatch.setenv("APPTAINER_CACHEDIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = tmp_path / "built.sif"
    subprocess.run(["apptainer", "-q", "build", file, real_apptainer.runtime.image], check=True)
    with http_server(lambda request: request.reply(200, file.read_bytes())) as url:
        place = place_of(kind="apptainer", image=f"{url}/image.sif", gpus="none")
        prepare_runtime(place.runtime, scheduler="slurm")
    prepare_runtime(place.runtime)
    assert place.run("echo", "ran")[1].endswith("ran\n")
    assert local_image_digest(place.runtime).startswith("sampled-sha256:")


def test_pyxis_gets_a_file_that_was_imported_beforehand(place_of, on_path, tmp_path):
    runtime, said = place_of(kind="pyxis", image="nvcr.io#nvidia/a:1").runtime, []

    def image():
        argv = shown_argv(runtime, IN_A_JOB, Process("p", ("true",)))
        return dict(word.partition("=")[::2] for word in argv)["--container-image"]

    on_path("enroot", 'echo half >"$3"; echo no room >&2; exit 1')
    prepare_runtime(runtime, said.append, "slurm")
    assert "no room. Each job will fetch it" in said[-1]
    assert image() == "nvcr.io#nvidia/a:1"

    on_path("enroot", 'echo "$1 $2 $4" >"$3"')
    prepare_runtime(runtime, said.append, "slurm")
    assert Path(image()).read_text() == "import --output docker://nvcr.io#nvidia/a:1\n"


def test_an_image_that_this_machine_needs_and_cannot_fetch_is_an_error(place_of, on_path):
    on_path("apptainer", "echo FATAL: manifest unknown >&2; exit 255")
    with pytest.raises(MeasurementError, match="docker://a/b: FATAL: manifest unknown"):
        prepare_runtime(place_of(kind="apptainer", image="docker://a/b").runtime)


@pytest.mark.docker
def test_docker_runs_as_the_user_that_is_named(busybox, place_of, tmp_path):
    place = place_of(kind="docker", image=busybox.runtime.image, gpus="none", user="1234:99")
    shutil.chown(tmp_path, 1234)
    assert place.run("sh", "-c", f"touch {tmp_path}/file $HOME/cache") == (0, "")
    assert ((tmp_path / "file").stat().st_uid, (tmp_path / "file").stat().st_gid) == (1234, 99)


@pytest.mark.parametrize(
    ("rootless", "user", "memlock"), [(True, "0", 8 << 20), (False, "7:8", -1)]
)
def test_a_rootless_daemon_is_asked_for_no_more_than_it_has(
    place_of, monkeypatch, rootless, user, memlock
):
    limits = {resource.RLIMIT_MEMLOCK: (0, 8 << 20), resource.RLIMIT_STACK: (0, -1)}
    runtime = place_of(kind="docker", image="a", user="me").runtime
    with monkeypatch.context() as patch:
        patch.setattr(resource, "getrlimit", limits.get)
        patch.setattr(os, "getuid", lambda: 7)
        patch.setattr(os, "getgid", lambda: 8)
        asked = Container(runtime, [], [], None, rootless).for_sdk("name", "id")
    assert asked["user"] == user
    assert [limit["Hard"] for limit in asked["host_config"]["Ulimits"]] == [memlock, 64 << 20]
