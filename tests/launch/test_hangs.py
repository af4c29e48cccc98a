"""The client here is a process of its own, as every client is."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from infersweep.errors import MeasurementError
from infersweep.launch import hangs
from infersweep.launch.connections import Traffic
from infersweep.launch.deployment import Deployment
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.pace import Pace
from infersweep.launch.serving import RunningServer
from infersweep.load.apis import APIS
from support.mock_server import mock_server, token, well

CLIENT = """
import http.client, json, sys
connection = http.client.HTTPConnection(sys.argv[1].removeprefix("http://"))
for words in json.loads(sys.argv[2]):
    body = {"prompt": "word " * words, "max_tokens": 2, "stream": True, "client": True}
    connection.request("POST", "/v1/completions", json.dumps(body))
    connection.getresponse().read()
"""


@contextmanager
def watched(answer, prompts, monkeypatch):
    """Yields the server, and a function that watches until the client ends or `until` holds."""
    monkeypatch.setattr(hangs, "LEAST_SILENCE_S", 0.4)
    with mock_server(answer) as mock:
        server = RunningServer(Deployment(Endpoint(mock.url, "m")), APIS.values(), ready=True)
        server.probe_s, server.probed_api = 0.01, APIS["completions"]
        check = hangs.HangWatch(server, pytest.fail).checkpoint(2, True, 600, None)
        client = subprocess.Popen([sys.executable, "-Sc", CLIENT, mock.url, json.dumps(prompts)])

        def watch(until=lambda: False):
            deadline = time.monotonic() + 60
            while client.poll() is None and not until():
                assert time.monotonic() < deadline
                check()
                time.sleep(0.01)

        try:
            yield mock, watch
        finally:
            client.kill()
            client.wait()


def probes(mock):
    return sum("client" not in body for body in mock.bodies)


@pytest.mark.parametrize("last_words", [None, [], [token(), 0.1, token()]])
def test_a_server_that_falls_silent_is_noticed(monkeypatch, last_words):
    def answer(call):
        if call.number < 2:
            time.sleep(0.1)
            return well(call)
        if last_words is not None and "client" in call.body:
            call.stream(*last_words, end=False)
        return threading.Event().wait(60)

    with (
        watched(answer, [8] * 4, monkeypatch) as (mock, watch),
        pytest.raises(MeasurementError, match="the server hung") as caught,
    ):
        watch()
    assert (caught.value.kind, probes(mock)) == ("server_hung", 1)


def test_one_stuck_request_is_no_hang_while_probes_are_answered(monkeypatch):
    def answer(call):
        return threading.Event().wait(60) if "client" in call.body else call.whole(token())

    with watched(answer, [1], monkeypatch) as (mock, watch):
        watch(until=lambda: probes(mock) == 2)
    assert probes(mock) == 2


def test_a_long_prompt_may_block_the_server_for_longer(monkeypatch):
    one_at_a_time = threading.Lock()

    def answer(call):
        with one_at_a_time:
            time.sleep(0.1 + len(call.body["prompt"].split()) / 1000)
            well(call)

    with watched(answer, [8, 8, 1500], monkeypatch) as (mock, watch):
        watch()
    assert (len(mock.bodies), probes(mock)) == (3, 0)


def test_the_headers_of_ever_new_replies_do_not_hide_a_hang():
    pace = Pace(token_s=0.01)
    for count in range(1, 11):
        waiting = {key: Traffic(500, packets_heard=1) for key in range(count)}
        pace.note(waiting | {count: Traffic(500, packets_heard=0)}, passed_s=1)
    assert pace.silent_s == 9


def test_time_in_which_nothing_was_asked_is_no_silence():
    pace = Pace(token_s=0.01)
    pace.note({}, passed_s=100)
    pace.note({1: Traffic(0, 0)}, passed_s=100)  # opened beforehand
    pace.note({1: Traffic(500, 0)}, passed_s=1)
    pace.note({1: Traffic(500, 9)}, passed_s=2)
    assert (pace.silent_s, pace.longest_silence_s) == (0, 2)


def test_more_streams_than_before_get_time_for_all_their_prompts():
    pace = Pace(token_s=0.02)
    pace.note({0: Traffic(4000, 0)}, passed_s=0)
    pace.note({0: Traffic(4000, 9)}, passed_s=1)  # so a prompt takes a second
    assert pace.allowed_silence_s(output_tokens=1, streams=True) < 5
    pace.begin_load()
    pace.note({key: Traffic(4000, 1) for key in range(1, 65)}, passed_s=0)
    assert 64 < pace.allowed_silence_s(output_tokens=1, streams=True) < 5 * 64
