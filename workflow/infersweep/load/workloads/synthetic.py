"""Prompts made of random one-token words: for `random`, for traces, and for tags and prefixes."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from infersweep.config.load import Load
from infersweep.errors import SettingError
from infersweep.load.workloads.conversation import Conversation, Turn, fingerprint_of
from infersweep.load.workloads.draws import Draws
from infersweep.load.workloads.prepared import PreparedDataset
from infersweep.load.workloads.tokenizer import Tokenizer

Picks = NDArray[np.uint64]  # indices into the vocabulary
_TAG_BITS = 40


class Wording:
    """Turns picks from a tokenizer's vocabulary into a prompt, as text or as token ids."""

    def __init__(self, load: Load, tokenizer: Tokenizer, token_ids: bool) -> None:
        self.tokenizer = tokenizer
        completes = load.endpoint == "completions"
        self._token_ids = token_ids and completes and load.turns == 1
        wrapping = len(tokenizer.opening_ids) + len(tokenizer.closing_ids)
        self.special_tokens = wrapping if completes else 0

    def pick(self, draws: Draws, count: int) -> Picks:
        return draws.below(len(self.tokenizer.vocabulary.words), count)

    def text(self, picks: Picks) -> str:
        return " ".join(_arrays(self.tokenizer)[0][picks].tolist())

    def tag(self, draws: Draws) -> str:
        """A few words that no other prompt begins with."""
        return self.text(self.pick(draws, self.tag_tokens))

    @property
    def tag_tokens(self) -> int:
        return math.ceil(_TAG_BITS / math.log2(len(self.tokenizer.vocabulary.words)))

    def conversation(self, picks: Picks, output_tokens: int) -> Conversation:
        tokenizer = self.tokenizer
        prompt: str | list[int]
        if self._token_ids:
            ids = _arrays(tokenizer)[1][picks].tolist()
            prompt = [*tokenizer.opening_ids, *ids, *tokenizer.closing_ids]
        else:
            prompt = self.text(picks)
        turn = Turn(prompt, len(picks) + self.special_tokens, output_tokens)
        return Conversation([turn], fingerprint_of(picks.tobytes()))

    def check_room(self, load: Load) -> None:
        taken = self.special_tokens + load.prefix_tokens
        if load.input_tokens and load.input_tokens.min <= taken:
            raise SettingError(
                "load.input_tokens",
                f"must be above {taken}, which special tokens and load.prefix_tokens take up",
            )


@cache
def _arrays(tokenizer: Tokenizer) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    vocabulary = tokenizer.vocabulary
    return np.array(vocabulary.words, dtype=object), np.array(vocabulary.ids, dtype=object)


def random_conversations(
    load: Load, wording: Wording, prefix: Picks, words: Draws, lengths: Draws
) -> Iterator[Conversation]:
    assert load.input_tokens and load.output_tokens
    while True:
        own = lengths.length(load.input_tokens) - wording.special_tokens - len(prefix)
        picks = np.concatenate([prefix, wording.pick(words, own)])
        conversation = wording.conversation(picks, lengths.length(load.output_tokens))
        for _ in range(load.turns - 1):
            text = wording.text(wording.pick(words, lengths.length(load.input_tokens)))
            conversation.turns.append(Turn(text, None, lengths.length(load.output_tokens)))
        yield conversation


def trace_conversations(
    load: Load, wording: Wording, trace: PreparedDataset, rows: list[int], key: str, lengths: Draws
) -> Iterator[Conversation]:
    """One pass over `rows`. Under one `key`, equal `hash_ids` give equal blocks of tokens."""
    size, rest = trace.block_tokens(), Draws(key)
    began_ms = trace.times_ms[rows[0]]
    for number in rows:
        row = trace.row(number)
        asked = row.exchanges[0]
        wanted = lengths.length(load.input_tokens) if load.input_tokens else asked.input_tokens
        blocks = [wording.pick(Draws(key, block), size) for block in row.blocks]
        blocks.append(wording.pick(rest, max(0, wanted - size * len(blocks))))
        # Dropping from the front keeps the blocks' edges where the trace has them.
        picks = np.concatenate(blocks)[:wanted][min(wording.special_tokens, wanted - 1) :]
        output = lengths.length(load.output_tokens) if load.output_tokens else asked.output_tokens
        conversation = wording.conversation(picks, output)
        if load.replay:
            conversation.at_s = float(trace.times_ms[number] - began_ms) / 1e3 / load.replay_speed
        yield conversation
