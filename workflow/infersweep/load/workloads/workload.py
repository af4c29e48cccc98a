"""A load's requests, which depend on its settings, its seed and the repeat, never on a server."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import takewhile

import numpy as np

from infersweep.config.load import Load
from infersweep.load.conversation import Conversation, fingerprint_of
from infersweep.load.workloads.checks import in_class, planned_requests
from infersweep.load.workloads.draws import Draws, arrivals, point_key
from infersweep.load.workloads.mix import interleaved, quotas
from infersweep.load.workloads.source import Source, Stage
from infersweep.load.workloads.tokenizer import Tokenizer, name_of
from infersweep.model.settings import WorkloadFacts


def class_tokenizer(part: Load, load: Load, tokenizer: str) -> str:
    """A class's own, or else `tokenizer`, which is the load's."""
    chosen = part.tokenizer
    return tokenizer if not chosen or chosen == load.tokenizer else name_of(chosen)


class Workload:
    """Making one gets the tokenizer and prepares the dataset, or raises SettingError.

    With `token_ids`, random and traced prompts for single-turn completions come as ids.
    """

    def __init__(
        self,
        load: Load,
        tokenizer: str,
        repeat: int = 1,
        token_ids: bool = False,
        class_tokenizers: Mapping[str, str] | None = None,
    ):
        self._load, self._repeat = load, repeat
        key, shape = point_key(load, repeat), (load.seed, repeat)
        self._classes: dict[str, Source] = {}
        for name, part in load.classes.items():
            own = (class_tokenizers or {}).get(name) or class_tokenizer(part, load, tokenizer)
            with in_class(name):
                self._classes[name] = Source(part, own, f"{key} {name}", (*shape, name), token_ids)
        self._plain = None if load.mix else Source(load, tokenizer, key, shape, token_ids)
        self.dataset = self._plain.dataset if self._plain else None
        self.is_trace = bool(self._plain and self._plain.is_trace)
        self._class_names: list[str] = []  # of the measured conversations that are drawn so far

    @property
    def tokenizer(self) -> Tokenizer:
        return self.tokenizer_of(None)

    def tokenizer_of(self, class_name: str | None) -> Tokenizer:
        return (self._plain or self._classes[class_name or min(self._classes)]).tokenizer

    def class_of(self, conversation: int) -> str | None:
        """Of a measured conversation, by its number."""
        return None if self._plain else self._class_names[conversation]

    def measured(self) -> Iterator[Conversation]:
        """In the order of sending. Endless if only `duration_s` bounds the load."""
        load, requests = self._load, planned_requests(self._load)
        if self._plain:
            source = self._shortened(self._plain.conversations("measured"))
        else:
            source = self._mixed("measured", quotas(self._weights, requests) if requests else None)
        if load.replay and (end_s := load.duration_s):
            return takewhile(lambda conversation: (conversation.at_s or 0) < end_s, source)
        if not requests:
            return source
        return _first_requests(
            source, requests, arrivals(load, self._repeat) if load.rate else None
        )

    def warmup(self) -> Iterator[Conversation]:
        """Single requests that share nothing with the measured ones but the declared prefix."""
        requests = self._load.warmup.count(self._load.concurrency)
        if self._plain:
            return _first_requests(self._plain.conversations("warm-up"), requests)
        # Each class may have a model or an adapter to load.
        counts = quotas(self._weights, requests).items()
        return self._mixed("warm-up", {name: max(n, min(requests, 1)) for name, n in counts})

    def facts(self, conversations: int) -> WorkloadFacts:
        """What became of the datasets, once that many measured conversations were sent."""
        if self._plain:
            return self._plain.facts(conversations)
        sent = Counter(self._class_names[:conversations])
        classes = {name: dict(source.facts(sent[name])) for name, source in self._classes.items()}
        return {"dataset_format": "mix", "classes": classes}

    @property
    def _weights(self) -> dict[str, float]:
        return {name: self._load.mix[name].weight for name in self._classes}

    def _mixed(self, stage: Stage, counts: dict[str, int] | None) -> Iterator[Conversation]:
        streams = {name: source.conversations(stage) for name, source in self._classes.items()}
        if counts:
            streams = {name: _first_requests(streams[name], counts[name]) for name in streams}
        draws = Draws("mix", self._load.seed, self._repeat, stage)
        for number, conversation in enumerate(interleaved(streams, self._weights, draws)):
            source = self._classes[name := conversation.class_name or ""]
            # Each model has its own cache, and a trace repeats its prompts on purpose.
            apart = f"{source.load.model} {number if source.is_trace else ''}"
            conversation.fingerprint = fingerprint_of(conversation.fingerprint + apart.encode())
            if stage == "measured" and number == len(self._class_names):
                self._class_names.append(name)
            yield conversation

    def _shortened(self, source: Iterator[Conversation]) -> Iterator[Conversation]:
        """Cuts recorded sessions, if the first few would leave the other streams no requests."""
        load, selection = self._load, self._plain and self._plain.selection
        requests, streams = load.request_count, load.concurrency
        most = None
        if selection and selection.has_sessions and requests and streams and not load.is_paced:
            opening = np.resize(selection.lengths, streams)
            if opening.sum() > requests:
                limits = range(1, int(opening.max()))
                most = max(1, sum(np.minimum(opening, n).sum() <= requests for n in limits))
        for conversation in source:
            if most:
                conversation.keep(most)
            yield conversation


def _first_requests(
    source: Iterator[Conversation], requests: int, times: list[float] | None = None
) -> Iterator[Conversation]:
    """A conversation is due at the time of its first request, and uses up a time for each turn."""
    taken = 0
    while taken < requests and (conversation := next(source, None)):
        conversation.keep(requests - taken)
        if times:
            conversation.at_s = times[taken]
        taken += len(conversation.turns)
        yield conversation
