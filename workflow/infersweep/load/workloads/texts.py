"""Prompts from a dataset's text: at their own length, or cut and joined to a given one."""

from collections.abc import Iterator
from dataclasses import dataclass

from infersweep.config.load import Load
from infersweep.load.apis import APIS
from infersweep.load.conversation import Conversation, Turn, fingerprint_of
from infersweep.load.workloads.draws import Draws
from infersweep.load.workloads.rows import Exchange, Row
from infersweep.load.workloads.synthetic import Prefixes, PromptBuilder

_BREAK = "\n\n"
_SPARE_TOKENS = 8  # joining can merge tokens


@dataclass
class DatasetPrompts:
    load: Load
    builder: PromptBuilder
    rows: Iterator[Row]  # endless
    prefixes: Prefixes
    tags: Draws
    lengths: Draws
    most_turns: int | None

    def __iter__(self) -> Iterator[Conversation]:
        while True:
            tag = "" if self.load.verbatim else self.builder.tag(self.tags)
            prefix, cacheable = self.prefixes.draw()
            opening = " ".join(
                filter(None, (self.builder.text(prefix) if len(prefix) else "", tag))
            )
            made = self._fitted(opening) if self.load.input_tokens else self._as_written(opening)
            made.turns[0].cacheable_tokens = cacheable
            yield made

    def _as_written(self, opening: str) -> Conversation:
        load, row, count = self.load, next(self.rows), self.builder.tokenizer.count
        first = row.exchanges[0]
        if row.system and APIS[load.endpoint].has_chat_template:
            system, text = _joined(opening, row.system), first.text
        else:
            system, text = "", _joined(opening, row.system, first.text)
        tokens = count(system) + count(text) + self.builder.special_tokens
        turns = [Turn(text, tokens, self._output(first))]
        context = tokens + turns[0].output_tokens
        for exchange in row.exchanges[1 : self.most_turns]:
            output = self._output(exchange)
            context += exchange.input_tokens + output
            if not output or context > (load.max_context_tokens or context):
                break
            turns.append(Turn(exchange.text, None, output))
        return Conversation(turns, fingerprint_of((system + text).encode()), system or None)

    def _fitted(self, opening: str) -> Conversation:
        assert self.load.input_tokens
        tokens = self.lengths.length(self.load.input_tokens)
        text, output = self._text_of(tokens - self.builder.special_tokens, opening)
        turns = [Turn(text, tokens, output)]
        for _ in range(self.load.turns - 1):
            later, output = self._text_of(self.lengths.length(self.load.input_tokens), "")
            turns.append(Turn(later, None, output))
        return Conversation(turns, fingerprint_of(text.encode()))

    def _text_of(self, tokens: int, opening: str) -> tuple[str, int]:
        """Text of that length, and the output length that goes with its first row."""
        exchanges: list[Exchange] = []
        missing = tokens + _SPARE_TOKENS - self.load.prefix_tokens * bool(opening)
        while missing > 0:
            row = next(self.rows)
            exchanges += row.exchanges
            own = sum(exchange.input_tokens for exchange in row.exchanges)
            missing -= max(1, own - self.builder.tokenizer.count(row.system))
        whole = _joined(opening, *(exchange.text for exchange in exchanges))
        return self.builder.tokenizer.fit(whole, tokens), self._output(exchanges[0])

    def _output(self, exchange: Exchange) -> int:
        return self.builder.output_tokens(self.load, self.lengths, exchange.output_tokens)


def added_tokens(load: Load, builder: PromptBuilder) -> int:
    """How many more tokens a prompt has than its row."""
    opening = load.prefix_tokens + (0 if load.verbatim else builder.tag_tokens)
    count = builder.tokenizer.count
    joint = count(_joined("a", "a")) - 2 * count("a") if opening else 0
    return opening + joint + builder.special_tokens


def _joined(*parts: str) -> str:
    return _BREAK.join(filter(None, parts))
