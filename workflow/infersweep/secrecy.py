"""Tells which settings hold secrets, and keeps those out of all that is written."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

REDACTED = "[redacted]"
# Blanking every occurrence of a shorter value would mangle ordinary text.
_SHORTEST_SCRUBBED = 6

_SECRET_NAME = re.compile(
    r"(^|[-_.])("
    r"(api|access|secret|private|admin|license)[-_]?keys?"
    r"|(hf|hub|auth|access|api|session|bearer)[-_]?token"
    r"|secret|password|passwd|credentials?|authorization"
    r")$|^token$",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"[A-Z0-9_]+(?<!_[BE]OS)(?<!_PAD)(?<!_PER)_(TOKEN|KEY)")
_NUMBER_OR_SWITCH = re.compile(r"\d{1,5}|true|false|", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(?<=://)([^/\s:@]*:)([^/\s@]+)(?=@)")
_ASSIGNMENT = re.compile(r"([\w.-]+)(=|: *)(.+)", re.DOTALL)


@cache
def is_secret_name(name: str) -> bool:
    """True for `HF_TOKEN` or `api-key`, false for `max-num-batched-tokens` or `eos-token`."""
    return bool(_SECRET_NAME.search(name) or _SECRET_VARIABLE.fullmatch(name))


def replace_secrets(value: Any, replace: Callable[[str], str], name: str = "") -> Any:
    """A copy of JSON-like data, with each secret in it passed through `replace`.

    A secret is a value under a secret's name, the argument after such a flag, the value of
    `NAME=value` or `Name: value` with such a name, or the password in a URL.
    """
    if isinstance(value, str):
        return _replace_in_text(value, replace, name)
    if isinstance(value, Mapping):
        return {key: replace_secrets(item, replace, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        copy, inherited = [], name
        for item in value:
            copy.append(replace_secrets(item, replace, name))
            is_flag = isinstance(item, str) and item.startswith("--") and "=" not in item
            name = item.lstrip("-") if is_flag else inherited
        return copy
    if type(value) is int and is_secret_name(name) and not _NUMBER_OR_SWITCH.fullmatch(str(value)):
        return replace(str(value))
    return value


def _replace_in_text(text: str, replace: Callable[[str], str], name: str) -> str:
    if is_secret_name(name) and not _NUMBER_OR_SWITCH.fullmatch(text):
        return replace(text)
    if "=" not in text and ":" not in text:
        return text
    if (pair := _ASSIGNMENT.fullmatch(text)) and is_secret_name(pair[1].lstrip("-")):
        return pair[1] + pair[2] + _replace_in_text(pair[3], replace, pair[1].lstrip("-"))
    return _URL_PASSWORD.sub(lambda found: found[1] + replace(found[2]), text)


def redact(value: Any) -> Any:
    """JSON-like data without its secrets."""
    return replace_secrets(value, lambda _: REDACTED)


def known_secrets(*values: Any) -> frozenset[str]:
    """The secrets in the given data and in this process's environment."""
    found: set[str] = set()

    def note(secret: str) -> str:
        found.add(secret)
        return secret

    replace_secrets([dict(os.environ), *values], note)
    return frozenset(secret for secret in found if len(secret) >= _SHORTEST_SCRUBBED)


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Free text, such as a log or an error message, without the given secrets."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text
