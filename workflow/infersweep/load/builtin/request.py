"""One request in flight, and the sample that it becomes."""

from typing import Any

from infersweep.load.apis import APIS
from infersweep.load.apis.reply import Usage
from infersweep.load.builtin.messages import Payload, SampleRow

_NO_USAGE = Usage()
_MOST_TOKENS = 2**31 - 1  # that the samples hold; the audit finds such a count absurd as well
# Counting a reply's text takes time and memory, so past the first requests only some are counted.
_FIRST_COUNTED, _FIRST_UNEVEN_COUNTED, _COUNTED_EVERY = 16, 512, 64


class Request:
    __slots__ = ("dialogue", "heard", "lag_s", "payload", "reply", "sent", "turn", "uploaded")

    def __init__(self, payload: Payload, turn: int = 1) -> None:
        self.payload = payload
        self.turn = turn
        self.dialogue: Any = None  # the `Dialogue` that a later turn belongs to
        self.reply = APIS[payload.api].reply(payload.stream)
        self.sent = 0.0
        self.uploaded: float | None = None  # when the system took the last of a large body
        self.heard = False  # some of the reply has come
        self.lag_s: float | None = None

    def record(self, start: float) -> SampleRow:
        """A failed request is credited with no tokens."""
        payload, reply, stream = self.payload, self.reply, self.payload.stream
        kind, message = reply.error or (None, None)
        usage = _NO_USAGE if kind else reply.usage or _NO_USAGE
        details = usage.prompt_tokens_details
        estimated = not usage.completion_tokens or usage.prompt_tokens is None
        uncounted = not kind and not usage.completion_tokens
        is_uneven = len(reply.gaps_ms) + 1 != usage.completion_tokens
        is_picked = payload.index < (_FIRST_UNEVEN_COUNTED if is_uneven else _FIRST_COUNTED)
        is_picked |= is_uneven and payload.index % _COUNTED_EVERY == 0
        keeps_text = uncounted or (stream and not kind and is_picked)
        hidden = usage.completion_tokens_details

        def since_start(time: float | None) -> float | None:
            return None if time is None else max(time, self.sent) - start

        has_text = reply.first is not None
        record = SampleRow(
            index=payload.index,
            reply=reply.text if keeps_text else None,
            first_chunk=reply.first_chunk if keeps_text else "",
            scheduled_s=payload.at_s,
            sent_s=self.sent - start,
            first_token_s=since_start(reply.first) if stream else None,
            first_answer_s=since_start(reply.first_answer) if stream else None,
            last_token_s=since_start(reply.last) if has_text or not (stream or kind) else None,
            ended_s=max(reply.now, self.sent) - start,
            chunk_gaps_ms=reply.gaps_ms.tobytes() if stream else None,
            asked_input_tokens=payload.input_tokens,
            asked_output_tokens=payload.output_tokens or None,
            input_tokens=_storable(usage.prompt_tokens),
            output_tokens=_storable(usage.completion_tokens),
            cached_tokens=_storable(details.cached_tokens) if details else None,
            tokens_estimated=None if kind else estimated,
            turn=self.turn,
            finish_reason=reply.finish_reason,
            error=kind,
            error_message=message,
            client_lag_ms=None if self.lag_s is None else self.lag_s * 1e3,
            reasoning_tokens=_storable(hidden.reasoning_tokens) if hidden else None,
        )
        if kind:
            record.failed_api = payload.api
        if self.uploaded:
            record.upload_ms = (self.uploaded - self.sent) * 1e3
        record.cacheable_tokens = _storable(payload.cacheable_tokens)
        if payload.is_checked and not kind:
            calls = [(call.name, call.arguments) for call in reply.tool_calls]
            record.said = reply.answer.decode(), calls
        if not reply.generates:
            record.asked_output_tokens, record.reply = 0, None
            record.first_token_s = record.first_answer_s = record.chunk_gaps_ms = None
            if not kind:
                record.output_tokens, record.tokens_estimated = 0, usage.prompt_tokens is None
        return record


def _storable(count: int | None) -> int | None:
    return count and max(0, min(count, _MOST_TOKENS))
