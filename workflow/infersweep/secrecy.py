"""Tells which settings hold secrets, and keeps those out of all that is written."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

REDACTED = "[redacted]"
# Blanking every occurrence of a shorter value would mangle ordinary text.
_SHORTEST_SCRUBBED = 6
_SHORTEST_BARE_TOKEN = 32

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


@dataclass(frozen=True, eq=False)
class _Rule:
    """What counts as a secret."""

    name: re.Pattern[str]
    maybe_name: re.Pattern[str]
    named: re.Pattern[str]  # its groups: a flag's name, another name, and a header's colon
    in_text: re.Pattern[str]  # its last group that matches is the secret
    public: set[str] = field(default_factory=set)  # values that a user has said are none


# Ids leave secrets out, so the rule for them can never change.
_FOR_IDS = _Rule(_SECRET_NAME, _MAYBE_SECRET_NAME, _NAMED, _URL_PASSWORD)
_FOR_WRITING = _Rule(
    re.compile(
        _SECRET_NAME.pattern
        + r"|(^|[-_.])((security|private|refresh|id)[-_]?token|(auth|subscription)[-_]?key"
        r"|client[-_]?secret|passphrase|cookie|sig)$",
        re.IGNORECASE,
    ),
    re.compile(_MAYBE_SECRET_NAME.pattern + r"|[A-Z0-9_]+_(PAT|PASS|PWD|AUTH|JWT)"),
    re.compile(r"""(?<![\w-])(?:--([\w-]+)(?:=| +)|([\w-]+)(?:=|(\\?['"] *: *|: +)))\\?['"]?"""),
    re.compile(
        _URL_PASSWORD.pattern
        + r"|(?<=https://)([^/\s:@]{8,})(?=:?@)|(?<=http://)([^/\s:@]{8,})(?=:?@)"
        r"|(?<=[?&]key=)([\w%.-]{12,})|(?<=Bearer )([\w.~+/=-]{12,})"
        r"|(?<![\w-])((?:hf_|gh[pousr]_|github_pat_|glpat-|nvapi-|sk-)(?=[\w-]*[A-Z\d])[\w-]{30,})"
    ),
)
# What stands in a text that holds a secret of a kind which only the wider rule knows.
# Each stands under its rarest byte, since a search for one byte is many times quicker.
_MARKS = {
    b"@": (b"@",),
    b"\\": (b'\\"',),
    b"'": (b"':",),
    b"=": (b"sig=", b"key="),
    b"P": (b"_PAT", b"_PASS", b"_PWD"),
    b"H": (b"_AUTH",),
    b"J": (b"_JWT",),
}


def is_secret_name(name: str) -> bool:
    """True for `HF_TOKEN` or `api-key`, false for `max-num-batched-tokens` or `eos-token`."""
    return _certainty(_FOR_WRITING, name) is not None


def may_hold_secrets(stored: bytes) -> bool:
    """Quickly rules out most files that were written by the rule for ids."""
    return any(mark in stored for byte, marks in _MARKS.items() if byte in stored for mark in marks)


def declare_public(values: Iterable[str]) -> None:
    """From now on this process writes these values out, whatever name they stand under."""
    _FOR_WRITING.public.update(values)


@lru_cache(maxsize=4096)
def _certainty(rule: _Rule, name: str) -> bool | None:
    """True for a secret's name, False for one that may be, and None for any other."""
    if rule.name.search(name):
        return True
    return False if rule.maybe_name.fullmatch(name) else None


def _is_secret(rule: _Rule, name: str, value: str) -> bool:
    if (is_sure := _certainty(rule, name)) is None or _NOT_A_SECRET.fullmatch(value):
        return False
    return value not in rule.public and (is_sure or bool(_LOOKS_SECRET.fullmatch(value)))


def replace_secrets(
    value: Any, replace: Callable[[str], str], name: str = "", rule: _Rule = _FOR_WRITING
) -> Any:
    """A copy of JSON-like data, with each secret in it passed through `replace`.

    A secret is a value under a secret's name, the argument after such a flag or, inside a text
    such as a shell line, a value that follows such a name, or the password in a URL.
    """
    if isinstance(value, str):
        return _replace_in_text(value, replace, name, rule)
    if isinstance(value, Mapping):
        return {key: replace_secrets(item, replace, str(key), rule) for key, item in value.items()}
    if isinstance(value, list | tuple):
        copy, inherited = [], name
        for item in value:
            copy.append(replace_secrets(item, replace, name, rule))
            is_flag = isinstance(item, str) and re.fullmatch(r"--[\w-]+", item)
            name = item.lstrip("-") if is_flag else inherited
        return copy
    if type(value) is int and _is_secret(rule, name, str(value)):
        return replace(str(value))
    return value


def _replace_in_text(text: str, replace: Callable[[str], str], name: str, rule: _Rule) -> str:
    if _is_secret(rule, name, text):
        return replace(text)
    is_word = "=" not in text and ":" not in text and " " not in text
    if (is_word and len(text) < _SHORTEST_BARE_TOKEN) or text in rule.public:
        return text
    pieces, copied = [], 0
    for named in rule.named.finditer(text):
        value = (_REST_OF_HEADER if named[3] else _WORD).match(text, named.end())
        if value and value.start() >= copied and _is_secret(rule, named[1] or named[2], value[0]):
            pieces += [text[copied : value.start()], replace(value[0])]
            copied = value.end()

    def without_secret(found: re.Match[str]) -> str:
        group = found.lastindex or 0
        return found[0][: found.start(group) - found.start()] + replace(found[group])

    return rule.in_text.sub(without_secret, "".join([*pieces, text[copied:]]))


def redact(value: Any) -> Any:
    """JSON-like data without its secrets."""
    return replace_secrets(value, lambda _: REDACTED)


def redact_for_id(value: Any) -> Any:
    return replace_secrets(value, lambda _: REDACTED, rule=_FOR_IDS)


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
