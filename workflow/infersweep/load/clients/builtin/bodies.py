"""The bytes of a request."""

import base64
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from msgspec import json

from infersweep import __version__
from infersweep.config.load import Load
from infersweep.config.passthrough import as_plain
from infersweep.launch.endpoint import Endpoint
from infersweep.load.clients.builtin.messages import Script
from infersweep.load.workloads.conversation import Conversation

_PATHS = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}


def headers(endpoint: Endpoint) -> dict[str, str]:
    url = urlsplit(endpoint.url)
    fields = {"User-Agent": f"infersweep/{__version__}", "Content-Type": "application/json"}
    if endpoint.api_key:
        fields["Authorization"] = f"Bearer {''.join(endpoint.api_key.split())}"
    elif url.username:
        login = unquote(f"{url.username}:{url.password or ''}")
        fields["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return fields


def request_head(load: Load, endpoint: Endpoint) -> bytes:
    """Up to the value of Content-Length."""
    url = urlsplit(endpoint.url)
    path = quote(url.path.rstrip("/") + _PATHS[load.endpoint], safe="/%:@")
    lines = [f"POST {path}{'?' if url.query else ''}{url.query} HTTP/1.1"]
    lines.append(f"Host: {url.netloc.rpartition('@')[2]}")
    lines += [f"{name}: {value}" for name, value in headers(endpoint).items()]
    return "\r\n".join([*lines, "Content-Length: "]).encode()


def shared_fields(load: Load, endpoint: Endpoint) -> dict[str, Any]:
    """All of a body but the prompt and its output length."""
    fields: dict[str, Any] = {
        "model": load.model or endpoint.model,
        "temperature": load.temperature,
        "stream": load.stream,
    }
    if load.stream:
        fields["stream_options"] = {"include_usage": True}
    if load.ignore_eos:
        fields |= endpoint.dialect.full_length_fields
    fields |= load.extra_body
    return {key: as_plain(value) for key, value in fields.items() if value is not None}


def as_script(index: int, conversation: Conversation, shared: dict[str, Any], chat: bool) -> Script:
    first, *later = conversation.turns
    body = {**shared, "max_tokens": first.output_tokens}
    if chat:
        system = [{"role": "system", "content": conversation.system}] if conversation.system else []
        body["messages"] = [*system, {"role": "user", "content": first.prompt}]
    else:
        body["prompt"] = first.prompt
    return Script(
        index,
        conversation.at_s,
        json.encode(body),
        first.input_tokens,
        first.output_tokens,
        [(str(turn.prompt), turn.output_tokens) for turn in later],
    )
