"""The files that a point leads to."""

import os
from functools import cache, lru_cache
from urllib import parse

from infersweep.store.folder import ExperimentFolder
from infersweep.store.results import AnyEntry, Entry, PointEntry

PAGES = "pages"  # in the experiment's folder
_MOST_PER_FOLDER = 40
_MOST_LOGS, _LOG_LINES, _LOG_BYTES = 2, 12, 1500
_quoted = lru_cache(maxsize=256)(parse.quote)


def page_link(entry: Entry) -> str | None:
    has_page = entry.failure or (isinstance(entry, PointEntry) and entry.record)
    return f"{PAGES}/{_quoted(entry.name)}.html" if has_page else None


class Links:
    """Addresses from the experiment's folder. Only files that exist are named."""

    def __init__(self, folder: ExperimentFolder) -> None:
        self.folder = folder
        self._in, self._end_of = cache(self._list), cache(self._read_end)

    def of(self, entry: AnyEntry) -> dict[str, str]:
        if not (record := entry.record or entry.failure):
            return {}
        own, category = ("runs", "points") if entry.record else ("failed", "failed")
        links = {
            "JSON": f"{category}/{_quoted(entry.name)}.json",
            **self._in(f"{own}/{entry.name}"),
        }
        if launch := record.provenance.launch:
            links |= {f"launch: {n}": path for n, path in self._in(f"launches/{launch}").items()}
        return links

    def logs(self, entry: PointEntry) -> dict[str, str]:
        """The last lines of its first logs, by label."""
        logs = [(label, path) for label, path in self.of(entry).items() if label.endswith(".log")]
        return {label: end for label, path in logs[:_MOST_LOGS] if (end := self._end_of(path))}

    def _list(self, inside: str) -> dict[str, str]:
        try:
            names = os.listdir(f"{self.folder.path}/{inside}")  # noqa: PTH208 - far quicker
        except OSError:
            return {}
        shown = sorted(name for name in names if name != "report.md" and name[0] != ".")
        return {name: f"{_quoted(inside)}/{_quoted(name)}" for name in shown[:_MOST_PER_FOLDER]}

    def _read_end(self, address: str) -> str:
        try:
            with (self.folder.path / parse.unquote(address)).open("rb") as file:
                start = file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
                lines = file.read(_LOG_BYTES).decode(errors="replace").splitlines()
        except OSError:
            return ""
        return "\n".join(lines[bool(start) and len(lines) > 1 :][-_LOG_LINES:])
