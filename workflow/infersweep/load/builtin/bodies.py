"""Writes the conversations of one class as payloads, which a worker has only to send."""

import json as lenient_json
from collections.abc import Iterable
from dataclasses import replace

from msgspec import json

from infersweep.config.load import Load
from infersweep.config.passthrough import as_plain
from infersweep.launch.endpoint import Endpoint, request_target
from infersweep.load.apis import APIS
from infersweep.load.apis.api import Body
from infersweep.load.apis.probes import fields_of, headers_of
from infersweep.load.builtin.messages import LaterTurn, Payload
from infersweep.load.conversation import Conversation, Span, Turn
from infersweep.load.reply_checks import ReplyChecks
from infersweep.load.workloads.whole import tag_body

_PLACE = "@the-prompt@"
_MESSAGE = b'{"role":'


class BodyWriter:
    def __init__(self, load: Load, endpoint: Endpoint, checks: ReplyChecks):
        self._load, self._endpoint, self._checks = load, endpoint, checks
        self._api = APIS[load.endpoint]
        self._extra = as_plain(load.extra_body)
        self.shared_fields = self._shared = fields_of(load, endpoint)
        self._expected = checks.expectation(self._shared)
        loads = {
            name: load.model_copy(update={"endpoint": name})
            for name in (APIS if load.whole_requests else [load.endpoint])
        }
        self._heads = {name: _request_head(each, endpoint) for name, each in loads.items()}
        self._loads = loads
        if load.whole_requests:
            self.shared_fields = _present({"model": load.model} | self._extra)

    def payload(self, conversation: Conversation, index: int) -> Payload:
        first, *later = conversation.turns
        if first.body is None and not first.spans:
            body = json.encode(self._api.body(conversation, self._shared))
            payload = self._described(first, index, 1, self._shared, self._expected)
            payload.body, payload.at_s = body, conversation.at_s
            for number, turn in enumerate(later, 2):
                step = self._described(turn, index, number, self._shared, self._expected)
                payload.later.append(_step(step, turn, []))
        else:
            payload = self._recorded(conversation, index)
        payload.is_cut = conversation.is_cut
        return payload

    def _recorded(self, conversation: Conversation, index: int) -> Payload:
        """Its later bodies are spans of one text, which holds what they share only once."""
        text, steps = _SharedText(conversation.text), list[LaterTurn]()
        for number, turn in enumerate(conversation.turns, 1):
            if turn.body is None:
                alone = Conversation([replace(turn, prompt=_PLACE)], b"")
                body, expected = self._api.body(alone, self._shared), self._expected
                opening, _, closing = json.encode(body).partition(_PLACE.encode())
                spans = [*text.spans([opening]), *turn.spans, *text.spans([closing])]
            else:
                body = self._whole(turn)
                expected = self._checks.expectation(body)
                opening, *messages = json.encode(body).split(_MESSAGE)
                spans = text.spans([opening, *(_MESSAGE + each for each in messages)])
            steps.append(_step(self._described(turn, index, number, body, expected), turn, spans))
        first, *later = steps
        payload, shared = first.payload, text.whole()
        payload.body, payload.at_s = first.body_in(shared), conversation.at_s
        payload.later, payload.shared = later, shared if later else b""
        return payload

    def _described(
        self, turn: Turn, index: int, number: int, body: Body, expected: bytes
    ) -> Payload:
        api = turn.api or self._load.endpoint
        if expected:
            self._checks.expect(index, number, expected)
        return Payload(
            index,
            turn.at_s,
            b"",
            self._heads[api],
            api,
            bool(body.get("stream")),
            turn.input_tokens,
            turn.output_tokens,
            turn.cacheable_tokens,
            bool(expected),
        )

    def _whole(self, turn: Turn) -> Body:
        """A row's own fields stay, but for those that the load sets away from their defaults."""
        assert turn.body is not None and turn.api
        load, api = self._loads[turn.api], APIS[turn.api]
        body: Body = lenient_json.loads(bytes(turn.body))
        if turn.prompt:
            tag_body(body, str(turn.prompt))
        ours = api.shared_fields(load, self._endpoint)
        if not load.temperature:
            ours.pop("temperature", None)
        if body.get("model") and not load.model:
            ours.pop("model", None)
        if body.get("stream") is False:
            ours = {key: item for key, item in ours.items() if not key.startswith("stream")}
        if options := ours.get("stream_options"):
            ours["stream_options"] = (body.get("stream_options") or {}) | options
        elif not load.stream:
            body.pop("stream_options", None)
        field = [name for name in api.length_fields if ours.pop(name, None) is not None]
        if turn.output_tokens and turn.output_tokens != (limit := api.output_limit(body)):
            body |= dict.fromkeys([] if limit else field, 0)
            api.limit_output(body, turn.output_tokens)
            if isinstance(least := body.get("min_tokens"), int):
                body["min_tokens"] = min(least, turn.output_tokens)
        removed = [key for key, item in self._extra.items() if item is None]
        return {
            key: item for key, item in (body | ours | self._extra).items() if key not in removed
        }


class _SharedText:
    def __init__(self, start: bytes) -> None:
        self._start, self._end = start, len(start)
        self._places: dict[bytes, Span] = {}

    def spans(self, pieces: Iterable[bytes]) -> list[Span]:
        """Adds those that are new."""
        spans: list[Span] = []
        for piece in pieces:
            if piece not in self._places:
                self._places[piece] = self._end, self._end + len(piece)
                self._end += len(piece)
            begin, end = self._places[piece]
            spans.append((spans.pop()[0] if spans and spans[-1][1] == begin else begin, end))
        return spans

    def whole(self) -> bytes:
        return b"".join([self._start, *self._places])


def _step(payload: Payload, turn: Turn, spans: list[Span]) -> LaterTurn:
    text, images = ("", []) if spans else (str(turn.prompt), list(turn.images))
    return LaterTurn(payload, text, images, spans, turn.after, turn.pause_s, list(turn.joins))


def _present(fields: Body) -> Body:
    return {key: item for key, item in fields.items() if item is not None}


def _request_head(load: Load, endpoint: Endpoint) -> bytes:
    """Up to the value of Content-Length."""
    lines = [f"POST {request_target(endpoint.address(APIS[load.endpoint].path))} HTTP/1.1"]
    headers = endpoint.headers(headers_of(load, endpoint.api_key))
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "Content-Length: "]).encode()
