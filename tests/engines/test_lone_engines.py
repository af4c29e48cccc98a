import pytest

from infersweep.launch.deployment import Needs
from support.deployments import described, line, needs

LLAMA = {"engine": "llamacpp", "model": "m.gguf"}
TRANSFORMERS = {"engine": "transformers", "model": "org/m"}
EXTERNAL = {"engine": "external", "model": "m", "url": "https://host/api/v1/"}


@pytest.mark.parametrize(
    ("model", "flags"),
    [("m.gguf", "--model /nowhere/m.gguf"), ("org/m-GGUF:Q4_K_M", "--hf-repo org/m-GGUF:Q4_K_M")],
)
def test_llamacpp_loads_a_file_or_a_repository(model, flags):
    deployment = described({**LLAMA, "model": model, "args": {"-np": 4}}, tokenizer="org/m")
    assert line(deployment.processes[0]) == (
        f"llama-server {flags} --host 127.0.0.1 --port 9000 --metrics --alias {model} -np 4"
    )
    assert not deployment.endpoint.dialect.takes_min_tokens


def test_llamacpp_is_called_by_its_first_alias_with_its_first_key():
    args = {"-a": "one,two", "api-key": "k1,k2"}
    endpoint = described({**LLAMA, "args": args}, tokenizer="org/m").endpoint
    assert (endpoint.model, endpoint.api_key) == ("one", "k1")


@pytest.mark.parametrize(
    ("server", "gpus"),
    [
        (LLAMA, 0),
        ({**LLAMA, "args": {"-ngl": 0, "device": "CUDA0"}}, 0),
        ({**LLAMA, "args": {"n-gpu-layers": "all"}}, 1),
        ({**LLAMA, "args": {"-ngl": 99, "tensor-split": "3,1"}}, 2),
        (TRANSFORMERS, 1),
        ({**TRANSFORMERS, "args": {"device": "cpu"}}, 0),
    ],
)
def test_an_engine_on_the_cpu_asks_for_no_gpu(server, gpus):
    assert needs(server, 4, tokenizer="org/m") == Needs(1, gpus, gpus)


@pytest.mark.parametrize(
    ("server", "visible"),
    [
        ({**LLAMA, "args": {"-ngl": 99}}, (0,)),
        ({**LLAMA, "args": {"-ngl": 99, "-ts": "3,1"}}, (0, 1)),
        ({**LLAMA, "args": {"-ngl": 99, "device": "CUDA2"}}, None),
        (TRANSFORMERS, (0,)),
        ({**TRANSFORMERS, "pipeline_parallel": 2}, (0, 1)),
        ({**TRANSFORMERS, "args": {"device": "cuda:2"}}, None),
    ],
)
def test_an_engine_that_would_take_every_gpu_sees_only_those_that_are_counted(server, visible):
    assert described(server, tokenizer="org/m").processes[0].slots[0].gpus == visible
    assert needs(server, tokenizer="org/m").gpus == len(visible or [2])


def test_transformers_is_never_sent_what_it_refuses():
    deployment = described(TRANSFORMERS)
    assert line(deployment.processes[0]) == "transformers serve org/m --host 127.0.0.1 --port 9000"
    assert list(deployment.endpoint.dialect.full_length_fields) == ["generation_config"]
    assert not deployment.endpoint.dialect.takes_token_ids
    assert deployment.metrics_urls == {}


def test_a_command_gets_three_placeholders_and_keeps_all_other_braces():
    server = {
        "engine": "command",
        "model": "a {port} b",
        "command": ["serve", "{host}:{port}", "{model}", '{"x": {y}}', "${HOME}", 7],
        "args": {"fast": True},
        "env": {"PORT": "{port}", "GONE": None},
        "detaches": True,
    }
    (process,) = described(server).processes
    assert process.argv == (
        *("serve", "127.0.0.1:9000", "a {port} b", '{"x": {y}}', "${HOME}", "7", "--fast"),
    )
    assert (process.env["PORT"], process.env["GONE"], process.detaches) == ("9000", None, True)


def test_a_commands_parallel_sizes_say_what_it_takes():
    server = {"engine": "command", "model": "m", "command": ["s"], "port": 1, "tensor_parallel": 8}
    assert needs(server, 8) == Needs(1, 8, 8)
    assert needs({**server, "env": {"CUDA_VISIBLE_DEVICES": ""}}, 8) == Needs(1, 0, 0)


def test_a_command_that_states_no_size_gets_a_gpu_but_no_figures_per_gpu():
    server = {"engine": "command", "model": "m", "command": ["s"], "port": 1}
    assert needs(server) == Needs(1, 1, 0)
    assert needs({**server, "tensor_parallel": 1}) == Needs(1, 1, 1)


def test_an_external_server_is_scraped_and_never_started(monkeypatch):
    monkeypatch.setenv("THEIR_KEY", "k3y")
    deployment = described(EXTERNAL, api_key_env="THEIR_KEY")
    assert (deployment.processes, deployment.ports) == ((), ())
    assert (deployment.endpoint.url, deployment.endpoint.api_key) == ("https://host/api", "k3y")
    assert deployment.metrics_urls == {"server": "https://host/api/metrics"}


def test_an_external_servers_gpus_are_counted_only_if_stated_and_never_requested():
    assert needs(EXTERNAL) == Needs(1, 0, 0)
    assert needs({**EXTERNAL, "tensor_parallel": 1}) == Needs(1, 0, 1)
    assert needs({**EXTERNAL, "tensor_parallel": 4, "replicas": 2}) == Needs(1, 0, 8)
