import json
import sys

import pytest

from infersweep.config.cluster import Cluster
from infersweep.errors import MeasurementError
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Allocation, Node
from infersweep.schedulers import SCHEDULERS

FIND = """
import json, os, sys
from infersweep.config.cluster import Cluster
from infersweep.errors import MeasurementError
from infersweep.launch.deployment import Needs
from infersweep.schedulers import SCHEDULERS
os.environ.pop("SLURM_JOB_NODELIST", None)  # as Snakemake does
scheduler, subnet, needs = json.loads(sys.argv[1])
try:
    found = SCHEDULERS[scheduler].allocation(Cluster(subnet=subnet), Needs(**needs))
    print(json.dumps([[node.name, node.address, node.interface] for node in found.nodes]))
except MeasurementError as error:
    print(json.dumps(str(error)))
"""


def find(cluster, scheduler, subnet=None, before=(), **needs):
    question = json.dumps([scheduler, subnet, needs])
    return json.loads(cluster.run(*before, sys.executable, "-c", FIND, question))


def test_one_node_is_loopback_whatever_the_subnet(monkeypatch):
    monkeypatch.setenv("INFERSWEEP_RAY_JOB", "job-7")
    found = SCHEDULERS["ray"].allocation(Cluster(subnet="192.0.2.0/24"), Needs(gpus=2))
    assert found == Allocation("ray", (Node("localhost", "127.0.0.1"),), "job-7")


def test_one_machine_cannot_hold_a_server_that_spans_nodes():
    with pytest.raises(MeasurementError, match=r"spans 2 nodes.*slurm profile"):
        SCHEDULERS["local"].allocation(Cluster(), Needs(nodes=2))


def test_slurm_needs_a_job(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(MeasurementError, match="not a Slurm job"):
        SCHEDULERS["slurm"].allocation(Cluster(), Needs())


@pytest.mark.slurm
def test_a_slurm_job_lists_its_own_node_first(slurm_cluster):
    on_n3 = ("salloc", "-Q", "--nodelist=n2,n3", "srun", "-N1", "-n1", "--nodelist=n3")
    assert find(slurm_cluster, "slurm", before=on_n3, nodes=2) == [
        ["n3", "127.0.0.13", None],
        ["n2", "127.0.0.12", None],
    ]
    with_subnet = find(slurm_cluster, "slurm", "127.0.0.8/29", on_n3, nodes=2)
    assert with_subnet == [["n3", "127.0.0.11", "lo"], ["n2", "127.0.0.11", "lo"]]
    refusal = find(slurm_cluster, "slurm", "192.0.2.0/24", on_n3, nodes=2)
    assert "Node n3 (127.0.0.13) has no interface on 192.0.2.0/24; it has lo" in refusal
    assert "spans 3 nodes" in find(slurm_cluster, "slurm", before=on_n3, nodes=3)
    alone = find(slurm_cluster, "slurm", before=("srun", "--nodelist=n4"))
    assert alone == [["n4", "127.0.0.1", None]]


@pytest.mark.ray
def test_rays_live_nodes_are_found_with_their_interfaces(ray_cluster):
    needs = {"nodes": 2, "gpus": 4, "takes_gpus_from_ray": True}
    addresses = [address for _, address, _ in find(ray_cluster, "ray", **needs)]
    assert sorted(addresses) == ["127.0.0.2", "127.0.0.3"]
    assert [node[2] for node in find(ray_cluster, "ray", "127.0.0.0/8", **needs)] == ["lo", "lo"]
    assert "no interface on 192.0.2.0/24" in find(ray_cluster, "ray", "192.0.2.0/24", **needs)


@pytest.mark.ray
@pytest.mark.overnight
def test_a_lost_ray_node_is_missed(ray_cluster, until):
    count_live = "import ray; ray.init(); print(sum(node['Alive'] for node in ray.nodes()))"
    ray_cluster.kill_worker()
    try:
        until(lambda: ray_cluster.run(sys.executable, "-c", count_live).split()[-1] == "1", 300)
        refusal = find(ray_cluster, "ray", nodes=2, gpus=4, takes_gpus_from_ray=True)
    finally:
        ray_cluster.start_worker()
    assert "needs 2 nodes and 4 GPUs, but Ray has 1" in refusal


@pytest.mark.parametrize(("plugins", "binds"), [("task/cgroup,task/affinity", True), ("", False)])
def test_a_slurm_that_binds_tasks_to_cpus_is_noticed(on_path, monkeypatch, plugins, binds):
    config = f"TaskPlugin   = {plugins}\nProctrackType = proctrack/cgroup"
    on_path("scontrol", f'[ "$2" = config ] && echo "{config}" || echo n1')
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n1", "SLURMD_NODENAME": "n1"}
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    assert SCHEDULERS["slurm"].allocation(Cluster(), Needs()).binds_cpus is binds
