"""Counts and cuts text in tokens, and knows words that are exactly one token each."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any

from infersweep.disk import file_sha256
from infersweep.errors import SettingError

WORDS = "words"
_KEY = "load.tokenizer"
_REMEDY = "set it to a hub name, a folder with a tokenizer.json, that file, or `words`"
_FEWEST_WORDS = 16


@dataclass(frozen=True)
class Vocabulary:
    """Any of these words, joined by spaces, are one token each."""

    words: list[str]
    ids: list[int]


class Tokenizer(ABC):
    digest: str
    # What a server puts around a completion's prompt, such as a BOS token.
    opening_ids: tuple[int, ...] = ()
    closing_ids: tuple[int, ...] = ()

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def count(self, text: str) -> int:
        """Without the special tokens."""

    @abstractmethod
    def _start_of(self, text: str, tokens: int) -> str:
        """The text of the first tokens, which may itself have another count."""

    def fit(self, text: str, tokens: int) -> str:
        """The start of `text`, exactly `tokens` long, with no space for a template to trim."""
        kept = tokens
        while (count := self.count(start := self._start_of(text, kept).strip())) > tokens:
            kept -= 1
        return " ".join(filter(None, [start, *self.vocabulary.words[:1] * (tokens - count)]))


class WordTokenizer(Tokenizer):
    digest = WORDS

    @cached_property
    def vocabulary(self) -> Vocabulary:
        letters = product("bdfgklmnprstvz", "aeiou", "bdfgklmnprstvz", "aeiou", "nrs")
        words = ["".join(word) for word in letters]
        return Vocabulary(words, list(range(1000, 1000 + len(words))))

    def count(self, text: str) -> int:
        return len(text.split())

    def _start_of(self, text: str, tokens: int) -> str:
        ends = [word.end() for word in islice(re.finditer(r"\S+", text), tokens)]
        return text[: ends[-1]] if ends else ""


class FileTokenizer(Tokenizer):
    def __init__(self, file: Path) -> None:
        import tokenizers

        self._file = file
        try:
            self.digest = file_sha256(file)
            editable = tokenizers.Tokenizer.from_str(file.read_text(encoding="utf-8-sig"))
            editable.padding = editable.truncation = None
            self._compiled: Any = editable.compile()
        except Exception as error:  # the library raises plain Exception too
            raise SettingError(_KEY, f"can't read {file} ({error}); {_REMEDY}") from None
        bare, wrapped = self._ids("a"), self._compiled.encode("a").ids
        start = wrapped.index(bare[0]) if bare else len(wrapped)
        self.opening_ids = tuple(wrapped[:start])
        self.closing_ids = tuple(wrapped[start + len(bare) :])

    @cached_property
    def vocabulary(self) -> Vocabulary:
        entries = self._compiled.get_vocab(with_added_tokens=False)
        plain = (re.fullmatch(r"[Ġ▁ ]?([A-Za-z]{2,})", entry) for entry in entries)
        unknown = self._ids("\U000f0000\U000f0001")
        words, ids = [], []
        for word in sorted({found[1] for found in plain if found}):
            # One token at a text's start and one after a space, since templates trim.
            pair = self._ids(f"{word} {word}")
            if len(pair) == 2 and pair[1] not in unknown and len(self._ids(word)) == 1:
                words.append(word)
                ids.append(pair[1])
        if len(words) < _FEWEST_WORDS or self.count(" ".join(words)) != len(words):
            raise SettingError(
                _KEY,
                f"{self._file} has too few words that are one token each, so it can't make "
                "prompts of an exact length; use a dataset with load.verbatim, or `words`",
            )
        return Vocabulary(words, ids)

    def count(self, text: str) -> int:
        return len(self._compiled.encode(text, add_special_tokens=False))

    def _start_of(self, text: str, tokens: int) -> str:
        start: str = self._compiled.decode(self._ids(text)[:tokens], skip_special_tokens=False)
        return start.rstrip("\ufffd")  # a character that the cut went through

    def _ids(self, text: str) -> list[int]:
        return list(self._compiled.encode(text, add_special_tokens=False).ids)


@cache
def open_tokenizer(source: str) -> Tokenizer:
    """`source` is `words`, a hub name or an absolute path. Raises SettingError."""
    return WordTokenizer() if source == WORDS else FileTokenizer(tokenizer_file(source))


def tokenizer_file(source: str) -> Path:
    """The tokenizer.json of a hub name or an absolute path. Raises SettingError."""
    path = Path(source)
    if path.suffix.lower() == ".gguf":
        raise SettingError(_KEY, f"the GGUF file {source} gives no tokenizer; {_REMEDY}")
    if not path.is_absolute():
        return _from_hub(source)
    file = path / "tokenizer.json" if path.is_dir() else path
    if not file.is_file():
        raise SettingError(_KEY, f"there is no {file} on this machine; {_REMEDY}")
    return file


def _from_hub(name: str) -> Path:
    """The cached copy comes first, so that a node without a network uses what the driver got."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "tokenizer.json")
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, "tokenizer.json"))
    except Exception as error:  # the hub's errors share no base with those of its HTTP client
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise SettingError(
            _KEY,
            f"can't get the tokenizer.json of {name} ({cause}); {_REMEDY}. "
            "A gated model needs HF_TOKEN",
        ) from None
