"""Consoles on which users' text stays text, and the words that all messages share."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from infersweep.errors import printable


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def plain_console(*, stderr: bool = False) -> Console:
    return _PlainConsole(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_error(error: Exception | str) -> None:
    console = plain_console(stderr=True)
    console.print("error:", style="bold red", end=" ")
    console.print(str(error).replace("\n", "\n       "))


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{plural * (count != 1)}"


def listed(words: Iterable[str], most: int = 6) -> str:
    items = list(words)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def shown(path: Path) -> Path:
    """From the working folder, if it lies there."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def shell_line(argv: Sequence[str], env: Mapping[str, str | None]) -> str:
    """A command that is ready to paste. A variable whose value is None is removed."""
    unset = [word for name, value in env.items() if value is None for word in ("-u", name)]
    given = [f"{name}={shlex.quote(value)}" for name, value in env.items() if value is not None]
    return " ".join([*["env"] * bool(env), *map(shlex.quote, unset), *given, shlex.join(argv)])
