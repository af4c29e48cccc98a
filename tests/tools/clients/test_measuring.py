"""Whole points, with stand-ins that write the clients' own files."""

import json
import shutil
from contextlib import contextmanager

import psutil
import pytest

from infersweep.errors import MeasurementError
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.model.samples import read_samples
from infersweep.model.summary import summarize
from infersweep.tools.clients import CLIENTS
from infersweep.tools.harness.call import Call
from infersweep.tools.harness.replies import Prompt, as_samples, failure
from support.clients import FIXTURES, host_session, job, stand_in
from support.loads import audited, jsonl, sharegpt

NOWHERE = Endpoint("http://127.0.0.1:9", "m")
VLLM = {"client": "vllm-bench", "input_tokens": 32, "output_tokens": 8, "warmup": 0}


def run(point, client=None):
    return audited((client or CLIENTS[point.load.client]()).run(point), point.load, point.folder)


def vllm_that_writes(folder, monkeypatch, fixture):
    target = folder / "point" / "vllm-bench.json"
    script = f"import shutil; shutil.copy({str(FIXTURES / fixture)!r}, {str(target)!r})"
    stand_in(folder, monkeypatch, "vllm", f"print('Maximum request concurrency: 2')\n{script}")


@pytest.fixture
def session():
    with host_session() as opened:
        yield opened


@pytest.fixture
def trtllm(tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, "unused", "")
    return {"client": "trtllm", "env": {"PYTHONPATH": FIXTURES, "PYTHONDONTWRITEBYTECODE": 1}}


def test_vllms_file_is_recomputed_in_our_terms(tmp_path, monkeypatch, session):
    vllm_that_writes(tmp_path, monkeypatch, "vllm_bench_serve.json")
    load = {**VLLM, "concurrency": 2, "requests": 4}
    got = run(job(NOWHERE, tmp_path / "point", load, session=session))
    assert (got.metrics.input_tokens, got.metrics.output_tokens) == (128, 32)
    assert got.metrics.ttft_ms.mean == pytest.approx(1649.786)
    assert got.metrics.tpot_ms.mean == pytest.approx(211.547, abs=0.001)
    assert got.metrics.duration_s == pytest.approx(1019.683533 + 3.382573 - 1016.762192)
    assert "without text" in got.workload["unlike_metrics"]["ttft_ms"]
    assert [finding.code for finding in got.findings] == ["few_samples"]
    kept = {path.name for path in (tmp_path / "point").iterdir()}
    assert kept == {"vllm-bench.json", "vllm-bench.log", "samples.parquet"}


def test_zeros_and_exit_0_are_not_a_success(tmp_path, monkeypatch, session):
    vllm_that_writes(tmp_path, monkeypatch, "vllm_bench_serve_all_failed.json")
    with pytest.raises(MeasurementError, match=r"none of 2 .* http_422"):
        run(job(NOWHERE, tmp_path / "point", {**VLLM, "requests": 2}, session=session))


@pytest.mark.parametrize(
    ("script", "message"),
    [("print('boom'); exit(3)", "exited with 3"), ("print('boom')", "wrote no vllm-bench.json")],
)
def test_a_crash_fails_the_point_whatever_an_earlier_try_left(
    tmp_path, monkeypatch, session, script, message
):
    stand_in(tmp_path, monkeypatch, "vllm", script)
    shutil.copy(FIXTURES / "vllm_bench_serve.json", tmp_path / "vllm-bench.json")
    with pytest.raises(MeasurementError, match=message) as failed:
        run(job(NOWHERE, tmp_path, {**VLLM, "requests": 4}, session=session))
    assert "boom" in failed.value.log_tail


def test_a_checkpoint_that_raises_ends_the_client_and_leaves_no_key(tmp_path, monkeypatch, session):
    own = tmp_path / "own.txt"
    script = f"""import os, time
open({str(own)!r}, "w").write(f"{{os.getpid()}} {{os.environ['OPENAI_API_KEY']}}")
print("Maximum request concurrency: 1")
time.sleep(500)"""
    stand_in(tmp_path, monkeypatch, "vllm", script)
    events = []

    @contextmanager
    def window():
        events.append("open")
        try:
            yield
        finally:
            events.append("closed")

    def checkpoint():
        if events:
            raise MeasurementError("server_died", "gone")

    keyed = Endpoint(NOWHERE.url, "m", api_key="dummy-key-123")
    with pytest.raises(MeasurementError, match="gone"):
        run(job(keyed, tmp_path, VLLM, session=session, window=window, checkpoint=checkpoint))
    pid, key = own.read_text().split()
    assert (events, key) == (["open", "closed"], "[redacted]")
    assert not psutil.pid_exists(int(pid))


def test_a_stalled_load_ends_at_the_requests_time_limits(tmp_path, monkeypatch, session):
    script = "import time; print('Maximum request concurrency: 1'); time.sleep(500)"
    stand_in(tmp_path, monkeypatch, "vllm", script)
    monkeypatch.setattr("infersweep.tools.harness.sender._WIND_DOWN_S", 0)
    load = {**VLLM, "requests": 2, "request_timeout_s": 0.1}
    with pytest.raises(MeasurementError, match=r"past load\.request_timeout_s"):
        run(job(NOWHERE, tmp_path, load, session=session))


def test_aiperfs_itl_is_not_taken_for_ours(tmp_path):
    (tmp_path / "aiperf").mkdir()
    shutil.copy(FIXTURES / "aiperf_record.jsonl", tmp_path / "aiperf" / "profile_export.jsonl")
    call = Call.of(job(NOWHERE, tmp_path, {"client": "aiperf"}))
    replies = CLIENTS["aiperf"]().read(call, [Prompt("", 128, 64)]).replies
    _, metrics = summarize(as_samples(replies, 600))
    assert metrics.ttft_ms.mean == pytest.approx(31.91218)
    assert metrics.tpot_ms.mean == pytest.approx((394.256503 - 31.91218) / 63)
    assert metrics.itl_ms.max == pytest.approx(7.729805)
    assert as_samples(replies, 0.3)["error"].to_pylist() == ["timeout"]


@pytest.mark.parametrize(("counted", "errors"), [(1, [None, "truncated"]), (0, [None, None])])
def test_an_aiperf_reply_that_lacks_the_usage_of_the_others_was_cut_off(tmp_path, counted, errors):
    whole = json.loads((FIXTURES / "aiperf_record.jsonl").read_bytes())
    counts = ("usage", "sequence_length")  # with the server's counts, the lengths are its usage
    figures = {k: v for k, v in whole["metrics"].items() if not any(word in k for word in counts)}
    (tmp_path / "aiperf").mkdir()
    records = [whole] * counted + [whole | {"metrics": figures}] * (2 - counted)
    jsonl(tmp_path / "aiperf" / "profile_export.jsonl", records)
    call = Call.of(job(NOWHERE, tmp_path, {"client": "aiperf"}))
    replies = CLIENTS["aiperf"]().read(call, [Prompt("", 128, 64)]).replies
    assert [reply.error for reply in replies] == errors


def test_sglang_never_credits_the_length_that_was_asked(tmp_path):
    sent = {"sent_s": 5, "ended_s": 6, "asked": [9, 512], "success": True}
    sent |= {"error": "", "ttft": 0.1, "itl": [0.2, 0.2], "latency": 0.9}
    records = [
        {**sent, "finish_reason": "stop", "usage": {"prompt_tokens": 9, "completion_tokens": 5}},
        {**sent, "finish_reason": "stop", "retokenized": 3},
        {**sent, "retokenized": 3},
        {**sent, "ttft": 0, "itl": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}},
        {**sent, "ttft": 0, "itl": [], "retokenized": 0},
    ]
    (tmp_path / "sglang-requests.jsonl").write_text("\n".join(map(json.dumps, records)))
    call = Call.of(job(NOWHERE, tmp_path, {"client": "sglang"}))
    samples = as_samples(CLIENTS["sglang"]().read(call, []).replies, 600).to_pydict()
    assert samples["output_tokens"] == [5, 3, None, 1, None]
    assert samples["tokens_estimated"][:2] == [False, True]
    assert samples["error"] == [None, None, "truncated", None, "empty"]
    assert samples["first_token_s"][3] is None
    assert samples["last_token_s"][0] == pytest.approx(0.5)  # not at [DONE]
    call = Call.of(job(NOWHERE, tmp_path, {"client": "sglang", "stream": False}))
    whole = CLIENTS["sglang"]().read(call, []).replies[1]
    assert (whole.output_tokens, whole.tokens_estimated) == (3, True)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Service Unavailable", "http_503"),
        ('Bad Request: {"error": "too long"}', "http_400"),
        ("Traceback (most recent call last):\n  Timeout\nClientConnectorError: no", "connect"),
        ("Traceback (most recent call last):\nTimeoutError", "timeout"),
        ("", "protocol"),
    ],
)
def test_errors_get_the_builtin_clients_kinds(message, kind):
    assert failure(message)["error"] == kind


def test_trtllm_reads_its_own_dataset_format(tmp_path, session, trtllm):
    def row(words):
        said = [{"role": "system", "content": ""}, {"role": "user", "content": "word " * words}]
        return json.dumps({"input": {"messages": said, "max_tokens": words * 2}})

    file = tmp_path / "rows.jsonl"
    file.write_text("\n\n".join(map(row, range(10, 20))), encoding="utf-8-sig")
    load = {**trtllm, "dataset": file, "verbatim": True, "requests": 10, "warmup": 0}
    got = run(job(NOWHERE, tmp_path, load, session=session))
    assert (got.metrics.input_tokens, got.metrics.output_tokens, got.findings) == (145, 290, [])
    assert (got.metrics.duration_s, got.metrics.output_tokens_per_s) == (2, 145)
    assert got.metrics.tpot_ms.mean == pytest.approx(10)
    file.write_text(row(5) + '\n{"input": {"messages": []}}')
    got = run(job(NOWHERE, tmp_path, {**load, "requests": 1}, session=session))
    assert (got.metrics.input_tokens, got.workload["rows_skipped"]) == (5, 1)


def test_trtllm_without_streaming_has_only_whole_latencies(tmp_path, session, trtllm):
    got = run(job(NOWHERE, tmp_path, {**trtllm, "stream": False, "warmup": 0}, session=session))
    assert (got.metrics.ttft_ms.mean, got.metrics.tpot_ms.mean) == (None, None)
    assert (got.metrics.e2e_ms.mean, got.metrics.e2e_ms.p99) == (80, 99)
    assert read_samples(tmp_path).num_rows == 10


def measured_prompts(folder):
    return json.loads((folder / "trtllm-bench.json").read_bytes())["generated_texts"]


def test_a_launchs_one_warm_up_has_its_own_lengths_and_prompts(tmp_path, session, trtllm, server):
    warmup = {"requests": 2, "input_tokens": 40, "output_tokens": 3, "per": "launch"}
    client, measured = CLIENTS["trtllm"](), []
    for streams in (1, 2):
        load = {**trtllm, "concurrency": streams, "requests": 4, "warmup": warmup}
        run(job(Endpoint(server.url, "m"), tmp_path, load, session=session), client)
        measured += measured_prompts(tmp_path)
    assert [(len(b["prompt"].split()), b["max_tokens"]) for b in server.bodies] == [(40, 3)] * 2
    assert len({text[:60] for text in measured + server.prompts}) == 10


def test_a_warm_cache_is_sent_each_prompt_first(tmp_path, session, trtllm, server):
    rows = [sharegpt("system: be brief", f"human: what is q{n}", "gpt: a b") for n in range(10)]
    chat = {"dataset": jsonl(tmp_path / "rows.jsonl", rows), "endpoint": "chat"}
    load = {**trtllm, **chat, "prefix_cache": "warm", "warmup": 0}
    got = run(job(Endpoint(server.url, "m"), tmp_path, load, session=session))
    assert sorted(server.prompts) == sorted(measured_prompts(tmp_path))
    assert got.findings == []
    assert "total_tokens_per_s" in got.workload["unlike_metrics"]


@pytest.mark.parametrize(("reset", "codes"), [("/reset", []), (None, ["warm_cache"])])
def test_prompts_sent_again_need_an_emptied_cache(tmp_path, session, trtllm, server, reset, codes):
    endpoint = Endpoint(server.url, "m", Dialect(reset_cache_path=reset))
    point = job(endpoint, tmp_path, {**trtllm, "warmup": 0}, session=session)
    client = CLIENTS["trtllm"]()
    run(point, client)
    assert [finding.code for finding in run(point, client).findings] == codes
    assert server.resets == bool(reset)


def test_each_served_model_has_its_own_cache(tmp_path, session, trtllm):
    client = CLIENTS["trtllm"]()
    for model in ("first", "second"):
        point = job(NOWHERE, tmp_path, {**trtllm, "model": model, "warmup": 0}, session=session)
        assert run(point, client).findings == []


def test_a_trace_may_repeat_itself_but_not_an_earlier_point(tmp_path, session, trtllm):
    rows = [{"input_length": 16, "output_length": 2, "hash_ids": [0]}] * 10
    load = {**trtllm, "dataset": jsonl(tmp_path / "trace.jsonl", rows), "warmup": 0}
    point, client = job(NOWHERE, tmp_path, load, session=session), CLIENTS["trtllm"]()
    assert run(point, client).findings == []
    assert [finding.code for finding in run(point, client).findings] == ["warm_cache"]
