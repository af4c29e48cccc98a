"""A load's requests, which depend on its settings, its seed and the repeat, never on a server."""

from collections.abc import Iterator
from itertools import count, cycle, takewhile
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from infersweep.config.load import Load
from infersweep.errors import SettingError
from infersweep.load.workloads.conversation import Conversation
from infersweep.load.workloads.draws import Draws, arrivals, point_key
from infersweep.load.workloads.prepared import PreparedDataset, prepare_dataset
from infersweep.load.workloads.rows import Row
from infersweep.load.workloads.synthetic import Wording, random_conversations, trace_conversations
from infersweep.load.workloads.texts import Texts, added_tokens
from infersweep.load.workloads.tokenizer import open_tokenizer

_Phase = Literal["measured", "warm-up"]


class Workload:
    """Making one gets the tokenizer and prepares the dataset, or raises SettingError.

    With `token_ids`, random and traced prompts for single-turn completions come as ids.
    """

    def __init__(self, load: Load, tokenizer: str, repeat: int = 1, token_ids: bool = False):
        self._load, self._repeat = load, repeat
        self._key = point_key(load, repeat)
        self.tokenizer = open_tokenizer(tokenizer)
        self._wording = Wording(load, self.tokenizer, token_ids)
        self._wording.check_room(load)
        self._wording.check_room(self._for_warmup())
        self.dataset: PreparedDataset | None = None
        if load.dataset != "random":
            self.dataset = prepare_dataset(load.dataset, self.tokenizer)
            self._usable = _usable_rows(load, self.dataset, self._wording)
        if not load.verbatim or load.input_tokens or load.prefix_tokens:
            _ = self.tokenizer.vocabulary  # refuses now a tokenizer that can't give one
        self._rows_drawn: list[int] = []  # by the end of each measured conversation

    @property
    def is_trace(self) -> bool:
        return self.dataset is not None and self.dataset.format == "mooncake"

    def measured(self) -> Iterator[Conversation]:
        """In the order of sending. Endless if only `duration_s` bounds the load."""
        load, source = self._load, self._conversations(self._load, "measured")
        if load.rate:
            times = arrivals(load, self._repeat)
            return _first_requests(source, len(times), times)
        if load.replay and (end_s := load.duration_s):
            return takewhile(lambda conversation: (conversation.at_s or 0) < end_s, source)
        return _first_requests(source, load.request_count) if load.request_count else source

    def warmup(self) -> Iterator[Conversation]:
        """Single requests that share nothing with the measured ones but the declared prefix."""
        source = self._conversations(self._for_warmup(), "warm-up")
        return _first_requests(source, self._load.warmup.count(self._load.concurrency))

    def facts(self, conversations: int) -> dict[str, Any]:
        """What became of the dataset, once that many measured conversations were sent."""
        if self.dataset is None:
            return {"dataset_format": "random"}
        drawn = conversations if self.is_trace else self._rows_drawn[conversations - 1]
        return {
            "dataset_format": self.dataset.format,
            "rows_usable": len(self._usable),
            "rows_skipped": self.dataset.rows_read - len(self._usable),
            "rows_reused": max(0, drawn - len(self._usable)),
        }

    def _for_warmup(self) -> Load:
        load, warmup = self._load, self._load.warmup
        lengths = {
            "input_tokens": warmup.input_tokens or load.input_tokens,
            "output_tokens": warmup.output_tokens or load.output_tokens,
        }
        return load.model_copy(update={**lengths, "turns": 1, "replay": False})

    def _conversations(self, load: Load, phase: _Phase) -> Iterator[Conversation]:
        # Lengths and rows are the same along a sweep, so that its points compare; words are not.
        lengths = Draws("lengths", load.seed, self._repeat, phase)
        words = Draws(self._key, phase)
        prefix = np.empty(0, np.uint64)
        if load.prefix_tokens:
            prefix = self._wording.pick(Draws(self._key, "prefix"), load.prefix_tokens)
        if self.dataset is None:
            return random_conversations(load, self._wording, prefix, words, lengths)
        if self.is_trace:
            return self._laps(load, self.dataset, phase, lengths)
        return self._texts(
            load, self.dataset, phase, self._wording.text(prefix) if len(prefix) else "", lengths
        )

    def _laps(
        self, load: Load, trace: PreparedDataset, phase: _Phase, lengths: Draws
    ) -> Iterator[Conversation]:
        rows = self._usable.tolist()
        for lap in [0] if load.replay else count():
            key = f"{self._key} {phase} {lap}"
            yield from trace_conversations(load, self._wording, trace, rows, key, lengths)

    def _texts(
        self, load: Load, dataset: PreparedDataset, phase: _Phase, prefix: str, lengths: Draws
    ) -> Iterator[Conversation]:
        # Untagged prompts stay apart only by being other rows.
        key = self._key if load.verbatim else (load.seed, self._repeat)
        order = self._usable[Draws("rows", key).order(len(self._usable))]
        drawn = 0

        def rows() -> Iterator[Row]:
            nonlocal drawn
            for number in cycle(order if phase == "measured" else order[::-1]):
                drawn += 1
                yield dataset.row(number)

        tags = Draws(self._key, phase)
        for conversation in Texts(load, self._wording, rows(), prefix, tags, lengths):
            if phase == "measured":
                self._rows_drawn.append(drawn)
            yield conversation


def _first_requests(
    source: Iterator[Conversation], requests: int, times: list[float] | None = None
) -> Iterator[Conversation]:
    """A conversation is due at the time of its first request, and uses up a time for each turn."""
    taken = 0
    while taken < requests:
        conversation = next(source)
        del conversation.turns[requests - taken :]
        if times:
            conversation.at_s = times[taken]
        taken += len(conversation.turns)
        yield conversation


def _usable_rows(load: Load, dataset: PreparedDataset, wording: Wording) -> NDArray[np.intp]:
    name = getattr(load.dataset, "name", "")
    usable = (dataset.output_tokens > 0) | (load.output_tokens is not None)
    if not usable.any():
        raise SettingError(
            "load.output_tokens", f"no row of {name} has a reply or an output length, so set this"
        )
    if load.max_context_tokens:
        output = load.output_tokens.max if load.output_tokens else dataset.output_tokens
        added = 0 if dataset.format == "mooncake" else added_tokens(load, wording)
        whole = dataset.input_tokens + output + added
        if (shortest := int(whole[usable].min())) > load.max_context_tokens:
            raise SettingError(
                "load.max_context_tokens", f"no row of {name} fits; the shortest has {shortest}"
            )
        usable &= whole <= load.max_context_tokens
    rows = np.flatnonzero(usable)
    if dataset.format != "mooncake":
        if load.replay:
            raise SettingError("load.replay", f"needs a Mooncake trace, and {name} is none")
        return rows
    for key in ("input_tokens", "prefix_tokens", "verbatim", "turns"):
        if getattr(load, key) != Load.model_fields[key].default:
            raise SettingError(f"load.{key}", f"the trace {name} decides the prompts; remove this")
    if not load.replay:
        return rows
    if np.isnan(dataset.times_ms[rows]).any():
        raise SettingError("load.replay", f"some rows of {name} have no `timestamp`")
    if (load.request_count or 0) > len(rows):
        raise SettingError("load.requests", f"{name} has only {len(rows)} requests to replay")
    return rows[np.argsort(dataset.times_ms[rows], kind="stable")]
