import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from infersweep.cli.main import app
from infersweep.errors import UsageError
from support.experiments import experiment
from support.mock_server import DONE, delta, mock_server, usage, well
from support.project import Project
from support.sim import running_sim

SECRET = "dummy-tenant-secret"


@pytest.fixture(autouse=True)
def _outside_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENANT", SECRET)


@pytest.fixture(scope="module")
def sim():
    with running_sim(ttft_ms=2, tpot_ms=1, tpot_ms_per_seq=0, model="tiny") as url:
        yield url


def printed(*argv):
    result = CliRunner().invoke(app, ["bench", *argv, "--print"], catch_exceptions=False)
    experiment(result.stdout)  # it can be run as it is
    return YAML(typ="safe").load(result.stdout)


def strict_gateway(call):
    """It is as fussy as a hosted reasoning model, and stops after three tokens."""
    if call.path != "/v1beta/openai/chat/completions?v=2":
        return call.whole({}, 404)
    if call.headers.get("x-tenant") != SECRET:
        return call.whole({"error": f"no tenant {call.headers.get('x-tenant')}"}, 403)
    if refused := call.body.keys() & {"max_tokens", "ignore_eos", "temperature"}:
        return call.whole({"error": f"unsupported: {refused}"}, 400)
    words = len(call.body["messages"][0]["content"].split())
    if not call.body.get("stream"):
        return call.whole(delta(content="Hi"))
    return call.stream(*[delta(content=" a"), 0.002] * 3, delta("stop"), usage(words + 9, 3), DONE)


def test_the_printed_experiment_has_the_servers_model_and_the_options(sim, tmp_path):
    options = ["--rate", "2,4", "--input-tokens", "50", "--set", "load.requests=7"]
    assert printed(sim.removeprefix("http://"), *options) == {
        "name": "bench",
        "server": {"engine": "external", "url": sim, "model": "tiny"},
        "load": {
            "input_tokens": 50,
            "output_tokens": 64,
            "endpoint": "chat",
            "tokenizer": "server",
            "requests": 7,
        },
        "sweep": {"load.rate": [2, 4]},
    }
    assert printed(f"{sim}/v1/embeddings")["load"] == {
        "endpoint": "embeddings",
        "tokenizer": "server",
    }
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--model", "huge"], "the model here is tiny"),
        (["--concurrency", "1,none"], "--concurrency"),
        (["--set", "load.api_key_env=NOT_SET"], "NOT_SET is not set"),
    ],
)
def test_a_mistake_is_told_before_anything_is_written(sim, tmp_path, options, words):
    with pytest.raises(UsageError, match=words):
        CliRunner().invoke(app, ["bench", sim, *options], catch_exceptions=False)
    assert list(tmp_path.iterdir()) == []


def test_what_a_strict_server_refuses_is_left_out():
    options = ["--model", "m", "--set", "load.headers.X-Tenant={env: TENANT}"]
    with mock_server(strict_gateway) as server:
        found = printed(f"{server.url}/v1beta/openai?v=2", *options)
    load = found["load"]
    assert (found["server"]["api_path"], load["headers"]) == ("", {"X-Tenant": {"env": "TENANT"}})
    assert (load["ignore_eos"], load["extra_body"]) == (False, {"temperature": None})
    assert load["max_tokens_field"] == "max_completion_tokens"


def test_a_refusal_does_not_show_the_secret_that_it_quotes(monkeypatch):
    monkeypatch.setenv("TENANT", "another-dummy-secret")
    options = ["--model", "m", "--set", "load.headers.X-Tenant={env: TENANT}"]
    with mock_server(strict_gateway) as server, pytest.raises(UsageError) as refusal:
        url = f"{server.url}/v1beta/openai?v=2"
        CliRunner().invoke(app, ["bench", url, *options], catch_exceptions=False)
    assert "no tenant [redacted]" in str(refusal.value)


@pytest.mark.slow
def test_a_strict_gateway_is_measured_and_its_secret_is_written_nowhere(tmp_path):
    folder = Project(tmp_path)
    options = ["--model", "m", "--set", "load.headers.X-Tenant={env: TENANT}", "--concurrency", "1"]
    with mock_server(strict_gateway) as server:
        url = f"{server.url}/v1beta/openai/chat/completions?v=2"
        output = folder.run("infersweep", "bench", url, *options)
    (point,) = folder.records(name="bench")
    assert "wants max_completion_tokens" in output
    assert (point["requests"]["succeeded"], point["metrics"]["input_tokens"]) == (10, 1370)
    assert point["validity"]["valid"]
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []


@pytest.mark.slow
def test_each_run_measures_afresh_with_prompts_that_no_cache_holds(sim, tmp_path):
    folder = Project(tmp_path)
    for _ in range(2):
        output = folder.run("infersweep", "bench", sim, "--concurrency=2", "--output-tokens=4")
        assert "tokens/s" in output
    points = folder.records(name="bench")
    assert [point["metrics"]["cached_share"] for point in points] == [0, 0]
    assert all(point["simulated"] for point in points)


@pytest.mark.slow
def test_a_model_without_a_tokenizer_file_is_measured_by_the_servers_counts(project, sim, tmp_path):
    (tmp_path / "tekken.json").touch()
    server = {"engine": "external", "url": sim, "model": str(tmp_path)}
    project.write({"server": server, "load": {"model": "tiny", "output_tokens": 2, "requests": 2}})
    assert "the server's own counts" in project.run("infersweep", "run")
    (point,) = project.records()
    assert (point["workload"]["tokenizer"], point["metrics"]["input_tokens"]) == ("server", 256)


def test_a_rate_limit_that_passes_is_waited_out():
    def limited_once(call):
        return well(call) if call.number else call.whole({"error": "slow down"}, 429)

    with mock_server(limited_once) as server:
        found = printed(server.url, "--model", "mock", "--set", "load.tokenizer=words")
    assert found["load"]["endpoint"] == "chat"
