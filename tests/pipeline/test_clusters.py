"""The same experiment under real Slurm, real Ray and real Docker."""

import os
import signal

import pytest

from support.project import QUICK, UNHURRIED, eventually, new_project, sim_in_docker

CLUSTERS = [
    pytest.param("slurm", marks=pytest.mark.slurm),
    pytest.param("ray", marks=pytest.mark.ray),
]
SEEDS = {"load.seed": list(range(16))}


@pytest.fixture
def on(request, tmp_path):
    def project_on(profile, **site):
        cluster = request.getfixturevalue(f"{profile}_cluster")
        site = {"cluster": {"gpus_per_node": 4 if profile == "slurm" else 2}, **site}
        project = new_project(tmp_path / "pro ject é", cluster, profile=profile, **site)
        request.addfinalizer(lambda: project.run("infersweep", "cancel"))
        return project

    return project_on


def jobs_of(project):
    return {record["provenance"]["job"] for record in project.records()}


@pytest.mark.slurm
def test_slurm_runs_blocks_as_jobs_with_the_nodes_and_gpus_that_they_need(on):
    slurm = {"partition": "gpu", "time": "00:20:00", "setup": ["echo it ran > 'set up.txt'"]}
    project = on("slurm", slurm=slurm)
    roles = {"prefill": {"replicas": 2, "tensor_parallel": 2}}
    roles["decode"] = {"replicas": 2, "tensor_parallel": 4}
    shapes = {"one": {"server.tensor_parallel": 2}, "split": {"server.roles": roles}}
    project.write(sweep={"shape": shapes, "load.concurrency": [1, 2]})

    project.run("snakemake", "--profile", "slurm")
    assert (len(project.files()), len(jobs_of(project))) == (4, 2)
    assert (project.root / "set up.txt").read_text() == "it ran\n"
    for record in project.records():
        provenance, split = record["provenance"], bool(record["settings"]["server"]["roles"])
        job = project.inside.run("scontrol", "show", "job", provenance["job"])
        assert f"NumNodes={3 if split else 1} " in job
        assert f"gpu:{4 if split else 2}" in job
        assert "TimeLimit=00:20:00" in job
        assert "OverSubscribe=NO" in job
        assert provenance["gpu_count"] == (12 if split else 2)
        used = {node for command in provenance["commands"] for node in command["nodes"]}
        assert used == set(provenance["hosts"])
        assert len(used) == (3 if split else 1)
        assert record["observed"]["headline"].get("kv_transfers") == (4 if split else None)


@pytest.mark.slurm
def test_scancel_loses_no_finished_point_and_another_profile_finishes_the_sweep(on):
    project = on("slurm")
    project.write(UNHURRIED, sweep=SEEDS)
    with project.running("snakemake", "--profile", "slurm") as driver:
        eventually(project.files)
        project.inside.run("scancel", *jobs_of(project))
        assert driver.wait(300) == 1
    kept = project.files()
    assert len(kept) < 16
    eventually(lambda: not project.processes(), 60)

    project.run("snakemake", "--profile", "local")
    assert kept.items() <= project.files().items()
    schedulers = [record["provenance"]["scheduler"] for record in project.records()]
    assert (schedulers.count("slurm"), len(schedulers)) == (len(kept), 16)


@pytest.mark.parametrize("profile", CLUSTERS)
def test_jobs_outlive_a_killed_driver_and_the_next_run_waits_for_them(on, profile):
    project = on(profile)
    project.write(UNHURRIED, sweep=SEEDS, control={"cooldown_s": 0.7})
    with project.running("snakemake", "--profile", profile) as driver:
        eventually(project.files)
        os.killpg(driver.pid, signal.SIGKILL)

    assert "nothing to measure" in project.run("infersweep", "run")
    assert (len(project.files()), len(project.launches()), len(jobs_of(project))) == (16, 1, 1)


@pytest.mark.parametrize("profile", CLUSTERS)
def test_submit_and_leave_then_cancel(on, profile):
    project = on(profile)
    project.write(UNHURRIED, sweep={"load.seed": list(range(500))})
    project.run("infersweep", "run", "--detach")
    eventually(project.files)
    status = project.status()
    [job] = jobs_of(project)
    assert status["jobs"] == [{"scheduler": profile, "id": job, "state": "running"}]
    assert status["experiments"][0]["points"][-1]["why"] == f"running in {profile} job {job}"

    assert "the run and 1 cluster job" in project.run("infersweep", "cancel")
    assert project.status()["jobs"] == []
    assert 0 < len(project.files()) < 500


@pytest.mark.slurm
def test_what_slurm_cannot_give_is_named_before_anything_is_submitted(on):
    project = on("slurm")
    run = ("infersweep", "run", "--set")
    assert "no partition big;" in project.run(*run, "slurm.partition=big", code=2)
    assert "needs 8 nodes" in project.run(*run, "server.tensor_parallel=32", code=2)
    assert "use slurm.time" in project.run(*run, "slurm.extra_args=[--time=5]", code=2)


@pytest.mark.ray
def test_ray_jobs_hold_their_gpus_and_stop_on_ctrl_c(on):
    project = on("ray")
    too_large = ("--set", "server.tensor_parallel=4", "--set", "cluster.gpus_per_node=4")
    assert "have 2, 2 GPU(s)" in project.run("infersweep", "run", *too_large, code=2)

    server = UNHURRIED["server"] | {"tensor_parallel": 2}
    project.write(UNHURRIED, server=server, sweep={"load.seed": list(range(500))})
    with project.running("snakemake", "--profile", "ray") as driver:
        eventually(project.files)
        show = "import ray; ray.init(logging_level=50); print(ray.available_resources()['GPU'])"
        assert project.inside.run("python", "-c", show).split()[-1] == "2.0"
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait(200) == 1
    assert project.status()["jobs"] == []
    assert (project.root / "results/exp/report.html").exists()


@pytest.mark.ray
@pytest.mark.overnight
def test_a_lost_ray_node_costs_only_the_point_in_flight(on, request):
    project = on("ray")
    server = UNHURRIED["server"] | {"tensor_parallel": 2}
    # Two blocks that each fill a node, so one of them runs on the worker.
    project.write(UNHURRIED, server=server, sweep=SEEDS, repeats=2, control={"cooldown_s": 1})
    with project.running("snakemake", "--profile", "ray") as driver:
        eventually(lambda: len(jobs_of(project)) == 2)
        request.addfinalizer(project.inside.start_worker)
        project.inside.kill_worker()
        assert driver.wait(400) == 1
    kept = project.files()
    assert 16 < len(kept) < 32

    project.run("snakemake", "--profile", "ray")
    assert len(project.files()) == 32
    assert kept.items() <= project.files().items()


@pytest.mark.docker
def test_a_killed_container_fails_one_point_and_none_is_left(tmp_path, docker_daemon):
    project = new_project(tmp_path / "project", docker_daemon)
    server = sim_in_docker(docker_daemon)
    load = QUICK["load"] | {"tokenizer": "words", "requests": 40}
    project.write(server=server, load=load, sweep={"load.seed": list(range(6))})

    with project.running("snakemake", "--profile", "local") as driver:
        eventually(project.files)
        [container] = docker_daemon.containers()
        docker_daemon.client.api.kill(container)
        assert driver.wait(300) == 1
    assert [record["kind"] for record in project.records("failed")] == ["server_died"]
    assert len(project.files()) == 5
    digest = docker_daemon.client.api.inspect_image(docker_daemon.image)["Id"]
    assert {record["provenance"]["image_digest"] for record in project.records()} == {digest}
    assert docker_daemon.containers() == []
