"""How each API that generates words a reply, whole and as a stream."""

import json
from abc import ABC, abstractmethod
from typing import Any

from infersweep.simulator.prompts import chat_tokens, completion_tokens
from infersweep.simulator.script import Script
from infersweep.simulator.wire import event

_CALL_ID = "call00000"


class Wording(ABC):
    history_key: str

    def __init__(self, request: dict[str, Any], head: dict[str, Any], script: Script) -> None:
        self.request, self.head, self.script = request, head, script

    def prompt(self, image_tokens: int) -> list[Any]:
        return chat_tokens(self.request, self.request[self.history_key], image_tokens)

    def opening(self) -> bytes:
        """What goes with the first token."""
        return b""

    @abstractmethod
    def token(self, text: str, is_first: bool, is_last: bool) -> bytes: ...

    @abstractmethod
    def closing(self, prompt: int, cached: int) -> bytes: ...

    @abstractmethod
    def whole(self, prompt: int, cached: int) -> dict[str, Any]: ...


class CompletionWording(Wording):
    def prompt(self, image_tokens: int) -> list[Any]:
        return completion_tokens(self.request["prompt"])

    def token(self, text: str, is_first: bool, is_last: bool) -> bytes:
        return event(self.choice(text, is_first, is_last, streams=True))

    def closing(self, prompt: int, cached: int) -> bytes:
        if not (self.request.get("stream_options") or {}).get("include_usage"):
            return event("[DONE]")
        last = {**self.choice("", False, True, streams=True), "choices": []}
        return event({**last, "usage": self._usage(prompt, cached)}) + event("[DONE]")

    def whole(self, prompt: int, cached: int) -> dict[str, Any]:
        reply = self.choice(self.script.text, True, True, streams=False)
        return {**reply, "usage": self._usage(prompt, cached)}

    def choice(self, text: str, is_first: bool, is_last: bool, streams: bool) -> dict[str, Any]:
        choice = {"index": 0, "text": text, "finish_reason": "length" if is_last else None}
        return {**self.head, "object": "text_completion", "choices": [choice]}

    def _usage(self, prompt: int, cached: int) -> dict[str, Any]:
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self.script.tokens,
            "total_tokens": prompt + self.script.tokens,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


class ChatWording(CompletionWording):
    history_key = "messages"
    prompt = Wording.prompt

    def choice(self, text: str, is_first: bool, is_last: bool, streams: bool) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": text}
        if tool := self.script.tool:
            call = {"index": 0, "function": {"arguments": text}}
            if is_first:
                function = {"name": tool, "arguments": text}
                call |= {"id": _CALL_ID, "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        reason = ("tool_calls" if tool else "length") if is_last else None
        choice = {"index": 0, "delta" if streams else "message": message, "finish_reason": reason}
        return {**self.head, "object": f"chat.completion{'.chunk' * streams}", "choices": [choice]}


class ResponsesWording(Wording):
    history_key = "input"

    def opening(self) -> bytes:
        begun = {**self.head, "object": "response", "status": "in_progress", "output": []}
        item = _named("response.output_item.added", output_index=0, item=self._item(""))
        return _named("response.created", response=begun) + item

    def token(self, text: str, is_first: bool, is_last: bool) -> bytes:
        kind = "function_call_arguments" if self.script.tool else "output_text"
        return _named(f"response.{kind}.delta", output_index=0, delta=text)

    def closing(self, prompt: int, cached: int) -> bytes:
        whole = self.whole(prompt, cached)
        item = _named("response.output_item.done", output_index=0, item=whole["output"][0])
        return item + _named(f"response.{whole['status']}", response=whole)

    def whole(self, prompt: int, cached: int) -> dict[str, Any]:
        script = self.script
        return {
            **self.head,
            "object": "response",
            "status": "completed" if script.tool else "incomplete",
            "incomplete_details": None if script.tool else {"reason": "max_output_tokens"},
            "output": [self._item(script.text)],
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": {"cached_tokens": cached},
                "output_tokens": script.tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": prompt + script.tokens,
            },
        }

    def _item(self, text: str) -> dict[str, Any]:
        if tool := self.script.tool:
            return {"type": "function_call", "call_id": _CALL_ID, "name": tool, "arguments": text}
        content = [{"type": "output_text", "text": text}] if text else []
        return {"type": "message", "role": "assistant", "content": content}


class MessagesWording(Wording):
    history_key = "messages"

    def opening(self) -> bytes:
        usage = {"input_tokens": 0, "output_tokens": 0}
        begun = {**self.head, "type": "message", "role": "assistant", "content": [], "usage": usage}
        block = _named("content_block_start", index=0, content_block=self._block(""))
        return _named("message_start", message=begun) + block

    def token(self, text: str, is_first: bool, is_last: bool) -> bytes:
        delta = {"type": "text_delta", "text": text}
        if self.script.tool:
            delta = {"type": "input_json_delta", "partial_json": text}
        return _named("content_block_delta", index=0, delta=delta)

    def closing(self, prompt: int, cached: int) -> bytes:
        whole = self.whole(prompt, cached)
        delta = {"stop_reason": whole["stop_reason"]}
        ending = _named("message_delta", delta=delta, usage=whole["usage"])
        return _named("content_block_stop", index=0) + ending + _named("message_stop")

    def whole(self, prompt: int, cached: int) -> dict[str, Any]:
        return {
            **self.head,
            "type": "message",
            "role": "assistant",
            "content": [self._block(self.script.text)],
            "stop_reason": "tool_use" if self.script.tool else "max_tokens",
            "usage": {
                "input_tokens": prompt - cached,
                "cache_read_input_tokens": cached,
                "output_tokens": self.script.tokens,
            },
        }

    def _block(self, text: str) -> dict[str, Any]:
        if tool := self.script.tool:
            arguments = json.loads(text or "{}")
            return {"type": "tool_use", "id": _CALL_ID, "name": tool, "input": arguments}
        return {"type": "text", "text": text}


def _named(kind: str, **fields: Any) -> bytes:
    return event({"type": kind, **fields}, kind)


WORDINGS: dict[str, type[Wording]] = {
    "/v1/completions": CompletionWording,
    "/v1/chat/completions": ChatWording,
    "/v1/responses": ResponsesWording,
    "/v1/messages": MessagesWording,
}
