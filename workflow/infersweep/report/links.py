"""The files that a point leads to."""

import os
from functools import cache, lru_cache
from urllib import parse

from infersweep.store.folder import ExperimentFolder
from infersweep.store.results import PointEntry

_MOST_PER_FOLDER = 40
_quoted = lru_cache(maxsize=256)(parse.quote)


class Links:
    """Addresses from the experiment's folder. Only files that exist are named."""

    def __init__(self, folder: ExperimentFolder) -> None:
        self.folder = folder
        self._in = cache(self._list)

    def of(self, entry: PointEntry) -> dict[str, str]:
        if not (record := entry.record or entry.failure):
            return {}
        own, shelf = ("runs", "points") if entry.record else ("failed", "failed")
        links = {"JSON": f"{shelf}/{_quoted(entry.name)}.json", **self._in(f"{own}/{entry.name}")}
        if launch := record.provenance.launch:
            links |= {f"launch: {n}": path for n, path in self._in(f"launches/{launch}").items()}
        return links

    def _list(self, inside: str) -> dict[str, str]:
        try:
            names = os.listdir(f"{self.folder.path}/{inside}")  # noqa: PTH208 - far quicker
        except OSError:
            return {}
        shown = sorted(name for name in names if name != "report.md" and name[0] != ".")
        return {name: f"{_quoted(inside)}/{_quoted(name)}" for name in shown[:_MOST_PER_FOLDER]}
