"""Anthropic's Messages API."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from infersweep.load.apis.api import Api, Body
from infersweep.load.apis.history import answered_calls, what_was_said
from infersweep.load.apis.reply import PromptDetails, Reply, Usage
from infersweep.load.conversation import Conversation

_VERSION = "2023-06-01"


class _MessageUsage(Struct, gc=False):
    input_tokens: int | None = None  # only those that the cache had no part in
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class _ContentBlock(Struct, gc=False):
    """A block, or a change to a block or to the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None

    @property
    def arguments(self) -> str:
        return json.dumps(self.input, ensure_ascii=False) if self.input else ""


class _WholeMessage(Struct, gc=False):
    content: list[_ContentBlock] | None = None
    stop_reason: str | None = None
    usage: _MessageUsage | None = None


class _MessageEvent(_WholeMessage, gc=False):
    """An event of a stream, or else a whole message."""

    type: str | None = None
    index: int | None = None
    delta: _ContentBlock | None = None
    content_block: _ContentBlock | None = None
    message: _WholeMessage | None = None


_decode = msgspec.json.Decoder(_MessageEvent).decode


class MessagesReply(Reply):
    __slots__ = ("_counts",)
    says_why_it_ends = True

    def __init__(self, stream: bool) -> None:
        super().__init__(stream)
        self._counts = _MessageUsage()

    def decode(self, data: bytes) -> _MessageEvent:
        return _decode(data)

    def take(self, event: _MessageEvent) -> bool:
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta:
            piece = delta.partial_json
            called = self.extend_call(event.index, None, None, piece) if piece else ""
            self.add_text(delta.text, delta.thinking, called)
        elif event.content_block:
            self._take_blocks([event.content_block], event.index or 0)
        elif kind == "message_start" and event.message:
            if usage := event.message.usage:
                usage.output_tokens = None  # it counts the first token or two, not the reply
                self._count(usage)
        elif kind == "message_stop":
            self.done = True
        elif kind == "message_delta" or event.content is not None:
            self._take_blocks(event.content or [], 0)
            self._count(event.usage or _MessageUsage())
            if reason := event.stop_reason or (delta and delta.stop_reason):
                self.finish(reason)
        else:
            return False
        return True

    def _take_blocks(self, blocks: list[_ContentBlock], first_place: int) -> None:
        called = [
            self.extend_call(place, block.id, block.name, block.arguments)
            for place, block in enumerate(blocks, first_place)
            if block.type == "tool_use"
        ]
        self.add_text(
            "".join(block.text or "" for block in blocks),
            "".join(block.thinking or "" for block in blocks),
            "".join(called),
        )

    def _count(self, new: _MessageUsage) -> None:
        """A later count replaces an earlier one. Some servers put 0 for what they don't repeat."""
        counts = self._counts
        prompt = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        if any(getattr(new, name) for name in prompt):
            for name in prompt:
                if getattr(new, name) is not None:
                    setattr(counts, name, getattr(new, name))
        counts.output_tokens = new.output_tokens or counts.output_tokens
        self.usage = Usage(
            sum(getattr(counts, name) or 0 for name in prompt),
            counts.output_tokens,
            PromptDetails(counts.cache_read_input_tokens),
        )


class MessagesApi(Api):
    path = "/messages"
    reply = MessagesReply
    has_chat_template = True
    takes_images = True
    prompt_keys = ("messages",)

    def headers(self, api_key: str | None) -> dict[str, str]:
        return {"anthropic-version": _VERSION, **({"x-api-key": api_key} if api_key else {})}

    def body(self, conversation: Conversation, shared: Body) -> Body:
        turn = conversation.turns[0]
        return {
            **shared,
            **({"system": conversation.system} if conversation.system else {}),
            "max_tokens": turn.output_tokens,
            "messages": [_user_message(str(turn.prompt), turn.images)],
        }

    def add_turn(
        self, body: Body, reply: Reply, text: str, output_tokens: int, images: Sequence[str] = ()
    ) -> None:
        self.limit_output(body, output_tokens)
        messages = body["messages"]
        if not (answered := answered_calls(reply, text)):
            messages.append({"role": "assistant", "content": what_was_said(reply)})
            messages.append(_user_message(text, images))
            return
        said = [{"type": "text", "text": reply.answer.decode()}] if reply.answer.strip() else []
        uses = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)}
            for c, _ in answered
        ]
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result}
            for call, result in answered
        ]
        messages.append({"role": "assistant", "content": [*said, *uses]})
        messages.append({"role": "user", "content": [*results, *map(_image_block, images)]})

    def probe_body(self, model: str) -> Body:
        return {"model": model, "messages": [_user_message("Hello", ())], "max_tokens": 2}

    def answers_probe(self, event: Body) -> bool:
        return event.get("type") == "message_stop" or isinstance(event.get("content"), list)


def _user_message(text: str, images: Sequence[str]) -> Body:
    blocks = [{"type": "text", "text": text}, *map(_image_block, images)]
    return {"role": "user", "content": blocks if images else text}


def _image_block(data_url: str) -> Body:
    head, _, data = data_url.partition(",")
    media_type = head.removeprefix("data:").removesuffix(";base64")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
