from dataclasses import replace

import pytest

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


def test_a_switch_can_be_swept_over_true_and_false():
    def flags(args, config=None):
        deployment = described({**SGLANG, "args": args, "config": config or {}})
        return line(deployment.processes[0]), list(deployment.files.values())

    assert flags({"disable-radix-cache": True})[0].endswith(" --disable-radix-cache")
    assert "radix" not in flags({"disable_radix_cache": False})[0]
    assert flags({"enable-tf32-matmul": False})[0].endswith(" --no-enable-tf32-matmul")
    outranked = flags({"disable-radix-cache": False}, {"disable-radix-cache": True})
    assert outranked[1] == ["disable-radix-cache: false\n"]
    routed = described({**SGLANG, "replicas": 2, "router": {"args": {"disable-retries": False}}})
    assert "retries" not in line(by_name(routed)["router"])


def test_its_warm_up_may_take_as_long_as_the_start():
    (process,) = described({**SGLANG, "ready_timeout_s": 7200}).processes
    assert process.env["SGLANG_WARMUP_TIMEOUT"] == "7200"


@pytest.mark.parametrize("args", [{"dp": 2, "enable-dp-attention": True}, {"attn-dp-size": 2}])
def test_workers_with_parallel_attention_share_no_derived_port(args):
    busy = 9002 + 235
    at = replace(where(), is_free=lambda port: port != busy)
    deployment = described({**SGLANG, "replicas": 3, "tensor_parallel": 2, "args": args}, at=at)
    own = [int(each.argv[each.argv.index("--port") + 1]) for each in deployment.processes[:3]]
    taken = [port + offset for port in own for offset in (0, 13, *range(233, 240))]
    assert len(set(taken)) == len(taken) and busy not in taken
    assert set(taken) < set(deployment.ports)
    assert len(set(deployment.ports)) == len(deployment.ports)


def test_only_data_parallel_ranks_on_other_nodes_make_the_gauges_partial():
    def is_partial(**args):
        server = {**SGLANG, "tensor_parallel": 8, "args": args}
        return described(server, 4, where(2)).processes[0].has_partial_gauges

    assert (is_partial(), is_partial(attn_dp_size=2)) == (False, True)
