"""OpenAI's Responses API."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from infersweep.load.apis.api import Api, Body
from infersweep.load.apis.failures import message_of
from infersweep.load.apis.history import answered_calls, what_was_said
from infersweep.load.apis.reply import CompletionDetails, PromptDetails, Reply, Usage
from infersweep.load.conversation import Conversation

_SHORTEST_LIMIT = 16  # OpenAI refuses a lower `max_output_tokens`
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_CALL_PIECES = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")


class _ResponseUsage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: PromptDetails | None = None
    output_tokens_details: CompletionDetails | None = None


class _ItemPart(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str | None = None
    content: list[_ItemPart] | None = None
    summary: list[_ItemPart] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None

    @property
    def text(self) -> str:
        return "".join(
            part.text or part.refusal or "" for part in self.content or self.summary or ()
        )


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[_Item] | None = None
    usage: _ResponseUsage | None = None
    error: Any = None
    incomplete_details: dict[str, Any] | None = None


class _ResponseEvent(_Response, gc=False):
    """An event of a stream, or else a whole response."""

    type: str | None = None
    delta: Any = None
    output_index: int | None = None
    item: _Item | None = None
    response: _Response | None = None


_decode = msgspec.json.Decoder(_ResponseEvent).decode


class ResponsesReply(Reply):
    __slots__ = ()
    says_why_it_ends = True

    def decode(self, data: bytes) -> _ResponseEvent:
        return _decode(data)

    def take(self, event: _ResponseEvent) -> bool:
        kind, place = event.type, event.output_index
        piece = event.delta if isinstance(event.delta, str) else None
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.add_text(piece)
        elif kind in _REASONING:
            self.add_text(None, piece)
        elif kind in _CALL_PIECES:
            self.add_text(None, called=self.extend_call(place, None, None, piece))
        elif (item := event.item) and item.type in ("function_call", "custom_tool_call"):
            # An item comes as it begins and again when it is done, with or without pieces between.
            has_pieces = any(each.id == item.call_id and each.arguments for each in self.tool_calls)
            if not has_pieces:
                called = self.extend_call(place, item.call_id, item.name, item.arguments)
                self.add_text(None, called=called)
        elif kind in _ENDINGS and event.response:
            self._end(event.response, kind.removeprefix("response."))
            self.done = True
        elif kind is None and event.output is not None:
            self._end(event, "completed")
        else:
            return False
        return True

    def _end(self, response: _Response, status: str) -> None:
        if usage := response.usage:
            self.usage = Usage(
                usage.input_tokens,
                usage.output_tokens,
                usage.input_tokens_details,
                usage.output_tokens_details,
            )
        if self.first is None:
            self._take_whole(response.output or [])
        if response.error:
            self.fail("server_error", message_of(response.error))
        status = response.status or status
        if status == "incomplete":
            self.finish(str((response.incomplete_details or {}).get("reason") or "length"))
        elif status in ("queued", "in_progress"):
            self.fail("protocol", f"the response was left {status}; remove `background`")
        else:
            self.finish("tool_calls" if status == "completed" and self.tool_calls else status)

    def _take_whole(self, items: list[_Item]) -> None:
        called = [
            self.extend_call(place, item.call_id, item.name, item.arguments)
            for place, item in enumerate(items)
            if item.type == "function_call"
        ]
        self.add_text(
            "".join(item.text for item in items if item.type == "message"),
            "".join(item.text for item in items if item.type == "reasoning"),
            "".join(called),
        )


class ResponsesApi(Api):
    path = "/responses"
    reply = ResponsesReply
    has_chat_template = True
    takes_images = True
    length_fields = ("max_output_tokens",)
    prompt_keys = ("input",)

    def body(self, conversation: Conversation, shared: Body) -> Body:
        turn = conversation.turns[0]
        return {
            **shared,
            **({"instructions": conversation.system} if conversation.system else {}),
            "max_output_tokens": turn.output_tokens,
            "input": [_user_item(str(turn.prompt), turn.images)],
        }

    def add_turn(
        self, body: Body, reply: Reply, text: str, output_tokens: int, images: Sequence[str] = ()
    ) -> None:
        """The whole history is sent again, since few servers store responses."""
        self.limit_output(body, output_tokens)
        if isinstance(body["input"], str):
            body["input"] = [_user_item(body["input"], ())]
        items, answered = body["input"], answered_calls(reply, text)
        if reply.answer.strip() or not answered:
            items.append({"type": "message", "role": "assistant", "content": what_was_said(reply)})
        items += [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
            for c, _ in answered
        ]
        items += [
            {"type": "function_call_output", "call_id": call.id, "output": result}
            for call, result in answered
        ]
        if images or not answered:
            items.append(_user_item("" if answered else text, images))

    def probe_body(self, model: str) -> Body:
        return {"model": model, "input": "Hello", "max_output_tokens": _SHORTEST_LIMIT}

    def answers_probe(self, event: Body) -> bool:
        return (event.get("response") or event).get("status") in ("completed", "incomplete")


def _user_item(text: str, images: Sequence[str]) -> Body:
    if not images:
        return {"role": "user", "content": text}
    parts: list[Body] = [{"type": "input_text", "text": text}] if text else []
    parts += [{"type": "input_image", "image_url": url, "detail": "auto"} for url in images]
    return {"role": "user", "content": parts}
