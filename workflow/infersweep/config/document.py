"""Reads YAML 1.2 into plain data that remembers where each value was written."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from infersweep.errors import UsageError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # counted with aliases written out

UNSET: Final = type("Unset", (), {"__repr__": lambda _: "!unset"})()

_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".inf", ".Inf", ".INF"), float("inf")),
}
# Numbers with leading zeros stay text, so that `007` reaches an engine as it was typed.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]{0,30})(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Origin:
    """A line of a file, or a command-line option."""

    source: str
    line: int | None = None

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class Text(str):
    """A string that knows the folder it is relative to, should it be a path."""

    folder: Path
    is_quoted: bool = True


class Decimal(float):
    """A number that remembers its spelling, for the settings that are text: `1.10` is not `1.1`."""

    written: str

    def __repr__(self) -> str:
        return self.written


class YamlTable(dict[str, Any]):
    """A mapping that knows where each of its keys was written."""

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[str, Origin] = {}

    def put(self, key: str, value: Any, origin: Origin) -> None:
        self[key] = value
        self.origins[key] = origin

    def copy(self) -> "YamlTable":
        twin = YamlTable()
        twin.update(self)
        twin.origins = self.origins.copy()
        return twin

    def only(self, keys: Any) -> "YamlTable":
        part = YamlTable()
        for key, value in self.items():
            if key in keys:
                part.put(key, value, self.origins[key])
        return part


def read_table(path: Path) -> YamlTable:
    """A YAML or JSON file that holds one mapping. An empty file is an empty mapping."""
    value = parse(read_text(path), str(path), path.absolute().parent)
    if value is None:
        return YamlTable()
    if not isinstance(value, YamlTable):
        raise UsageError(f"{path}:1: expected `key: value` lines at the top level")
    return value


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise UsageError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from None


def parse(text: str, source: str, folder: Path, *, numbered: bool = True) -> Any:
    try:
        node = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        raise UsageError(_syntax_message(error, text, source, numbered)) from None
    except YAMLError as error:
        raise UsageError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise UsageError(f"{source}: nested deeper than the limit of {MAX_DEPTH}") from None
    return None if node is None else _Builder(source, folder, numbered).build(node, 0)


def _syntax_message(error: MarkedYAMLError, text: str, source: str, numbered: bool) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    message = f"{Origin(source, line + 1 if numbered else None)}: not valid YAML: {error.problem}"
    if error.context and error.context_mark and numbered:
        message += f" ({error.context} that begins on line {error.context_mark.line + 1})"
    if "\t" in "".join(text.splitlines()[line : line + 1]):
        message += "; indent with spaces, not tabs"
    if "\N{NO-BREAK SPACE}" in "".join(text.splitlines()[max(0, line - 1) : line + 1]):
        message += "; there is a no-break space here, as pasted text often has; type it again"
    return message


class _Builder:
    def __init__(self, source: str, folder: Path, numbered: bool) -> None:
        self.source, self.folder, self.numbered = source, folder, numbered
        self.values = 0

    def origin(self, node: Node) -> Origin:
        return Origin(self.source, node.start_mark.line + 1 if self.numbered else None)

    def refuse(self, node: Node, problem: str) -> UsageError:
        return UsageError(f"{self.origin(node)}: {problem}")

    def build(self, node: Node, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self.refuse(node, f"nested deeper than the limit of {MAX_DEPTH}")
        if self.values > MAX_VALUES:
            raise self.refuse(node, f"with its aliases written out, over {MAX_VALUES:,} values")
        tag = str(node.tag)
        if tag == "!unset":
            return UNSET
        if not tag.startswith("tag:yaml.org,2002:") or "python/" in tag:
            raise self.refuse(node, f"unknown tag {tag}; the only one is !unset")
        if isinstance(node, ScalarNode):
            return self.scalar(node)
        if isinstance(node, MappingNode):
            return self.mapping(node, depth)
        return [self.build(item, depth + 1) for item in node.value]

    def scalar(self, node: ScalarNode) -> Any:
        written = node.value
        if node.style is None and not str(node.tag).endswith(":str"):
            if written in _CONSTANTS:
                return _CONSTANTS[written]
            if _INTEGER.fullmatch(written):
                return int(written)
            if _FLOAT.fullmatch(written):
                number = Decimal(written)
                number.written = written
                return number
        text = Text(written)
        text.folder, text.is_quoted = self.folder, node.style is not None
        return text

    def mapping(self, node: MappingNode, depth: int) -> YamlTable:
        table, inherited = YamlTable(), []
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self.refuse(key_node, "a key must be plain text; quote text with { or [")
            key, value = key_node.value, self.build(value_node, depth + 1)
            if key == "<<":
                inherited += value if isinstance(value, list) else [value]
            elif key in table:
                raise self.refuse(key_node, f"{key}: written twice, first at {table.origins[key]}")
            else:
                table.put(key, value, self.origin(key_node))
        for parent in inherited:
            if not isinstance(parent, YamlTable):
                raise self.refuse(node, "`<<` takes a mapping or a list of mappings")
            for key in parent:
                if key not in table:
                    table.put(key, parent[key], parent.origins[key])
        return table
