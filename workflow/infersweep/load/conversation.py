"""The unit of a workload: one request, or a session of several."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

Span = tuple[int, int]


@dataclass(slots=True)
class Turn:
    """A later turn is added to the real replies, unless it has `spans` or a `body`."""

    prompt: str | list[int]  # token ids only where they were asked for
    input_tokens: int | None  # None where it depends on the replies, or on the server's template
    output_tokens: int  # 0: it has no limit, or its API makes no tokens
    images: Sequence[str] = ()  # data URLs, for an API that `takes_images`
    cacheable_tokens: int | None = None  # that an earlier request of the workload began with too
    spans: Sequence[Span] = ()  # in place of `prompt`: its pieces of `Conversation.text`
    body: memoryview | None = None  # a whole request, as JSON. `prompt` is then a tag for it
    api: str | None = None  # that the body is for
    # A later turn goes `pause_s` after the reply to the turn `after`, by default the one before.
    # It also waits for the replies to `joins`, and for `at_s`.
    after: int | None = None
    pause_s: float = 0
    joins: Sequence[int] = ()
    at_s: float | None = None
    more_texts: Sequence[str] = ()  # of a batch to embed or rank; they count in `input_tokens`


@dataclass(slots=True)
class Conversation:
    turns: list[Turn]
    fingerprint: bytes  # of its first request's prompt, the same for text and for token ids
    system: str | None = None  # only for chat; it counts in the first turn's input_tokens
    at_s: float | None = None  # when it is due, under a rate or a replay
    text: bytes = b""  # holds once what a traced session's prompts repeat; fit to stand in JSON
    class_name: str | None = None  # in a mix
    is_cut: bool = False  # it had more turns than were wanted

    def keep(self, turns: int) -> None:
        self.is_cut |= len(self.turns) > turns
        del self.turns[turns:]


def fingerprint_of(prompt: bytes) -> bytes:
    return hashlib.sha256(prompt).digest()[:12]
