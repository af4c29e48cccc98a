from types import SimpleNamespace

import httpx
import pytest
from huggingface_hub import HfApi, constants, errors

from infersweep.engines import ENGINES
from infersweep.errors import SettingError
from infersweep.launch.weights import HubModel, download
from support.experiments import settings
from support.needs import MODEL


@pytest.fixture(autouse=True)
def online(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)


def wanted(engine="vllm", model="org/m", **more):
    server = settings(server={"engine": engine, "model": model, **more}).server
    models = ENGINES[engine].hub_models(server)
    return {each.name: (each.revision, each.with_weights) for each in models}


def test_only_what_the_engine_would_fetch_is_wanted():
    args = {"revision": "v2", "speculative-config": {"model": "org/draft"}}
    assert wanted(args=args) == {"org/m": ("v2", True), "org/draft": (None, True)}
    assert wanted("sglang", args={"load-format": "dummy"}) == {"org/m": (None, False)}
    assert wanted("dynamo", worker="mock") == {"org/m": (None, False)}
    assert wanted(model="/models/m") == wanted(env={"HF_HUB_OFFLINE": 1}) == wanted("sim") == {}


def test_one_format_of_the_weights_is_downloaded(tmp_path, monkeypatch):
    needed = ["config.json", "tokenizer.model", "model-1.safetensors", "model-2.safetensors"]
    names = [*needed, "pytorch_model.bin", "original/consolidated.pth", "onnx/config.json", "a.png"]
    info = SimpleNamespace(siblings=[SimpleNamespace(rfilename=name, size=1) for name in names])
    asked = {}
    monkeypatch.setattr(HfApi, "model_info", lambda *_, **__: info)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _, **more: asked.update(more))
    download(HubModel("org/m", cache=tmp_path), print)
    assert asked["allow_patterns"] == needed


def test_a_gated_model_is_refused_and_an_unknown_one_is_left_to_the_engine(tmp_path, monkeypatch):
    def refuse(_api, name, **_):
        reply = httpx.Response(401, request=httpx.Request("GET", "https://hub.example.invalid"))
        kind = errors.GatedRepoError if name == "org/gated" else errors.RepositoryNotFoundError
        raise kind("401", response=reply)

    said = []
    monkeypatch.setattr(HfApi, "model_info", refuse)
    with pytest.raises(SettingError, match=r"org/gated is gated.*hf auth login"):
        download(HubModel("org/gated", cache=tmp_path), said.append)
    download(HubModel("org/none", cache=tmp_path), said.append)
    assert "no such model" in said[0] and "with its GPUs held" in said[0]


@pytest.mark.hub
def test_a_real_model_is_downloaded_once(tmp_path):
    said = []
    for with_weights in (False, False, True, True):
        download(HubModel(MODEL, with_weights=with_weights, cache=tmp_path), said.append)
        assert len(list(tmp_path.glob("*/snapshots/*/model.safetensors"))) == with_weights
    assert [line.split()[0] for line in said] == ["Downloading"] * 2
