import json
import random
from pathlib import Path

import pytest

from support.mock_server import DONE, delta, sse, token, usage
from support.replies import chunked, parse, parse_events, whole

STREAMS = Path(__file__).parents[2] / "fixtures" / "streams"


def cut(data, draw):
    edges = sorted({0, len(data), *(draw.randrange(len(data)) for _ in range(draw.randrange(40)))})
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


CAPTURED = {
    "vllm_chat": ("The capital of France is Paris.", 7, 43, 8, "stop"),
    "vllm_completions": (" Paris. Paris is the largest city in", 8, 5, 8, "length"),
    "llamacpp_chat": ("The capital of France is Paris.", 7, 43, 8, "stop"),
    "llamacpp_completions": (" Paris. Paris is the largest city in", 8, 5, 8, "length"),
    "transformers_chat": ("The capital of France is Paris.", 7, 43, 8, "length"),
    "transformers_completions": (" Paris. Paris is the largest city in", 8, 5, 8, "length"),
    "dynamo_chat": (" slicro:// interest", 4, 32, 4, "length"),
    "dynamo_completions": (" En HoweverER role", 4, 2, 4, "length"),
}


@pytest.mark.parametrize("name", CAPTURED)
def test_captured_streams_give_their_text_and_counts_however_they_are_split(name):
    data, draw = (STREAMS / f"{name}.sse").read_bytes(), random.Random(name)
    by_event = [event + b"\n\n" for event in data.strip().split(b"\n\n")]
    by_byte = [bytes([byte]) for byte in b"".join(chunked([data]))]
    at_random = [cut(b"".join(chunked(cut(data, draw))), draw) for _ in range(20)]
    for reads in [chunked(by_event), by_byte, *at_random]:
        reply = parse(reads)
        assert reply.error is None
        assert CAPTURED[name] == (
            reply.answer.decode(),
            len(reply.gaps_ms) + 1,
            reply.usage.prompt_tokens,
            reply.usage.completion_tokens,
            reply.finish_reason,
        )


@pytest.mark.parametrize("seed", range(200))
def test_any_split_of_any_stream_gives_the_same_reply(seed):
    draw = random.Random(seed)
    texts = [" a", "  ", "中", "😀 b", "\n\n", "data: [DONE]", '"}', "\r", "\u2028", "\\"]
    said = draw.choices(texts, k=draw.randint(1, 30))
    as_event = draw.choice([token, lambda text: delta(content=text)])
    ending, field = draw.choice([b"\n", b"\r\n", b"\r"]), draw.choice([b"data: ", b"data:"])
    body = b""
    for event in [*map(as_event, said), token("", "length"), usage(3, 77), DONE]:
        body += draw.choice([b"", b"", b":\n\n", b": keep-alive\n\n", b"event: chunk\nid: 4\n"])
        body += field + sse(event).removeprefix(b"data: ")
    body = body.replace(b"\n", ending)

    reply = parse(cut(b"".join(chunked(cut(body, draw))), draw))

    assert reply.error is None
    assert reply.answer.decode() == "".join(said)
    assert (len(reply.gaps_ms) + 1, reply.usage.completion_tokens) == (len(said), 77)


@pytest.mark.parametrize("content", ["", None])
def test_the_opening_chunk_with_only_a_role_is_not_the_first_token(content):
    reply = parse_events(delta(role="assistant", content=content), delta(content="Hi"), DONE)
    assert reply.first == 2


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_counts_as_text_and_the_answer_is_timed_apart(field):
    reply = parse_events(*[delta(**{field: " hm"})] * 20, *[delta(content=" so")] * 5, DONE)
    assert (reply.first, reply.first_answer, reply.last, len(reply.gaps_ms)) == (1, 21, 25, 24)

    reply = parse_events(delta(**{field: " hm"}), DONE)
    assert (reply.error, reply.first, reply.first_answer) == (None, 1, None)


def test_comments_and_usage_add_no_token_and_no_gap():
    reply = parse_events(b":\n\n", token(), b": keep-alive\n\n", token(), usage(1, 2), DONE)
    assert (reply.first, reply.last, list(reply.gaps_ms)) == (2, 4, [2000])


def test_usage_on_a_chunk_with_text_is_read():
    reply = parse_events(token(), {**usage(5, 2), **token()}, DONE)
    assert (reply.usage.completion_tokens, len(reply.gaps_ms)) == (2, 1)


@pytest.mark.parametrize("before", [0, 3])
@pytest.mark.parametrize(
    "event",
    [
        {"error": {"message": "out of memory", "code": 500}},
        {"error": "out of memory"},
        {**token(), "error": "out of memory"},
        b'error: {"message": "out of memory"}\n\n',
    ],
)
def test_an_error_inside_a_stream_fails_the_request(before, event):
    assert parse_events(*[token()] * before, event, DONE).error == ("server_error", "out of memory")


@pytest.mark.parametrize(
    ("events", "kind"),
    [
        ([token()] * 3, "truncated"),
        ([token(), b'data: {"choices": [{"te'], "truncated"),
        ([token(), token("", "abort"), DONE], "server_error"),
        ([token(), "{not json}", DONE], "protocol"),
        ([b"<html>Sign in</html>\n"], "protocol"),
        ([DONE], "empty"),
    ],
)
def test_a_broken_stream_fails_with_its_own_kind(events, kind):
    assert parse_events(*events).error[0] == kind


def test_half_a_character_in_a_token_does_not_fail_the_request():
    halves = [b'data: {"choices":[{"text":"%b"}]}\n\n' % half for half in (b"\xe4", b"\\ud83d")]
    reply = parse_events(token(), *halves, DONE)
    assert (reply.error, len(reply.gaps_ms)) == (None, 2)


def test_a_last_event_needs_no_line_end():
    assert parse_events(token(), b"data: [DONE]").error is None


@pytest.mark.parametrize(
    ("engine", "start"),
    [("vllm", "This model's"), ("llamacpp", "request (9001"), ("transformers", "The prompt has")],
)
def test_a_refusal_keeps_the_servers_message(engine, start):
    kind, message = whole(400, (STREAMS / f"{engine}_too_long.json").read_bytes()).error
    assert kind == "http_400"
    assert message.startswith(start)


def test_a_whole_reply_is_timed_at_its_end():
    body = json.dumps({**usage(2, 3), "choices": [{"message": {"content": "a b c"}}]}, indent=1)
    reply = whole(200, body.encode(), stream=False)
    assert (reply.error, reply.answer, reply.last) == (None, b"a b c", 1)


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_an_event_may_be_spread_over_lines_and_a_keep_alive_may_hold_anything(end):
    lines = json.dumps(token(), indent=1).encode().splitlines()
    spread = b"".join(b"data: " + line + end for line in lines) + end
    ping = b"event: ping" + end + b"data: 2026-01-01 10:00:00" + end * 2
    reply = parse_events(ping, spread, ping, token(), DONE)
    assert (reply.error, reply.first, reply.last) == (None, 2, 4)


@pytest.mark.parametrize(
    ("api", "text", "end"),
    [
        (
            "messages",
            {"type": "content_block_delta", "delta": {"text": "a"}},
            {"type": "message_stop"},
        ),
        ("responses", {"type": "response.output_text.delta", "delta": "a"}, DONE),
    ],
)
def test_an_api_that_always_gives_a_reason_is_not_whole_without_one(api, text, end):
    assert parse_events(text, end, api=api).error[0] == "truncated"
