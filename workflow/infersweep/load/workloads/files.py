"""Reads the rows of a JSON or JSON Lines file as a stream, however the file was saved."""

import codecs
import gzip
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from infersweep.errors import SettingError

_PIECE = 1 << 20
_LONGEST_ROW = 1 << 26
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a]*")
_DECODER = json.JSONDecoder(strict=False)


def read_rows(path: Path) -> Iterator[Any]:
    """The items of a top-level array, or else each top-level value. Raises SettingError."""
    try:
        with _open_text(path) as text:
            yield from _values(text)
    except UnicodeError:
        problem = "it is not UTF-8 or UTF-16 text; save it as JSON or JSON Lines in UTF-8"
    except (OSError, EOFError, ValueError, RecursionError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    else:
        return
    raise SettingError("load.dataset", f"can't read {path}: {problem}")


def _open_text(path: Path) -> IO[str]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    raw = gzip.open(path) if packed else path.open("rb")  # noqa: SIM115
    start = raw.read(4)
    raw.seek(0)
    return io.TextIOWrapper(raw, codecs.lookup(json.detect_encoding(start)).name)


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
            if more and len(text) - at < _LONGEST_ROW:  # it may only be cut off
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
