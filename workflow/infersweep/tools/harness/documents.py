"""Splits a file into its JSON documents, and picks checked values out of them."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.model.measurement import Distribution

_START = re.compile(r"\S")
_NEXT_RECORD = re.compile(r"^\{", re.MULTILINE)


class Refused(ValueError):
    """Why a file, or one run in it, gives no point."""


@dataclass(frozen=True)
class Unreadable:
    problem: str


def documents_in(file: Path) -> list[Any]:
    """One document, several in a row, or a list of them. A broken one spoils no other."""
    text, decoder = _text(file), json.JSONDecoder(strict=False)
    documents: list[Any] = []
    start = _START.search(text)
    if start and start[0] not in "{[":
        raise Refused("not JSON; give the tool's JSON or JSON Lines output")
    while start:
        try:
            document, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            problem = f"not valid JSON at line {error.lineno} ({error.msg}); is it cut short?"
            documents.append(Unreadable(problem))
            start = _NEXT_RECORD.search(text, start.end())
        except (RecursionError, ValueError):
            raise Refused("not a result: too deeply nested, or a number too long") from None
        else:
            documents += document if isinstance(document, list) else [document]
            start = _START.search(text, end)
    if not documents:
        raise Refused("it is empty")
    return documents


def _text(file: Path) -> str:
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise Refused(str(error.strerror)) from None
    # Only generated text can be in a legacy encoding, and none of that is kept.
    return raw.decode(json.detect_encoding(raw), errors="replace")


def at(document: Any, *paths: str) -> Any:
    """The value at the first of these dotted paths that has one. A number indexes a list."""
    for path in paths:
        value = document
        for key in path.split("."):
            if isinstance(value, list) and key.isdecimal():
                value = value[int(key)] if int(key) < len(value) else None
            else:
                value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def as_number(value: Any, name: str) -> float | None:
    """None for what the tool left open: null, NaN, or an infinite rate."""
    if value is None or value == "":
        return None
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        raise Refused(f"{name} is not a number") from None
    if found < 0:
        raise Refused(f"{name} is negative")
    # jq writes the largest float for Infinity.
    return found if math.isfinite(found) and found < 1e308 else None


def number(document: Any, *paths: str) -> float | None:
    return as_number(at(document, *paths), paths[0])


def count(document: Any, *paths: str) -> int | None:
    found = number(document, *paths)
    return None if found is None else round(found)


def distribution_at(document: Any, to_ms: float = 1, **paths: str) -> Distribution:
    """Each statistic from the first of its paths, which are given with spaces between."""
    values = {statistic: number(document, *where.split()) for statistic, where in paths.items()}
    return Distribution(**{key: value and value * to_ms for key, value in values.items()})


def numbers_in(values: Any, name: str) -> list[float]:
    found = [as_number(value, name) for value in values] if isinstance(values, list) else []
    return [value for value in found if value is not None]


def text(document: Any, *paths: str) -> str | None:
    value = at(document, *paths)
    return value if isinstance(value, str) and value else None


def items(document: Any, *paths: str) -> list[Any]:
    value = at(document, *paths)
    return value if isinstance(value, list) else []
