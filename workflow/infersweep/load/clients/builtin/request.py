"""One request in flight, and what becomes of it: a sample, and perhaps a next turn."""

from msgspec import json

from infersweep.load.clients.builtin.messages import Record, Script
from infersweep.load.clients.builtin.reply import Reply, Usage

_NO_USAGE = Usage()


class Request:
    __slots__ = ("heard", "lag_s", "reply", "script", "sent", "turn")

    def __init__(self, script: Script, stream: bool, turn: int = 1) -> None:
        self.script = script
        self.turn = turn
        self.reply = Reply(stream)
        self.sent = 0.0
        self.heard = False  # some of the reply has come
        self.lag_s: float | None = None

    def next_turn(self) -> "Request | None":
        script = self.script
        if not script.later or self.reply.error:
            return None
        (text, output_tokens), *later = script.later
        body, answer = json.decode(script.body), self.reply.answer.decode()
        body["max_tokens"] = output_tokens
        if "messages" in body:
            body["messages"].append({"role": "assistant", "content": answer})
            body["messages"].append({"role": "user", "content": text})
        else:
            body["prompt"] += f"{answer}\n\n{text}"
        following = Script(script.index, None, json.encode(body), None, output_tokens, later)
        return Request(following, bool(body.get("stream")), self.turn + 1)

    def record(self, start: float, stream: bool) -> Record:
        """A failed request is credited with no tokens."""
        script, reply = self.script, self.reply
        kind, message = reply.error or (None, None)
        usage = _NO_USAGE if kind else reply.usage or _NO_USAGE
        details = usage.prompt_tokens_details
        estimated = not usage.completion_tokens or usage.prompt_tokens is None
        uncounted = not kind and not usage.completion_tokens

        def since_start(time: float | None) -> float | None:
            return None if time is None else max(time, self.sent) - start

        has_text = reply.first is not None
        return Record(
            index=script.index,
            reply=(reply.reasoning + reply.answer).decode() if uncounted else None,
            scheduled_s=script.at_s,
            sent_s=self.sent - start,
            first_token_s=since_start(reply.first) if stream else None,
            first_answer_s=since_start(reply.first_answer) if stream else None,
            last_token_s=since_start(reply.last) if has_text or not (stream or kind) else None,
            ended_s=max(reply.now, self.sent) - start,
            chunk_gaps_ms=reply.gaps_ms.tobytes() if stream else None,
            asked_input_tokens=script.input_tokens,
            asked_output_tokens=script.output_tokens,
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            cached_tokens=details.cached_tokens if details else None,
            tokens_estimated=None if kind else estimated,
            turn=self.turn,
            finish_reason=reply.finish_reason,
            error=kind,
            error_message=message,
            client_lag_ms=None if self.lag_s is None else self.lag_s * 1e3,
        )
