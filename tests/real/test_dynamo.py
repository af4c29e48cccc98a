import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from support.needs import MODEL
from support.real_sweeps import doubts, example, records, sweep, token_counts, venv

pytestmark = pytest.mark.real("dynamo")
GPT2 = "openai-community/gpt2"


def mocker(**more):
    return {"engine": "dynamo", "model": MODEL, "runtime": venv("dynamo"), "worker": "mock", **more}


def gpt2_with_chat_template(folder):
    """fastokens can't load SmolLM2's tokenizer, and GPT-2's has no template of its own."""
    folder.mkdir()
    for name in ("config.json", "generation_config.json", "tokenizer.json"):
        shutil.copy(Path(hf_hub_download(GPT2, name, local_files_only=True)), folder)
    template = "{% for message in messages %}{{ message['content'] }}{% endfor %}"
    config = {"chat_template": template, "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.real("aiperf")
def test_the_frontend_example_compares_both_tokenizers_with_aiperf(tmp_path):
    experiment = example("frontend-sweep")
    model = gpt2_with_chat_template(tmp_path / "gpt2")
    experiment["server"] |= {"model": model, "runtime": venv("dynamo"), "speedup": 0}
    experiment["server"]["ready_timeout_s"] = 200
    del experiment["load"]["duration_s"]
    experiment["load"] |= {
        "runtime": venv("aiperf"),
        "tokenizer": GPT2,
        "args": {"record-processors": 1, "workers-max": 1},
        "output_tokens": 16,
        "requests": 12,
    }
    experiment["control"]["cooldown_s"] = 0
    experiment["sweep"] = {
        "server.replicas": [2],
        "load.concurrency": [4],
        "load.input_tokens": [64],
    }

    points = records(sweep(experiment, tmp_path)).values()

    assert sorted(point["variant"] for point in points) == ["fastokens", "hf"]
    for point in points:
        succeeded, failed, input_tokens, output_tokens = token_counts(point)
        assert (succeeded, failed, output_tokens) == (12, 0, 192)
        assert input_tokens == pytest.approx(12 * 64, rel=0.05)  # aiperf sends text
        assert point["simulated"]
        assert point["provenance"]["engine_version"] == "1.6.1"
        assert any("stage" in str(details) for details in point["observed"]["details"].items())


def test_each_model_is_loaded_through_prefill_and_decode_workers_of_its_own(tmp_path):
    experiment = {
        "server": mocker(
            models=2, roles={"prefill": {}, "decode": {}}, speedup=10, ready_timeout_s=200
        ),
        "load": {"input_tokens": 200, "output_tokens": 8, "requests": 5},
        "sweep": {"load.model": ["model-1", "model-2"]},
    }

    results = sweep(experiment, tmp_path)

    points = records(results).values()
    assert [token_counts(point) for point in points] == [(5, 0, 1000, 40)] * 2
    assert [doubts(point, "buffered") for point in points] == [[], []]
    for number in (1, 2):
        for role in ("prefill", "decode"):
            (log,) = results.glob(f"launches/*/{role}-{number - 1}.log")
            assert f"model{number}" in log.read_text()


def test_a_tokenizer_that_would_fall_back_fails_its_point(tmp_path):
    server = mocker(tokenizer_backend="fastokens", ready_timeout_s=200)

    results = sweep({"server": server, "load": {"requests": 1}}, tmp_path, expect=1)

    (failure,) = records(results, "failed").values()
    assert "fastokens can't load" in failure["error"]
    assert "failed to load fastokens" in failure["log_tail"]
    assert records(results) == {}
