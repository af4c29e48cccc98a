"""Tells which settings hold secrets, and keeps those out of all that is written."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

REDACTED = "[redacted]"
# Blanking every occurrence of a shorter value would mangle ordinary text.
_SHORTEST_SCRUBBED = 6

_SECRET_NAME = re.compile(
    r"(^|[-_.])("
    r"(api|access|secret|private|admin|license)[-_]?keys?"
    r"|(hf|hub|auth|access|api|session|bearer)[-_]?token"
    r"|secret|password|passwd|credentials?|authorization|signature"
    r")$|^token$",
    re.IGNORECASE,
)
# Such a name may as well hold a setting, so its value must look like a secret too.
_MAYBE_SECRET_NAME = re.compile(r"[A-Z0-9_]+(?<!_[BE]OS)(?<!_PAD)_(TOKEN|KEY)")
_LOOKS_SECRET = re.compile(r"(?!\d+$)\S{12,}")
_NOT_A_SECRET = re.compile(r"\d{1,5}|true|false|\$\{?\w+\}?|", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(?<=://)([^/\s:@]*:)([^/\s@]+)(?=@)")
# `--name value`, `name=value` and `Name: value`, wherever they stand in a text.
_NAMED = re.compile(r"""(?<![\w-])(?:--([\w-]+)(?:=| +)|([\w-]+)(?:=|(: +)))['"]?""")
_WORD = re.compile(r"""(?!--)[^\s'";&|]+""")
_REST_OF_HEADER = re.compile(r"""[^\n'"]+""")


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """True for `HF_TOKEN` or `api-key`, false for `max-num-batched-tokens` or `eos-token`."""
    return bool(_SECRET_NAME.search(name) or _MAYBE_SECRET_NAME.fullmatch(name))


def _is_secret(name: str, value: str) -> bool:
    if not is_secret_name(name) or _NOT_A_SECRET.fullmatch(value):
        return False
    return bool(_SECRET_NAME.search(name) or _LOOKS_SECRET.fullmatch(value))


def replace_secrets(value: Any, replace: Callable[[str], str], name: str = "") -> Any:
    """A copy of JSON-like data, with each secret in it passed through `replace`.

    A secret is a value under a secret's name, the argument after such a flag or, inside a text
    such as a shell line, a value that follows such a name, or the password in a URL.
    """
    if isinstance(value, str):
        return _replace_in_text(value, replace, name)
    if isinstance(value, Mapping):
        return {key: replace_secrets(item, replace, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        copy, inherited = [], name
        for item in value:
            copy.append(replace_secrets(item, replace, name))
            is_flag = isinstance(item, str) and re.fullmatch(r"--[\w-]+", item)
            name = item.lstrip("-") if is_flag else inherited
        return copy
    if type(value) is int and _is_secret(name, str(value)):
        return replace(str(value))
    return value


def _replace_in_text(text: str, replace: Callable[[str], str], name: str) -> str:
    if _is_secret(name, text):
        return replace(text)
    if "=" not in text and ":" not in text and " " not in text:
        return text
    pieces, copied = [], 0
    for named in _NAMED.finditer(text):
        value = (_REST_OF_HEADER if named[3] else _WORD).match(text, named.end())
        if value and value.start() >= copied and _is_secret(named[1] or named[2], value[0]):
            pieces += [text[copied : value.start()], replace(value[0])]
            copied = value.end()
    whole = "".join([*pieces, text[copied:]])
    return _URL_PASSWORD.sub(lambda found: found[1] + replace(found[2]), whole)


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
