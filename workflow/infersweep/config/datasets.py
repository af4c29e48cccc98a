"""Datasets: those that config/datasets.yaml names, and plain files."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from infersweep.config.base import Count, Settings, setting
from infersweep.config.paths import absolute, digest_of

DatasetFormat = Literal["sharegpt", "openai", "prompts", "mooncake"]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]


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
        return Dataset(name=path.name, path=path, sha256=digest_of(path))
