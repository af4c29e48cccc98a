import json
from pathlib import Path

import pytest

from infersweep.load.apis import APIS
from infersweep.load.conversation import Conversation, Turn
from support.loads import load_of, measure, new_client
from support.mock_server import DONE, delta
from support.replies import chunked, parse, parse_events, whole
from support.sim import running_sim

STREAMS = Path(__file__).parents[2] / "fixtures" / "streams"
CHATS = ["chat", "responses", "messages"]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    "responses": {"type": "function", "name": "weather", "parameters": SCHEMA},
    "messages": {"name": "weather", "input_schema": SCHEMA},
}


@pytest.mark.parametrize(("api", "finish"), [("responses", "stop"), ("messages", "length")])
def test_replies_captured_from_llamacpp_give_their_text_and_counts(api, finish):
    data = (STREAMS / f"llamacpp_{api}.sse").read_bytes()
    streams = [parse(chunked(cut), api=api) for cut in ([data], [bytes([b]) for b in data])]
    unstreamed = whole(200, (STREAMS / f"llamacpp_{api}.json").read_bytes(), False, api)
    for reply in (*streams, unstreamed):
        assert (reply.error, reply.text, reply.finish_reason) == (None, "The capital of", finish)
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (37, 3)
    assert [len(reply.gaps_ms) for reply in streams] == [2, 2]
    assert unstreamed.usage.prompt_tokens_details.cached_tokens == 36


def test_a_response_tells_its_reasoning_its_cache_and_its_limit():
    usage = {
        "input_tokens": 50,
        "input_tokens_details": {"cached_tokens": 32},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 8},
    }
    ended = {"usage": usage, "incomplete_details": {"reason": "max_output_tokens"}}
    reply = parse_events(
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.reasoning_summary_text.delta", "delta": "hm"},
        {"type": "response.output_text.delta", "delta": "so"},
        {"type": "response.incomplete", "response": ended},
        api="responses",
    )
    assert (reply.error, reply.first, reply.first_answer) == (None, 2, 3)
    assert (reply.finish_reason, reply.usage.prompt_tokens_details.cached_tokens) == ("length", 32)
    assert reply.usage.completion_tokens_details.reasoning_tokens == 8


def test_a_message_counts_all_of_its_prompt_and_not_its_opening_guess_at_the_output():
    counts = {"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100}
    events = [
        {"type": "message_start", "message": {"usage": {**counts, "output_tokens": 1}}},
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "hm"}},
        {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": "x"}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "so"}},
    ]
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    counted = {**ending, "usage": {"input_tokens": 0, "output_tokens": 7}}
    reply = parse_events(*events, counted, api="messages")
    assert (reply.first, reply.first_answer, reply.finish_reason) == (2, 4, "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (125, 7)
    assert parse_events(*events, ending, api="messages").usage.completion_tokens is None
    assert parse_events(*events, api="messages").error[0] == "truncated"


@pytest.mark.parametrize(
    ("api", "content", "tokens"),
    [
        ("embeddings", {"data": [{"embedding": "AAAA"}], "usage": {"total_tokens": 7}}, 7),
        ("rerank", {"data": [{"relevance_score": 0}], "usage": {"total_tokens": 7}}, 7),
        ("rerank", [{"score": 0.5, "meta_info": {"prompt_tokens": 4}}] * 2, 8),
        ("rerank", {"results": [{"relevance_score": 1}], "meta": {"billed_units": {}}}, None),
    ],
)
def test_a_result_is_read_in_each_servers_layout(api, content, tokens):
    reply = whole(200, json.dumps(content).encode(), False, api)
    assert (reply.error, reply.usage and reply.usage.prompt_tokens) == (None, tokens)


@pytest.mark.parametrize("content", [{}, {"data": []}, {"data": [{"embedding": []}]}])
@pytest.mark.parametrize("api", ["embeddings", "rerank"])
def test_a_reply_without_a_result_fails(api, content):
    assert whole(200, json.dumps(content).encode(), False, api).error[0] == "empty"


def next_turn(api, reply, **turn):
    body = APIS[api].body(Conversation([Turn("Hi", 1, 7, **turn)], b""), {})
    APIS[api].add_turn(body, reply, "Sunny", 9)
    return body[APIS[api].prompt_keys[0]]


def called(*pieces):
    return parse_events(*(delta(tool_calls=[piece]) for piece in pieces), DONE)


def test_tool_calls_are_put_together_and_each_is_answered():
    reply = called(
        {"index": 0, "id": "a", "function": {"name": "weather", "arguments": '{"ci'}},
        {"index": 1, "id": "b", "function": {"name": "time"}},
        {"index": 0, "function": {"arguments": 'ty": "Rome"}'}},
    )
    _, said, *answers = next_turn("chat", reply)
    assert [(call["id"], *call["function"].values()) for call in said["tool_calls"]] == [
        ("a", "weather", '{"city": "Rome"}'),
        ("b", "time", "{}"),
    ]
    assert [tuple(each.values()) for each in answers] == [
        ("tool", "a", "ok"),
        ("tool", "b", "Sunny"),
    ]
    _, said, answers = next_turn("messages", reply)
    assert [block["input"] for block in said["content"]] == [{"city": "Rome"}, {}]
    assert [block["tool_use_id"] for block in answers["content"]] == ["a", "b"]
    assert [(item["type"], item["call_id"]) for item in next_turn("responses", reply)[1:]] == [
        (kind, call) for kind in ("function_call", "function_call_output") for call in "ab"
    ]


def test_arguments_that_were_cut_short_are_still_json_in_the_history():
    reply = called({"function": {"name": "weather", "arguments": '{"ci'}})
    (call,) = next_turn("chat", reply)[1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"text": '{"ci'}


@pytest.mark.parametrize("api", CHATS)
def test_a_reply_that_is_all_reasoning_leaves_no_empty_message(api):
    reply = parse_events(delta(reasoning="Let me see"), delta(content="\n"), DONE)
    assert [each["content"] for each in next_turn(api, reply)] == ["Hi", "Let me see", "Sunny"]


URL = "data:image/png;base64,AAAA"


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("chat", {"type": "image_url", "image_url": {"url": URL}}),
        ("responses", {"type": "input_image", "image_url": URL, "detail": "auto"}),
        (
            "messages",
            {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
            },
        ),
    ],
)
def test_images_follow_the_text_of_a_user_message(api, part):
    text, *images = next_turn(api, APIS[api].reply(True), images=[URL] * 2)[0]["content"]
    assert (text["text"], images) == ("Hi", [part] * 2)


@pytest.fixture(scope="module")
def on_sim(tmp_path_factory):
    with running_sim(ttft_ms=1, tpot_ms=1, tpot_ms_per_seq=0) as url, new_client() as client:
        folder = tmp_path_factory.mktemp("point")
        yield lambda **keys: measure(client, url, folder, load_of(model="sim", **keys))


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", CHATS)
def test_the_simulator_is_measured_on_each_api_that_generates(on_sim, api, stream):
    got = on_sim(
        endpoint=api, stream=stream, input_tokens=40, prefix_tokens=32, turns=2, requests=4
    )
    counts = [(row["input_tokens"], row["output_tokens"], row["finish_reason"]) for row in got.rows]
    assert counts == [(40, 4, "length"), (84, 4, "length")] * 2
    assert [row["cached_tokens"] for row in got.rows] == [0, 32, 32, 32]
    assert (got.metrics.ttft_ms.p50 is not None) == stream


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", CHATS)
def test_a_turn_after_a_tool_call_grows_by_the_call_and_its_answer(on_sim, api, stream):
    tools = {"tools": [TOOLS[api]]}
    first, second = on_sim(endpoint=api, stream=stream, extra_body=tools, turns=2, requests=2).rows
    assert (first["finish_reason"], first["output_tokens"]) == ("tool_calls", 4)
    assert second["input_tokens"] - first["input_tokens"] == len(["weather", "city", "the"]) + 8


@pytest.mark.parametrize("api", ["embeddings", "rerank"])
def test_where_nothing_is_generated_those_figures_are_absent_and_nothing_is_amiss(on_sim, api):
    got = on_sim(endpoint=api, requests=12, warmup=1)
    metrics = got.metrics
    assert (metrics.input_tokens, got.found.keys() - {"client_saturated"}) == (96, set())
    assert metrics.total_tokens_per_s == pytest.approx(8 * metrics.requests_per_s)
    assert metrics.e2e_ms.p50 > 1
    absent = (metrics.output_tokens, metrics.output_tokens_per_s, metrics.tpot_ms.p50)
    assert (*absent, metrics.ttft_ms.p50, metrics.itl_ms.p50) == (None,) * 5


@pytest.mark.parametrize("api", ["embeddings", "rerank"])
def test_each_text_of_a_batch_has_the_length_that_was_asked(on_sim, api):
    got = on_sim(endpoint=api, input_tokens=40, batch_size=5, requests=2)
    assert [(row["asked_input_tokens"], row["input_tokens"]) for row in got.rows] == [
        (200, 200)
    ] * 2
