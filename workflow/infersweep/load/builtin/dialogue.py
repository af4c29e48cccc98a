"""A session under way in a worker: which of its requests go next, and when."""

from msgspec import json

from infersweep.load.apis import APIS
from infersweep.load.builtin.messages import LaterTurn, SampleRow
from infersweep.load.builtin.request import Request


class Dialogue:
    """Turns are numbered from 0 here."""

    def __init__(self, first: Request) -> None:
        payload = first.payload
        self._steps, self._shared = dict(enumerate(payload.later, 1)), payload.shared
        self._began, self._is_whole = first.sent, not payload.is_cut
        self._ended: dict[int, float] = {}
        self._followers: dict[int, list[int]] = {}
        for number, step in self._steps.items():
            for earlier in {_after(number, step), *step.joins}:
                self._followers.setdefault(earlier, []).append(number)
        self._has_failed = False
        self.open = 1  # its requests that are in flight, or wait for their time
        self.outlasts_phase = False  # it is in a pause that goes on past the phase's end

    def on_end(
        self, request: Request, record: SampleRow, start: float, end: float
    ) -> list[tuple[float, Request]]:
        """The requests that this one's end lets go, each with its time. Completes `record`."""
        now, following = request.reply.now, []
        self._ended[request.turn - 1] = now
        self._has_failed |= request.reply.error is not None
        record.session, record.pause_s = record.index, 0.0
        for number in [] if self._has_failed else self._followers.get(request.turn - 1, []):
            step = self._steps[number]
            if not {_after(number, step), *step.joins} <= self._ended.keys():
                continue
            paused = self._ended[_after(number, step)] + step.pause_s
            due = max(now, paused, start + (step.payload.at_s or 0))
            record.pause_s = max(record.pause_s, min(due, end) - now)
            if due >= end:
                self.outlasts_phase |= now < end
                continue
            step.payload.at_s = due - start if due > now else None
            following.append((due, self._request(number, request)))
        self.open += len(following) - 1
        if not (self.open or self._steps or self._has_failed) and self._is_whole:
            record.session_s = max(self._ended.values()) - self._began
        return following

    def _request(self, number: int, last: Request) -> Request:
        step = self._steps.pop(number)
        payload = step.payload
        if step.spans:
            payload.body = step.body_in(self._shared)
        else:
            body = json.decode(last.payload.body)
            APIS[payload.api].add_turn(
                body, last.reply, step.text, payload.output_tokens, step.images
            )
            payload.body = json.encode(body)
            if (usage := last.reply.usage) and usage.prompt_tokens:
                # Reasoning isn't sent back, and so a reply that had some can't be found again.
                kept = 0 if last.reply.reasoning else usage.completion_tokens or 0
                payload.cacheable_tokens = usage.prompt_tokens + kept
        return Request(payload, number + 1)


def _after(number: int, step: LaterTurn) -> int:
    return number - 1 if step.after is None else step.after
