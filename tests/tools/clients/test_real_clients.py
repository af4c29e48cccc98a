"""The real outside clients, against a server that notes what it is sent, and against llama.cpp."""

from contextlib import closing, contextmanager

import pytest

from infersweep.errors import MeasurementError
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.tools.clients import CLIENTS
from support.clients import job, noting_server, real_llamacpp, real_session
from support.loads import audited
from support.needs import MODEL
from support.sim import running_sim

ENVS = {"vllm-bench": "vllm-client", "sglang": "sglang-client", "aiperf": "aiperf"}
OWN_FILES = {
    "vllm-bench": "vllm-bench.json",
    "sglang": "sglang-bench.jsonl",
    "aiperf": "aiperf/profile_export_aiperf.json",
}
pytestmark = pytest.mark.isolated
EACH = [pytest.param(name, marks=pytest.mark.real(env)) for name, env in ENVS.items()]
KEY = "dummy-key-123"
LOAD = {"input_tokens": {"min": 20, "max": 40}, "output_tokens": 8, "concurrency": 3, "rounds": 4}


def measure(name, endpoint, folder, load, **more):
    with real_session(ENVS[name], secrets=frozenset([KEY])) as session:
        point = job(endpoint, folder, {**load, "client": name}, session=session, **more)
        CLIENTS[name]().check(point.load)
        return audited(CLIENTS[name]().run(point), point.load, point.folder)


@pytest.mark.parametrize("name", EACH)
def test_it_sends_the_builtin_clients_workload_and_is_measured_in_our_terms(
    name, server, tmp_path, monkeypatch
):
    load = {**LOAD, "temperature": 0.5, "extra_body": {"top_k": 7}}
    with noting_server() as other, closing(CLIENTS["builtin"]()) as builtin:
        ours = builtin.run(job(Endpoint(other.url, "m"), tmp_path / "builtin", load))
    server.ttft_s = 0.3
    sent_by = []

    @contextmanager
    def window():
        sent_by.append(len(server.bodies))
        yield
        sent_by.append(len(server.bodies))

    with noting_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        endpoint = Endpoint(server.url, "m", api_key=KEY)
        got = measure(name, endpoint, tmp_path / name, load, window=window)
    assert not proxy.bodies
    assert sorted(server.prompts) == sorted(other.prompts)
    assert len(set(server.prompts)) == 3 + 12
    assert got.workload["prompts_sha256"] == ours.workload["prompts_sha256"]
    fields = {(b["model"], b["temperature"], b["top_k"], b["ignore_eos"]) for b in server.bodies}
    assert fields == {("m", 0.5, 7, True)}
    assert server.keys == {f"Bearer {KEY}"}
    assert KEY not in str(got)
    assert sent_by[0] >= 3 and sent_by[1] == 15
    assert (got.requests.succeeded, got.metrics.output_tokens) == (12, 96)
    assert got.metrics.input_tokens == sum(len(text.split()) for text in server.prompts[3:])
    assert got.metrics.ttft_ms.p50 >= 300 and got.metrics.e2e_ms.p50 >= 370
    assert got.metrics.duration_s >= 4 * 0.37
    assert {finding.code for finding in got.findings} <= {"load_not_reached"}  # a busy machine
    assert (tmp_path / name / OWN_FILES[name]).exists()
    assert got.client_version


@pytest.mark.parametrize("name", EACH)
def test_refusals_and_short_replies_under_a_rate_are_found(name, server, tmp_path):
    server.most_tokens, server.status = 3, lambda number: 200 if number % 2 else 503
    load = {"rate": 20, "duration_s": 1, "output_tokens": 8, "endpoint": "chat", "warmup": 0}
    endpoint = Endpoint(server.url, "m", api_key=KEY)
    got = measure(name, endpoint, tmp_path / name, load)
    assert (got.requests.attempted, got.requests.errors) == (20, {"http_503": 10})
    assert got.metrics.output_tokens == 30
    assert {"errors", "short_outputs"} <= {finding.code for finding in got.findings}
    files = [path for path in (tmp_path / name).rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize("name", EACH)
def test_no_success_is_a_failure_that_names_the_cause(name, server, tmp_path):
    server.status = 404
    with pytest.raises(MeasurementError, match="http_404"):
        measure(name, Endpoint(server.url, "m"), tmp_path, {"requests": 2, "warmup": 0})


@pytest.mark.parametrize("name", EACH[1:])
def test_without_streaming_there_is_no_ttft(name, server, tmp_path):
    server.ttft_s = 0.1
    got = measure(name, Endpoint(server.url, "m"), tmp_path, {**LOAD, "stream": False})
    assert (got.metrics.ttft_ms.mean, got.metrics.output_tokens) == (None, 96)
    assert got.metrics.e2e_ms.p50 >= 100


@pytest.mark.real("sglang-client")
def test_sglang_reads_the_usage_of_a_chat_reply_that_is_not_streamed(tmp_path):
    load = {**LOAD, "stream": False, "endpoint": "chat"}
    with running_sim() as url:
        got = measure("sglang", Endpoint(url, "sim"), tmp_path, load)
    assert got.metrics.output_tokens == 96
    assert "tokens_estimated" not in {finding.code for finding in got.findings}


@pytest.mark.real("aiperf")
@pytest.mark.overnight
def test_aiperf_runs_for_a_duration_without_repeating_a_prompt(server, tmp_path):
    load = {"endpoint": "chat", "concurrency": 4, "duration_s": 2, "output_tokens": 8}
    endpoint = Endpoint(server.url, "m", Dialect(takes_min_tokens=True))
    got = measure("aiperf", endpoint, tmp_path, load)
    assert got.requests.succeeded == len(set(server.prompts)) - 4 == len(server.prompts) - 4
    assert {body["min_tokens"] for body in server.bodies[4:]} == {8}
    assert got.workload["prompts_reused"] == 0


@pytest.mark.real("llamacpp")
@pytest.mark.parametrize("name", EACH)
def test_a_real_model_counts_the_lengths_that_were_asked(name, tmp_path):
    load = {"input_tokens": 32, "output_tokens": 8, "concurrency": 2, "requests": 4}
    with real_llamacpp(tmp_path) as endpoint:
        got = measure(name, endpoint, tmp_path / name, load, tokenizer=MODEL)
    assert (got.requests.succeeded, got.metrics.input_tokens) == (4, 128)
    # vllm-bench misses llama.cpp's usage, and tokenizes the replies again.
    assert got.metrics.output_tokens == pytest.approx(32, abs=4 if name == "vllm-bench" else 0)
