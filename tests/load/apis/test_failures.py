import gzip
import json
import zlib

import pytest

from support.mock_server import DONE, delta, sse, token, usage
from support.replies import chunked, parse, parse_events, whole

TOKENS = {
    "chat": delta(content=" a"),
    "responses": {"type": "response.output_text.delta", "delta": " a"},
    "messages": {"type": "content_block_delta", "delta": {"type": "text_delta", "text": " a"}},
}
WORDINGS = [
    b'event: error\ndata: {"message": "no room"}\n\n',
    b"event: error\r\ndata: no room\r\n\r\n",
    b'event:server_error\ndata: {"reason": 1, "msg": "no room"}\n\n',
    b'{"error": {"message": "no room"}}\n',
    {"message": "no room"},
    {"detail": "no room"},
    {"object": "error", "message": "no room", "type": "BadRequestError", "code": 400},
    {"type": "error", "error": {"type": "overloaded_error", "message": "no room"}},
    {"type": "error", "code": "server_error", "message": "no room"},
    {"errors": [{"message": "no room"}]},
    {"code": 500, "msg": "no room"},
    {"choices": [], "error": {"message": "no room"}},
]


@pytest.mark.parametrize("api", TOKENS)
@pytest.mark.parametrize("wording", WORDINGS, ids=str)
def test_an_error_after_some_tokens_is_found_however_it_is_worded_and_split(api, wording):
    events = [sse(event) for event in (*[TOKENS[api]] * 3, wording, DONE)]
    for pieces in (events, [b"".join(events)], b"".join(events).splitlines(keepends=True)):
        assert parse(chunked(pieces), api=api).error == ("server_error", "no room")


@pytest.mark.parametrize(
    ("api", "ending"),
    [
        *(("chat", token("", why)) for why in ("content_filter", "abort", "ABORTED", "cancelled")),
        ("chat", {"choices": [{"delta": {}, "error": {"message": "no room"}}]}),
        ("chat", b"event: error\n\n"),
        ("messages", {"type": "message_delta", "delta": {"stop_reason": "refusal"}}),
        ("responses", {"type": "response.failed", "response": {"error": {"message": "no room"}}}),
        ("responses", {"type": "response.completed", "response": {"status": "cancelled"}}),
        (
            "responses",
            {
                "type": "response.incomplete",
                "response": {"incomplete_details": {"reason": "content_filter"}},
            },
        ),
    ],
)
def test_a_reply_that_was_cut_off_fails(api, ending):
    assert parse_events(TOKENS[api], ending, DONE, api=api).error[0] == "server_error"


@pytest.mark.parametrize(
    "harmless",
    [
        {"choices": [], "prompt_filter_results": [{"prompt_index": 0}], "object": ""},
        {"type": "ping", "message": "still here"},
        b'event: ping\ndata: {"message": "still here"}\n\n',
        {"choices": [], "error": None},
        {},
    ],
)
def test_an_event_that_is_no_error_fails_nothing(harmless):
    assert parse_events(harmless, token(), harmless, token(), DONE).error is None


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "embeddings", "rerank"])
def test_an_error_with_status_200_fails_a_whole_reply(api):
    reply = whole(200, b'{"object": "error", "message": "no room"}', False, api)
    assert reply.error == ("server_error", "no room")


def test_a_compressed_stream_is_timed_chunk_by_chunk():
    packer = zlib.compressobj(wbits=31)
    events = [sse(event) for event in (token(), token(), token(), usage(2, 3), DONE)]
    pieces = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in events]
    reply = parse(chunked([*pieces, packer.flush()], b"Content-Encoding: gzip\r\n"))
    assert (reply.error, reply.first, list(reply.gaps_ms)) == (None, 1, [1000, 1000])


def test_a_compressed_refusal_is_read_and_an_unknown_compression_is_named():
    body = gzip.compress(json.dumps({"error": "too long"}).encode())
    assert whole(400, body, headers=b"content-encoding: GZIP\r\n").error == ("http_400", "too long")
    reply = whole(200, b"\x1b\x03", headers=b"Content-Encoding: br\r\n")
    assert reply.error == ("protocol", "the reply is compressed with br")


def test_a_redirect_names_its_target_without_the_query():
    reply = whole(307, b"", headers=b"Location: /eu/v1/completions?sig=abc\r\n")
    assert reply.error == ("http_307", "redirected to /eu/v1/completions")


def test_content_may_be_a_list_of_parts():
    thought = delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}])
    said = delta(content=[{"type": "text", "text": " a"}])
    reply = parse_events(thought, said, said, DONE)
    assert (reply.error, reply.reasoning, reply.answer) == (None, b"hm", b" a a")


def test_counts_of_zero_are_no_counts():
    assert parse_events(token(), usage(0, 0), DONE).usage is None
    assert parse_events(token(), usage(0, 1), DONE).usage.prompt_tokens is None
    assert parse_events(token(), usage(5, 1), usage(0, 0), DONE).usage.prompt_tokens == 5
