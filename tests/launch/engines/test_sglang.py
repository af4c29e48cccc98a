from infersweep.launch.deployment import Needs
from support.deployments import by_name, described, line, needs, where

SGLANG = {"engine": "sglang", "model": "org/m"}


def test_a_lone_server_has_its_metrics_on():
    deployment = described({**SGLANG, "tensor_parallel": 2, "args": {"enable-cache-report": False}})
    assert line(deployment.processes[0]) == (
        "python3 -m sglang.launch_server --model-path org/m --host 127.0.0.1 --port 9000 "
        "--tp-size 2 --enable-metrics"
    )
    assert deployment.endpoint.dialect.reset_cache_path == "/flush_cache"


def test_the_ranks_on_two_nodes_meet_at_the_first():
    head, second = described({**SGLANG, "tensor_parallel": 8}, 4, where(2)).processes
    assert "--nnodes 2 --node-rank 0 --dist-init-addr 10.0.0.1:9001" in line(head)
    assert "--nnodes 2 --node-rank 1 --dist-init-addr 10.0.0.1:9001" in line(second)
    assert (second.slots[0].node, second.env["SGLANG_HOST_IP"]) == (1, "10.0.0.2")


def test_the_router_learns_each_prefill_workers_bootstrap_port():
    processes = by_name(described({**SGLANG, "roles": {"prefill": {}}}, 1, where(2)))
    assert "--disaggregation-mode decode" in line(processes["decode-0"])
    assert "prefill --disaggregation-bootstrap-port 9007" in line(processes["prefill-0"])
    assert "--disaggregation-transfer-backend nixl" in line(processes["prefill-0"])
    assert (
        "--pd-disaggregation --prefill http://10.0.0.2:9005 9007 --decode http://10.0.0.1:9002"
    ) in line(processes["router"])


def test_a_proxy_serves_downloads_but_not_the_workers_calls_to_each_other(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "mirror")
    env = described({**SGLANG, "roles": {"prefill": {}}}, 1, where(2)).processes[0].env
    assert env["no_proxy"] == env["NO_PROXY"] == "mirror,127.0.0.1,10.0.0.1,10.0.0.2"
    assert "http_proxy" not in env


def test_token_ids_are_sent_to_a_server_but_not_through_the_router():
    assert described(SGLANG).endpoint.dialect.takes_token_ids
    assert not described({**SGLANG, "replicas": 2}).endpoint.dialect.takes_token_ids


def test_without_prefill_workers_the_decode_workers_do_it_all():
    processes = by_name(described({**SGLANG, "roles": {"prefill": {"replicas": 0}}}))
    assert not any("disaggregation" in line(process) for process in processes.values())
    assert "--worker-urls http://127.0.0.1:9002" in line(processes["router"])


def test_data_parallel_replicas_take_more_gpus_but_attention_groups_do_not():
    server = {**SGLANG, "tensor_parallel": 2}
    assert needs({**server, "args": {"dp": 2}}) == Needs(1, 4, 4)
    assert needs({**server, "args": {"dp": 2, "enable-dp-attention": True}}) == Needs(1, 2, 2)
