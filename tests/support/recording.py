"""A server that answers any chat or completion, and notes when each came and when it ended."""

import json
import time

from support.mock_server import DONE, delta, mock_server, token, usage


def words_of(body):
    contents = [each.get("content") or "" for each in body.get("messages", [])]
    parts = [part for each in contents for part in (each if isinstance(each, list) else [each])]
    texts = [part if isinstance(part, str) else part.get("text", "") for part in parts]
    prompt = " ".join(texts) if "messages" in body else body["prompt"]
    return prompt.split() if isinstance(prompt, str) else prompt


def limit_of(body):
    return body.get("max_tokens") or body.get("max_completion_tokens")


def recording_server(wait_s=lambda body: 0.0, said=lambda body: None):
    """`said` may give a reply's text, or a tool's name with its arguments."""

    def answer(call):
        body, call.came = call.body, time.monotonic()
        time.sleep(wait_s(body))
        count, given = limit_of(body) or 1, said(body)
        if isinstance(given, tuple):
            function = dict(zip(("name", "arguments"), given, strict=True))
            chunk = delta(tool_calls=[{"index": 0, "id": "c", "function": function}])
        else:
            text = given or " a" * count
            chunk = delta(content=text) if "messages" in body else token(text)
        counts = usage(len(words_of(body)), count)
        call.ended = time.monotonic()  # just before the client can know
        if body.get("stream"):
            return call.stream(chunk, token("", "length"), counts, DONE)
        return call.whole(json.loads(json.dumps(counts | chunk).replace('"delta"', '"message"')))

    return mock_server(answer)


def shared_words(one, other):
    return next(
        (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b),
        min(len(one), len(other)),
    )
