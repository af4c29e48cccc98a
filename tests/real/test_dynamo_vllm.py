import pytest

from support.real_sweeps import doubts, records, sweep, token_counts, venv, vllm_on_cpu

pytestmark = [pytest.mark.real("dynamo-vllm"), pytest.mark.timeout(1800)]


@pytest.mark.parametrize("disaggregated", [False, True])
def test_vllm_workers_serve_behind_the_frontend(tmp_path, disaggregated):
    server = vllm_on_cpu() | {"engine": "dynamo", "worker": "vllm", "runtime": venv("dynamo-vllm")}
    server["env"]["VLLM_ENABLE_V1_MULTIPROCESSING"] = 0
    if disaggregated:
        server["roles"] = {"prefill": {}, "decode": {}}
        server["args"]["kv-transfer-config"] = {"kv_buffer_device": "cpu"}
        server["env"] |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    load = {"input_tokens": 160, "output_tokens": 5, "requests": 3}

    (point,) = records(sweep({"server": server, "load": load}, tmp_path)).values()

    assert token_counts(point) == (3, 0, 480, 15)
    assert doubts(point) == []
    assert not point["simulated"]
    versions = [point["provenance"][key] for key in ("engine_version", "worker_version")]
    assert versions == ["1.6.1", "0.31.0+cpu"]
    assert point["observed"]["headline"].get("kv_transfers", 0) == 3 * disaggregated
