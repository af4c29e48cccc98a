import json
from pathlib import Path

import pytest
import yaml

from infersweep.engines import ENGINES
from infersweep.errors import MeasurementError
from infersweep.launch.deployment import Needs
from infersweep.launch.process import Slot
from infersweep.measure.blocks import blocks_of
from infersweep.plan.expand import read_experiment
from support.deployments import by_name, checked, described, line, needs, where

VLLM = {"engine": "vllm", "model": "org/m"}
ON_RAY = {**VLLM, "tensor_parallel": 2, "args": {"distributed-executor-backend": "ray"}}


@pytest.fixture(autouse=True)
def no_inherited_key(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)


def offline(server, at=None, gpus_per_node=None):
    point = checked(server, gpus_per_node, client="offline", requests=1)
    return ENGINES["vllm"].describe_offline(point, at or where())


def test_a_lone_server_listens_on_loopback_and_sees_every_gpu():
    deployment = described({**VLLM, "tensor_parallel": 8, "port": 8123, "args": {"dtype": "half"}})
    (server,) = deployment.processes
    assert line(server) == (
        "vllm serve org/m --host 127.0.0.1 --port 8123 --tensor-parallel-size 8 "
        "--served-model-name org/m --enable-prompt-tokens-details --dtype half"
    )
    assert server.slots == (Slot(0, None),)
    assert server.env["VLLM_NO_USAGE_STATS"] == "1"
    assert deployment.endpoint.url == "http://127.0.0.1:8123"
    assert deployment.endpoint.dialect.reset_cache_path == "/reset_prefix_cache"
    assert deployment.metrics_urls == {"server": "http://127.0.0.1:8123/metrics"}


def test_a_relative_model_is_loaded_by_its_whole_path_and_served_as_written():
    deployment = described({**VLLM, "model": "./weights"})
    assert line(deployment.processes[0]).startswith("vllm serve /nowhere/weights ")
    assert "--served-model-name ./weights" in line(deployment.processes[0])
    assert deployment.endpoint.model == "./weights"


def test_requests_use_the_served_name_or_an_adapter():
    args = {"served_model_name": ["a", "b"], "lora-modules": ["sql=/x", {"name": "chat"}]}
    for name in ("b", "sql", "chat"):
        assert described({**VLLM, "args": args}, model=name).endpoint.model == "a"


@pytest.mark.parametrize("keyed", [{"args": {"api-key": "k3y"}}, {"env": {"VLLM_API_KEY": "k3y"}}])
def test_a_server_with_a_key_gets_no_unguarded_endpoints(keyed):
    deployment = described({**VLLM, **keyed})
    assert deployment.endpoint.api_key == "k3y"
    assert "VLLM_SERVER_DEV_MODE" not in deployment.processes[0].env
    assert deployment.endpoint.dialect.reset_cache_path is None


def test_the_cache_is_not_reset_once_the_user_turns_dev_mode_off():
    deployment = described({**VLLM, "env": {"VLLM_SERVER_DEV_MODE": 0}})
    assert deployment.endpoint.dialect.reset_cache_path is None


def test_config_is_written_as_yaml_that_pyyaml_reads_back():
    config = {"max-num-seqs": 4, "mode": "off", "time": "1:30", "nested": {"rate": 1e-05}}
    deployment = described({**VLLM, "config": config})
    assert yaml.safe_load(deployment.files[Path("/launch/server.yaml")]) == config
    assert "--config /launch/server.yaml" in line(deployment.processes[0])


def test_a_switch_in_config_is_spelt_so_that_vllm_does_not_skip_it():
    files = described({**VLLM, "config": {"enable_prefix_caching": False}}).files
    assert yaml.safe_load(files[Path("/launch/server.yaml")]) == {"enable-prefix-caching": False}


def test_a_server_that_spans_nodes_has_a_process_with_its_own_address_on_each():
    server = {
        **VLLM,
        "tensor_parallel": 4,
        "pipeline_parallel": 2,
        "env": {"GLOO_SOCKET_IFNAME": "x"},
    }
    head, second = described(server, 4, where(2)).processes
    assert "--nnodes 2 --node-rank 0 --master-addr 10.0.0.1 --master-port 9001 --s" in line(head)
    assert line(second) == (
        "vllm serve org/m --tensor-parallel-size 4 --pipeline-parallel-size 2 --nnodes 2 "
        "--node-rank 1 --master-addr 10.0.0.1 --master-port 9001 --headless "
        "--served-model-name org/m"
    )
    assert [p.slots for p in (head, second)] == [(Slot(0, (0, 1, 2, 3)),), (Slot(1, (0, 1, 2, 3)),)]
    names = ("VLLM_HOST_IP", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")
    assert [head.env[name] for name in names] == ["10.0.0.1", "ib0", "x"]
    assert [second.env[name] for name in names] == ["10.0.0.2", "ib1", "x"]
    assert second.metrics_url is None


def test_too_few_nodes_are_named():
    with pytest.raises(MeasurementError, match="needs 2 nodes and the launch has 1"):
        described({**VLLM, "tensor_parallel": 8}, 4)


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        ({"tensor_parallel": 2, "args": {"-dp": 4}}, Needs(2, 4, 8)),
        ({"tensor_parallel": 2, "env": {"VLLM_TARGET_DEVICE": "cpu"}}, Needs(1, 0, 0)),
        ({"runtime": {"kind": "docker", "image": "i", "gpus": "none"}}, Needs(1, 0, 0)),
        ({**ON_RAY, "tensor_parallel": 8}, Needs(2, 4, 8, takes_gpus_from_ray=True)),
    ],
)
def test_needs_count_every_gpu_and_no_more(server, expected):
    assert needs({**VLLM, **server}, 4) == expected


def test_prefill_and_decode_meet_over_nixl_behind_the_router():
    roles = {"prefill": {"replicas": 2}, "decode": {"tensor_parallel": 2}}
    args = {"kv-transfer-config": {"kv_buffer_device": "cpu"}}
    deployment = described({**VLLM, "roles": roles, "args": args}, 2, where(2))
    processes = by_name(deployment)
    router = processes.pop("router")
    assert (
        "--vllm-pd-disaggregation --prefill http://10.0.0.2:9005 --prefill http://10.0.0.2:9008 "
        "--decode http://10.0.0.1:9002"
    ) in line(router)
    argv = processes["prefill-1"].argv
    assert argv.count("--kv-transfer-config") == 1
    assert json.loads(argv[argv.index("--kv-transfer-config") + 1]) == {
        "kv_connector": "NixlConnector",
        "kv_role": "kv_producer",
        "kv_buffer_device": "cpu",
    }
    assert "kv_consumer" in line(processes["decode-0"])
    assert len({p.env["VLLM_NIXL_SIDE_CHANNEL_PORT"] for p in processes.values()}) == 3
    assert not any("VLLM_SERVER_DEV_MODE" in p.env for p in processes.values())
    assert {probe.process for probe in deployment.probes} == {*processes, "router"}


def test_replicas_are_ready_once_the_router_has_them_all():
    deployment = described({**VLLM, "replicas": 2})
    first, second, router = deployment.processes
    assert (first.slots, second.slots) == ((Slot(0, (0,)),), (Slot(0, (1,)),))
    assert "--worker-urls http://127.0.0.1:9002 http://127.0.0.1:9005" in line(router)

    def listing(second_is_healthy):
        healthy = {"http://127.0.0.1:9002": True, "http://127.0.0.1:9005": second_is_healthy}
        return json.dumps({"workers": [{"url": u, "is_healthy": h} for u, h in healthy.items()]})

    assert deployment.probes[-1].accepts(listing(True))
    assert not deployment.probes[-1].accepts(listing(False))


def test_the_ray_back_end_is_one_process_that_leaves_placement_to_ray():
    (driver,) = described(ON_RAY, 1, where(2, "ray", ["eth1", "eth1"])).processes
    assert "--nnodes" not in driver.argv
    assert driver.slots == (Slot(0, None),)
    assert driver.env["VLLM_HOST_IP"] == "10.0.0.1"
    assert driver.env["NCCL_SOCKET_IFNAME"] == driver.env["GLOO_SOCKET_IFNAME"] == "eth1"


def test_ray_ranks_are_not_handed_another_nodes_interface():
    env = offline(ON_RAY, where(2, "ray", ["eth1", "enp5"]), 1).env
    assert env["NCCL_SOCKET_IFNAME"] == "eth1,enp5"
    assert "GLOO_SOCKET_IFNAME" not in env


def test_ray_ranks_get_the_users_variables_and_the_fresh_caches():
    server = {**ON_RAY, "fresh_compile_cache": True, "env": {"HSA_XNACK": 1}}
    env = offline(server, where(2, "ray", ["eth1", "eth1"]), 1).env
    carried = set(env["VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"].split(","))
    assert {"HSA_XNACK", "TRITON_CACHE_DIR", "GLOO_SOCKET_IFNAME"} < carried
    assert "VLLM_HOST_IP" not in carried


def test_the_ray_back_end_cannot_span_slurm_nodes():
    with pytest.raises(MeasurementError, match="use the ray profile"):
        offline(ON_RAY, where(2, "slurm"), 1)


def test_offline_gets_the_model_sizes_config_and_args_as_flags():
    server = {"tensor_parallel": 2, "config": {"seed": 1, "dtype": "x"}, "args": {"dtype": "half"}}
    engine = offline({**VLLM, **server, "env": {"VLLM_HOST_IP": "mine"}})
    assert " ".join(engine.flags) == "--model org/m --tensor-parallel-size 2 --seed 1 --dtype half"
    assert engine.env["VLLM_HOST_IP"] == "mine"
    assert "VLLM_CACHE_ROOT" not in engine.env


def test_each_offline_point_gets_an_empty_compile_cache_of_its_own(tmp_path):
    server = {**VLLM, "fresh_compile_cache": True}
    assert Path(offline(server).env["VLLM_CACHE_ROOT"]).is_relative_to("/scratch")
    (file := tmp_path / "offline.yaml").write_text(
        f"server: {json.dumps(server)}\nload: {{client: offline}}\nsweep: {{load.requests: [1, 2]}}"
    )
    blocks = blocks_of("offline", ("default",), read_experiment(file).targets)
    assert [len(launch) for block in blocks for launch in block.launches] == [1, 1]


def test_false_leaves_out_a_switch_that_has_no_opposite():
    args = {"disable-log-stats": False, "enable-prefix-caching": False}
    point = checked({**VLLM, "args": args}, client="offline", requests=1)
    offline = ENGINES["vllm"].describe_offline(point, where()).flags
    for flags in (described({**VLLM, "args": args}).processes[0].argv, offline):
        assert flags[-1] == "--no-enable-prefix-caching"
        assert "log-stats" not in " ".join(flags)


@pytest.mark.parametrize("server", [VLLM, ON_RAY, {**VLLM, "engine": "dynamo", "worker": "vllm"}])
def test_its_engine_may_take_as_long_to_start_as_we_wait(server):
    worker = described({**server, "ready_timeout_s": 3600.5}).processes[-1]
    assert worker.env["VLLM_ENGINE_READY_TIMEOUT_S"] == "3601"


def test_each_data_parallel_rank_has_a_side_channel_of_its_own():
    deployment = described({**VLLM, "roles": {"prefill": {}}, "args": {"data-parallel-size": 4}})
    channels = [int(each.env["VLLM_NIXL_SIDE_CHANNEL_PORT"]) for each in deployment.processes[:2]]
    assert {first + rank for first in channels for rank in range(4)} < set(deployment.ports)
    assert len(set(deployment.ports)) == len(deployment.ports) == 2 + 2 * (2 + 4)
