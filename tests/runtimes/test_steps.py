"""Steps on a real Slurm. Here Pyxis and Apptainer are stand-ins that only note their flags."""

import shlex
import sys
from dataclasses import replace

import pytest

from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.process import Allocation, Node, Process, Slot
from infersweep.runtimes import check_runtime, local_image_digest, shown_argv, unmet_needs

real = pytest.mark.slurm
WHERE = ("sh", "-c", 'echo "$SLURM_PROCID $(hostname) $CUDA_VISIBLE_DEVICES ${PMIX_RANK-none}"')


def ranks(printed):
    return sorted(line.split(": ")[1] for line in printed.splitlines())


@real
def test_one_task_sees_all_its_gpus_among_the_jobs_on_its_node(step):
    assert step.run(*WHERE, slots=(Slot(1, (0, 2)),)) == (0, "0 n2 1,3 none\n")
    assert step.run(*WHERE) == (0, "0 n1 0,1,2 none\n")


@real
def test_the_enclosing_jobs_task_count_does_not_multiply_a_step(step, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS_PER_GPU", "1")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "999")
    assert step.run(*WHERE, slots=(Slot(0, (0, 1)),)) == (0, "0 n1 0,1 none\n")


@real
@pytest.mark.parametrize(
    ("slots", "expected"),
    [
        (
            (Slot(0, (1, 2)), Slot(1, (0, 1))),
            ["0 n1 1,2 0", "1 n1 1,2 1", "2 n2 1,2 2", "3 n2 1,2 3"],
        ),
        (
            (Slot(0, (2,)), Slot(1, (0, 1, 2))),
            ["0 n1 2 0", "1 n2 1,2,3 1", "2 n2 1,2,3 2", "3 n2 1,2,3 3"],
        ),
        ((Slot(1, (0,)), Slot(0, (0,))), ["0 n2 1 0", "1 n1 0 1"]),
    ],
)
def test_each_gpu_gets_a_pmix_rank_with_its_nodes_devices(step, slots, expected):
    status, printed = step.run(*WHERE, slots=slots, task_per_gpu=True)
    assert (status, ranks(printed)) == (0, expected)


@real
def test_a_job_may_have_fewer_cpus_than_ranks(slurm_cluster, real_srun, on_path, place_of):
    flags = (
        "--nodelist=n3",
        "--gres=gpu:4",
        "--gres-flags=enforce-binding",
        "-c2",
        "-n1",
        "-Jsmall",
    )
    slurm_cluster.run("salloc", "--no-shell", *flags)
    job = slurm_cluster.run("squeue", "-h", "-n", "small", "-o", "%i").strip()
    on_path("srun", f'exec {real_srun} "$@"')
    place = place_of(Allocation("slurm", (Node("n3", "127.0.0.13"),), job), kind="host")
    try:
        status, printed = place.run(*WHERE, slots=(Slot(0, (0, 1, 2, 3)),), task_per_gpu=True)
    finally:
        slurm_cluster.run("scancel", job)
    assert (status, ranks(printed)) == (0, [f"{n} n3 0,1,2,3 {n}" for n in range(4)])


@real
def test_only_a_rank_looks_like_one_to_open_mpi(step):
    argv = ("sh", "-c", "echo ${SLURM_STEP_ID+step} ${PMIX_RANK-none}")
    assert step.run(*argv) == (0, "none\n")
    assert step.run(*argv, task_per_gpu=True) == (0, "step 0\n")


@real
def test_a_step_is_not_pinned_to_fewer_cpus_than_were_asked_for(step):
    status, printed = step.run("true", cpus="0,9000")
    assert status == 1
    assert "CPUs 0,9000" in printed


@real
def test_a_gpu_that_the_job_lacks_is_named(step):
    status, printed = step.run("true", slots=(Slot(1, (3,)),))
    assert status == 1
    assert "needs 4 GPUs on n2" in printed


@real
@pytest.mark.parametrize("ending", ["stop", "dead rank", "scancel"])
def test_all_ranks_end_together(step, slurm_cluster, sleepers, until, ending):
    argv = ("sh", "-c", f"(setsid env -i {sleepers.sleep} &); exec {sleepers.sleep}")
    process = Process("p", argv, slots=(Slot(0, (0, 1)), Slot(1, (0,))), task_per_gpu=True)
    with step.open() as session:
        handle = session.start(process, step.folder / "p.log")
        sleepers.wait_for(6)
        if ending == "stop":
            handle.stop()
            assert sleepers.alive() == []
        elif ending == "scancel":
            slurm_cluster.run("scancel", step.allocation.job)
        else:
            next(p for p in sleepers.alive() if p.environ()).kill()
        until(lambda: handle.poll() is not None)
        assert ending == "stop" or handle.poll() != 0
        sleepers.wait_for(0)


@real
def test_a_rank_that_stops_first_does_not_cut_the_others_grace_short(step, sleepers):
    slow = "[ $SLURM_PROCID = 0 ] || trap 'sleep 3; echo saved' TERM"
    argv = ("sh", "-c", f"{slow}; {sleepers.sleep} & wait")
    slots = (Slot(0, (0,)), Slot(1, (0,)))
    with step.open() as session:
        process = Process("p", argv, slots=slots, task_per_gpu=True, stop_grace_s=100)
        handle = session.start(process, step.folder / "p.log")
        sleepers.wait_for(2)
    assert "1: saved" in handle.log.read_text()


@real
@pytest.mark.docker
def test_docker_runs_in_a_slurm_job_on_its_first_node_only(job, busybox):
    place = replace(busybox, allocation=job)
    assert place.run("readlink", "/bin/sh") == (0, "busybox\n")
    with pytest.raises(MeasurementError, match=r"another node.*`pyxis` or `apptainer`"):
        place.run("true", slots=(Slot(1),))


@pytest.fixture
def noted(tmp_path):
    """The argument lists that the stand-ins were called with."""
    (tmp_path / "noted").touch()
    return lambda: [line.split() for line in (tmp_path / "noted").read_text().splitlines()]


@pytest.fixture
def pyxis(job, real_srun, on_path, noted, place_of, tmp_path, monkeypatch):
    keep = 'case $a in --*container-*) ;; *) set -- "$@" "$a";; esac'
    without_flags = f"for a; do shift; {keep}; done"
    on_path("srun", f'echo "$@" >>{tmp_path}/noted; {without_flags}; exec {real_srun} "$@"')
    on_path("python3", f'echo "$(hostname) $*" >>{tmp_path}/ran; [ ! -e {tmp_path}/fail ]')
    (tmp_path / "image.sqsh").write_text("image")
    (tmp_path / "engine.whl").touch()
    monkeypatch.setenv("INFERSWEEP_PYTHON", sys.executable)
    at_exit = []
    monkeypatch.setattr("atexit.register", lambda *call: at_exit.append(call))

    def make(**settings):
        place = place_of(job, kind="pyxis", image=str(tmp_path / "image.sqsh"), **settings)
        place.at_exit = at_exit
        return place

    return make


def installs(folder):
    return (folder / "ran").read_text().splitlines()


@real
def test_pyxis_makes_one_named_container_and_installs_once_per_node(pyxis, noted, tmp_path):
    place = pyxis(install={"wheel": str(tmp_path / "engine.whl")}, mounts=["/models:/m:ro"])
    for _ in range(2):
        assert place.run("sh", "-c", "echo $A", env={"A": "b"}) == (0, "b\n")
    assert sorted(installs(tmp_path)) == [
        f"{node} -m pip install {flags}{tmp_path}/engine.whl"
        for node in ("n1", "n2")
        for flags in ("--force-reinstall --no-deps ", "")
    ]
    calls = [dict(word.partition("=")[::2] for word in call) for call in noted()]
    assert [call["--job-name"] for call in calls] == ["create", "install", "install", "p", "p"]
    assert calls[0]["--nodelist"] == "n1,n2"
    [name] = {call["--container-name"] for call in calls}
    assert calls[-1]["--container-image"] == f"{tmp_path}/image.sqsh"
    assert {"/models:/m:ro", f"{tmp_path}:{tmp_path}"} < {
        *calls[-1]["--container-mounts"].split(",")
    }

    # Libraries register handlers too, when they are first imported.
    [(remove, *arguments)] = [c for c in place.at_exit if c[0].__module__.startswith("infersweep")]
    remove(*arguments)
    assert noted()[-1][-4:] == ["enroot", "remove", "--force", f"pyxis_{name}"]


@real
def test_pyxis_builds_a_checkout_on_one_node_and_installs_it_on_all(pyxis, noted, tmp_path):
    install = {"repo": str(tmp_path), "build": True, "cuda_architectures": "90-real;100-real"}
    pyxis(install=install).run("true")
    build, *rest = installs(tmp_path)
    flags = "--use_ccache --clean --cuda_architectures 90-real;100-real"
    assert build == f"n1 scripts/build_wheel.py {flags}"
    assert f"--container-workdir={tmp_path}" in noted()[1]
    assert sorted(rest) == [f"{node} -m pip install -e {tmp_path}" for node in ("n1", "n2")]


@real
def test_a_failed_install_starts_nothing(pyxis, noted, tmp_path):
    (tmp_path / "fail").touch()
    with pytest.raises(MeasurementError, match=r"Installing .*engine\.whl on each node failed"):
        pyxis(install={"wheel": str(tmp_path / "engine.whl")}).run("true")
    assert len(noted()) == 2


@real
def test_a_slurm_without_pyxis_is_noticed(job, place_of):
    [lack] = unmet_needs(place_of(kind="pyxis", image="nvcr.io#nvidia/a:1").runtime, None, "slurm")
    assert "no Pyxis plugin" in lack


@pytest.fixture
def apptainer(on_path, noted, place_of, tmp_path):
    skip = 'while [ "${1%.sif}" = "$1" ]; do shift; done; shift'
    python = f"INFERSWEEP_PYTHON={shlex.quote(sys.executable)}"
    on_path("apptainer", f'echo "$@" >>{tmp_path}/noted; {skip}; {python} exec "$@"')
    (tmp_path / "image.sif").write_text("image")
    return place_of(kind="apptainer", image=str(tmp_path / "image.sif"), gpus="rocm")


def test_apptainer_gets_the_preset_and_the_mounts_but_no_values(apptainer, noted, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/ours")
    script = "echo $A $CUDA_VISIBLE_DEVICES $PYTHONPATH"
    fields = {"env": {"A": "private"}, "slots": (Slot(gpus=(1,)),)}
    assert apptainer.run("sh", "-c", script, **fields) == (0, "private 1\n")
    call, folder = noted()[-1], apptainer.folder
    assert call[:3] == ["exec", "--rocm", "--bind"]
    assert f"{folder}:{folder}" in call[3].split(",")
    assert "private" not in " ".join(call)


@real
def test_apptainer_runs_inside_a_step(job, apptainer):
    place = replace(apptainer, allocation=job)
    assert place.run(*WHERE, slots=(Slot(1, (0,)),)) == (0, "0 n2 1 none\n")


def test_an_image_files_digest_follows_its_content(apptainer):
    before = local_image_digest(apptainer.runtime)
    (apptainer.folder / "image.sif").write_text("other")
    assert local_image_digest(apptainer.runtime) not in (None, before)
    (apptainer.folder / "image.sif").unlink()
    assert "image.sif does not exist" in unmet_needs(apptainer.runtime, None, "local")[0]


def test_pyxis_is_refused_outside_slurm(place_of):
    with pytest.raises(SettingError, match=r"server\.runtime\.kind: .* slurm profile"):
        check_runtime(place_of(kind="pyxis", image="a").runtime, "ray", "server.runtime")


def test_a_dry_run_shows_the_whole_step(place_of):
    allocation = Allocation("slurm", (Node("a", "a"), Node("b", "b")))
    slots = (Slot(0, (0, 1)), Slot(1, (0, 1)))
    process = Process("decode-0", ("trtllm-serve", "m"), slots=slots, task_per_gpu=True)
    argv = shown_argv(place_of(kind="pyxis", image="/i.sqsh").runtime, allocation, process)
    assert (argv[0], *argv[-2:]) == ("srun", "trtllm-serve", "m")
    flags = {"--overlap", "--nodelist=a,b", "--nodes=2", "--ntasks=4", "--mpi=pmix", "--label"}
    assert {*flags, "--container-image=/i.sqsh"} < set(argv)


def test_no_default_of_a_site_pins_a_step_or_makes_its_container_read_only(place_of):
    runtime = place_of(kind="pyxis", image="/i.sqsh").runtime
    argv = shown_argv(runtime, Allocation("slurm", binds_cpus=True), Process("p", ("vllm",)))
    assert {"--cpu-bind=none", "--container-writable"} < set(argv)
