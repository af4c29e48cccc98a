import subprocess
import sys

import pytest

from infersweep.engines import check_server
from infersweep.plan.expand import read_experiment
from support.deployments import checked, refusal
from support.needs import ROOT

VLLM = {"engine": "vllm", "model": "m"}
SGLANG = {"engine": "sglang", "model": "m"}
MOCK = {"engine": "dynamo", "model": "m", "worker": "mock"}
LLAMA = {"engine": "llamacpp", "model": "m.gguf"}
TRANSFORMERS = {"engine": "transformers", "model": "m"}
EXTERNAL = {"engine": "external", "model": "m", "url": "http://127.0.0.1:1"}
COMMAND = {"engine": "command", "model": "m", "command": ["serve", "{port}"]}
RAY = {"distributed-executor-backend": "ray"}


@pytest.mark.parametrize(
    ("server", "key", "words"),
    [
        ({"engine": "vllm"}, "model", "needs a model"),
        ({**VLLM, "speedup": 2}, "speedup", "it is for dynamo"),
        ({**VLLM, "url": "http://h"}, "url", "it is for external"),
        ({**VLLM, "replicas": 0}, "replicas", "at least one"),
        ({**VLLM, "roles": {"decode": {"replicas": 0}}}, "roles.decode.replicas", "at least one"),
        ({**VLLM, "roles": {}, "tensor_parallel": 2}, "tensor_parallel", "each role"),
        ({**VLLM, "router": {"args": {"policy": "random"}}}, "router", "without a router"),
        ({**VLLM, "args": {"-tp": 2}}, "args.-tp", "server.tensor_parallel"),
        ({**VLLM, "args": {"tensor_parallel": 2}}, "args.tensor_parallel", "infersweep sets"),
        ({**VLLM, "args": {"host": "0.0.0.0"}}, "args.host", "infersweep sets"),
        ({**VLLM, "config": {"port": 1}}, "config.port", "server.port"),
        ({**VLLM, "config": {"api-key": "hunter22"}}, "config.api-key", "secret"),
        ({**VLLM, "roles": {"prefill": {"args": {"-pp": 2}}}}, "roles.prefill.args.-pp", "sets"),
        ({**VLLM, "replicas": 2, "router": {"args": {"port": 1}}}, "router.args.port", "sets"),
        ({**VLLM, "replicas": 2, "router": {"config": {"a": 1}}}, "router.config", "only trtllm"),
        ({**MOCK, "router": {"config": {"a": 1}}}, "router.config", "only trtllm"),
        ({**MOCK, "worker": "vllm", "replicas": 5}, "args.discovery-backend", "etcd"),
        (
            {**MOCK, "worker": "vllm", "replicas": 5, "args": {"discovery-backend": "etcd"}},
            "args.discovery-backend",
            "router.args",
        ),
        ({**TRANSFORMERS, "pipeline_parallel": 5}, "pipeline_parallel", "a node has 4"),
        (
            {**TRANSFORMERS, "pipeline_parallel": 2, "args": {"device": "cuda:1"}},
            "pipeline_parallel",
            "device: auto",
        ),
        ({**VLLM, "tensor_parallel": 5}, "tensor_parallel", "don't divide evenly"),
        ({**VLLM, "replicas": 2, "args": RAY}, "args.distributed-executor-backend", "one vllm"),
        (
            {**VLLM, "roles": {}, "args": {"kv-transfer-config": "{"}},
            "roles.decode.args.kv-transfer-config",
            "mapping",
        ),
        (
            {**VLLM, "fresh_compile_cache": True, "env": {"VLLM_CACHE_ROOT": "/c"}},
            "env.VLLM_CACHE_ROOT",
            "keep one",
        ),
        (
            {**VLLM, "roles": {"decode": {"env": {"CUDA_VISIBLE_DEVICES": 1}}}},
            "roles.decode.env.CUDA_VISIBLE_DEVICES",
            "deals",
        ),
        ({**SGLANG, "args": {"tp": 2}}, "args.tp", "server.tensor_parallel"),
        ({**SGLANG, "context_parallel": 2}, "context_parallel", "doesn't take"),
        ({**MOCK, "tensor_parallel": 2}, "tensor_parallel", "no GPU"),
        ({**MOCK, "worker": "vllm", "speedup": 5}, "speedup", "only mock"),
        (
            {**MOCK, "router": {"args": {"tokenizer-fallback": True}}},
            "router.args.tokenizer-fallback",
            "didn't use",
        ),
        ({**LLAMA, "args": {"-m": "other.gguf"}}, "args.-m", "server.model"),
        ({**LLAMA, "config": {"a": 1}}, "config", "doesn't take"),
        ({**TRANSFORMERS, "replicas": 2}, "replicas", "doesn't take"),
        ({**COMMAND, "command": []}, "command", "give the program"),
        ({**COMMAND, "command": ["serve"]}, "command", "port is unknown"),
        ({**COMMAND, "command": ["serve", {"port": None}]}, "command", "quote it: '{port}'"),
        ({**EXTERNAL, "url": None}, "url", "expected an address"),
        ({**EXTERNAL, "url": "localhost:8000"}, "url", "expected an address"),
        ({**EXTERNAL, "url": "http://h:port"}, "url", "expected an address"),
        ({**EXTERNAL, "url": "http://me:pw@h"}, "url", "api_key_env"),
        ({**EXTERNAL, "url": "http://h/v1/chat/completions"}, "url", "load.endpoint"),
        ({**EXTERNAL, "args": {"a": 1}}, "args", "doesn't start"),
        ({**EXTERNAL, "restart": "point"}, "restart", "doesn't start"),
        ({"engine": "sim", "args": {"tpot": 1}}, "args", "did you mean tpot-ms"),
        (
            {"engine": "sim", "runtime": {"kind": "venv", "path": "/v"}},
            "runtime",
            "own environment",
        ),
    ],
)
def test_a_server_that_cannot_work_is_refused_by_its_key(server, key, words):
    error = refusal(server, gpus_per_node=4)
    assert error.key == f"server.{key}"
    assert words in error.problem


@pytest.mark.parametrize(
    ("server", "load", "key"),
    [
        (VLLM, {"model": "other"}, "load.model"),
        ({**VLLM, "args": {"served-model-name": "alias"}}, {"model": "m"}, "load.model"),
        ({**MOCK, "models": 2}, {"model": "model-3"}, "load.model"),
        (LLAMA, {"client": "aiperf"}, "load.tokenizer"),
        (SGLANG, {"client": "offline", "requests": 1}, "load.client"),
        ({**VLLM, "replicas": 2}, {"client": "offline", "requests": 1}, "server.replicas"),
        (
            {**VLLM, "tensor_parallel": 8},
            {"client": "offline", "requests": 1},
            "server.tensor_parallel",
        ),
    ],
)
def test_a_load_that_the_server_cannot_take_is_refused(server, load, key):
    assert refusal(server, gpus_per_node=4, **load).key == key


def test_a_default_that_is_written_out_is_no_mistake():
    point = checked({"engine": "transformers", "model": "m", "replicas": 1, "speedup": 1})
    assert point.server.identity() == {"engine": "transformers", "model": "m"}


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("config/experiments/*.yaml")), ids=lambda f: f.stem
)
def test_every_example_is_accepted(file):
    targets = read_experiment(file).targets
    assert [check_server(target.settings) for target in targets] == [None] * len(targets)


def test_the_table_imports_nothing_heavy():
    code = "import sys, infersweep.engines; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "httpx", "docker", "tokenizers", "huggingface_hub"} & {*loaded}
