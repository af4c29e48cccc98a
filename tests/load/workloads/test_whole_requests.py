import json

import pytest

from infersweep.errors import SettingError
from infersweep.load.reply_checks import ReplyChecks
from infersweep.load.workloads.workload import Workload
from support.loads import jsonl, load_of
from support.mock_server import mock_server
from support.recording import recording_server

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]
AS_JSON = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
LOGGED = {
    "model": "theirs",
    "temperature": 0.7,
    "max_completion_tokens": 5,
    "tools": TOOLS,
    "response_format": AS_JSON,
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "look"},
                {"type": "image_url", "image_url": {"url": "data:,x"}},
            ],
        },
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function"}]},
        {"role": "tool", "tool_call_id": "1", "content": "naïve"},
    ],
}


def asking(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def test_rows_go_as_they_are_in_their_order_each_to_its_own_api(send, tmp_path):
    completion = {"prompt": "so", "stream": False, "max_tokens": 2}
    rows = [{"url": "/v1/chat/completions", "body": LOGGED}, asking("hi"), completion]
    with recording_server() as server:
        got = send(server, dataset=jsonl(tmp_path / "log", rows), whole_requests=True, requests=3)
    ours = {"model": "mock"}
    assert server.bodies == [LOGGED | STREAMED, asking("hi") | ours | STREAMED, completion | ours]
    assert [call.path for call in server.calls] == ["/v1/chat/completions"] * 2 + [
        "/v1/completions"
    ]
    assert [row["asked_output_tokens"] for row in got.rows] == [5, None, 2]
    assert got.found.keys() == {"few_samples"}


def test_what_the_load_sets_outranks_a_row(send, tmp_path):
    keys = {"model": "ours", "output_tokens": 3, "ignore_eos": True, "extra_body": {"tools": None}}
    with recording_server() as server:
        send(
            server,
            dataset=jsonl(tmp_path / "log", [LOGGED]),
            whole_requests=True,
            requests=1,
            **keys,
        )
    changed = {"model": "ours", "max_completion_tokens": 3, "ignore_eos": True}
    assert server.bodies == [{k: v for k, v in LOGGED.items() if k != "tools"} | changed | STREAMED]


def test_without_the_key_what_was_left_out_is_counted(send, tmp_path):
    file = jsonl(tmp_path / "log", [{"body": LOGGED}, {"body": asking("a", tools=TOOLS)}])
    with recording_server() as server:
        got = send(server, dataset=file, output_tokens=1, requests=2)
    counts = "tools in 2, history in 1, tool results in 1, images in 1, response_format in 1"
    assert counts in got.found["parts_left_out"]


def test_a_warm_up_uses_up_no_row_but_a_second_pass_is_flagged(send, tmp_path):
    file = jsonl(tmp_path / "log", [asking(text) for text in ("cold", "cold", "colder")])
    with recording_server() as server:
        once = send(server, dataset=file, whole_requests=True, requests=3, warmup=2, model="a")
        twice = send(server, dataset=file, whole_requests=True, requests=6, model="b")
    sent = [body["messages"][0]["content"] for body in server.bodies]
    assert (sent[2:5], set(sent[:2]) & set(sent[2:5])) == (["cold", "cold", "colder"], set())
    assert ("warm_cache" in once.found, "warm_cache" in twice.found) == (False, True)


def test_a_logged_session_is_sent_turn_by_turn_and_shares_its_history(send, tmp_path):
    history = [{"role": "user", "content": "one two three"}, {"role": "assistant", "content": "x"}]
    bodies = [{"messages": history[:1]}, {"messages": [*history, {"role": "user", "content": "y"}]}]
    rows = [body | {"session_id": "s", "delay": 80} for body in bodies]
    with recording_server() as server:
        got = send(
            server, dataset=jsonl(tmp_path / "s", rows), whole_requests=True, requests=2, model="s"
        )
    assert server.bodies == [body | {"model": "s"} | STREAMED for body in bodies]
    assert server.calls[1].came - server.calls[0].ended >= 0.08
    assert got.metrics.cacheable_share == 3 / 8


def test_replies_are_counted_by_whether_they_are_well_formed(send, tmp_path):
    calls = [("add", '{"n": 1}'), ("add", '{"n": "1"}'), ("add", '{"n": '), ("sub", "{}"), "no"]
    said = [*calls, '{"n": 2}', '{"n": 3}', "{}"]
    rows = [
        asking(str(n), **({"tools": TOOLS} if n < len(calls) else {"response_format": AS_JSON}))
        for n in range(len(said))
    ]
    with recording_server(said=lambda body: said[int(body["messages"][0]["content"])]) as server:
        got = send(server, dataset=jsonl(tmp_path / "log", rows), whole_requests=True, requests=8)
    counts = {
        "valid_call": 1,
        "malformed_call": 3,
        "no_call": 1,
        "valid_json": 2,
        "invalid_json": 1,
    }
    assert got.requests.checked == counts


@pytest.mark.parametrize(
    ("body", "said", "outcome"),
    [
        (
            {"tools": [{"name": "add", "input_schema": SCHEMA}]},
            ("", [("add", "{}")]),
            "malformed_call",
        ),
        ({"tools": [{"name": "now", "type": "function"}]}, ("", [("now", "")]), "valid_call"),
        (
            {"tools": [{"name": "a", "parameters": {"type": "dict"}}]},
            ("", [("a", "{}")]),
            "unchecked",
        ),
        (
            {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}},
            ('{"n": 1}', []),
            "valid_json",
        ),
        ({"response_format": {"type": "json_object"}}, ('{"n": NaN}', []), "invalid_json"),
        ({"guided_json": {"$ref": "other.json"}}, ("{}", []), "unchecked"),
    ],
)
def test_each_api_has_its_own_place_for_a_schema(body, said, outcome):
    checks = ReplyChecks()
    checks.expect(0, 1, checks.expectation(body))
    assert checks.outcome(0, 1, *said) == outcome


def test_a_table_may_hold_the_body_in_a_cell(tmp_path):
    cell = json.dumps(LOGGED).replace('"', '""')
    (file := tmp_path / "log.csv").write_text(f'at,sent\n3,"{cell}"\n5,"{cell}"\n')
    columns = {"prompt": "sent", "time_s": "at"}
    load = load_of(dataset=file, whole_requests=True, replay=True, columns=columns)
    sent = Workload(load, "words").measured()
    assert [(c.at_s, json.loads(bytes(c.turns[0].body))) for c in sent] == [
        (0, LOGGED),
        (2, LOGGED),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input": "a"}, "say with load.endpoint"),
        ({"url": "/v1/moderations", "body": {"input": "a"}}, "belongs to no API"),
        ({"input_length": 4}, "is a request"),
    ],
)
def test_a_row_for_no_known_api_is_refused(tmp_path, row, message):
    with pytest.raises(SettingError, match=message):
        Workload(load_of(dataset=jsonl(tmp_path / "log", [row]), whole_requests=True), "words")


def test_the_rows_of_anthropics_batch_files_go_to_its_api(send, tmp_path):
    rows = [{"custom_id": "a", "params": asking("hi", max_tokens=3, system="Be brief.")}]
    events = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ]
    with mock_server(lambda call: call.stream(*events)) as server:
        send(server, dataset=jsonl(tmp_path / "log", rows), whole_requests=True, requests=1)
    assert [call.path for call in server.calls] == ["/v1/messages"]
    assert server.calls[0].body.items() >= rows[0]["params"].items()
