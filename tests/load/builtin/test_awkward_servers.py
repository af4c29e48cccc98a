"""Servers that ask for a wait, have several addresses, or never end a reply."""

import socket
import time
from contextlib import ExitStack
from email.utils import formatdate
from itertools import pairwise

import pytest

from infersweep.load.builtin.retry_after import asked_wait_s
from support.mock_server import DONE, mock_server, token, well


def refusing(wait, numbers):
    def answer(call):
        if call.number not in numbers:
            return well(call)
        head = f"HTTP/1.1 429 X\r\nRetry-After: {wait}\r\nContent-Length: 2\r\n\r\n{{}}"
        return call.connection.sendall(head.encode())

    return answer


def test_a_stream_waits_as_a_refusal_asks_and_the_refusal_counts(send):
    with mock_server(refusing(0.4, {1, 2})) as server:
        got = send(server, requests=4)
    gaps_s = [later.arrived - call.arrived for call, later in pairwise(server.calls)]
    assert min(gaps_s[1:]) >= 0.4
    assert got.requests.errors == {"http_429": 2}
    assert got.workload["retry_wait_s"] >= 0.8
    assert "Retry-After" in got.found["load_not_reached"]


@pytest.mark.parametrize("amount", [{"requests": 2}, {"duration_s": 0.5}])
def test_a_long_wait_ends_with_the_run(send, amount):
    with mock_server(refusing(3600, {1})) as server:
        assert send(server, **amount).requests.attempted == 2


def test_a_schedule_waits_for_no_refusal(send):
    with mock_server(refusing(3600, {0})) as server:
        assert send(server, rate=50, concurrency=1, requests=3).requests.succeeded == 2


@pytest.mark.parametrize(
    ("status", "field", "wait_s"),
    [
        (429, "retry-after:2", 2),
        (503, "Retry-After: 1.5", 1.5),
        (429, "Retry-After: {in_a_minute}", 60),
        (429, "Retry-After: Sun, 06 Nov 1994 08:49:37 GMT", 0),
        (429, "Retry-After: soon", 0),
        (429, "Retry-After: -3", 0),
        (429, "Retry-After: nan", 0),
        (429, "X: y\r\n\r\nRetry-After: 9", 0),
        (200, "Retry-After: 9", 0),
    ],
)
def test_the_wait_is_read_in_each_form(status, field, wait_s):
    field = field.format(in_a_minute=formatdate(time.time() + 60, usegmt=True))
    opening = f"HTTP/1.1 {status} X\r\n{field}\r\n\r\n".encode()
    assert asked_wait_s(opening) == pytest.approx(wait_s, rel=0.1)


@pytest.mark.parametrize(
    "load",
    [{"concurrency": 1}, {"concurrency": 6, "workers": 2}, {"rate": 50, "arrival": "constant"}],
)
def test_the_load_is_spread_over_the_addresses_that_answer(send, monkeypatch, load):
    def unhurried(call):
        time.sleep(0.01)
        well(call)

    hosts, look_up = ["127.0.0.1", "127.0.0.2", "127.0.0.3"], socket.getaddrinfo

    def several(name, *more, **keys):
        found = ["127.0.0.4", *hosts] if name == "pool.test" else [name]
        return [entry for host in found for entry in look_up(host, *more, **keys)]

    with ExitStack() as stack:
        servers = [stack.enter_context(mock_server(unhurried))]
        port = servers[0].server_address[1]
        servers += [stack.enter_context(mock_server(unhurried, at=(h, port))) for h in hosts[1:]]
        # One address is down: its port is held, and nothing listens on it.
        stack.enter_context(socket.socket()).bind(("127.0.0.4", port))
        monkeypatch.setattr(socket, "getaddrinfo", several)
        got = send(f"http://pool.test:{port}", requests=18, **load)
    served = {host: len(server.calls) for host, server in zip(hosts, servers, strict=True)}
    assert got.workload["addresses"] == served
    assert min(served.values()) >= 3
    assert {call.headers["host"] for call in servers[2].calls} == {f"pool.test:{port}"}


def test_a_reply_ends_at_done_though_comments_go_on(send):
    def chatty(call):
        call.stream(*[token()] * 4, call.usage(), DONE, *[0.05, b": ping\n\n"] * 2000, end=False)

    with mock_server(chatty) as server:
        got = send(server, requests=20)
    assert got.requests.succeeded == 20
    # Only the first reply is waited for, and no reply's end includes the wait.
    assert got.metrics.duration_s < 20 * 0.25
    assert got.rows[0]["ended_s"] - got.rows[0]["last_token_s"] < 0.25
