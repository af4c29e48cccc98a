"""What the built-in client makes of a server's replies. Times are checked only from below."""

import json
import socket
import ssl
import threading

import pytest
import trustme
from pydantic_core import to_jsonable_python

from infersweep.errors import MeasurementError
from infersweep.launch.endpoint import Dialect
from infersweep.model.samples import read_samples
from support.loads import load_of, measure, new_client
from support.mock_server import DONE, delta, mock_server, token, usage, well


@pytest.mark.parametrize("endpoint", ["completions", "chat"])
@pytest.mark.parametrize("stream", [True, False])
def test_a_healthy_server_gives_its_own_counts(send, endpoint, stream):
    with mock_server() as server:
        got = send(server, endpoint=endpoint, stream=stream, concurrency=2, requests=12)
    assert (got.requests.succeeded, got.metrics.input_tokens, got.metrics.output_tokens) == (
        12,
        96,
        48,
    )
    assert {call.path for call in server.calls} == {
        "/v1/chat/completions" if endpoint == "chat" else "/v1/completions"
    }
    assert got.metrics.e2e_ms.mean > 0
    assert (got.metrics.ttft_ms.mean is not None) == (got.metrics.itl_ms.mean is not None) == stream
    assert got.found.keys() <= {"client_saturated", "load_not_reached"}  # on a busy machine
    json.dumps(to_jsonable_python(got.measurement), allow_nan=False)


def test_time_to_first_token_runs_until_there_is_text(send):
    def slow(call):
        call.stream(
            delta(role="assistant", content=""), 0.3, delta(content="a"), call.usage(), DONE
        )

    with mock_server(slow) as server:
        assert send(server, endpoint="chat", requests=1).metrics.ttft_ms.mean >= 300


def test_chunks_of_several_tokens_are_counted_by_usage(send):
    def speculating(call):
        call.stream(*[0.04, token(" a b c d")] * 10, call.usage(), DONE)

    with mock_server(speculating) as server:
        got = send(server, requests=1, output_tokens=40)
    assert (got.metrics.output_tokens, len(got.rows[0]["chunk_gaps_ms"])) == (40, 9)
    assert got.metrics.tpot_ms.mean == pytest.approx(got.metrics.itl_ms.mean * 9 / 39, rel=1e-3)


@pytest.mark.parametrize("has_usage", [True, False])
def test_a_reply_that_stops_early_is_never_credited_with_the_maximum(send, has_usage):
    def early(call):
        counts = (
            call.usage(24) if has_usage and call.body["stream_options"]["include_usage"] else {}
        )
        call.stream(*[token(" a b")] * 12, {**counts, **token("", "stop")}, DONE)

    with mock_server(early) as server:
        got = send(server, requests=1, output_tokens=512)
    assert got.metrics.output_tokens == 24
    assert "short_outputs" in got.found
    assert ("tokens_estimated" in got.found) != has_usage
    assert got.workload["token_counts"] == ("server" if has_usage else "tokenizer")


def test_failed_requests_are_counted_by_kind_and_earn_no_tokens(send):
    def flaky(call):
        match call.number % 5:
            case 0:
                well(call)
            case 1:
                call.whole({"error": {"message": "shedding"}}, 503)
            case 2:
                call.stream(token(), call.usage(), {"error": "broke"}, DONE)
            case 3:
                call.stream(token(), token(), end=False)
                call.hang_up()
            case 4:
                call.hang_up()

    with mock_server(flaky) as server:
        got = send(server, requests=10)
    assert (got.requests.attempted, got.requests.succeeded, got.requests.failed) == (10, 2, 8)
    assert got.requests.errors == {
        "http_503": 2,
        "server_error": 2,
        "truncated": 2,
        "disconnected": 2,
    }
    assert got.metrics.output_tokens == 8
    assert [row["output_tokens"] for row in got.rows[:5]] == [4, None, None, None, None]
    assert "8 of 10" in got.found["errors"]
    assert len(server.calls) == 10


def test_a_point_with_no_success_fails_with_the_cause_and_keeps_its_samples(send, tmp_path):
    with (
        mock_server(lambda call: call.whole({"detail": "no such model"}, 404)) as server,
        pytest.raises(MeasurementError, match=r"none of 3 .*http_404: no such model"),
    ):
        send(server, requests=3)
    assert read_samples(tmp_path).num_rows == 3


def test_a_closed_port_fails_the_point_long_before_its_duration_is_up(send):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(MeasurementError, match="connect: Connection refused"):
            send(f"http://127.0.0.1:{unused.getsockname()[1]}", duration_s=5000)


def test_a_stalled_request_ends_at_the_configured_limit(send):
    release = threading.Event()
    with mock_server(lambda call: release.wait(60) if call.number == 0 else well(call)) as server:
        got = send(server, requests=2, request_timeout_s=2)
        release.set()
    assert got.requests.errors == {"timeout": 1}
    assert got.rows[0]["ended_s"] - got.rows[0]["sent_s"] >= 2


@pytest.mark.overnight
def test_no_hidden_limit_ends_a_request_before_the_configured_one(send):
    with mock_server(lambda call: call.stream(310.0, token(), call.usage(), DONE)) as server:
        got = send(server, requests=1, request_timeout_s=600)
    assert got.requests.succeeded == 1
    assert got.metrics.ttft_ms.max >= 310_000


def test_a_stream_that_says_done_and_stays_open_succeeds(send):
    with mock_server(lambda call: call.stream(token(), call.usage(), DONE, end=False)) as server:
        assert send(server, requests=1).requests.succeeded == 1


def test_prompts_that_the_server_counts_longer_are_flagged(send):
    with mock_server(lambda call: call.stream(token(), usage(110, 4), DONE)) as server:
        got = send(server, requests=2, input_tokens=100)
    assert (got.rows[0]["asked_input_tokens"], got.rows[0]["input_tokens"]) == (100, 110)
    assert "110.0 tokens per prompt where 100.0" in got.found["prompt_length"]


def test_every_request_carries_the_sampling_settings_which_are_recorded(send):
    dialect = Dialect(full_length_fields={"generation_config": "x"})
    with mock_server() as server:
        got = send(server, {"dialect": dialect}, requests=2, warmup=1, extra_body={"top_p": 0.5})
        send(server, requests=1, ignore_eos=False, model="other", extra_body={"temperature": None})
    *forced, free = server.bodies
    sent = [(body["generation_config"], body["temperature"], body["top_p"]) for body in forced]
    assert sent == [("x", 0, 0.5)] * 3
    assert got.workload["request_fields"]["temperature"] == 0
    assert free["model"] == "other"
    assert not {"ignore_eos", "temperature"} & free.keys()


def test_the_api_key_is_sent_and_never_stored(send):
    def echoing(call):
        refusal = {"error": f"bad {call.headers['authorization']} or hunter2-2"}
        return call.whole(refusal, 401) if call.number else well(call)

    with mock_server(echoing) as server:
        got = send(server, {"api_key": "sk-dummy-key", "secrets": {"hunter2-2"}}, requests=2)
    assert server.calls[0].headers["authorization"] == "Bearer sk-dummy-key"
    assert got.rows[1]["error_message"] == "bad Bearer [redacted] or [redacted]"
    assert "sk-dummy-key" not in repr(got.measurement)


def test_https_works_only_with_a_trusted_certificate(send, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with mock_server(tls=context) as server:
        with pytest.raises(MeasurementError, match=r"tls: .*SSL_CERT_FILE"):
            send(server, requests=1)
        assert not server.calls
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with new_client() as client:
            load = load_of(concurrency=2, requests=4, input_tokens=400_000, output_tokens=50)
            got = measure(client, server.url, tmp_path, load)
    assert (got.metrics.input_tokens, got.metrics.output_tokens) == (1_600_000, 200)
