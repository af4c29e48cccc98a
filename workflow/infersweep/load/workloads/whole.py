"""Whole requests: which API a logged body is for, and what it shares with the others."""

import hashlib
import json
from typing import Any
from urllib.parse import urlsplit

from infersweep.load.apis import APIS
from infersweep.load.workloads.cells import as_data, as_text
from infersweep.load.workloads.layouts import Fields
from infersweep.load.workloads.rows import Exchange, Row
from infersweep.load.workloads.tokenizer import Tokenizer

# A log puts these beside a request's own fields.
_OF_THE_LOG = {"timestamp", "time_s", "time_ms", "delay", "session", "session_id", "hash_ids"}
_OF_THE_LOG |= {"output_length", "output_tokens"}
_PROMPT_FIELDS = ("tools", "instructions", "system", "messages", "input", "prompt", "query")
_MOST_REMEMBERED = 1 << 18


class WholeRequests:
    """`endpoint` is the API of the rows that don't name one, or None to go by their fields."""

    def __init__(self, endpoint: str | None, named: set[str], tokenizer: Tokenizer) -> None:
        self._endpoint, self._tokenizer = endpoint, tokenizer
        self._not_sent = _OF_THE_LOG | named
        self._counts: dict[int, int] = {}  # a session repeats its history in every request

    def row(self, fields: Fields) -> Row | None:
        """None for a row that is no request. Raises ValueError."""
        body = fields.inner
        if body is None:
            own = {key: value for key, value in fields.raw.items() if key not in self._not_sent}
            own |= {key: fields.named[key] for key in ("prompt", "messages") if key in fields.named}
            body = {key: _decoded(key, value) for key, value in own.items() if value != ""}
        if not (api := self._api_of(body, fields.url)):
            return None
        parts = [part for key in _PROMPT_FIELDS for part in _parts(key, body.get(key))]
        blocks = [_block_of([body.get("model"), part]) for part in parts]
        sizes = [self._count(block, part) for block, part in zip(blocks, parts, strict=True)]
        limit = APIS[api].output_limit(body)
        stated = limit if type(limit) is int and 0 < limit < 2**31 else fields.output_tokens(None)
        exchange = Exchange("", sum(sizes), stated)
        return Row([exchange], "", blocks, sizes, memoryview(_encoded(body)), api)

    def _api_of(self, body: dict[str, Any], url: Any) -> str | None:
        if not any(body.get(key) for key in ("messages", "prompt", "input", "query")):
            return None
        if url:
            path = urlsplit(str(url)).path.rstrip("/")
            fitting = [name for name, api in APIS.items() if path.endswith(api.path)]
            if not fitting:
                raise ValueError(f"its url, {path}, belongs to no API that infersweep can measure")
            return max(fitting, key=lambda name: len(APIS[name].path))
        if self._endpoint:
            return self._endpoint
        if "messages" in body or "prompt" in body:
            return "chat" if "messages" in body else "completions"
        raise ValueError("it has no `url`, so say with load.endpoint which API it is for")

    def _count(self, block: int, part: Any) -> int:
        if block not in self._counts:
            if len(self._counts) > _MOST_REMEMBERED:
                self._counts.clear()
            self._counts[block] = self._tokenizer.count(_text_in(part))
        return self._counts[block]


def tag_body(body: dict[str, Any], tag: str) -> None:
    """Opens its first text with `tag`, so that no measured request begins as it does."""
    holder: Any = body
    key: Any = next(key for key in (*_PROMPT_FIELDS[1:], "model") if body.get(key))
    while isinstance(value := holder[key], list | dict) and value:
        inner = [0] if isinstance(value, list) else [k for k in ("content", "text") if k in value]
        if not inner:
            return
        holder, key = value, inner[0]
    if isinstance(value, str):
        holder[key] = f"{tag} {value}"


def _decoded(key: str, value: Any) -> Any:
    """A table's cells are all text, but a request's fields are not."""
    if not isinstance(value, str):
        return value
    if key in ("messages", "tools", "response_format"):
        return as_data(value)
    is_number = key.startswith(("max_", "min_", "top_")) or key in ("temperature", "seed", "stream")
    return json.loads(value.lower()) if is_number and value.strip() else value


def _parts(key: str, value: Any) -> list[Any]:
    """A prompt's parts, in the order in which a template puts them."""
    is_list = isinstance(value, list) and key in ("messages", "input")
    return [] if not value else value if is_list else [value]


def _encoded(data: Any) -> bytes:
    return json.dumps(data, ensure_ascii=False, default=str).encode(errors="replace")


def _block_of(data: Any) -> int:
    return int.from_bytes(hashlib.blake2b(_encoded(data), digest_size=7).digest())


def _text_in(part: Any) -> str:
    """What a model would read of it, images apart."""
    if isinstance(part, dict) and "role" in part:
        calls = _encoded(part["tool_calls"]).decode() if part.get("tool_calls") else ""
        return f"{as_text(part.get('content'))} {calls}"
    return as_text(part) if isinstance(part, str) else _encoded(part).decode()
