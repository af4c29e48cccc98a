"""Jinja, set up so that whatever a template prints stays text."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup, escape

from infersweep import __version__
from infersweep.config.document import read_text
from infersweep.disk import cache_folder
from infersweep.errors import UsageError, printable
from infersweep.report.table import Marked, Table

OURS = Path(__file__).with_name("templates")

_MARKDOWN_SIGNS = re.compile(
    r"[\\`*\[\]<>|~$#]|&(?=#|\w+;)|(?<![^\W_])_|_(?![^\W_])|^[-+=](?=[-+=\s]|$)|(?<=^\d)[.)](?=\s)"
)
_PLAIN = re.compile("[0-9,.%▁-█]*").fullmatch  # most cells, which need no escaping


class Markdown(str):
    """Text that is Markdown already."""


def as_markdown(value: Any) -> str:
    return value if isinstance(value, Markdown) else _escaped(str(value))


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(lambda sign: f"\\{sign[0]}", " ".join(printable(text).split()))


def code_block(text: str) -> Markdown:
    text = printable(text).rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return Markdown(f"{fence}text\n{text}\n{fence}")


class Templates:
    """Ours, under those of the same name in a user's folder."""

    def __init__(self, overrides: Path | None = None) -> None:
        if overrides is not None:
            check_templates(overrides)
        loader = jinja2.FunctionLoader(lambda name: _source(name, overrides))
        options: dict[str, Any] = {
            "loader": loader,
            "undefined": jinja2.StrictUndefined,
            "trim_blocks": True,
            "lstrip_blocks": True,
            "keep_trailing_newline": True,
            "auto_reload": False,
        }
        self._overrides = overrides
        self._html = jinja2.Environment(
            autoescape=True, bytecode_cache=_compiled("html"), **options
        )
        self._markdown = jinja2.Environment(
            finalize=as_markdown, bytecode_cache=_compiled("md"), **options
        )
        self._markdown.filters.update(code_block=code_block, safe=Markdown, table=_markdown_table)
        self._html.filters.update(table=_html_table, compact_json=_script_json, printable=printable)

    @cached_property
    def version(self) -> str:
        """Changes with the templates, and with the code that fills them."""
        files = [*OURS.iterdir(), *OURS.parent.glob("*.py"), *OURS.parents[1].glob("analysis/*.py")]
        files += self._overrides.rglob("*") if self._overrides else ()
        content = b"".join(path.read_bytes() for path in sorted(files) if path.is_file())
        return hashlib.sha256(content).hexdigest()

    def fill(self, name: str, /, **context: Any) -> str:
        environment = self._markdown if ".md" in name else self._html
        try:
            return environment.get_template(name).render(context)
        except jinja2.TemplateError as error:
            if self._overrides is None:
                raise
            where = getattr(error, "name", None) or name
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            problem = (
                "no such file" if isinstance(error, jinja2.TemplateNotFound) else error.message
            )
            raise UsageError(f"{self._overrides}: template {where}{line}: {problem}") from None


def check_templates(folder: Path) -> None:
    ours = sorted(path.name for path in OURS.iterdir())
    if not folder.is_dir():
        raise UsageError(f"{folder}: there is no such folder of templates")
    names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    if names and names.isdisjoint(ours):
        raise UsageError(f"{folder} overrides no template; name a file one of {', '.join(ours)}")


def _compiled(kind: str) -> jinja2.BytecodeCache | None:
    """Compiling the templates takes longer than filling them for a small sweep."""
    folder = cache_folder() / "templates" / __version__ / kind
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return jinja2.FileSystemBytecodeCache(str(folder)) if os.access(folder, os.W_OK) else None


def _source(name: str, overrides: Path | None) -> str | None:
    """`default/NAME` is always ours, for a user's template to extend."""
    own = name.removeprefix("default/")
    paths = [overrides / name, OURS / own] if overrides and own == name else [OURS / own]
    return next((read_text(path) for path in paths if path.is_file()), None)


def _script_json(data: Any) -> Markup:
    """For a script element, which only a `<` could end."""
    return Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c"))


@lru_cache(maxsize=4096)
def _html_cell(value: str | Marked) -> str:
    if isinstance(value, str):
        return value if _PLAIN(value) else str(escape(printable(value)))
    return f'<span class="pill {escape(value.tone)}">{escape(value.text)}</span>'


def _html_table(table: Table) -> Markup:
    """In few bytes, for a point's page: a label begins each row, and figures follow."""
    head = "<th>".join([_html_cell(column.title) for column in table.columns])
    rows = "<tr><td>".join(["<td>".join(map(_html_cell, row)) for row in table.rows])
    note = f'<p class="note">{_html_cell(table.note)}</p>' if table.note else ""
    return Markup(f'<div class="scroll"><table><tr><th>{head}<tr><td>{rows}</table></div>{note}')


def _markdown_cell(value: str | Marked) -> str:
    if isinstance(value, str):
        return value if _PLAIN(value) else _escaped(value)
    text = _escaped(value.text)
    if value.link:
        return f"[{text}]({value.link})"
    return f"**{text}**" if value.tone in ("better", "worse") else text


def _markdown_table(table: Table) -> Markdown:
    rule = ["---:" if column.numeric else "---" for column in table.columns]
    head = [as_markdown(column.title) for column in table.columns]
    rows: list[Iterable[str]] = [head, rule, *(map(_markdown_cell, row) for row in table.rows)]
    text = "\n".join([f"| {' | '.join(row)} |" for row in rows])
    return Markdown(f"{text}\n\n{as_markdown(table.note)}" if table.note else text)
