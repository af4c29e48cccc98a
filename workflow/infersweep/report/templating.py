"""Jinja, set up so that whatever a template prints stays text."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2

from infersweep.config.document import read_text
from infersweep.errors import UsageError
from infersweep.report.table import Marked, Table
from infersweep.report.wording import printable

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
        self._html = jinja2.Environment(autoescape=True, **options)
        self._markdown = jinja2.Environment(finalize=as_markdown, **options)
        self._markdown.filters.update(code_block=code_block, safe=Markdown, table=_markdown_table)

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


def _source(name: str, overrides: Path | None) -> str | None:
    """`default/NAME` is always ours, for a user's template to extend."""
    own = name.removeprefix("default/")
    paths = [overrides / name, OURS / own] if overrides and own == name else [OURS / own]
    return next((read_text(path) for path in paths if path.is_file()), None)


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
