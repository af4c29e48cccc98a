import httpx
import pytest

from infersweep.config.runtime import HOST
from infersweep.errors import MeasurementError
from infersweep.launch.deployment import LaunchContext, Needs
from infersweep.launch.ports import free_ports
from infersweep.launch.process import Allocation, Slot
from infersweep.launch.serving import serve
from infersweep.load.apis import APIS
from infersweep.runtimes import open_session
from support.deployments import by_name, described, needs, where

TWO_AND_TWO = {"engine": "sim", "roles": {"prefill": {"replicas": 2}, "decode": {"replicas": 2}}}


def test_it_holds_gpus_only_on_a_cluster():
    assert needs(TWO_AND_TWO) == Needs(1, 0, 0)
    assert needs(TWO_AND_TWO, 2) == Needs(2, 2, 4)


def test_workers_on_several_nodes_listen_where_the_router_reaches_them():
    deployment = described(TWO_AND_TWO, 2, where(2))
    last = by_name(deployment)["prefill-1"]
    assert (last.slots, last.metrics_url) == ((Slot(1, (1,)),), "http://10.0.0.2:9004/metrics")
    assert deployment.endpoint.url == "http://127.0.0.1:9000"
    assert deployment.ports == (9000, 9001, 9002)


def test_a_small_server_in_a_large_allocation_stays_on_loopback():
    deployment = described({"engine": "sim", "replicas": 2}, 4, where(2))
    assert not any("10.0.0." in part for process in deployment.processes for part in process.argv)


def test_a_fixed_port_is_the_routers_and_no_workers():
    assert described({"engine": "sim", "replicas": 2, "port": 9001}).ports == (9001, 9000, 9002)


def test_roles_serve_and_a_dead_worker_is_named(tmp_path):
    here = LaunchContext(Allocation(), tmp_path, tmp_path, free_ports)
    deployment = described({"engine": "sim", "roles": {"prefill": {}}}, at=here)
    with (
        open_session(HOST, Allocation()) as session,
        serve(deployment, session, tmp_path, 200, APIS.values()) as up,
    ):
        ask = {"model": "sim", "prompt": [5, 6, 7], "max_tokens": 4}
        reply = httpx.post(
            f"{up.endpoint.url}/v1/completions", json=ask, trust_env=False, timeout=99
        )
        assert reply.json()["usage"]["total_tokens"] == 7
        up.handles[1].stop()
        with pytest.raises(MeasurementError, match="prefill-0"):
            up.check_alive()
