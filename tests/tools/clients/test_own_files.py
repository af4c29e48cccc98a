"""A point that a client measured, against the import of the file that this client left."""

import json
from pathlib import Path
from typing import get_args

import pytest

from infersweep.config.load import ClientName
from infersweep.launch.endpoint import Endpoint
from infersweep.model.figures import point_values
from infersweep.tools.clients import CLIENTS
from infersweep.tools.foreign.importing import importer_for
from support.clients import FIXTURES, host_session, job, real_session, stand_in

CAPTURED = Path(FIXTURES).with_name("foreign")
NOWHERE = Endpoint("http://127.0.0.1:9", "m")


def assert_alike(folder, load, file, endpoint=NOWHERE, opened=host_session, clock_s=0.0):
    """`clock_s` is how far the client's own duration may lie from that of its requests."""
    with opened() as session:
        point = job(endpoint, folder / "point", {**load, "warmup": 0}, session=session)
        got = CLIENTS[load["client"]]().run(point)
    with importer_for(folder / "results", "own", {}, None) as importer:
        (outcome,) = importer.import_paths([point.folder / file])
    imported = outcome.record
    assert imported, outcome.problem
    parts = {"metrics": got.metrics, "workload": got.workload, "imported": None}
    measured = imported.model_copy(update=parts)
    assert imported.definitions == measured.definitions
    assert imported.requests.succeeded == got.requests.succeeded
    assert imported.view.load.client == load["client"]
    ours, theirs = point_values(measured), point_values(imported)
    assert "e2e_ms.p50" in ours and ours.keys() == theirs.keys()
    for name, value in ours.items():
        slack = clock_s / got.metrics.duration_s if name.endswith("_per_s") else 0
        assert theirs[name] == pytest.approx(value, rel=1e-9 + slack), name


def program_that_writes(folder, monkeypatch, program, files):
    (folder / "files").mkdir()
    for name, documents in files.items():
        (folder / "files" / name).write_text("\n".join(map(json.dumps, documents)))
    paths = f"{str(folder / 'files')!r}, {str(folder / 'point')!r}"
    script = f"import shutil; shutil.copytree({paths}, dirs_exist_ok=True)"
    stand_in(folder, monkeypatch, program, script)


def test_every_client_that_an_experiment_can_name_is_in_the_table():
    assert set(get_args(ClientName)) == CLIENTS.keys()


@pytest.mark.parametrize(("paced", "clock_s"), [({}, 0.003), ({"rate": 2}, 0)])
def test_vllm_bench(tmp_path, monkeypatch, paced, clock_s):
    result = json.loads((CAPTURED / "bench_serve.json").read_bytes())
    if paced:
        result |= {"request_rate": 2, "duration": result["duration"] + 0.5}
    program_that_writes(tmp_path, monkeypatch, "vllm", {"vllm-bench.json": [result]})
    load = {"client": "vllm-bench", "requests": 4, **paced}
    assert_alike(tmp_path, load, "vllm-bench.json", clock_s=clock_s)


@pytest.mark.parametrize("more", [{}, {"endpoint": "chat"}, {"stream": False}])
def test_trtllm(tmp_path, monkeypatch, more):
    stand_in(tmp_path, monkeypatch, "unused", "")
    load = {"client": "trtllm", "env": {"PYTHONPATH": FIXTURES, "PYTHONDONTWRITEBYTECODE": 1}}
    assert_alike(tmp_path, load | more, "trtllm-bench.json")


def test_sglang_whose_own_file_credits_the_lengths_that_were_asked(tmp_path, monkeypatch):
    own = json.loads((CAPTURED / "sglang.jsonl").read_bytes())
    shared = {"asked": [128, 64], "success": True, "error": "", "latency": 1}
    shared |= {"usage": {"prompt_tokens": 140, "completion_tokens": 60}}
    records = [
        {**shared, "sent_s": sent, "ended_s": sent + 1, "ttft": ttft, "itl": gaps}
        for sent, (ttft, gaps) in enumerate(zip(own["ttfts"], own["itls"], strict=True))
    ]
    files = {"sglang-bench.jsonl": [own], "sglang-requests.jsonl": records}
    program_that_writes(tmp_path, monkeypatch, "python", files)
    assert_alike(tmp_path, {"client": "sglang", "requests": len(records)}, "sglang-bench.jsonl")


@pytest.mark.isolated
@pytest.mark.real("aiperf")
def test_the_real_aiperf(tmp_path, server):
    load = {"client": "aiperf", "endpoint": "chat", "output_tokens": 8, "requests": 6}
    file, endpoint = "aiperf/profile_export_aiperf.json", Endpoint(server.url, "m")
    assert_alike(tmp_path, load, file, endpoint, lambda: real_session("aiperf"), clock_s=0.05)
