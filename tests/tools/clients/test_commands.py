import json
import subprocess
import sys

import pytest

from infersweep.errors import SettingError
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.plan.expand import read_experiment
from infersweep.tools.clients import CLIENTS
from support.clients import after, job
from support.experiments import settings
from support.needs import ROOT

ONLINE = ["vllm-bench", "sglang", "aiperf", "trtllm"]
SERVER = Endpoint("http://127.0.0.1:9", "served")


def command(folder, load, endpoint=SERVER, repeat=1):
    point = job(endpoint, folder, load, repeat)
    client = CLIENTS[load["client"]]()
    client.check(point.load)
    (process,) = client.describe(point)
    return process


def test_the_table_imports_nothing_heavy():
    script = "import sys, infersweep.tools.clients, infersweep.tools.accuracy; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pyarrow", "httpx", "tokenizers", "huggingface_hub"} & set(loaded)


@pytest.mark.parametrize(
    ("example", "client"),
    [
        ("ray-throughput", "offline"),
        ("frontend-sweep", "aiperf"),
        ("speculation-ab", "sglang"),
        ("container-throughput", "offline"),
    ],
)
def test_the_examples_ask_only_for_what_their_client_can_do(example, client):
    targets = read_experiment(ROOT / "config" / "experiments" / f"{example}.yaml").targets
    assert {target.settings.load.client for target in targets} == {client}
    for target in targets:
        CLIENTS[client]().check(target.settings.load)


@pytest.mark.parametrize(
    ("client", "load", "key"),
    [
        *((client, {"turns": 2}, "turns") for client in ONLINE),
        ("aiperf", {"workers": 2}, "workers"),
        ("aiperf", {"script": "old.py"}, "script"),
        ("aiperf", {"args": {"isl": 5}}, "args.isl"),
        ("aiperf", {"extra_body": {"max_tokens": 5}}, "extra_body.max_tokens"),
        ("vllm-bench", {"extra_body": {"temperature": None}}, "extra_body.temperature"),
        ("vllm-bench", {"stream": False}, "stream"),
        ("vllm-bench", {"duration_s": 5}, "duration_s"),
        ("vllm-bench", {"args": {"random_range_ratio": 0.5}}, "args.random_range_ratio"),
        ("sglang", {"rate": 2, "requests": 4, "arrival": "constant"}, "arrival"),
        ("sglang", {"args": {"warmup-requests": 1}}, "args.warmup-requests"),
        ("trtllm", {"rate": 2, "requests": 4}, "rate"),
        ("trtllm", {"extra_body": {"top_k": 1}}, "extra_body"),
    ],
)
def test_what_a_client_cannot_honour_is_refused(client, load, key):
    with pytest.raises(SettingError) as refused:
        CLIENTS[client]().check(settings(load={"client": client, **load}).load)
    assert refused.value.key == f"load.{key}"


@pytest.mark.parametrize("client", ONLINE)
def test_the_key_goes_by_environment_and_no_proxy_is_used(client, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "corp.example")
    keyed = Endpoint(SERVER.url, "served", api_key="dummy-key-123")
    process = command(tmp_path, {"client": client, "args": {"extra": 2}, "cpus": "0"}, keyed)
    assert "dummy-key-123" not in " ".join(process.argv)
    assert process.env["OPENAI_API_KEY"] == "dummy-key-123"
    assert process.env["no_proxy"] == "corp.example,127.0.0.1"
    assert (process.argv[-2:], process.cpus) == (("--extra", "2"), "0")
    assert command(tmp_path, {"client": client}).env["OPENAI_API_KEY"] is None
    assert not list(tmp_path.iterdir())


def test_seeds_differ_by_point_and_repeat_but_not_by_server(tmp_path):
    def seed(endpoint=SERVER, repeat=1, **load):
        process = command(tmp_path, {"client": "sglang", **load}, endpoint, repeat)
        return after(process.argv, "--seed")

    assert seed() == seed(Endpoint("http://127.0.0.1:10", "other"))
    assert len({seed(), seed(repeat=2), seed(seed=1), seed(concurrency=2)}) == 4


def test_vllm_bench_gets_rate_model_and_the_servers_way_to_full_length(tmp_path):
    odd = Endpoint(SERVER.url, "served", Dialect(full_length_fields={"no_stop": 1}))
    load = {"client": "vllm-bench", "rate": 2.5, "duration_s": 4, "arrival": "constant"}
    argv = command(tmp_path, {**load, "model": "model-2"}, odd).argv
    flags = ("--num-prompts", "--request-rate", "--burstiness", "--model")
    assert [after(argv, flag) for flag in flags] == ["10", "2.5", "inf", "model-2"]
    assert json.loads(after(argv, "--extra-body")) == {"temperature": 0, "no_stop": 1}
    assert "--max-concurrency" not in argv


def test_ignore_eos_can_be_turned_off(tmp_path):
    argv = command(tmp_path, {"client": "sglang", "ignore_eos": False}).argv
    assert "--disable-ignore-eos" in argv
    assert "ignore_eos" not in after(argv, "--extra-request-body")
    assert "--ignore-eos" not in command(tmp_path, {"client": "trtllm", "ignore_eos": False}).argv
