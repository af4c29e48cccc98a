"""Datasets: those that config/datasets.yaml names, and plain files."""

import hashlib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from infersweep.config.base import Count, Settings, setting
from infersweep.config.paths import absolute, digest_of

DatasetFormat = Literal["sharegpt", "openai", "prompts", "mooncake", "bailian", "agent", "trace"]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]


class Columns(Settings):
    """Which of a table's columns holds what. A name may be dotted, for a nested field."""

    prompt: str | None = setting(None, "The prompt's text; with `whole_requests`, the body.")
    reply: str | None = setting(None, "The reply's text, which gives the output length.")
    input_tokens: str | None = setting(None, "The prompt's length, in a trace that has no text.")
    output_tokens: str | None = setting(None, "The output length.")
    session: str | None = setting(None, "Rows with one value here are the turns of one session.")
    time_s: str | None = setting(None, "When the request came: in seconds, or as a date and time.")
    time_ms: str | None = setting(None, "The same, in milliseconds.")

    @model_validator(mode="after")
    def _one_time(self) -> Self:
        if self.time_s and self.time_ms:
            raise ValueError("give only one of time_s and time_ms")
        return self


class NamedDataset(Settings):
    """An entry of config/datasets.yaml."""

    url: Annotated[str, Field(pattern=r"^https?://")] = setting(..., "Where to download it from.")
    format: DatasetFormat = setting(..., "How its rows are laid out.")
    sha256: Sha256 = setting(..., "The digest that the download must have.")
    bytes: Count | None = setting(None, "Its size, for the progress bar and the disk check.")
    description: str = setting("", "What it is, and whose.")


class Dataset(Settings):
    """A dataset as a point uses it. Only its content counts in the id."""

    name: str
    path: Path  # for a named dataset, where it lies once fetched
    sha256: str
    format: DatasetFormat | None = None  # None: told from the content
    url: str | None = None
    bytes: int | None = None

    def identity(self) -> Any:
        return {"sha256": self.sha256}


class Catalog(Settings):
    """The named datasets, and the folder that they are fetched into."""

    folder: Path = Path("datasets")
    entries: dict[str, NamedDataset] = Field(default_factory=dict)

    def find(self, written: str) -> Dataset:
        if entry := self.entries.get(written):
            digest = entry.sha256.lower()
            return Dataset(
                name=written,
                path=self.folder.absolute() / f"{written}-{digest[:12]}",
                sha256=digest,
                format=entry.format,
                url=entry.url,
                bytes=entry.bytes,
            )
        path = absolute(written)
        if not path.exists():
            close = get_close_matches(written.lower(), ["random", *self.entries], n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise ValueError(f"not `random`, a name in datasets.yaml or a file ({path}){hint}")
        return Dataset(name=path.name, path=path, sha256=content_digest(path))


def files_of(dataset: Path) -> list[Path]:
    """A folder stands for its files, in the order of their names."""
    if not dataset.is_dir():
        return [dataset]
    return sorted(file for file in dataset.iterdir() if file.is_file() and file.name[0] != ".")


def content_digest(dataset: Path) -> str:
    """Raises ValueError."""
    if not dataset.is_dir():
        return digest_of(dataset)
    if not (files := files_of(dataset)):
        raise ValueError(f"the folder {dataset} holds no files")
    return hashlib.sha256(" ".join(map(digest_of, files)).encode()).hexdigest()
