"""Ray as sites run it: a head without GPUs, nodes that come on demand, and other releases."""

import asyncio
import importlib.metadata
import re
from types import SimpleNamespace

import pytest

from infersweep.measure.blocks import blocks_of
from infersweep.schedulers import SCHEDULERS
from snakemake_executor_plugin_ray.api import RayApi, RayError, RayJob, RayNode
from snakemake_executor_plugin_ray.executor import Executor
from support.clusters import AutoscalingRay, running
from support.experiments import experiment
from support.needs import ROOT
from support.project import QUICK, new_project

VLLM_ON_RAY = {
    "engine": "vllm",
    "model": "org/model",
    "tensor_parallel": 2,
    "args": {"distributed-executor-backend": "ray"},
}
# Stands in for vLLM's offline benchmark: it says what its own node has, and fails.
WHERE_AM_I = """#!/usr/bin/env python
import psutil, ray
ray.init(logging_level=50)
# On one machine Ray joins any of its nodes, so the one that started this is found among parents.
raylet = next(each for each in psutil.Process().parents() if each.name() == "raylet")
me = next(word for word in raylet.cmdline() if word.startswith("--node_id=")).partition("=")[2]
gpus = {node["NodeID"]: node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"]}
raise SystemExit(f"Error: mine {gpus[me]:g}, all {sum(gpus.values()):g}")
"""


def test_the_shipped_environments_pin_one_ray():
    pins = [re.search(r"^ray==(\S+)", file.read_text(), re.M) for file in ROOT.glob("envs/*.txt")]
    versions = [pin[1] for pin in pins if pin]
    assert len(versions) > 1
    assert len(set(versions)) == 1


def test_an_engine_with_another_ray_than_the_cluster_is_named(monkeypatch):
    monkeypatch.setattr(RayApi, "version", lambda _: "2.61.0")
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "2.61.0")
    made, ray = experiment(QUICK | {"server": VLLM_ON_RAY}), SCHEDULERS["ray"]
    [block] = blocks_of(made.name, made.variants, made.targets, ray)
    assert ray.unmet_versions(block, lambda *_: "2.61.0") == []
    assert ray.unmet_versions(block, lambda *_: "2.60.0") == [
        "the engine's environment has Ray 2.60.0, but the cluster runs 2.61.0; "
        "pin ray==2.61.0 there"
    ]


@pytest.mark.ray
def test_a_cluster_at_zero_is_waited_for_and_vllm_runs_on_a_node_with_gpus(tmp_path):
    (vllm := tmp_path / "bin" / "vllm").parent.mkdir()
    vllm.write_text(WHERE_AM_I)
    vllm.chmod(0o755)
    with running(AutoscalingRay) as cluster:
        project = new_project(tmp_path / "project", cluster, cluster={"gpus_per_node": 2})
        project.variables["PATH"] = path = f"{vllm.parent}:{cluster.env['PATH']}"
        server = VLLM_ON_RAY | {"model": str(tmp_path), "env": {"PATH": path}}
        project.write(server=server, load=QUICK["load"] | {"tokenizer": "words"})
        assert "mine 2, all 2" in project.run("infersweep", "run", "--profile", "ray", code=1)


@pytest.mark.ray
def test_doctor_proves_a_ray_cluster(tmp_path, ray_cluster):
    project = new_project(tmp_path / "project", ray_cluster, cluster={"gpus_per_node": 2})
    project.write(server=QUICK["server"] | {"tensor_parallel": 2})
    printed = project.run("infersweep", "doctor", "--profile", "ray", "--submit")
    assert re.findall(r"^  (\w+) +([\w ]+):", printed, re.MULTILINE) == [
        *(("ok", subject) for subject in ("job", "shared folder", "locks", "runtime")),
        ("unknown", "GPUs"),  # this cluster's are only numbers
    ]


def test_a_job_outlives_a_call_that_fails_just_after_its_nodes_came_up():
    nodes = iter([[], None, [RayNode("a", 2)]])
    states = {}

    class Api:
        def live_nodes(self):
            if (found := next(nodes)) is None:
                raise RayError("busy", 503)
            return found

        def submit(self, name, command, *rest):
            states[name] = "RUNNING" if command == "measure" else "SUCCEEDED"

        def job(self, name):
            if name not in states:
                raise RayError("no such job", 404)
            return RayJob(name, states[name], "", {})

    errors = []
    executor = object.__new__(Executor)
    executor.__post_init__()
    executor.format_job_exec = lambda job: "measure"
    executor.report_job_error = lambda info, msg: errors.append(msg)
    job = SimpleNamespace(name="block", wildcards={}, resources={"ray_takes": "1x2"})
    info = SimpleNamespace(job=job, aux={"api": Api()})

    async def poll_twice():
        return [each for _ in range(2) async for each in executor.check_active_jobs([info])]

    executor._submit(info)
    assert (asyncio.run(poll_twice()), errors) == ([info, info], [])
    assert list(states.values()) == ["SUCCEEDED", "RUNNING"]
