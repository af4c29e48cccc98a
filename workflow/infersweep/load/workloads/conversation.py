"""The unit of a workload: one request, or several that carry the replies forward."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Turn:
    prompt: str | list[int]  # token ids only where they were asked for
    input_tokens: int | None  # None in later turns, where it depends on the replies
    output_tokens: int


@dataclass(slots=True)
class Conversation:
    turns: list[Turn]
    fingerprint: bytes  # of its first request's prompt, the same for text and for token ids
    system: str | None = None  # only for chat; it counts in the first turn's input_tokens
    at_s: float | None = None  # when it is due, under a rate or a replay


def fingerprint_of(prompt: bytes) -> bytes:
    return hashlib.sha256(prompt).digest()[:12]
