"""What real sites do, on a Slurm that only SLURM_CONF finds, as an ordinary user."""

import re

import pytest

from support.project import QUICK, UNHURRIED, eventually, new_project

pytestmark = pytest.mark.slurm
RUN = ("infersweep", "run")
DOCTOR = ("infersweep", "doctor")


@pytest.fixture
def site(slurm_user):
    project = new_project(slurm_user.new_folder() / "pro ject é 5%j", slurm_user)
    project.configure(profile="slurm", cluster={"gpus_per_node": 4})
    yield project
    project.run("infersweep", "cancel")
    slurm_user.run("scancel", "--user=tester")


def sim(gpus, experiment=QUICK):
    return experiment["server"] | {"tensor_parallel": gpus}


def job_of(project, record):
    return project.inside.run("scontrol", "--all", "show", "job", record["provenance"]["job"])


def first_on_path(project, name, script):
    (folder := project.root / "bin").mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / name).chmod(0o755)
    project.variables["PATH"] = f"{folder}:{project.inside.env['PATH']}"


def test_a_driver_inside_a_job_loads_modules_and_uses_a_hidden_partition(site):
    site.variables = {"SQUEUE_PARTITION": "gpu", "SQUEUE_STATES": "PD", "SINFO_PARTITION": "gpu"}
    setup = ["module load cuda", "echo $LOADEDMODULES > loaded", "cd /"]
    slurm = {"partition": "quiet", "gpu_type": "h100", "mem_mb": "all", "setup": setup}
    site.write(server=sim(8), slurm=slurm)
    in_a_job = ("salloc", "--quiet", "--ntasks=3", "--mem=100M")

    printed = site.run(*in_a_job, "snakemake", "--profile", "slurm")

    [record] = site.records()
    assert (site.root / "loaded").read_text() == "cuda\n"
    job = job_of(site, record)
    for asked in (
        "Partition=quiet",
        "gpu:h100:4",
        "MinMemoryNode=0",
        "UserId=tester",
        "NumNodes=2",
    ):
        assert asked in job
    assert "JobState=COMPLETED" in job
    assert re.search(r"GPU-hours: [\d.]+ in all; [\d.]+ starting .* measuring .* waiting", printed)


def test_a_failed_set_up_is_a_failure_with_its_output(site):
    # /bin/sh drops the exported function, as it does under `dvc repro`.
    site.write(sweep={"load.seed": [1, 2]}, slurm={"setup": ["module load cuda/99", "touch on"]})
    site.run("sh", "-c", "infersweep run", code=1)
    points = site.status()["experiments"][0]["points"]
    assert [point["status"] for point in points] == ["failed", "failed"]
    assert "slurm.setup exited with 1: The following module(s) are unknown" in points[0]["why"]
    assert not (site.root / "on").exists()


def test_a_job_that_never_gets_to_its_block_fails_its_points_with_its_log(site):
    site.write(slurm={"setup": ["export PYTHONHOME=/nowhere"]})
    site.run(*RUN, code=1)
    [failure] = site.records("failed")
    assert "before infersweep began in it" in failure["error"]
    assert "/nowhere" in failure["log_tail"]


def test_on_a_shared_node_a_step_sees_all_the_jobs_gpus(site):
    def hold_a_socket():
        flags = ("--no-shell", "--mem=1M", "--nodelist=n1", "-c8", "--distribution=block:block")
        site.inside.run("salloc", *flags, "--sockets-per-node=1", "--job-name=neighbour")
        return max(site.inside.run("squeue", "-h", "-n", "neighbour", "-o", "%i").split(), key=int)

    first, _ = hold_a_socket(), hold_a_socket()
    site.inside.run("scancel", first)  # n1 is left with CPUs beside only two of its GPUs
    site.write(server=sim(4), slurm={"exclusive": False, "cpus_per_task": 2, "mem_mb": 100})
    printed = site.run(*DOCTOR, "--submit")
    assert re.search(r"ok +GPUs: a step on n\d needs 4, and sees 4", printed)


@pytest.mark.overnight
def test_blocks_wait_for_a_submit_limit(site):
    """The limit needs accounting, so a stand-in enforces it."""
    refuse = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    is_full = '[ -z "$(squeue -h --me)" ]'
    first_on_path(site, "sbatch", f'{is_full} || {{ {refuse}; }}; exec /usr/bin/sbatch "$@"')
    site.write(repeats=3)
    assert "QOSMaxSubmitJobPerUserLimit); the rest wait" in site.run(*RUN)
    assert len({record["provenance"]["job"] for record in site.records()}) == 3


def test_status_shows_what_each_job_does_and_watches_until_the_end(site):
    gate = site.root / "go"
    site.write(
        UNHURRIED,
        server=sim(16, UNHURRIED),  # all four nodes, so the second job is queued
        load=QUICK["load"] | {"requests": 8},
        repeats=3,
        slurm={"max_jobs": 2, "setup": [f"until [ -e '{gate}' ]; do sleep 0.1; done"]},
    )
    site.variables = {"SQUEUE_PARTITION": "quiet"}
    site.run(*RUN, "--detach")

    def states():
        run = site.status()["run"]  # None until the detached driver has frozen its blocks
        return run and [(block["state"], block["detail"]) for block in run["blocks"]]

    waiting = [("setting up", ""), ("queued", "Resources"), ("queued", "slurm.max_jobs is 2")]
    eventually(lambda: states() == waiting)
    assert len(site.inside.run("squeue", "-h", "--me").splitlines()) == 2
    gate.touch()
    shown = site.run("infersweep", "status", "--watch")
    assert re.search(r"So far:\n  .*: [\d.]+ tokens/s", shown)
    assert re.search(r"This run: \d of 3 points; about 0:\d\d:\d\d left", shown)
    assert "exp: 3 done, 0 missing, 0 failed" in shown


@pytest.mark.overnight
def test_a_block_that_reaches_its_time_limit_goes_on_in_another_job(site, slurm_cluster):
    """Slurm looks at limits only every 30 s, so a long pause keeps the first job from ending."""
    site.write(sweep={"load.seed": [1, 2]}, control={"cooldown_s": 600}, slurm={"time": "20"})
    with site.running(*RUN) as driver:
        [first] = eventually(site.records)
        job = first["provenance"]["job"]
        slurm_cluster.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")
        assert driver.wait(200) == 0
    assert "JobState=TIMEOUT" in job_of(site, first)
    assert first in site.records()
    assert len({record["provenance"]["launch"] for record in site.records()}) == 2
    assert not site.files("failed")


def test_doctor_names_what_slurm_would_refuse(site):
    def lack(*sets):
        return site.run(*DOCTOR, *(word for each in sets for word in ("--set", each)), code=1)

    assert "Invalid feature specification); correct slurm.constraint" in lack("slurm.constraint=x")
    too_long = ("slurm.partition=quiet", "load.requests=3600", "load.rate=1")
    printed = lack(*too_long, "slurm.gpu_type=a100")
    assert "partition quiet gives a job 60 min" in printed
    assert "set slurm.gpu_type to h100" in printed


def test_doctor_proves_two_nodes_and_misses_gpus_that_a_step_cannot_see(site):
    site.write(server=sim(16), slurm={"setup": ["module load cuda"], "time": "5:00:00"})
    printed = site.run(*DOCTOR, "--submit")
    outcomes = re.findall(r"^  (\w+) +([\w -]+):", printed, re.MULTILINE)
    subjects = ["job", "set-up", "shared folder", "locks", "network", *["runtime", "GPUs"] * 2]
    assert outcomes == [("ok", subject) for subject in subjects]
    job = site.inside.run("scontrol", "show", "job", re.search(r"job: (\d+)", printed)[1])
    assert "NumNodes=2 " in job
    assert "TimeLimit=00:15:00" in job
    assert not site.files()

    # A job that doesn't ask for its GPUs is kept from them.
    site.write(server=sim(4), slurm={"gres": False, "exclusive": False})
    printed = site.run(*DOCTOR, "--submit", code=1)
    assert re.search(r"lacking GPUs: a step on n\d sees 0 of 4 GPUs; .*slurm.gres", printed)
