"""Other people's logs and traces, set against what a recording server received."""

import csv
import json
from datetime import datetime
from itertools import pairwise

import pytest

from support.needs import outside_data
from support.recording import limit_of, recording_server, shared_words, words_of

pytestmark = pytest.mark.data
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


def bodies_in(file):
    if file.suffix == ".json":
        return [body for each in json.loads(file.read_text())["data"] for body in each["payloads"]]
    return [(row := json.loads(line)).get("body", row) for line in file.read_text().splitlines()]


@pytest.mark.parametrize(
    "name", ["aiperf_inputs_first20.json", "bfcl_tools_first30.jsonl", "openai_batch.jsonl"]
)
def test_a_log_arrives_whole_and_in_order(send, name):
    bodies = bodies_in(file := outside_data("requests", name))
    with recording_server() as server:
        got = send(server, dataset=file, whole_requests=True, requests=len(bodies))
    assert server.bodies == [{"model": "mock"} | body | STREAMED for body in bodies]
    assert {call.path for call in server.calls} == {"/v1/chat/completions"}
    assert not {"warm_cache", "prompt_length", "parts_left_out"} & got.found.keys()


def test_azures_trace_keeps_its_lengths_and_its_pace(send):
    file = outside_data("traces", "azure_conv_first40.csv")
    rows = list(csv.DictReader(file.read_text().splitlines()))
    with recording_server() as server:
        got = send(server, dataset=file, replay=True, replay_speed=10)
    lengths = [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in rows]
    assert [(row["input_tokens"], row["output_tokens"]) for row in got.rows] == lengths
    times = [datetime.fromisoformat(row["TIMESTAMP"]).timestamp() / 10 for row in rows]
    arrivals = [call.came - server.calls[0].came for call in server.calls]
    assert arrivals == pytest.approx([time - times[0] for time in times], abs=0.15)


@pytest.mark.parametrize(
    ("number", "speed"), [("0187", 20), ("0546", 20), ("0613", 100), ("0291", 400)]
)
def test_an_agents_trace_keeps_its_lengths_prefixes_and_pauses(send, number, speed):
    file = outside_data("traces", f"agent_{number}.json")
    entries = json.loads(file.read_text())["requests"]
    with recording_server() as server:
        got = send(server, dataset=file, endpoint="chat", replay=True, replay_speed=speed)
    calls = {(len(words_of(call.body)), limit_of(call.body)): call for call in server.calls}
    sub_agents = [entry for entry in entries if "requests" in entry]
    main = [entry for entry in entries if "requests" not in entry]
    agents = [main, *(entry["requests"] for entry in sub_agents)]
    assert len(server.calls) == len(calls) == sum(map(len, agents))

    def call_of(request):
        return calls[request["in"], request["out"]]

    for before, after in (pair for agent in agents for pair in pairwise(agent)):
        pause_s = call_of(after).came - call_of(before).ended
        assert 0 <= pause_s - after["think_time"] / speed < 0.5
        blocks = shared_words(before["hash_ids"], after["hash_ids"])
        assert shared_words(*(words_of(call_of(r).body) for r in (before, after))) // 64 == blocks
    for entry in sub_agents:
        parent = [request for request in main if request["t"] < entry["t"]][-1]
        waiting = next(r for r in main if r["t"] > entry["t"] + entry["duration_ms"] / 1e3)
        assert call_of(parent).ended < call_of(entry["requests"][0]).came
        assert call_of(entry["requests"][-1]).ended < call_of(waiting).came
    whole_s = max(call.ended for call in server.calls) - server.calls[0].came
    assert got.metrics.session_s.max == pytest.approx(whole_s, abs=0.15)
    assert 0.5 < got.metrics.cacheable_share < 1
