"""Reads how long a server that refuses a request asks to be left alone."""

import re
import time
from email.utils import mktime_tz, parsedate_tz

_REFUSAL = re.compile(rb"HTTP/1\.[01] (?:429|503|529)")
_FIELD = re.compile(rb"\r\nretry-after:[ \t]*([^\r]+)", re.IGNORECASE)


def asked_wait_s(opening: bytes) -> float:
    """From the first bytes of a reply; 0 if they ask for no wait."""
    if not _REFUSAL.match(opening):
        return 0
    if not (field := _FIELD.search(opening.partition(b"\r\n\r\n")[0])):
        return 0
    value = field[1].decode("latin-1").strip()
    try:
        date = parsedate_tz(value)
        return max(0, mktime_tz(date) - time.time() if date else float(value))
    except (ValueError, OverflowError):
        return 0
