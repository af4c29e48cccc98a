"""The one mechanism behind variants, axes and `--set`: a mapping from dotted path to value."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infersweep.config.document import UNSET, Origin, YamlTable, parse
from infersweep.config.load import AMOUNTS
from infersweep.errors import UsageError

_AMOUNT_PATHS = frozenset(f"load.{key}" for key in AMOUNTS)


def nest(overrides: YamlTable) -> YamlTable:
    """`{a.b: 1}` as `{a: {b: 1}}`."""
    nested = YamlTable()
    for path, value in overrides.items():
        origin = overrides.origins[path]
        keys = path.split(".")
        if not all(keys):
            raise UsageError(f"{origin}: {path!r} is not a dotted path, such as load.concurrency")
        for key in reversed(keys):
            outer = YamlTable()
            outer.put(key, value, origin)
            value = outer
        nested = _merge(nested, value, keep_unset=True)
    return nested


def overlay(base: YamlTable, layer: YamlTable) -> YamlTable:
    """`base` with a nested layer on top. Neither is changed."""
    merged = _merge(base, layer, keep_unset=False)
    load = layer.get("load")
    if isinstance(load, YamlTable) and any(load.get(key) not in (None, UNSET) for key in AMOUNTS):
        for cleared in set(AMOUNTS) - load.keys():
            merged["load"].pop(cleared, None)
    return merged


def _merge(base: YamlTable, layer: YamlTable, *, keep_unset: bool) -> YamlTable:
    merged = base.copy()
    for key, value in layer.items():
        if value is UNSET and not keep_unset:
            merged.pop(key, None)
        elif not isinstance(value, YamlTable):
            merged.put(key, value, layer.origins[key])
        elif isinstance(below := base.get(key), YamlTable):
            merged[key] = _merge(below, value, keep_unset=keep_unset)
        else:
            merged.put(key, _merge(YamlTable(), value, keep_unset=keep_unset), layer.origins[key])
    return merged


def leaves(layer: YamlTable, prefix: str = "") -> Iterator[tuple[str, Any, Origin]]:
    """Each path that a nested layer sets."""
    for key, value in layer.items():
        if isinstance(value, YamlTable):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value, layer.origins[key]


def overlap(path: str, other: str) -> bool:
    """Whether setting one path undoes setting the other."""
    if path in _AMOUNT_PATHS and other in _AMOUNT_PATHS:
        return True
    return f"{path}.".startswith(f"{other}.") or f"{other}.".startswith(f"{path}.")


def value_at(data: Any, path: str) -> Any:
    """The value at a dotted path in a table or in settings; UNSET where there is none."""
    for key in path.split("."):
        fields = data if isinstance(data, dict) else getattr(data, "__dict__", {})
        data = fields.get(key, UNSET)
    return data


def from_options(option: str, assignments: list[str] | tuple[str, ...]) -> YamlTable:
    """`--set PATH=VALUE` or `--sweep PATH=V,V` options. Values are read as YAML."""
    table = YamlTable()
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        source = f"{option} {path}"
        if not equals or not path:
            form = "PATH=V,V" if option == "--sweep" else "PATH=VALUE"
            raise UsageError(f"{source}: expected {form}, such as load.concurrency=8")
        if option == "--sweep" and not text.startswith("["):
            text = f"[{text}]"
        table.put(path, parse(text or '""', source, Path.cwd(), numbered=False), Origin(option))
    return table
