"""Prompts made of random one-token words: for `random`, for traces, and for tags and prefixes."""

import math
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from infersweep.config.load import Load
from infersweep.errors import SettingError
from infersweep.load.apis import APIS
from infersweep.load.conversation import Conversation, Turn, fingerprint_of
from infersweep.load.workloads.draws import Draws
from infersweep.load.workloads.prepared import PreparedDataset
from infersweep.load.workloads.reuse import SeenPrefixes
from infersweep.load.workloads.tokenizer import Tokenizer

Picks = NDArray[np.uint64]  # indices into the vocabulary
_TAG_BITS = 40
_PREFIXES_KEPT = 64
_NO_PICKS = np.empty(0, np.uint64)


class PromptBuilder:
    """Turns picks from a tokenizer's vocabulary into a prompt, as text or as token ids."""

    def __init__(self, load: Load, tokenizer: Tokenizer, token_ids: bool) -> None:
        self.tokenizer = tokenizer
        api = APIS[load.endpoint]
        self._token_ids = token_ids and api.takes_token_ids and load.turns == 1
        self._token_ids &= tokenizer.is_exact
        self._generates = api.generates
        wrapping = len(tokenizer.opening_ids) + len(tokenizer.closing_ids)
        self.special_tokens = 0 if api.has_chat_template else wrapping

    def pick(self, draws: Draws, count: int) -> Picks:
        return draws.below(len(self.tokenizer.vocabulary.words), count)

    def text(self, picks: Picks) -> str:
        if (step := self.tokenizer.tokens_per_word) != 1:  # evenly, so that prefixes stay shared
            picks = picks[(np.arange(max(1, round(len(picks) / step))) * step).astype(np.intp)]
        return " ".join(_arrays(self.tokenizer)[0][picks].tolist())

    def tag(self, draws: Draws) -> str:
        """A few words that no other prompt begins with."""
        return self.text(self.pick(draws, self.tag_tokens))

    @property
    def tag_tokens(self) -> int:
        return math.ceil(_TAG_BITS / math.log2(len(self.tokenizer.vocabulary.words)))

    def output_tokens(self, load: Load, lengths: Draws, recorded: int = 0) -> int:
        if not self._generates:
            return 0
        return lengths.length(load.output_tokens) if load.output_tokens else recorded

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


class Prefixes:
    """The prefixes that a load's prompts share. Each of its groups gets as many prompts."""

    def __init__(self, load: Load, builder: PromptBuilder, key: str, *, is_warmup: bool) -> None:
        self._load, self._builder, self._key = load, builder, key
        self._order, self._is_warmup = Draws(key, "groups"), is_warmup
        self._waiting: list[int] = []
        warmed = load.warmup.count(load.concurrency) * (load.warmup.per == "point")
        self._seen = set(range(min(warmed, load.prefix_groups)))
        self._picks = lru_cache(maxsize=_PREFIXES_KEPT)(self._picks_of)

    def draw(self) -> tuple[Picks, int | None]:
        """The next prompt's prefix, and how many of its tokens were sent before."""
        load = self._load
        if not load.prefix_tokens:
            return _NO_PICKS, None
        if not self._waiting:
            groups = load.prefix_groups
            order = range(groups) if self._is_warmup else self._order.order(groups).tolist()
            self._waiting = list(order)[::-1]
        group = self._waiting.pop()
        cacheable = load.prefix_tokens * (group in self._seen)
        self._seen.add(group)
        return self._picks(group), cacheable

    def _picks_of(self, group: int) -> Picks:
        draws = Draws(self._key, "prefix", *([group] if group else []))
        return self._builder.pick(draws, self._load.prefix_tokens)


@cache
def _arrays(tokenizer: Tokenizer) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    vocabulary = tokenizer.vocabulary
    return np.array(vocabulary.words, dtype=object), np.array(vocabulary.ids, dtype=object)


def random_conversations(
    load: Load, builder: PromptBuilder, prefixes: Prefixes, words: Draws, lengths: Draws
) -> Iterator[Conversation]:
    assert load.input_tokens
    while True:
        prefix, cacheable = prefixes.draw()
        own = lengths.length(load.input_tokens) - builder.special_tokens - len(prefix)
        picks = np.concatenate([prefix, builder.pick(words, own)])
        conversation = builder.conversation(picks, builder.output_tokens(load, lengths))
        conversation.turns[0].cacheable_tokens = cacheable
        for _ in range(load.turns - 1):
            text = builder.text(builder.pick(words, lengths.length(load.input_tokens)))
            conversation.turns.append(Turn(text, None, builder.output_tokens(load, lengths)))
        yield conversation


def trace_conversations(
    load: Load,
    builder: PromptBuilder,
    trace: PreparedDataset,
    rows: list[int],
    key: str,
    lengths: Draws,
) -> Iterator[Conversation]:
    """One pass over `rows`. Under one `key`, equal `hash_ids` give equal blocks of tokens."""
    size, rest, seen = trace.block_tokens, Draws(key), SeenPrefixes()
    began_ms = trace.times_ms[rows[0]]
    for number in rows:
        row = trace.row(number)
        asked = row.exchanges[0]
        wanted = lengths.length(load.input_tokens) if load.input_tokens else asked.input_tokens
        blocks = [builder.pick(Draws(key, block), size) for block in row.blocks]
        blocks.append(builder.pick(rest, max(0, wanted - size * len(blocks))))
        # Dropping from the front keeps the blocks' edges where the trace has them.
        picks = np.concatenate(blocks)[:wanted][min(builder.special_tokens, wanted - 1) :]
        output = builder.output_tokens(load, lengths, asked.output_tokens)
        conversation = builder.conversation(picks, output)
        if row.blocks:
            conversation.turns[0].cacheable_tokens = min(wanted, seen.note(row.blocks) * size)
        if load.replay:
            conversation.at_s = float(trace.times_ms[number] - began_ms) / 1e3 / load.replay_speed
        yield conversation
