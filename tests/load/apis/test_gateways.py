import pytest

from infersweep.config.limits import check_limits
from infersweep.engines import check_server
from infersweep.engines.external import endpoint_at
from infersweep.errors import MeasurementError, SettingError, UsageError
from infersweep.launch import readiness
from infersweep.launch.deployment import Deployment
from infersweep.load.apis.probes import probes_of
from infersweep.tools.clients import CLIENTS
from support.experiments import experiment, settings
from support.loads import jsonl, load_of
from support.mock_server import DONE, mock_server, token, usage


def external(url="http://127.0.0.1:1", **more):
    return {"engine": "external", "url": url, "model": "m", **more}


@pytest.mark.parametrize(
    ("url", "api_path", "address"),
    [
        ("http://h/v1/", "/v1", "http://h/v1/x"),
        ("http://v1", "/v1", "http://v1/v1/x"),
        ("http://h/v1?api-version=2", "/v1", "http://h/v1/x?api-version=2"),
        ("http://h", "v1beta/openai/", "http://h/v1beta/openai/x"),
        ("http://h/v1beta/openai", "/v1beta/openai", "http://h/v1beta/openai/x"),
        ("http://h/deployments/d?a=1", "/", "http://h/deployments/d/x?a=1"),
    ],
)
def test_the_address_is_the_url_the_apis_path_and_the_query(url, api_path, address):
    point = settings(server=external(url, api_path=api_path))
    check_server(point)
    assert endpoint_at(point.server, point.load).address("/x") == address


def ready(server, **load):
    point = settings(server=external(server.url + "?v=2", api_path="/ai"), load=load)
    deployment = Deployment(endpoint_at(point.server, point.load))
    with readiness.Readiness(deployment, probes_of(point.load, is_ours=False), 10) as probing:
        while not (probing.wait(0.01) or probing.refused):
            pass
        return probing


def test_readiness_asks_as_the_load_will(monkeypatch):
    monkeypatch.setenv("TENANT", "dummy-tenant")
    headers = {"X-Tenant": {"env": "TENANT"}, "user-agent": "mine"}
    with mock_server(lambda call: call.whole(token())) as server:
        ready(server, endpoint="chat", max_tokens_field="max_completion_tokens", headers=headers)
    (call,) = server.calls
    assert call.path == "/ai/chat/completions?v=2"
    assert call.body.keys() == {"model", "messages", "max_completion_tokens"}
    assert (call.headers["x-tenant"], call.headers["user-agent"]) == ("dummy-tenant", "mine")
    assert call.headers["accept-encoding"] == "identity"


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (b"404 X", "server.api_path"),
        (b"400 X", "load.max_tokens_field"),
        (b"307 X\r\nLocation: /elsewhere", "redirected to /elsewhere"),
    ],
)
def test_a_refusal_without_words_names_the_address_and_a_setting(head, words, monkeypatch, send):
    monkeypatch.setattr(readiness, "EXTERNAL_PATIENCE_S", 0)
    refusal = b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % head
    with mock_server(lambda call: call.connection.sendall(refusal)) as server:
        problem = ready(server, endpoint="chat").problem
        with pytest.raises(MeasurementError) as failure:
            send(server, endpoint="chat", requests=1)
    assert f"{server.url}/ai/chat/completions was asked" in problem
    assert f"{server.url}/v1/chat/completions was asked" in str(failure.value)
    assert words in problem
    assert words in str(failure.value)


def test_anthropics_api_gets_its_version_and_its_key_and_no_ignore_eos(send):
    reply = {"content": [{"type": "text", "text": "a"}], "stop_reason": "end_turn"}
    with mock_server(lambda call: call.whole(reply)) as server:
        send(server, {"api_key": "dummy-key\n"}, endpoint="messages", stream=False, requests=1)
    (call,) = server.calls
    assert (call.headers["x-api-key"], call.headers["anthropic-version"]) == (
        "dummy-key",
        "2023-06-01",
    )
    assert call.body.keys() == {"model", "messages", "max_tokens", "stream", "temperature"}


def test_a_secret_header_counts_in_no_id_and_a_plain_one_does():
    def point_id(**headers):
        return experiment({"server": external(), "load": {"headers": headers}}).targets[0].id

    assert point_id() == point_id(a={"env": "A"}) == point_id(Authorization="Bearer dummy-key")
    assert point_id() != point_id(a="1") == point_id(A=1)


@pytest.mark.parametrize(
    ("server", "load", "key"),
    [
        (external(), {"headers": {"a": "1\r\nb: 2"}}, "load.headers.a"),
        (external(), {"headers": {"Content-Length": 1}}, "load.headers"),
        (external(), {"headers": {"a": {"env": "$A"}}}, "load.headers.a"),
        (external(api_path="/v1?a=1"), {}, "server.api_path"),
        ({"engine": "sim", "api_path": "/a"}, {}, "server.api_path"),
        (external(api_path="/a"), {"client": "aiperf"}, "server.api_path"),
        (external(), {"client": "aiperf", "endpoint": "responses"}, "load.endpoint"),
        (external(), {"client": "sglang", "headers": {"a": 1}}, "load.headers"),
        ({"engine": "transformers", "model": "m"}, {"endpoint": "rerank"}, "load.endpoint"),
        (
            {"engine": "vllm", "model": "m"},
            {"endpoint": "messages", "ignore_eos": True},
            "load.ignore_eos",
        ),
        (external(), {"endpoint": "embeddings", "turns": 2}, "load.turns"),
        (external(), {"batch_size": 2}, "load.batch_size"),
        (external(), {"rate": 1000, "duration_s": 1e6}, "load.duration_s"),
        (external(), {"input_tokens": 1e10}, "load.input_tokens"),
        (external(), {"mix": {"a": {"output_tokens": 1e10}}}, "output_tokens"),
        ({"engine": "sim", "replicas": 10_000_000}, {}, "server.replicas"),
        ({"engine": "sim", "replicas": 4000, "tensor_parallel": 4000}, {}, "the limit is 65,536"),
    ],
)
def test_what_cannot_be_done_is_refused_when_it_is_planned(server, load, key):
    def plan():
        point = settings(server=server, load=load)
        check_server(point)
        check_limits(point.load)
        CLIENTS[point.load.client]().check(point.load)

    with pytest.raises(UsageError, match=key):
        plan()


def test_where_nothing_is_generated_variants_are_compared_by_their_requests():
    def metric(**more):
        file = {"server": external(), "load": {"endpoint": "embeddings"}, **more}
        return experiment(file).options.compare.metric

    assert (metric(), metric(compare={"metric": "e2e_ms.p50"})) == ("requests_per_s", "e2e_ms.p50")


def counting(tokens_in, *, by_route=False):
    """A server with a tokenizer of its own, which puts one token before each prompt."""

    def answer(call):
        count = tokens_in(call.body["prompt"]) + 1
        if call.path == "/tokenize":
            return call.whole({"tokens": [0] * count} if by_route else {})
        counts = [] if by_route else [usage(count, call.body["max_tokens"])]
        return call.stream(*[token()] * call.body["max_tokens"], *counts, DONE)

    return mock_server(answer)


@pytest.mark.parametrize(
    ("tokens_in", "by_route", "off_by"),
    [(lambda text: len(text.split()), False, 0), (len, False, 2), (len, True, 2)],
    ids=["a token a word", "a token a byte", "counted by its route"],
)
def test_without_a_tokenizer_prompts_have_their_length_by_the_servers_count(
    send, tokens_in, by_route, off_by, request
):
    keys = {"input_tokens": 201, "prefix_tokens": 100, "requests": 2, "model": request.node.name}
    with counting(tokens_in, by_route=by_route) as server:
        got = send(server, {"tokenizer": "server"}, **keys)
    first, second = (body["prompt"] for body in server.bodies[-2:])
    assert tokens_in(first) + 1 == pytest.approx(201, abs=off_by)
    pairs = zip(first.split(), second.split(), strict=True)
    shared = next(place for place, (one, other) in enumerate(pairs) if one != other)
    assert tokens_in(" ".join(first.split()[:shared])) == pytest.approx(100, abs=8)
    assert (got.workload["tokenizer"], "prompt_length" in got.found) == ("server", False)


def test_without_a_tokenizer_a_datasets_lengths_are_not_guessed(send, shared_client, tmp_path):
    file = jsonl(tmp_path / "rows.jsonl", [{"prompt": "Describe a harbour.", "output_tokens": 3}])
    with pytest.raises(SettingError, match="can't be cut"):
        shared_client.prepare(load_of(dataset=file, input_tokens=50), "server")
    with counting(len) as server:
        got = send(server, {"tokenizer": "server"}, dataset=file, output_tokens=2, requests=1)
    (row,) = got.rows
    assert row["asked_input_tokens"] is None
    assert row["input_tokens"] == len(server.bodies[-1]["prompt"]) + 1
    assert "prompt_length" not in got.found


def test_a_keys_line_end_reaches_neither_an_observer_nor_an_outside_client(monkeypatch):
    monkeypatch.setenv("MY_KEY", "dummy-key\n")
    point = settings(server=external(), load={"api_key_env": "MY_KEY"})
    assert endpoint_at(point.server, point.load).api_key == "dummy-key"


@pytest.mark.parametrize("query", ["code=dummy1234", "code=dummy1234%3D%3D", "a=1&auth=dummy+1234"])
def test_a_key_in_the_query_is_refused_however_it_is_escaped(query):
    with pytest.raises(SettingError, match="would be written down"):
        check_server(settings(server=external(f"http://127.0.0.1:1/v1?{query}")))


def test_each_class_of_a_mix_is_sized_by_the_servers_count_for_it(send):
    def answer(call):
        per_word = {"one": 1, "three": 3}[call.body["model"]]
        counts = usage(per_word * len(call.body["prompt"].split()), call.body["max_tokens"])
        return call.stream(*[token()] * call.body["max_tokens"], counts, DONE)

    def words_sent(job, **own):
        mix = {name: {"model": name, **own} for name in ("one", "three")}
        with mock_server(answer) as server:
            send(server, job, mix=mix, input_tokens=90, requests=2)
        return {body["model"]: len(body["prompt"].split()) for body in server.bodies[-2:]}

    assert words_sent({"tokenizer": "server"}) == {"one": 90, "three": 30}
    assert words_sent({}, tokenizer="server") == {"one": 90, "three": 30}


def test_advice_names_the_address_that_a_logged_request_went_to(send, tmp_path):
    row = {"messages": [{"role": "user", "content": "Describe a harbour."}], "max_tokens": 2}
    file = jsonl(tmp_path / "log.jsonl", [row])
    refusal = b"HTTP/1.1 404 X\r\nContent-Length: 0\r\n\r\n"
    with (
        mock_server(lambda call: call.connection.sendall(refusal)) as server,
        pytest.raises(MeasurementError, match="/v1/chat/completions was asked"),
    ):
        send(server, dataset=file, whole_requests=True, requests=1)
