"""Reads a request of any API as tokens. One word is one token."""

import json
from typing import Any

_TEXT_KEYS = ("text", "content", "output", "function", "tool_calls", "name", "arguments")
_IMAGE_TYPES = ("image_url", "input_image", "image")


def completion_tokens(prompt: Any) -> list[Any]:
    if isinstance(prompt, list) and len(prompt) == 1 and not isinstance(prompt[0], int):
        prompt = prompt[0]
    return prompt.split() if isinstance(prompt, str) else [int(token) for token in prompt]


def chat_tokens(request: dict[str, Any], history: Any, image_tokens: int) -> list[Any]:
    """The tools and the system text come first, as they do in chat templates."""
    tokens: list[Any] = json.dumps(tools).split() if (tools := request.get("tools")) else []

    def read(part: Any) -> None:
        if isinstance(part, str):
            tokens.extend(part.split())
        elif isinstance(part, list):
            for each in part:
                read(each)
        elif part is not None and part.get("type") in _IMAGE_TYPES:
            tokens.extend([hash(str(part))] * image_tokens)
        elif part is not None:
            read([part.get(key) for key in _TEXT_KEYS])
            if part.get("type") == "tool_use":
                read(json.dumps(part.get("input")))

    read([request.get("system"), request.get("instructions"), history])
    return tokens


def texts_to_embed(request: dict[str, Any]) -> list[list[Any]]:
    texts = request["input"]
    is_batch = isinstance(texts, list) and not isinstance(texts[0], int)
    return [completion_tokens(text) for text in (texts if is_batch else [texts])]


def pairs_to_rank(request: dict[str, Any]) -> list[list[Any]]:
    texts = [each if isinstance(each, str) else each["text"] for each in request["documents"]]
    return [request["query"].split() + text.split() for text in texts]
