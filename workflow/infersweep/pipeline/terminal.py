"""Consoles on which users' text stays text."""

from rich.console import Console


def plain_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_error(error: Exception | str) -> None:
    console = plain_console(stderr=True)
    console.print("error:", style="bold red", end=" ")
    console.print(str(error).replace("\n", "\n       "))


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{plural * (count != 1)}"
