"""Reads single values of a dataset: text, numbers and times."""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

_THOUSANDS = re.compile(r"-?\d{1,3}([,' \u00a0\u202f]\d{3})+(\.\d+)?")
_SOME_DAY = datetime(2000, 1, 1)  # for times that come without a date
_NOT_THERE = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


def plain_name(column: object) -> str:
    """`Request tokens` and `request_tokens` name one column."""
    return re.sub(r"[\s_-]+", "_", str(column).strip("\ufeff").strip().casefold())


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _NOT_THERE)


def as_text(value: Any) -> str:
    if isinstance(value, list):  # OpenAI's content parts
        value = "\n".join(as_text(part.get("text")) for part in value if isinstance(part, dict))
    # Half of a surrogate pair is valid JSON, but no tokenizer or server takes it.
    return value.encode(errors="replace").decode().strip() if isinstance(value, str) else ""


def as_data(value: Any) -> Any:
    """A table's cell holds a list or a mapping as JSON."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError):
            return json.loads(value, strict=False)
    return value


def as_number(value: Any) -> float | None:
    if type(value) is int:
        return value
    if isinstance(value, str) and _THOUSANDS.fullmatch(value.strip()):
        value = re.sub(r"[^\d.-]", "", value)
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def as_count(value: Any, column: str) -> int:
    """0 where there is none. Raises ValueError for text that is no count."""
    number = as_number(value)
    # Some spreadsheets write a thousand as 1.000.
    is_unclear = (
        number is None or number % 1 or re.fullmatch(r"\s*[1-9]\d{0,2}\.000\s*", str(value))
    )
    if isinstance(value, str) and not is_empty(value) and is_unclear:
        raise ValueError(f"{column} is {value[:40]!r}; write a number of tokens in digits alone")
    return int(number) if number and 0 < number < 2**31 else 0


def date_ms(value: Any) -> float:
    """A date and time, or a span of time, in milliseconds. Raises ValueError."""
    if isinstance(value, timedelta):
        return value.total_seconds() * 1e3
    moment = value if isinstance(value, datetime) else _parsed(str(value).strip())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1e3


def _parsed(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    from dateutil.parser import parse

    example = "write times as 2025-01-31 18:15:46.680"
    try:
        readings = {parse(text, default=_SOME_DAY, dayfirst=first) for first in _orders(text)}
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is no time; {example}") from None
    if len(readings) > 1:
        raise ValueError(f"in {text!r} the day and the month could be swapped; {example}")
    if not re.search(r"\d:\d\d:\d\d", text):
        raise ValueError(f"{text[:40]!r} lacks its hours or its seconds; {example}")
    moment: datetime = readings.pop()
    return moment


def _orders(text: str) -> tuple[bool, ...]:
    """Whether the day may come first."""
    return (False,) if re.match(r"\d{4}", text) else (False, True)
