import base64
import struct
import zlib
from collections import Counter
from itertools import pairwise

import pytest

from infersweep.errors import SettingError
from infersweep.load.workloads.workload import Workload
from infersweep.tools.clients import CLIENTS
from support.loads import jsonl, load_of
from support.recording import limit_of, recording_server, shared_words, words_of


def request(t, blocks, out, think=0, extra=3):
    lengths = {"in": 8 * len(blocks) + extra, "out": out}
    return {"t": t, "hash_ids": blocks, "api_time": 1, "think_time": think, **lengths}


def sub_agent(t, lasts_s, *requests):
    return {"t": t, "type": "subagent", "duration_ms": lasts_s * 1e3, "requests": requests}


# Each request is known by its output length. The agent waits for one sub-agent, not the other.
AGENT = {
    "block_size": 8,
    "requests": [
        request(0, [1, 2], 1),
        sub_agent(2, 4, request(0, [7, 8], 2), request(2, [7, 8, 9], 3, think=1)),
        sub_agent(2, 500, request(0, [7, 10], 4)),
        request(9, [1, 2, 3], 5),
        request(12, [1, 4, 5, 6], 6, think=2),
    ],
}


def test_an_agent_keeps_its_lengths_prefixes_pauses_and_sub_agents(send, tmp_path):
    with recording_server(lambda body: 1.0 if limit_of(body) == 4 else 0.02) as server:
        got = send(server, dataset=jsonl(tmp_path / "a", [AGENT]), replay=True, replay_speed=20)
    calls = {limit_of(call.body): call for call in server.calls}
    words = {number: words_of(call.body) for number, call in calls.items()}
    assert [len(words[number]) for number in range(1, 7)] == [19, 19, 27, 19, 27, 35]
    pairs = (1, 5), (5, 6), (2, 3), (2, 4), (1, 2)
    assert [shared_words(words[a], words[b]) for a, b in pairs] == [16, 8, 16, 8, 0]
    for before, after, pause_s in (1, 2, 0.05), (1, 4, 0.05), (2, 3, 0.05), (3, 5, 0), (5, 6, 0.1):
        assert calls[after].came - calls[before].ended >= pause_s
    due = {row["asked_output_tokens"]: row for row in got.rows}
    assert due[6]["scheduled_s"] == pytest.approx(due[5]["ended_s"] + 0.1)
    assert calls[5].came < calls[4].ended
    assert got.metrics.cacheable_share == (16 + 8 + 16 + 8) / 146
    assert got.metrics.session_s.max == pytest.approx(calls[4].ended - calls[1].came, abs=0.3)


def test_agents_share_no_blocks_and_a_short_amount_still_fills_every_stream(tmp_path):
    load = load_of(dataset=jsonl(tmp_path / "a", [AGENT, AGENT]), concurrency=4, rounds=2)
    sessions = list(Workload(load, "words").measured())
    assert [(len(each.turns), each.is_cut) for each in sessions] == [(2, True)] * 4
    assert len({each.text[:30] for each in sessions}) == 4


def test_a_context_limit_ends_an_agent_at_its_first_request_that_is_too_long(tmp_path):
    load = load_of(dataset=jsonl(tmp_path / "a", [AGENT] * 2), replay=True, max_context_tokens=25)
    sessions = Workload(load, "words").measured()
    assert [[turn.output_tokens for turn in each.turns] for each in sessions] == [[1, 2]] * 2


def test_rows_with_a_session_and_a_delay_are_turns_with_pauses(send, tmp_path):
    rows = [("a", 10, 1, 0), ("b", 5, 2, 0), ("a", 30, 3, 150), ("a", 12, 4, 50)]
    keys = ("session_id", "input_length", "output_length", "delay")
    file = jsonl(tmp_path / "t", [dict(zip(keys, row, strict=True)) for row in rows])
    with recording_server() as server:
        got = send(server, dataset=file, endpoint="chat", requests=4)
    assert [(limit_of(b), len(words_of(b))) for b in server.bodies] == [
        (1, 10),
        (3, 30),
        (4, 12),
        (2, 5),
    ]
    first, second, third, _ = server.calls
    assert (second.came - first.ended >= 0.15, third.came - second.ended >= 0.05) == (True, True)
    assert shared_words(words_of(first.body), words_of(second.body)) == 10
    assert [row["turn"] for row in got.rows] == [1, 2, 3, 1]
    assert [row["pause_s"] for row in got.rows[:3]] == pytest.approx([0.15, 0.05, 0])


def test_a_bailian_reply_waits_for_its_time_and_for_its_parent(send, tmp_path):
    rows = [
        {"chat_id": n, "parent_chat_id": n - 1, "timestamp": t, "hash_ids": list(range(n + 1))}
        | {"input_length": 16 * (n + 1), "output_length": n + 1}
        for n, t in enumerate([7, 7.01, 7.3])
    ]
    with recording_server(lambda body: 0.05) as server:
        got = send(server, dataset=jsonl(tmp_path / "t", rows), replay=True)
    first, second, _ = server.calls
    assert second.came > first.ended
    assert got.rows[2]["sent_s"] >= 0.3
    assert shared_words(words_of(first.body), words_of(second.body)) == 16


def test_a_table_of_text_with_sessions_carries_the_replies_forward(send, tmp_path):
    (file := tmp_path / "t.csv").write_text("who,q\nx,one\ny,alone\nx,two\n")
    keys = {"columns": {"session": "who", "prompt": "q"}, "verbatim": True, "output_tokens": 1}
    with recording_server() as server:
        send(server, dataset=file, endpoint="chat", requests=3, **keys)
    assert sorted(map(words_of, server.bodies)) == [["alone"], ["one"], ["one", "a", "two"]]


def test_a_conversation_keeps_its_stream_while_it_thinks(send):
    with recording_server() as server:
        got = send(server, turns=2, think_time_s={"min": 0.1, "max": 0.15}, requests=5)
    assert [len(words_of(body)) for body in server.bodies] == [8, 20, 8, 20, 8]
    assert all(b.came - a.ended >= 0.1 for a, b in list(pairwise(server.calls))[::2])
    assert all(0.1 <= row["pause_s"] <= 0.15 for row in got.rows[0:3:2])
    assert [row["session_s"] is not None for row in got.rows] == [False, True, False, True, False]
    assert got.metrics.cacheable_share == 24 / 64


def test_a_pause_that_outlasts_the_duration_neither_delays_it_nor_frees_a_stream(send):
    with recording_server() as server:
        got = send(server, turns=2, think_time_s=500, concurrency=2, duration_s=0.3)
    assert (got.requests.attempted, got.metrics.session_s.max) == (2, None)


@pytest.mark.parametrize(("warmup", "misses"), [(0, 3), (2, 1)])
def test_each_prefix_group_gets_as_many_prompts(warmup, misses):
    load = load_of(prefix_tokens=5, prefix_groups=3, requests=12, warmup=warmup)
    turns = [each.turns[0] for each in Workload(load, "words").measured()]
    assert list(Counter(tuple(turn.prompt.split()[:5]) for turn in turns).values()) == [4, 4, 4]
    assert sum(turn.cacheable_tokens for turn in turns) == 5 * (12 - misses)


def pixels_of(url, width, height):
    file = base64.b64decode(url.removeprefix("data:image/png;base64,"))
    assert file[:8] == b"\x89PNG\r\n\x1a\n"
    chunks, at = {}, 8
    while at < len(file):
        end = at + 8 + int.from_bytes(file[at : at + 4])
        assert zlib.crc32(file[at + 4 : end]) == int.from_bytes(file[end : end + 4])
        chunks[file[at + 4 : at + 8]], at = file[at + 8 : end], end + 4
    assert struct.unpack(">IIBB", chunks[b"IHDR"][:10]) == (width, height, 8, 2)
    lines = zlib.decompress(chunks[b"IDAT"])
    assert lines[:: 1 + 3 * width] == bytes(height)
    return lines


def test_every_request_has_images_of_its_own(send):
    images = {"count": 2, "width": 5, "height": 3}
    with recording_server() as server:
        send(server, endpoint="chat", images=images, turns=2, requests=4, warmup=1)
    parts = [part for body in server.bodies for part in body["messages"][-1]["content"][1:]]
    assert len({pixels_of(part["image_url"]["url"], 5, 3) for part in parts}) == len(parts) == 10


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"images": {}}, "set load.endpoint: chat"),
        ({"think_time_s": 1}, "needs load.turns"),
        ({"prefix_groups": 2}, "needs prefix_tokens"),
        ({"whole_requests": True}, "needs a file"),
        ({"client": "aiperf", "endpoint": "chat", "images": {}}, "images: only the built-in"),
        ({"client": "sglang", "mix": {"a": {}}}, "mix: only the built-in"),
        ({"client": "offline", "requests": 2, "mix": {"a": {}}}, "mix: `offline` can't"),
    ],
)
def test_what_cannot_be_sent_is_refused_when_it_is_planned(keys, message):
    load = load_of(**keys)
    with pytest.raises(SettingError, match=message):
        CLIENTS[load.client]().check(load)


def test_an_outside_client_is_given_no_sessions(tmp_path):
    load = load_of(dataset=jsonl(tmp_path / "a", [AGENT]), client="aiperf")
    with pytest.raises(SettingError, match="only the built-in client"):
        CLIENTS["aiperf"]().prepare(load, "words")
