"""A table that the console, Markdown and HTML can each show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = False


@dataclass(frozen=True)
class Marked:
    """A cell with a link, or a tone: a verdict or a status."""

    text: str
    tone: str | None = None
    link: str | None = None

    def __str__(self) -> str:
        return self.text


Row = Sequence[str | Marked]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    note: str = ""

    def __bool__(self) -> bool:
        return bool(self.rows)

    def without_idle(self, title: str, filler: str) -> "Table":
        """Without that column, if it holds nothing but the filler."""
        at = [column.title for column in self.columns].index(title)
        if any(row[at] != filler for row in self.rows):
            return self
        rows = [[*row[:at], *row[at + 1 :]] for row in self.rows]
        return replace(self, columns=[*self.columns[:at], *self.columns[at + 1 :]], rows=rows)

    @classmethod
    def cut(
        cls,
        title: str,
        columns: Sequence[Column],
        rows: Iterable[Row],
        most: int,
        note: str = "",
        rest: str = "results.csv",
    ) -> "Table":
        """The first rows only, with a word on where the rest are."""
        kept = list(islice(rows, most + 1))
        if len(kept) > most:
            note = f"{note} The first {most:,} rows are shown; {rest} has all.".strip()
        return cls(title, columns, kept[:most], note)


def text_columns(*titles: str) -> list[Column]:
    return [Column(title) for title in titles]


def number_columns(*titles: str) -> list[Column]:
    return [Column(title, numeric=True) for title in titles]
