"""Single requests beside a load, by which a server tells how it counts and what it takes."""

import http.client
import json
from contextlib import suppress

from infersweep.config.load import Load
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.endpoint import Endpoint, advice_on, ask
from infersweep.load.apis import APIS
from infersweep.load.apis.probes import fields_of, headers_of
from infersweep.load.apis.reply import Reply
from infersweep.load.conversation import Conversation, Turn
from infersweep.load.workloads.tokenizer import COMMON_WORDS, ServerCounts

_FEW_WORDS = 4
_SHORT_REPLY = 16  # some APIs refuse a lower limit
_WORD_FOR_TOKEN = 0.015  # a mean this close to 1 is within what the audit allows


def reply_to(prompt: str, output_tokens: int, load: Load, endpoint: Endpoint) -> Reply:
    """Asks as the load would. Raises MeasurementError if the server can't be reached."""
    api, shared = APIS[load.endpoint], fields_of(load, endpoint)
    body = api.body(Conversation([Turn(prompt, None, output_tokens)], b""), shared)
    headers = endpoint.headers(headers_of(load, endpoint.api_key))
    try:
        status, text = ask(endpoint.address(api.path), body, headers, load.request_timeout_s)
    except (OSError, http.client.HTTPException) as error:
        raise MeasurementError("connect", f"{endpoint.url} doesn't answer ({error})") from None
    reply, data = api.reply(load.stream), text.encode()
    reply.feed(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(data), data))
    reply.close()
    return reply


def refusal_in(reply: Reply, load: Load, endpoint: Endpoint) -> str:
    """Of a reply that failed: its cause, and what to change."""
    kind, message = reply.error or ("", "")
    status = int(kind.removeprefix("http_")) if kind.startswith("http_") else 0
    cause = ": ".join(filter(None, [f"HTTP {status}" if status else kind, message[:300]]))
    advice = advice_on(status, endpoint.address(APIS[load.endpoint].path))
    return "; ".join(filter(None, [cause, advice]))


def server_counts(load: Load, endpoint: Endpoint) -> ServerCounts:
    """From its count of a few words and of many. Raises SettingError if it gives none."""
    texts = [" ".join(words) for words in (COMMON_WORDS[:_FEW_WORDS], COMMON_WORDS)]
    counts = [_counted_in_reply(text, load, endpoint) for text in texts]
    if not all(counts):
        counts = [_counted_by_route(text, load, endpoint) for text in texts]
    few, many = counts
    if not 0 < few < many:
        raise SettingError(
            "load.tokenizer",
            "the server counts no prompt's tokens, in a reply or at /tokenize; name a tokenizer, "
            "or `words`",
        )
    per_word = (many - few) / (len(COMMON_WORDS) - _FEW_WORDS)
    per_word = 1 if abs(per_word - 1) < _WORD_FOR_TOKEN else per_word
    is_wrapped = not APIS[load.endpoint].has_chat_template
    return ServerCounts(per_word, max(0, round(few - _FEW_WORDS * per_word)) * is_wrapped)


def _counted_in_reply(text: str, load: Load, endpoint: Endpoint) -> int:
    output = min(_SHORT_REPLY, load.output_tokens.min if load.output_tokens else _SHORT_REPLY)
    for _ in range(2):  # a load may be meant for a server that refuses some requests
        reply = reply_to(text, output, load, endpoint)
        if count := reply.usage and reply.usage.prompt_tokens:
            return count
        if not reply.error:
            return 0
    problem = (
        f"a request for the server's token counts failed ({refusal_in(reply, load, endpoint)})"
    )
    raise MeasurementError("no_success", problem)


def _counted_by_route(text: str, load: Load, endpoint: Endpoint) -> int:
    """vLLM and SGLang read `prompt`, and llama.cpp `content`."""
    body = {"model": load.model or endpoint.model, "prompt": text, "content": text}
    headers = endpoint.headers(headers_of(load, endpoint.api_key))
    with suppress(OSError, http.client.HTTPException, ValueError, LookupError, TypeError):
        status, page = ask(f"{endpoint.url}/tokenize", body, headers, load.request_timeout_s)
        return len(json.loads(page)["tokens"]) if status == 200 else 0
    return 0
