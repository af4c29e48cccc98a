"""`load.headers`: more HTTP headers, of which some are secrets that a variable holds."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer, PlainValidator

from infersweep.config.base import Settings, setting
from infersweep.config.passthrough import as_text
from infersweep.errors import SettingError

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[\t -~]*")
_FRAMING = ("content-length", "transfer-encoding", "content-encoding", "accept-encoding", "expect")


class FromVariable(Settings):
    """A secret. Only the variable's name is ever written."""

    env: str = setting(..., "The environment variable that holds the header's whole value.")


def _value(value: Any) -> str | FromVariable:
    if isinstance(value, FromVariable):
        return value
    if isinstance(value, dict) and list(value) == ["env"] and isinstance(value["env"], str):
        if not re.fullmatch(r"[A-Za-z_]\w*", value["env"], re.ASCII):
            raise ValueError("`env` takes the name of a variable, without a $")
        return FromVariable(env=value["env"])
    if value is None or isinstance(value, dict | list):
        raise ValueError("expected text, or {env: NAME} for a secret")
    text = repr(value) if isinstance(value, float) else as_text(value)
    if not _VALUE.fullmatch(text):
        raise ValueError("a header's value is one line of ASCII")
    return text


def _names(headers: dict[str, Any]) -> dict[str, Any]:
    spellings: dict[str, str] = {}
    for name in headers:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not the name of a header")
        if name.lower() in _FRAMING:
            raise ValueError(f"infersweep decides on {name}; remove it")
        if (first := spellings.setdefault(name.lower(), name)) != name:
            raise ValueError(f"{first} and {name} are one header; keep one spelling")
    return headers


_Header = Annotated[
    str | FromVariable,
    PlainValidator(_value, json_schema_input_type=str | float | bool | FromVariable),
    PlainSerializer(lambda value: value, return_type=Any),
]
Headers = Annotated[dict[str, _Header], AfterValidator(_names)]


def headers_to_send(headers: Headers) -> dict[str, str]:
    """With each secret read from its variable. Raises SettingError."""
    sent = {}
    for name, value in headers.items():
        if isinstance(value, FromVariable):
            key, variable = f"load.headers.{name}", value.env
            if not (value := os.environ.get(variable, "").strip()):
                raise SettingError(key, f"the variable {variable} is not set; export it")
            if not _VALUE.fullmatch(value):
                raise SettingError(key, f"the variable {variable} must hold one line of ASCII")
        sent[name] = value
    return sent


def header_secrets(headers: Headers) -> set[str]:
    """Also without a scheme such as `Bearer`, which is how an error message quotes one."""
    variables = [value.env for value in headers.values() if isinstance(value, FromVariable)]
    values = [os.environ.get(variable, "").strip() for variable in variables]
    return {secret for value in values if value for secret in (value, value.split()[-1])}


def headers_identity(headers: Headers) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if isinstance(value, str)}
