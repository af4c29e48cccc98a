"""Reads the rows of a dataset as a stream: JSON, JSON Lines, CSV, Parquet or plain text."""

import codecs
import csv
import gzip
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from infersweep.config.datasets import files_of
from infersweep.errors import SettingError

IsHeader = Callable[[Sequence[str]], bool]

_PIECE = 1 << 20
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a]*")
_OPENS_JSON = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*([]\[{"]|$))')
_DECODER = json.JSONDecoder(strict=False)
_LONGEST_LITERAL = 16  # such as `false`, or an escape
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # lines; a spreadsheet may have a title above it
_DECIMAL_COMMA = re.compile(r"\s*-?\d+,\d+\s*")


def read_rows(path: Path, is_header: IsHeader = lambda cells: False) -> Iterator[Any]:
    """A table's rows as mappings, JSON's top-level items, or lines. Raises SettingError."""
    for file in files_of(path):
        try:
            yield from _rows(file, is_header)
        except UnicodeError:
            problem = "it is not UTF-8 or UTF-16 text; save it in UTF-8"
        except (OSError, EOFError, ValueError, RecursionError, csv.Error) as error:
            problem = getattr(error, "strerror", None) or str(error)
        else:
            continue
        raise SettingError("load.dataset", f"can't read {file}: {problem}")


def _rows(path: Path, is_header: IsHeader) -> Iterator[Any]:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        yield from _parquet_rows(path)
        return
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is a workbook or an archive; save its table as CSV or Parquet")
    opener = gzip.open if magic.startswith(b"\x1f\x8b") else open
    with opener(path, "rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
        raw.seek(0)
        text = io.TextIOWrapper(raw, encoding, "windows", newline="")
        start = text.read(1 << 16)
        text.seek(0)
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        header = None if _OPENS_JSON.match(start) else _header_in(start, is_header, suffix)
        if header:
            yield from _table_rows(text, *header)
        elif suffix == ".txt" and not _OPENS_JSON.match(start):
            yield from filter(None, (line.strip(" \t\r\n\x1a") for line in text))
        else:
            text.reconfigure(errors="strict", newline=None)
            yield from _values(text)


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    """Excel's plain CSV is in Windows-1252. Whole words beyond ASCII are some other code page."""
    assert isinstance(error, UnicodeDecodeError)
    if error.encoding != "utf-8" or re.match(rb"[\x80-\xff]{4}", error.object[error.start :]):
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error("windows", _as_windows_text)


def _header_in(start: str, is_header: IsHeader, suffix: str) -> tuple[int, str] | None:
    """The header's line, from 0, and the delimiter. None for a file that is no table."""
    lines = list(islice(io.StringIO(start, newline=""), _HEADER_WITHIN))
    filled = [(number, line) for number, line in enumerate(lines) if line.strip()]
    # Any line of a text could pass for a title, so there the header must come first.
    for number, line in filled[: 1 if suffix in (".txt", ".json", ".jsonl") else None]:
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                return number, delimiter
    if not filled or suffix in (".json", ".jsonl"):
        return None
    number, line = filled[0]
    if suffix == ".txt":
        return (number, "\t") if all("\t" in text.strip() for _, text in filled) else None
    is_strings = line.lstrip().startswith('"') and suffix not in (".csv", ".tsv")
    return None if is_strings else (number, max(_DELIMITERS, key=line.count))


def _table_rows(text: IO[str], first: int, delimiter: str) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**31 - 1)
    table = csv.reader(
        islice(text, first, None),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=delimiter != "\t",  # between tabs, text is often not quoted at all
    )
    names = [name.strip() for name in next(table)]
    try:
        for cells in table:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error(f"it has {len(cells)} cells, and the header {len(names)}")
            if delimiter == ";":  # where commas are decimal points
                cells = [(_DECIMAL_COMMA.fullmatch(c) and c.replace(",", ".")) or c for c in cells]
            if "".join(cells).strip(" \t\x1a") and [cell.strip() for cell in cells] != names:
                yield dict(zip(names, chain(cells, [""] * len(names)), strict=False))
    except csv.Error as error:
        raise ValueError(
            f"line {first + table.line_num} doesn't fit the table ({error}). Put a cell that holds "
            f"{delimiter!r} in quotes; or for one prompt on each line, end the file's name in .txt"
        ) from None


def _parquet_rows(path: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq  # `status` reads JSON with this module, and must stay quick

    for batch in pq.ParquetFile(path).iter_batches(batch_size=256):
        for row in batch.to_pylist():
            yield {name: _without_nulls(cell) for name, cell in row.items()}


def _without_nulls(value: Any) -> Any:
    """Parquet gives each nested record every field that any of them has."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _values(file: IO[str]) -> Iterator[Any]:
    text, at, lines_before = "", 0, 0
    in_array, more = False, True
    while True:
        at = _BETWEEN_ROWS.match(text, at).end()  # type: ignore[union-attr]
        if text.startswith("]" if in_array else "[", at):
            in_array, at = not in_array, at + 1
            continue
        try:
            value, at = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            is_cut = error.pos > len(text) - _LONGEST_LITERAL or "Unterminated" in error.msg
            if more and is_cut:
                lines_before += text.count("\n", 0, at)
                piece = file.read(max(_PIECE, len(text) - at))
                text, at, more = text[at:] + piece, 0, bool(piece)
                continue
            if at < len(text):
                where = f"line {lines_before + error.lineno}"
                raise ValueError(f"{where} is not JSON or JSON Lines ({error.msg})") from None
            if in_array:
                raise ValueError("its array never closes, so the file is cut short") from None
            return
        yield value
