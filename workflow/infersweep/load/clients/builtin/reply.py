"""Parses one HTTP reply, streamed or not, from bytes that may be split anywhere. It does no I/O."""

import json
from array import array
from typing import Any

import httptools
import msgspec
from msgspec import Struct

_LONGEST_MESSAGE = 2000
_LONGEST_EVENT = 1 << 26


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[Any] | None = None


class _Choice(Struct, gc=False):
    text: str | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Event(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class Reply:
    """Set `now` to the time at which some bytes arrived, then `feed` them."""

    __slots__ = (
        "_body", "_is_event_stream", "_parser", "_plain", "_status", "_stream", "_unfinished",
        "answer", "complete", "done", "error", "feed", "finish_reason", "first", "first_answer",
        "gaps_ms", "keep_alive", "last", "now", "reasoning", "usage",
    )  # fmt: skip

    def __init__(self, stream: bool) -> None:
        self._stream = stream
        self._parser: Any = httptools.HttpResponseParser(self)
        self.feed: Any = self._parser.feed_data  # raises httptools.HttpParserError
        self._status = 0
        self._is_event_stream = False  # the body is one, and isn't to be kept whole
        self._plain = False  # and the bytes so far end between two events
        self._unfinished = b""
        self._body = bytearray()
        self.now = 0.0
        self.first: float | None = None
        self.first_answer: float | None = None
        self.last = 0.0
        self.gaps_ms = array("f")
        self.answer = bytearray()
        self.reasoning = bytearray()
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.error: tuple[str, str] | None = None  # kind and message
        self.done = False  # the stream said so
        self.complete = False  # the HTTP message ended
        self.keep_alive = False

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self._plain = self._is_event_stream = self._stream and self._status == 200

    def on_body(self, body: bytes) -> None:
        # This runs for every token. Nearly always, the bytes are one whole event of answer text.
        if self._plain and body[:6] == b"data: " and body[-2:] == b"\n\n":
            try:
                event = _decode(body[6:])
            except ValueError:
                return self._split(body)
            choices = event.choices
            if choices and self.first_answer and event.usage is None and event.error is None:
                choice = choices[0]
                text = choice.text or (choice.delta and choice.delta.content)
                if text and choice.finish_reason is None:
                    now = self.now
                    self.gaps_ms.append((now - self.last) * 1e3)
                    self.last = now
                    self.answer += text.encode()
                    return None
            return self._take(event)
        return self._split(body)

    def on_message_complete(self) -> None:
        if self._status >= 200:  # not an interim reply
            self.complete = True
            self.keep_alive = self._parser.should_keep_alive()

    def fail(self, kind: str, message: str) -> None:
        self.error = self.error or (kind, message[:_LONGEST_MESSAGE])

    def close(self) -> None:
        """Judges the reply, once it is complete or no more of it will come."""
        self._parser = self.feed = None  # they refer back to this, and the collector is off
        if not self._status:
            self.fail("disconnected", "the server closed the connection without a reply")
        elif self._status != 200:
            self.fail(f"http_{self._status}", _message_in(self._body))
        elif self._stream:
            self._close_stream()
        else:
            self._close_whole()
        if self.first is None and not (self.usage and self.usage.completion_tokens):
            self.fail("empty", "the reply held no generated text")

    def _close_stream(self) -> None:
        if self._unfinished.startswith(b"data:") and _is_whole(self._unfinished[5:]):
            self._split(b"\n")
        if self.done or self.finish_reason:
            return
        other = self._body + self._unfinished
        if self.first is None and other.strip() and not other.startswith(b"data:"):
            self.fail("protocol", f"expected an event stream, got: {_message_in(other)}")
        self.fail("truncated", "the stream ended with no finish reason and no [DONE]")

    def _close_whole(self) -> None:
        if not self.complete and not _is_whole(bytes(self._body)):
            self.fail("truncated", "the connection closed in the middle of the reply")
        self._parse(bytes(self._body))
        self.last = self.now

    def _split(self, body: bytes) -> None:
        if not self._is_event_stream:
            self._body += body
            return
        lines = (self._unfinished + body).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = lines.pop()
        self._plain = not self._unfinished
        if len(self._unfinished) > _LONGEST_EVENT:
            self._unfinished = b""
            self.fail("protocol", "an event never ended")
        for line in lines:
            field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
            if field == b"data":
                self._on_data(value.strip())
            elif field == b"error":  # older llama.cpp
                self.fail("server_error", _message_in(value))
            elif field not in (b"", b"event", b"id", b"retry"):
                self._body += line[: max(0, _LONGEST_MESSAGE - len(self._body))]

    def _on_data(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.done = True
        elif data:
            self._parse(data)

    def _parse(self, data: bytes) -> None:
        try:
            event = _decode(data)
        except ValueError:
            try:  # a token can be half of a character, and some servers send it as it is
                text = json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False)
                event = _decode(text.encode(errors="replace"))
            except (ValueError, RecursionError):
                return self.fail("protocol", f"not a completion: {data.decode(errors='replace')}")
        return self._take(event)

    def _take(self, event: _Event) -> None:
        if event.error:
            self.fail("server_error", _message_of(event.error))
        if event.usage is not None:
            self.usage = event.usage
        if not event.choices:
            return
        choice = event.choices[0]
        if choice.finish_reason:
            self.finish_reason = choice.finish_reason
            if choice.finish_reason in ("error", "abort"):
                self.fail("server_error", f"the finish reason was {choice.finish_reason}")
        answer, reasoning = choice.text, None
        if part := choice.delta or choice.message:
            answer = (
                answer or part.content or (json.dumps(part.tool_calls) if part.tool_calls else "")
            )
            reasoning = part.reasoning_content or part.reasoning
        if not answer and not reasoning:
            return
        if self.first is None:
            self.first = self.now
        else:
            self.gaps_ms.append((self.now - self.last) * 1e3)
        self.last = self.now
        if reasoning:
            self.reasoning += reasoning.encode()
        if answer:
            self.answer += answer.encode()
            if self.first_answer is None:
                self.first_answer = self.now


def _is_whole(data: bytes) -> bool:
    try:
        json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return data.strip() == b"[DONE]"
    return True


def _message_in(body: bytes | bytearray) -> str:
    text = body.decode(errors="replace").strip()
    try:
        return _message_of(json.loads(text))
    except (ValueError, RecursionError):
        return text


def _message_of(error: Any) -> str:
    if isinstance(error, dict):
        for key in ("error", "message", "detail"):
            if error.get(key):
                return _message_of(error[key])
    text = error if isinstance(error, str) else json.dumps(error)
    return text.encode(errors="replace").decode()
