"""The conversations of a plain load, or of one class of a mix, with no amount and no rate."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Literal

from msgspec.structs import replace

from infersweep.config.load import Load
from infersweep.errors import SettingError
from infersweep.load.apis import APIS
from infersweep.load.apis.pooling import texts_of
from infersweep.load.conversation import Conversation, Turn, fingerprint_of
from infersweep.load.workloads.draws import Draws
from infersweep.load.workloads.images import drawn_images
from infersweep.load.workloads.prepared import PreparedDataset, prepare_dataset
from infersweep.load.workloads.reuse import SeenPrefixes
from infersweep.load.workloads.rows import Exchange, Row
from infersweep.load.workloads.selection import Selection
from infersweep.load.workloads.sessions import SessionText
from infersweep.load.workloads.synthetic import (
    Prefixes,
    PromptBuilder,
    random_conversations,
    trace_conversations,
)
from infersweep.load.workloads.texts import DatasetPrompts, added_tokens
from infersweep.load.workloads.tokenizer import open_tokenizer
from infersweep.model.settings import DATASET_READER, WorkloadFacts

Stage = Literal["measured", "warm-up"]


class Source:
    """Making one gets the tokenizer and prepares the dataset, or raises SettingError.

    The words follow `key`, which differs from point to point. Lengths, rows and pauses follow
    `shape`, which is the same along a sweep, so that its points compare.
    """

    def __init__(
        self, load: Load, tokenizer: str, key: str, shape: tuple[object, ...], token_ids: bool
    ) -> None:
        self.load, self._key, self._shape = load, key, shape
        self.tokenizer = open_tokenizer(tokenizer)
        self._builder = PromptBuilder(load, self.tokenizer, token_ids)
        self._builder.check_room(load)
        self._builder.check_room(self._for_warmup())
        self.dataset: PreparedDataset | None = None
        self.selection: Selection | None = None
        if load.dataset != "random":
            self.dataset = prepare_dataset(load, self.tokenizer)
            is_text = load.max_context_tokens and not (self.is_trace or load.whole_requests)
            added = added_tokens(load, self._builder) if is_text else 0
            self.selection = Selection(load, self.dataset, added)
            self._check_fit(self.selection.has_sessions)
        if not load.verbatim or load.input_tokens or load.prefix_tokens:
            _ = self.tokenizer.vocabulary  # refuses now a tokenizer that can't give one
        self._rows_drawn: list[int] = []  # by the end of each measured conversation

    @property
    def is_trace(self) -> bool:
        return self.dataset is not None and self.dataset.is_trace and not self.load.whole_requests

    def conversations(self, stage: Stage) -> Iterator[Conversation]:
        """Endless, but for a replay. Those of a warm-up are single requests."""
        load = self.load if stage == "measured" else self._for_warmup()
        pauses, pixels = Draws("pauses", *self._shape), Draws(self._key, stage, "images")
        batches = _in_batches(self._drawn(load, stage), load.batch_size)
        for number, (conversation, drawn) in enumerate(batches):
            if stage == "measured" and self.dataset and number == len(self._rows_drawn):
                self._rows_drawn.append(drawn)
            first, *later = conversation.turns
            if self.dataset and not (self.is_trace or self.tokenizer.is_exact):
                first.input_tokens = None
            if load.think_time_s:
                for turn in later:
                    turn.pause_s, turn.at_s = pauses.pause(load.think_time_s), None
            if load.images:
                for turn in conversation.turns:
                    turn.images = drawn_images(load.images, pixels)
            if load.prefix_cache == "warm":
                first.cacheable_tokens = first.input_tokens or first.cacheable_tokens
            elif first.cacheable_tokens is None and (later or load.turns > 1):
                first.cacheable_tokens = 0
            yield conversation

    def facts(self, conversations: int) -> WorkloadFacts:
        """What became of the dataset, once that many measured conversations were sent."""
        if self.dataset is None or self.selection is None:
            return {"dataset_format": "random"}
        drawn = self._rows_drawn[conversations - 1] if conversations else 0
        usable = len(self.selection.rows)
        facts: WorkloadFacts = {
            "dataset_format": self.dataset.format,
            "dataset_reader": DATASET_READER,
            "rows_usable": usable,
            "rows_skipped": self.dataset.rows_read - usable,
            "rows_reused": max(0, drawn - usable),
        }
        if left_out := self.dataset.contents.left_out:
            facts["rows_cut"] = left_out
        return facts

    def _check_fit(self, has_sessions: bool) -> None:
        load, name = self.load, getattr(self.load.dataset, "name", "")
        if self.is_trace:
            for key in ("input_tokens", "prefix_tokens", "verbatim", "turns"):
                if getattr(load, key) != Load.model_fields[key].default:
                    problem = f"the trace {name} decides the prompts; remove this"
                    raise SettingError(f"load.{key}", problem)
        elif load.input_tokens and (load.replay or has_sessions):
            problem = f"joins the rows of {name}, which would lose their times and sessions"
            raise SettingError("load.input_tokens", f"{problem}; remove this")
        if not self.tokenizer.is_exact:
            self._check_uncounted(name)
        if load.think_time_s and load.turns == 1 and not has_sessions:
            raise SettingError("load.think_time_s", f"needs load.turns, as {name} has no sessions")
        if load.replay_speed != 1 and not (load.replay or has_sessions):
            raise SettingError("load.replay_speed", "needs load.replay: true")
        if has_sessions and load.client != "builtin":
            problem = f"{name} holds sessions, which only the built-in client can send"
            raise SettingError("load.dataset", problem)
        if has_sessions and not (APIS[load.endpoint].generates or load.whole_requests):
            problem = f"{name} holds sessions, and `{load.endpoint}` has no turns"
            raise SettingError("load.dataset", problem)

    def _check_uncounted(self, name: str) -> None:
        """The server tells a text's length only once it is sent."""
        load, problem = self.load, None
        if self.is_trace:
            if self.tokenizer.tokens_per_word != 1:
                problem = f"the trace {name} needs words that are one token each"
        elif load.input_tokens or load.max_context_tokens:
            problem = f"the rows of {name} can't be cut or picked by their length"
        elif not (load.output_tokens or load.whole_requests or not load.generates):
            problem = f"the replies in {name} can't be counted, so set load.output_tokens"
        if problem:
            raise SettingError(
                "load.tokenizer", f"with the server's counts alone, {problem}; or name a tokenizer"
            )

    def _for_warmup(self) -> Load:
        load, warmup = self.load, self.load.warmup
        lengths = {
            "input_tokens": warmup.input_tokens or load.input_tokens,
            "output_tokens": warmup.output_tokens or load.output_tokens,
        }
        return load.model_copy(update={**lengths, "turns": 1, "replay": False})

    def _drawn(self, load: Load, stage: Stage) -> Iterator[tuple[Conversation, int]]:
        """Each with the number of rows that have been used so far."""
        lengths, words = Draws("lengths", *self._shape, stage), Draws(self._key, stage)
        prefixes = Prefixes(load, self._builder, self._key, is_warmup=stage == "warm-up")
        if self.dataset is None or self.selection is None:
            for conversation in random_conversations(load, self._builder, prefixes, words, lengths):
                yield conversation, 0
        elif self.is_trace or load.whole_requests:
            drawn = 0
            for lap in [0] if load.replay else count():
                for conversation in self._lap(load, stage, lap, lengths):
                    drawn += len(conversation.turns)
                    yield conversation, drawn
        else:
            yield from self._texts(load, stage, prefixes, words, lengths)

    def _lap(self, load: Load, stage: Stage, lap: int, lengths: Draws) -> Iterator[Conversation]:
        """One pass over a trace or a log, in its own order."""
        dataset, selection, builder = self.dataset, self.selection, self._builder
        assert dataset and selection
        key, is_measured = f"{self._key} {stage} {lap}", stage == "measured"
        is_flat = dataset.format in ("mooncake", "trace") and not selection.has_sessions
        if is_flat and not load.whole_requests:
            rows = selection.first_rows.tolist()
            yield from trace_conversations(load, builder, dataset, rows, key, lengths)
            return
        seen, own = SeenPrefixes(), Draws(key)
        order = selection.order[:: 1 if is_measured or self.is_trace else -1]
        for number, rows in zip(order, selection.sessions(order), strict=True):
            if not is_measured:
                del rows[1:]
            for asked in (row.exchanges[0] for row in rows):
                asked.output_tokens = self._builder.output_tokens(
                    load, lengths, asked.output_tokens
                )
                if load.input_tokens:  # of a warm-up
                    asked.input_tokens = lengths.length(load.input_tokens)
            if load.whole_requests:
                conversation = _whole(rows, number, seen, "" if is_measured else builder.tag(own))
            elif dataset.contents.has_local_blocks:
                text = SessionText(builder, dataset.block_tokens, f"{key} {number}", own)
                conversation = text.conversation(rows, SeenPrefixes())
            else:
                text = SessionText(builder, dataset.block_tokens, key, own)
                conversation = text.conversation(rows, seen)
            for turn, row in zip(conversation.turns, rows, strict=True):
                turn.after, turn.joins = row.after, row.joins
            self._set_times(load, conversation, [row.exchanges[0] for row in rows])
            yield conversation

    def _texts(
        self, load: Load, stage: Stage, prefixes: Prefixes, tags: Draws, lengths: Draws
    ) -> Iterator[tuple[Conversation, int]]:
        selection = self.selection
        assert selection
        order = selection.order
        if not load.replay:
            # Untagged prompts stay apart only by being other rows.
            key = self._key if load.verbatim else self._shape
            order = order[Draws("rows", key).order(len(order))][:: 1 if stage == "measured" else -1]
        drawn, exchanges = 0, list[Exchange]()

        def rows() -> Iterator[Row]:
            nonlocal drawn, exchanges
            while True:
                for first, *later in selection.sessions(order):
                    drawn += 1 + len(later)
                    if later:  # a row of a session may repeat its history
                        exchanges = [row.exchanges[-1] for row in (first, *later)]
                        first = replace(first, exchanges=exchanges)
                    exchanges = first.exchanges
                    yield first

        sends_all = selection.has_sessions and load.turns == 1 and stage == "measured"
        most_turns = None if sends_all else load.turns
        prompts = DatasetPrompts(load, self._builder, rows(), prefixes, tags, lengths, most_turns)
        for conversation in prompts:
            if load.replay and drawn > len(selection.rows):
                return
            if load.replay or selection.has_sessions:
                self._set_times(load, conversation, exchanges)
            yield conversation, drawn

    def _set_times(self, load: Load, conversation: Conversation, asked: Sequence[Exchange]) -> None:
        selection = self.selection
        assert selection
        began_ms = float(selection.began_ms[selection.order[0]])

        def due_s(time_ms: float | None) -> float | None:
            is_timed = load.replay and time_ms is not None
            return ((time_ms or 0) - began_ms) / 1e3 / load.replay_speed if is_timed else None

        if load.replay:
            conversation.at_s = due_s(asked[0].time_ms) or 0.0
        for turn, exchange in zip(conversation.turns[1:], asked[1:], strict=False):
            turn.pause_s = (exchange.pause_s or 0) / load.replay_speed
            turn.at_s = due_s(exchange.time_ms) if exchange.pause_s is None else None


def _in_batches(
    drawn: Iterator[tuple[Conversation, int]], size: int
) -> Iterator[tuple[Conversation, int]]:
    """Puts each `size` prompts into one request."""
    for conversation, rows in drawn:
        if others := list(islice(drawn, size - 1)):
            turn, more = conversation.turns[0], [each.turns[0] for each, _ in others]
            turn.more_texts = [texts_of(each)[0] for each, _ in others]
            turn.input_tokens = sum(each.input_tokens or 0 for each in (turn, *more))
            turn.cacheable_tokens = None
        yield conversation, others[-1][1] if others else rows


def _whole(rows: list[Row], number: int, seen: SeenPrefixes, tag: str) -> Conversation:
    turns = [
        Turn(
            tag,
            None,
            row.exchanges[0].output_tokens,
            cacheable_tokens=sum(row.block_tokens[: seen.note(row.blocks)]),
            body=row.body,
            api=row.api,
        )
        for row in rows
    ]
    # A log may hold one request twice, which is not the same as sending a row again.
    return Conversation(turns, fingerprint_of(f"{tag} {number} {rows[0].blocks}".encode()))
