from dataclasses import replace
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from infersweep.engines import ENGINES, check_server
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.deployment import LaunchContext
from infersweep.launch.process import Allocation, Node, Slot
from infersweep.launch.readiness import Readiness
from infersweep.load.apis import APIS
from infersweep.load.workloads.layouts import Fields
from infersweep.observers import with_profilers
from infersweep.plan.expand import read_experiment
from support.experiments import settings
from support.needs import ROOT

ENGINE = ENGINES["trtllm"]
AUTH_KEY = "internal_request_auth_key"
FOLDER = Path("/launch")
NODES = tuple(Node(f"n{index}", f"10.0.0.{index}") for index in range(4))
ROLES = {
    "prefill": {"replicas": 2, "pipeline_parallel": 2, "config": {"mode": "off"}},
    "decode": {"tensor_parallel": 4, "context_parallel": 2},
}


def point(server=None, **sections):
    server = {"engine": "trtllm", "model": "/models/m", "roles": ROLES, **(server or {})}
    return settings(server=server, cluster={"gpus_per_node": 4}, **sections)


def described(given, scheduler="slurm"):
    check_server(given)
    where = LaunchContext(
        Allocation(scheduler, NODES), FOLDER, FOLDER, lambda n: range(9000, 9000 + n)
    )
    return ENGINE.describe(given, where)


def processes(given, **options):
    return {process.name: process for process in described(given, **options).processes}


def file(deployment, name):
    reader = YAML(typ="safe", pure=True)
    reader.version = (1, 1)
    return reader.load(deployment.files[FOLDER / name])


def test_a_worker_is_one_rank_per_gpu_with_the_wrappers_in_order():
    profilers = [{"kind": "nsys", "ranges": {"decode": "200-250"}}]
    given = point({"numa_bind": True}, observe={"profilers": profilers})
    decode, prefill, *_ = with_profilers(
        described(given).processes, given.observe.profilers, FOLDER
    )
    launcher = decode.argv.index("trtllm-llmapi-launch")
    assert " ".join(decode.argv[launcher:]) == (
        "trtllm-llmapi-launch numactl -m 0,1 trtllm-serve /models/m --host 10.0.0.0 --port 9001 "
        "--config /launch/decode.yaml"
    )
    assert decode.argv[:2] == ("nsys", "profile")
    assert {"--trace=cuda,nvtx,python-gil", "--capture-range=cudaProfilerApi"} < set(decode.argv)
    assert decode.task_per_gpu
    assert decode.slots == (Slot(0, (0, 1, 2, 3)), Slot(1, (0, 1, 2, 3)))
    assert (decode.env["UCX_TLS"], decode.env["TLLM_PROFILE_START_STOP"]) == (None, "200-250")
    assert decode.env["TLLM_PROFILE_RECORD_GC"] == decode.env["TLLM_NVTX_DEBUG"] == "1"
    assert prefill.argv[0] == "trtllm-llmapi-launch"
    assert "TLLM_PROFILE_START_STOP" not in prefill.env


def test_the_router_is_given_every_worker_and_all_are_waited_for():
    deployment = described(point())
    assert file(deployment, "router.yaml") == {
        "backend": "pytorch",
        "hostname": "127.0.0.1",
        "port": 9000,
        "context_servers": {"num_instances": 2, "urls": ["10.0.0.2:9002", "10.0.0.2:9003"]},
        "generation_servers": {"num_instances": 1, "urls": ["10.0.0.0:9001"]},
    }
    assert " ".join(deployment.processes[-1].argv) == (
        "trtllm-serve disaggregated -c /launch/router.yaml -t 7200 -r 7200"
    )
    waited_for = [probe.process for probe in deployment.probes]
    assert waited_for == ["decode-0", "prefill-0", "prefill-1", "router"]
    assert file(deployment, "placement.yaml")["prefill-1"] == {"port": 9003, "gpus": {"n2": [2, 3]}}


@pytest.mark.parametrize(("scheduler", "is_rank"), [("slurm", True), ("local", False)])
def test_the_router_can_start_mpi_under_slurm(scheduler, is_rank):
    given = point({"roles": {"prefill": {}, "decode": {}}})
    router = processes(given, scheduler=scheduler)["router"]
    assert (router.task_per_gpu, router.slots) == (is_rank, (Slot(0, None),))


def test_the_routers_config_is_merged_over_ours_and_counts_in_the_id():
    config = {"max_retries": 0, "generation_servers": {"router": {"type": "load_balancing"}}}
    given = point({"router": {"config": config}})
    written = file(described(given), "router.yaml")
    assert (written["max_retries"], written["port"]) == (0, 9000)
    assert written["generation_servers"] == {
        "num_instances": 1,
        "urls": ["10.0.0.0:9001"],
        "router": {"type": "load_balancing"},
    }
    assert given.server.identity()["router"] == {"config": config}
    assert "router" not in point({"router": {"config": {}}}).server.identity()


def test_each_launch_makes_up_one_key_for_its_router_and_workers():
    def keys():
        deployment = described(point({"router": {"config": {AUTH_KEY: True}}}))
        return {file(deployment, f"{n}.yaml")[AUTH_KEY] for n in ("router", "prefill", "decode")}

    (first,), (second,) = keys(), keys()
    assert len(first) == 64
    assert first != second


def test_each_role_gets_its_config_with_its_sizes():
    assert file(described(point({"config": {"shared": None}})), "prefill.yaml") == {
        "shared": None,
        "mode": "off",
        "tensor_parallel_size": 1,
        "pipeline_parallel_size": 2,
        "cache_transceiver_config": {"backend": "DEFAULT"},
    }


def test_gen_only_tells_decode_workers_their_share_and_shares_no_launch():
    server = {"mode": "gen_only", "roles": {"prefill": {}, "decode": {"replicas": 2}}}
    given = point(server, load={"concurrency": 16, "warmup": 0})
    started = processes(given)
    assert started["decode-1"].env["TLLM_BENCHMARK_REQ_QUEUES_SIZE"] == "8"
    assert started["decode-1"].env["TRTLLM_DISABLE_KV_CACHE_TRANSFER_OVERLAP"] == "1"
    assert "TLLM_BENCHMARK_REQ_QUEUES_SIZE" not in started["prefill-0"].env
    assert ENGINE.launch_key(given) != ENGINE.launch_key(point(server, load={"concurrency": 32}))
    assert ENGINE.launch_key(point(load={"concurrency": 16})) == ENGINE.launch_key(point())


def test_gen_only_is_not_tried_with_a_lone_request_that_it_would_never_answer():
    deployment = described(point({"mode": "gen_only"}, load={"concurrency": 8, "warmup": 0}))
    with Readiness(replace(deployment, probes=()), APIS.values(), timeout_s=1) as readiness:
        assert readiness.wait(60)
    assert described(point()).answers_lone_request


def test_its_own_dataset_format_is_recognised():
    row = {"input": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}}
    assert Fields(row, None).format == "openai"


def test_gen_only_no_context_holds_and_starts_nothing_for_prefill():
    given = point({"mode": "gen_only_no_context"})
    started = processes(given)
    assert list(started) == ["decode-0", "router"]
    assert {each.env["TRTLLM_DISAGG_BENCHMARK_GEN_ONLY"] for each in started.values()} == {"1"}
    assert ENGINE.needs(given.server, given.cluster).gpus == 8


def test_an_aggregated_server_outside_slurm_spawns_its_own_ranks():
    server = {"roles": None, "tensor_parallel": 2, "args": {"extra_llm_api_options": True}}
    (process,) = processes(point(server), scheduler="local").values()
    assert " ".join(process.argv) == (
        "trtllm-serve /models/m --host 127.0.0.1 --port 9000 "
        "--extra_llm_api_options /launch/server.yaml"
    )
    assert not process.task_per_gpu


def test_docker_has_no_slurm_steps_so_the_server_spawns_its_own_ranks_there():
    server = {"roles": {"prefill": {}, "decode": {}}, "runtime": {"kind": "docker", "image": "i"}}
    started = processes(point(server)).values()
    assert {(each.argv[0], each.task_per_gpu) for each in started} == {("trtllm-serve", False)}


def test_a_worker_spans_nodes_only_under_slurm():
    with pytest.raises(MeasurementError, match="decode-0 spans 2 nodes"):
        described(point(), scheduler="ray")


def test_the_users_environment_outranks_ours_and_stays_off_the_router():
    started = processes(point({"env": {"UCX_TLS": "tcp"}}))
    assert started["decode-0"].env["UCX_TLS"] == "tcp"
    assert "UCX_TLS" not in started["router"].env


@pytest.mark.parametrize(
    ("server", "load", "key"),
    [
        ({"model": None}, {}, "server.model"),
        ({"roles": None, "mode": "gen_only"}, {}, "server.mode"),
        ({"roles": None, "replicas": 2}, {}, "server.replicas"),
        ({"roles": {"decode": {}}}, {}, "server.roles.prefill"),
        ({"roles": None, "tensor_parallel": 5}, {}, "server.tensor_parallel"),
        ({"config": {"tensor_parallel_size": 2}}, {}, "server.config.tensor_parallel_size"),
        ({"args": {"tp_size": 2}}, {}, "server.args.tp_size"),
        ({"args": {"extra_llm_api_options": "a.yaml"}}, {}, "server.args.extra_llm_api_options"),
        ({"router": {"args": {"-r": 5}}}, {}, "server.router.args.-r"),
        ({"mode": "gen_only"}, {"rate": 2, "requests": 9}, "load.concurrency"),
        ({"mode": "gen_only"}, {"concurrency": 8, "requests": 4}, "load.requests"),
        ({"mode": "gen_only"}, {"concurrency": 8, "warmup": 2}, "load.warmup"),
        ({"mode": "gen_only"}, {"concurrency": 8, "warmup": {"rounds": 1}}, "load.warmup"),
        ({"mode": "gen_only"}, {"warmup": 0, "prefix_cache": "warm"}, "load.prefix_cache"),
        ({"config": {"env_overrides": {"HF_TOKEN": "hf_abc"}}}, {}, "server.config.env_overrides"),
        ({"config": {AUTH_KEY: "hunter22"}}, {}, f"server.config.{AUTH_KEY}"),
        ({"router": {"config": {AUTH_KEY: "hunter22"}}}, {}, f"server.router.config.{AUTH_KEY}"),
        ({"router": {"config": {"password": "hunter22"}}}, {}, "server.router.config.password"),
        ({"router": {"config": {"port": 1}}}, {}, "server.router.config.port"),
        (
            {"router": {"config": {"context_servers": 2}}},
            {},
            "server.router.config.context_servers",
        ),
        (
            {"router": {"config": {"context_servers": {"urls": []}}}},
            {},
            "server.router.config.context_servers.urls",
        ),
        ({"roles": None, "router": {"config": {"max_retries": 0}}}, {}, "server.router"),
    ],
)
def test_what_would_fail_or_hang_on_the_gpus_is_refused_beforehand(server, load, key):
    with pytest.raises(SettingError) as refusal:
        check_server(point(server, load=load))
    assert refusal.value.key == key


def test_the_example_plans_to_its_gpus_and_streams():
    targets = read_experiment(ROOT / "config/experiments/disaggregated.yaml").targets
    planned = [target.settings for target in targets if target.category == "points"]
    assert [
        (ENGINE.needs(each.server, each.cluster).gpus, each.load.concurrency) for each in planned
    ] == [(12, 16), (12, 256), (12, 2048), (36, 64), (36, 1024), (36, 8192)]
