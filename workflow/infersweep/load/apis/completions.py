"""OpenAI's completions API. Chat completions build on it."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from infersweep.load.apis.api import Api, Body
from infersweep.load.apis.failures import message_of
from infersweep.load.apis.reply import Reply, Usage
from infersweep.load.conversation import Conversation, Turn

if TYPE_CHECKING:
    from infersweep.config.load import Load
    from infersweep.launch.endpoint import Endpoint


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None  # text, though some servers send the object itself


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _ContentPart(Struct, gc=False):
    text: str | None = None
    thinking: "str | list[_ContentPart] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct, gc=False):
    text: str | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Event(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class CompletionReply(Reply):
    """Reads a chat completion too, which differs only in where a choice keeps its text."""

    __slots__ = ()

    def decode(self, data: bytes) -> _Event:
        return _decode(data)

    def on_body(self, body: bytes) -> None:
        # This runs for every token. Nearly always, the bytes are one whole event of answer text.
        if self._plain and body[:6] == b"data: " and body[-2:] == b"\n\n":
            try:
                event = _decode(body[6:])
            except ValueError:
                return super().on_body(body)
            choices = event.choices
            if choices and self.first_answer and event.usage is None and event.error is None:
                choice = choices[0]
                text = choice.text or (choice.delta and choice.delta.content)
                if text and choice.finish_reason is None and type(text) is str:
                    now = self.now
                    self.gaps_ms.append((now - self.last) * 1e3)
                    self.last = now
                    self.answer += text.encode()
                    return None
            return None if self.take(event) else self.look_for_error(body[6:])
        return super().on_body(body)

    def take(self, event: _Event) -> bool:
        # Some servers put zeros into every chunk that has no real counts.
        if (usage := event.usage) and (usage.prompt_tokens or usage.completion_tokens):
            self.usage = usage
        if not event.choices:
            return False
        choice = event.choices[0]
        if error := event.error or choice.error:
            self.fail("server_error", message_of(error))
        if choice.finish_reason:
            self.finish(choice.finish_reason)
        part = choice.delta or choice.message or _Delta()
        called = "".join(map(self._extend_call, part.tool_calls or ()))
        reasoning = part.reasoning_content or part.reasoning
        if not reasoning and isinstance(part.content, list):
            reasoning = "".join(_text_of(each.thinking) for each in part.content)
        self.add_text(choice.text or _text_of(part.content) or part.refusal, reasoning, called)
        return True

    def _extend_call(self, piece: _Call) -> str:
        function = piece.function or _Function()
        arguments = function.arguments
        if not isinstance(arguments, str | None):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return self.extend_call(piece.index, piece.id, function.name, arguments)


def _text_of(content: str | list[_ContentPart] | None) -> str:
    if isinstance(content, list):
        return "".join(part.text or "" for part in content)
    return content or ""


class CompletionsApi(Api):
    path = "/completions"
    prompt_keys: tuple[str, ...] = ("prompt",)
    reply = CompletionReply
    takes_token_ids = True
    length_fields = ("max_tokens", "max_completion_tokens")

    def shared_fields(self, load: "Load", endpoint: "Endpoint") -> Body:
        return {
            **super().shared_fields(load, endpoint),
            # Its being there tells `limit_output` which field to fill.
            **({load.max_tokens_field: 0} if load.max_tokens_field != "max_tokens" else {}),
            **({"stream_options": {"include_usage": True}} if load.stream else {}),
        }

    def prompt_fields(self, conversation: Conversation) -> Body:
        return {"prompt": conversation.turns[0].prompt}

    def body(self, conversation: Conversation, shared: Body) -> Body:
        body = dict(shared)
        self.limit_output(body, conversation.turns[0].output_tokens)
        return body | self.prompt_fields(conversation)

    def add_turn(
        self, body: Body, reply: Reply, text: str, output_tokens: int, images: Sequence[str] = ()
    ) -> None:
        self.limit_output(body, output_tokens)
        body["prompt"] += f"{reply.answer.decode()}\n\n{text}"

    def probe_body(self, model: str) -> Body:
        prompt = self.prompt_fields(Conversation([Turn("Hello", None, 2)], b""))
        return {"model": model, **prompt, "max_tokens": 2}

    def answers_probe(self, event: Body) -> bool:
        return bool(event.get("choices"))
