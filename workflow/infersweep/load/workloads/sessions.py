"""Makes the prompts of a traced session.

Each prompt repeats most of the one before. So the session's text is made once, and a prompt is a
few spans of it: time and memory grow with what is new, and not with the sum of the prompts.
"""

from collections.abc import Sequence

import numpy as np

from infersweep.load.conversation import Conversation, Span, Turn, fingerprint_of
from infersweep.load.workloads.draws import Draws, scrambled
from infersweep.load.workloads.reuse import SeenPrefixes
from infersweep.load.workloads.rows import Row
from infersweep.load.workloads.synthetic import Picks, PromptBuilder


class SessionText:
    """Under one `key`, equal ids give equal blocks of tokens. `own` gives the other tokens."""

    def __init__(self, builder: PromptBuilder, block_tokens: int, key: str, own: Draws) -> None:
        self._builder, self._size, self._own = builder, block_tokens, own
        self._salt = Draws(key, "blocks").below(2**63, 1)
        self._pieces: list[Picks] = []
        self._length = 0
        self._starts: dict[int, int] = {}  # of each block

    def conversation(self, rows: Sequence[Row], seen: SeenPrefixes) -> Conversation:
        turns: list[Turn] = []
        spans: list[Span] = []
        for row in rows:
            asked = row.exchanges[0]
            wanted = asked.input_tokens
            if row.blocks:
                blocks = row.blocks[: -(-wanted // self._size)]
                spans, shared = self._spans_of(blocks), seen.note(blocks) * self._size
            else:  # a prompt that has grown is taken to begin with the one before
                spans = spans if _total(spans) <= wanted else []
                shared = _total(spans)
            if (missing := wanted - _total(spans)) > 0:
                spans = [*spans, self._add(self._builder.pick(self._own, missing))]
            # Dropping from the front keeps the blocks' edges where the trace has them.
            dropped = min(self._builder.special_tokens, wanted - 1)
            turn = Turn("", wanted - dropped + self._builder.special_tokens, asked.output_tokens)
            turn.spans, turn.cacheable_tokens = (
                _between(spans, dropped, wanted),
                min(shared, wanted),
            )
            turns.append(turn)
        return self._written(turns)

    def _add(self, picks: Picks) -> Span:
        self._pieces.append(picks)
        self._length += len(picks)
        return self._length - len(picks), self._length

    def _spans_of(self, blocks: list[int]) -> list[Span]:
        size, known = self._size, self._starts
        if new := [block for block in dict.fromkeys(blocks) if block not in known]:
            seeds = scrambled(np.array(new, np.uint64) + self._salt)
            bits = scrambled(seeds[:, None] + np.arange(size, dtype=np.uint64)).ravel()
            words = np.uint64(len(self._builder.tokenizer.vocabulary.words))
            known.update(zip(new, range(*self._add(bits % words), size), strict=True))
        starts = np.array([known[block] for block in blocks])
        breaks = np.flatnonzero(np.diff(starts) != size)
        begins, ends = starts[np.append(0, breaks + 1)], starts[np.append(breaks, -1)] + size
        return list(zip(begins.tolist(), ends.tolist(), strict=True))

    def _written(self, turns: list[Turn]) -> Conversation:
        """Turns the spans from tokens into bytes. Each word has a space before it."""
        text = f" {self._builder.text(np.concatenate(self._pieces))}".encode()
        places = np.append(np.flatnonzero(np.frombuffer(text, np.uint8) == ord(" ")), len(text))
        for turn in turns:
            (begin, end), *rest = places[np.array(turn.spans)].tolist()
            turn.spans = [(begin + 1, end), *map(tuple, rest)]
        first = b"".join(text[begin:end] for begin, end in turns[0].spans)
        if len(turns) == 1:  # any client and any API can send a plain prompt
            turns[0].prompt, turns[0].spans, text = first.decode(), (), b""
        return Conversation(turns, fingerprint_of(first), text=text)


def _total(spans: Sequence[Span]) -> int:
    return sum(end - begin for begin, end in spans)


def _between(spans: Sequence[Span], first: int, last: int) -> list[Span]:
    """The part from the token `first` up to `last`, with spans that touch made one."""
    kept: list[Span] = []
    passed = 0
    for begin, end in spans:
        low, high = begin + max(0, first - passed), min(end, begin + last - passed)
        passed += end - begin
        if low < high:
            kept.append((kept.pop()[0] if kept and kept[-1][1] == low else low, high))
    return kept
