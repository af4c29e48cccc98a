"""Parses one HTTP reply, streamed or not, from bytes that may be split anywhere. It does no I/O."""

import json
import zlib
from array import array
from functools import lru_cache
from typing import Any

import httptools
from msgspec import Struct

from infersweep.load.apis.failures import (
    error_in,
    finish_reason_of,
    message_in,
    names_an_error,
    was_cut_off,
)

_LONGEST_MESSAGE = 2000
_LONGEST_EVENT = 1 << 26
_LONGEST_SPREAD = 1 << 14  # of an event over several lines, which is parsed again with each
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_KEEP_ALIVES = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")  # events that hold anything
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class CompletionDetails(Struct, gc=False):
    reasoning_tokens: int | None = None


class Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: CompletionDetails | None = None


class ToolCall(Struct, gc=False):
    id: str = ""
    name: str = ""
    arguments: str = ""  # JSON, if the model wrote it well and to its end
    place: int | None = None  # by which a stream's later pieces name it


class Reply:
    """Set `now` to the time at which some bytes arrived, then `feed` them.

    This reads HTTP and server-sent events. An API's subclass says what an event means.
    """

    __slots__ = (
        "_body", "_event", "_inflater", "_is_error", "_is_event_stream", "_location", "_parser",
        "_partial", "_plain", "_status", "_stream", "_unfinished", "answer", "complete", "done",
        "error", "feed", "finish_reason", "first", "first_answer", "first_chunk", "gaps_ms",
        "keep_alive", "last", "now", "reasoning", "tool_calls", "usage",
    )  # fmt: skip
    generates = True  # false for a reply that holds a result, and no tokens
    says_why_it_ends = False  # true where a stream's last mark alone doesn't make it whole

    def __init__(self, stream: bool) -> None:
        self._stream = stream
        self._parser: Any = httptools.HttpResponseParser(self)
        self.feed: Any = self._parser.feed_data  # raises httptools.HttpParserError
        self._status = 0
        self._is_event_stream = False  # the body is one, and isn't to be kept whole
        self._plain = False  # and the bytes so far end between two events
        self._unfinished = b""
        self._partial = b""  # the lines so far of an object that is spread over several
        self._event = b""  # the name of the one that is being read
        self._is_error = False  # by that name
        self._inflater: Any = None
        self._location = b""
        self._body = bytearray()
        self.now = 0.0
        self.first: float | None = None
        self.first_answer: float | None = None
        self.first_chunk = ""
        self.last = 0.0
        self.gaps_ms = array("f")
        self.answer = bytearray()
        self.reasoning = bytearray()
        self.tool_calls: list[ToolCall] = []
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.error: tuple[str, str] | None = None  # kind and message
        self.done = False  # the stream said so
        self.complete = False  # the HTTP message ended
        self.keep_alive = False

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"location":
            self._location = value
        elif name == b"content-encoding":  # we ask for none, and some servers don't listen
            if (coding := value.strip().lower()) in (b"gzip", b"x-gzip", b"deflate"):
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            elif coding not in (b"", b"identity"):
                self.fail("protocol", f"the reply is compressed with {message_in(coding)}")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self._is_event_stream = self._stream and self._status == 200
        self._plain = self._is_event_stream and not self._inflater

    def decode(self, data: bytes) -> Any:
        """Parses an event or a whole reply. Raises ValueError if it is not one of this API's."""
        raise NotImplementedError

    def take(self, event: Any) -> bool:
        """Notes what `decode` gave: with `add_text`, `finish`, `fail`, `usage` and `done`.

        False if it held no result, and so may tell of an error.
        """
        raise NotImplementedError

    def look_for_error(self, data: bytes) -> None:
        if self._event not in _KEEP_ALIVES and (message := error_in(data)):
            self.fail("server_error", message)

    def finish(self, reason: str) -> None:
        self.finish_reason = finish_reason_of(reason)
        if was_cut_off(reason):
            self.fail("server_error", f"the finish reason was {reason}")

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
        elif self._location and 300 <= self._status < 400:
            target = message_in(self._location.partition(b"?")[0])
            self.fail(f"http_{self._status}", f"redirected to {target}")
        elif self._status != 200:
            self.fail(f"http_{self._status}", message_in(self._body))
        elif self._stream:
            self._close_stream()
        else:
            self._close_whole()
        if self.usage and not self.usage.prompt_tokens:  # no prompt is empty, so 0 means unknown
            self.usage.prompt_tokens = self.usage.prompt_tokens_details = None
        if not self.generates:
            if not self.done:
                self.fail("empty", f"the reply held no result: {message_in(self._body)}")
        elif self.first is None and not (self.usage and self.usage.completion_tokens):
            self.fail("empty", "the reply held no generated text")

    def _close_stream(self) -> None:
        if self._unfinished.startswith(b"data:") and _is_whole(self._unfinished[5:]):
            self.on_body(b"\n")
        if self._partial:
            self._refuse(self._partial)
        other = self._body + self._unfinished
        if other:  # a server may break off its stream with a plain JSON error
            self.look_for_error(bytes(other))
        if self._is_error:
            self.fail("server_error", "the stream ended with an error that has no message")
        if self.finish_reason or (self.done and not self.says_why_it_ends):
            return
        if self.done:
            if not (self.usage and self.usage.completion_tokens):
                self.fail("truncated", "the stream ended with no finish reason and no usage")
            return
        if self.first is None and other.strip() and not other.startswith(b"data:"):
            self.fail("protocol", f"expected an event stream, got: {message_in(other)}")
        self.fail("truncated", "the stream ended with no finish reason and no [DONE]")

    def _close_whole(self) -> None:
        if not self.complete and not _is_whole(bytes(self._body)):
            self.fail("truncated", "the connection closed in the middle of the reply")
        self._parse(bytes(self._body))
        self.last = self.now

    def on_body(self, body: bytes) -> None:
        if self._inflater:
            try:
                body = self._inflater.decompress(body, _LONGEST_EVENT)
            except zlib.error as error:
                return self.fail("protocol", f"the reply can't be decompressed ({error})")
        if not self._is_event_stream:
            self._body += body
            return None
        lines = (self._unfinished + body).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = lines.pop()
        if len(self._unfinished) > _LONGEST_EVENT:
            self._unfinished = b""
            self.fail("protocol", "an event never ended")
        for line in lines:
            field, _, value = line.removeprefix(_BYTE_ORDER_MARK).partition(b":")
            if field == b"data":
                self._on_data(value.strip())
                self._event, self._is_error = b"", False
            elif field == b"event":
                if self._is_error:
                    self._on_data(b"")
                self._event = value.strip()
                self._is_error = _names_an_error(self._event)
            elif field == b"error":  # older llama.cpp
                self.fail("server_error", message_in(value))
            elif field not in (b"", b"id", b"retry"):
                self._body += line[: max(0, _LONGEST_MESSAGE - len(self._body))]
        self._plain = not (self._unfinished or self._event or self._partial or self._inflater)
        return None

    def _on_data(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.done, data = True, b""
        if self._is_error:
            self.fail("server_error", message_in(data) or "an error event with no message")
        elif data and self._event not in _KEEP_ALIVES:
            data, self._partial = self._partial + data, b""
            self._parse(data)

    def _parse(self, data: bytes) -> None:
        try:
            event = self.decode(data)
        except ValueError:
            try:  # a token can be half of a character, and some servers send it as it is
                text = json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False)
                event = self.decode(text.encode(errors="replace"))
            except (ValueError, RecursionError):
                is_opening = self._is_event_stream and data[:1] == b"{" and not _is_whole(data)
                if is_opening and len(data) < _LONGEST_SPREAD:
                    self._partial = data + b"\n"
                    return None
                return self._refuse(data)
        return None if self.take(event) else self.look_for_error(data)

    def _refuse(self, data: bytes) -> None:
        self.look_for_error(data)
        self.fail("protocol", f"not this API's reply: {data.decode(errors='replace').strip()}")

    @property
    def text(self) -> str:
        """All that was generated, as far as the reply shows it."""
        called = "".join(call.name + call.arguments for call in self.tool_calls)
        return (self.reasoning + self.answer).decode() + called

    def extend_call(
        self, place: int | None, call_id: str | None, name: str | None, arguments: str | None
    ) -> str:
        """Adds a piece to its tool call. Returns what is new, for `add_text`."""
        call = next((call for call in reversed(self.tool_calls) if call.place == place), None)
        # Some servers give all calls one place, or none.
        if call is None or (name and call.name and (call_id or call.id) != call.id):
            self.tool_calls.append(call := ToolCall(place=place))
        name = "" if name == call.name else name or ""  # some repeat it in every piece
        call.id = call.id or call_id or ""
        call.name += name
        call.arguments += arguments or ""
        return name + (arguments or "")

    def add_text(self, answer: str | None, reasoning: str | None = None, called: str = "") -> None:
        """Times one chunk."""
        if not (answer or reasoning or called):
            return
        if self.first is None:
            self.first, self.first_chunk = self.now, (reasoning or "") + (answer or "") + called
        else:
            self.gaps_ms.append((self.now - self.last) * 1e3)
        self.last = self.now
        if reasoning:
            self.reasoning += reasoning.encode()
        if answer:
            self.answer += answer.encode()
        if self.first_answer is None and (answer or called):
            self.first_answer = self.now


@lru_cache(maxsize=64)  # some APIs name every event
def _names_an_error(event: bytes) -> bool:
    return names_an_error(event.decode(errors="replace"))


def _is_whole(data: bytes) -> bool:
    try:
        json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return data.strip() == b"[DONE]"
    return True
