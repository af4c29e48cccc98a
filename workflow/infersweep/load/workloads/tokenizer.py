"""Counts and cuts text in tokens, and knows words that are exactly one token each."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any

from infersweep.config.paths import Location
from infersweep.disk import file_sha256
from infersweep.errors import SettingError

WORDS, SERVER = "words", "server"
_KEY = "load.tokenizer"
_REMEDY = "set it to a hub name, a folder with a tokenizer.json, that file, `server` or `words`"
_FEWEST_WORDS = 16
_CHARACTERS_PER_TOKEN = 4
_COMMON = """
    the and for you are was not but all can her his one our out day get has him how man new now old
    see two way who did its let put say she too use any may own off end why try ask big few top set
    run far low red bad car air art age law war key job act add bit box cut die eat eye fit fun gas
    got hit hot ice lot map men mix net oil pay per raw sea sit six son sun tax ten via web win yes
"""
COMMON_WORDS = _COMMON.split()  # nearly every tokenizer has a token for each


class NoTokenizerFileError(SettingError):
    """The model is there, and keeps its tokenizer in another form."""


@dataclass(frozen=True)
class Vocabulary:
    """Any of these words, joined by spaces, are one token each."""

    words: list[str]
    ids: list[int]


class Tokenizer(ABC):
    digest: str
    is_exact = True  # `count` is more than a guess
    tokens_per_word: float = 1  # of the vocabulary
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


@dataclass(frozen=True)
class ServerCounts:
    """How a server counts `COMMON_WORDS`."""

    per_word: float = 1
    around: int = 0  # the special tokens of a prompt without a template

    @property
    def source(self) -> str:
        """For `open_tokenizer`."""
        return f"{SERVER}:{self.per_word}:{self.around}"


class ServerTokenizer(WordTokenizer):
    """For a model whose tokenizer we don't have. It knows no token's id, and counts no text."""

    digest = SERVER
    is_exact = False

    def __init__(self, counts: ServerCounts) -> None:
        self.tokens_per_word, self.opening_ids = counts.per_word, (0,) * counts.around

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(COMMON_WORDS, [0] * len(COMMON_WORDS))

    def count(self, text: str) -> int:
        return max(super().count(text), len(text) // _CHARACTERS_PER_TOKEN)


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


def name_of(setting: Location) -> str:
    """What `open_tokenizer` takes. A folder that is called `words` doesn't hide that name."""
    return str(setting) if setting in (WORDS, SERVER) else setting.source


@cache
def open_tokenizer(source: str) -> Tokenizer:
    """`source` is `words`, `server`, a hub name or an absolute path. Raises SettingError."""
    name, *counts = source.split(":")
    if name == SERVER:
        known = ServerCounts(float(counts[0]), int(counts[1])) if counts else ServerCounts()
        return ServerTokenizer(known)
    return WordTokenizer() if source == WORDS else FileTokenizer(tokenizer_file(source))


def tokenizer_file(source: str) -> Path:
    """The tokenizer.json of a hub name or an absolute path. Raises SettingError."""
    path = Path(source)
    if path.suffix.lower() == ".gguf":
        raise NoTokenizerFileError(_KEY, f"the GGUF file {source} gives no tokenizer; {_REMEDY}")
    if not path.is_absolute():
        return _from_hub(source)
    file = path / "tokenizer.json" if path.is_dir() else path
    if not file.is_file():
        kind = NoTokenizerFileError if path.is_dir() else SettingError
        raise kind(_KEY, f"there is no {file} on this machine; {_REMEDY}")
    return file


def _from_hub(name: str) -> Path:
    """The cached copy comes first, so that a node without a network uses what the driver got."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    cached = None
    try:
        cached = try_to_load_from_cache(name, "tokenizer.json")
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, "tokenizer.json"))
    except Exception as error:  # the hub's errors share no base with those of its HTTP client
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        # The cache remembers a file that a repository lacks.
        is_lacking = isinstance(error, RemoteEntryNotFoundError) or cached is not None
        raise (NoTokenizerFileError if is_lacking else SettingError)(
            _KEY,
            f"can't get the tokenizer.json of {name} ({cause}); {_REMEDY}. "
            "A gated model needs HF_TOKEN",
        ) from None
