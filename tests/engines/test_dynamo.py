import json

from infersweep.engines import ENGINES
from infersweep.launch.deployment import Needs
from support.deployments import by_name, checked, described, line, needs, where

MOCK = {"engine": "dynamo", "model": "org/m", "worker": "mock"}
REAL = {"engine": "dynamo", "model": "org/m", "worker": "vllm"}
ETCD = {"args": {"discovery-backend": "etcd"}}
ACROSS_NODES = {**REAL, **ETCD, "router": ETCD}


def readiness(**workers):
    kinds = {kind: {"workers": count} for kind, count in workers.items()}
    return json.dumps({"ready": True, "namespaces": {"model1": {"worker_types": kinds}}})


def test_only_mock_workers_are_simulated_and_need_no_gpu():
    assert ENGINES["dynamo"].is_simulated(checked(MOCK).server)
    assert not ENGINES["dynamo"].is_simulated(checked(REAL).server)
    assert needs({**MOCK, "replicas": 8}, 4) == Needs(1, 0, 0)
    assert needs({**ACROSS_NODES, "replicas": 3, "models": 2}, 4) == Needs(2, 4, 6)


def test_the_tokenizer_may_not_fall_back():
    deployment = described({**MOCK, "tokenizer_backend": "fastokens", "router": {"cpus": "0"}})
    frontend = by_name(deployment)["frontend"]
    assert "--tokenizer fastokens --no-tokenizer-fallback" in line(frontend)
    assert frontend.cpus == "0"


def test_an_unlimited_speedup_is_a_large_one():
    assert "--speedup-ratio 1000000 " in line(described({**MOCK, "speedup": 0}).processes[1])


def test_each_model_has_its_own_workers_and_namespace():
    deployment = described({**MOCK, "models": 2, "replicas": 2}, model="model-2")
    served = [
        (p.argv[p.argv.index("--model-name") + 1], p.argv[p.argv.index("--endpoint") + 1])
        for p in deployment.processes[1:]
    ]
    assert served == [
        *[("model-1", "dyn://model1.backend.generate")] * 2,
        *[("model-2", "dyn://model2.backend.generate")] * 2,
    ]
    assert [probe.url.partition("/v1/")[2] for probe in deployment.probes] == [
        "models/model-1/ready",
        "models/model-2/ready",
    ]
    assert deployment.endpoint.model == "model-1"  # for the launch's points that name none


def test_a_folder_is_served_under_a_name_that_can_stand_in_an_address():
    deployment = described({**MOCK, "model": "/models/m/"})
    assert "--model-path /models/m --model-name models/m " in line(deployment.processes[1])
    assert deployment.probes[0].url.endswith("/v1/models/models%2Fm/ready")


def test_ready_means_every_worker():
    (probe,) = described({**MOCK, "roles": {"prefill": {"replicas": 2}}}).probes
    assert probe.accepts(readiness(prefill=2, decode=1))
    assert not probe.accepts(readiness(prefill=1, decode=1))


def test_vllm_workers_take_their_roles_nodes_and_connector():
    roles = {"prefill": {}, "decode": {"tensor_parallel": 2}}
    processes = by_name(described({**ACROSS_NODES, "roles": roles}, 1, where(3)))
    assert all("--discovery-backend etcd" in line(process) for process in processes.values())
    assert list(processes) == ["frontend", "decode-0", "decode-0-node1", "prefill-0"]
    prefill = processes["prefill-0"]
    assert line(prefill).startswith("python3 -m dynamo.vllm --model org/m ")
    assert "dyn://model1.prefill.generate --disaggregation-mode prefill" in line(prefill)
    assert "kv_producer" in line(prefill)
    assert prefill.env["DYN_TCP_RPC_HOST"] == "10.0.0.3"
    assert "--headless" in processes["decode-0-node1"].argv
