"""An experiment being put together from another tool's config."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.config.document import Origin, Text, YamlTable
from infersweep.config.mistakes import origin_of


@dataclass
class Draft:
    """Each value remembers the foreign line that it came from, so that errors point there."""

    source: YamlTable
    file: Path
    table: YamlTable = field(default_factory=YamlTable)
    notes: list[str] = field(default_factory=list)  # what was left out or changed

    def written(self, key: str) -> Any:
        """The foreign value at a dotted path, or None."""
        value: Any = self.source
        for part in key.split("."):
            value = value.get(part) if isinstance(value, YamlTable) else None
        return value

    def origin(self, key: str | None) -> Origin:
        found = origin_of(self.source, key.split(".")) if key else None
        return found if isinstance(found, Origin) else Origin(str(self.file))

    def put(self, path: str, value: Any, key: str | None = None) -> None:
        """Sets one of our dotted paths. `key` is the foreign one behind it."""
        origin = self.origin(key)
        *parents, last = path.split(".")
        table = self.table
        for parent in parents:
            if parent not in table:
                table.put(parent, YamlTable(), origin)
            table = table[parent]
        table.put(last, self.located(value, origin), origin)

    def carry(self, path: str, key: str) -> None:
        """Takes a foreign value over as it is, unless it is absent or empty."""
        if (value := self.written(key)) not in (None, ""):
            self.put(path, value, key)

    def located(self, value: Any, origin: Origin) -> Any:
        """Plain data in the form that reading a file gives."""
        if isinstance(value, dict):
            table, own = YamlTable(), getattr(value, "origins", {})
            for key, item in value.items():
                item_origin = own.get(key, origin)
                table.put(key, self.located(item, item_origin), item_origin)
            return table
        if isinstance(value, list | tuple):
            return [self.located(item, origin) for item in value]
        if type(value) is str:
            value = Text(value)
            value.folder = self.file.absolute().parent
        return value


def texts_in(table: YamlTable, prefix: str = "") -> Iterator[tuple[str, str, Origin]]:
    """Each string in nested tables and their lists, with its dotted path and its line."""
    for key, value in table.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, YamlTable):
                yield from texts_in(item, f"{prefix}{key}.")
            elif isinstance(item, str):
                yield prefix + key, item, table.origins[key]
