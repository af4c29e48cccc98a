"""Settings that are handed on to another program: `args`, `env`, `config` and `command`."""

import json
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainValidator, ValidationError

from infersweep.config.base import identity_of
from infersweep.config.document import UNSET, Text
from infersweep.config.paths import File
from infersweep.errors import SettingError


def _with_files(value: Any) -> Any:
    if isinstance(value, dict):
        if "file" in value and value.keys() <= {"file", "sha256"}:
            try:
                return File.model_validate(value)
            except ValidationError as error:
                raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return {key: _with_files(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_files(item) for item in value]
    if value is UNSET:
        raise ValueError("!unset removes a key, so it can't stand in a list")
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return str(value) if isinstance(value, str) else value


def _flag_names(args: Any) -> Any:
    if not isinstance(args, dict):
        return args
    named: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for written, value in args.items():
        name = written.removeprefix("--")
        if not re.fullmatch(r"-?\w[\w.-]*", name):
            raise ValueError(f"{written!r} is not a flag's name; write `name: value`")
        if value is None:
            raise ValueError(f"{name} has no value; write true for a bare flag, or !unset")
        if isinstance(value, Text) and not value.is_quoted and value.lower() in ("yes", "no"):
            raise ValueError(f"{name}: write true or false for a switch, or quote {value!r}")
        if (first := spellings.setdefault(plain_name(name), written)) != written:
            raise ValueError(f"{first} and {written} are one flag; keep one spelling")
        named[name] = value
    return named


def _variable_names(env: dict[str, Any]) -> dict[str, Any]:
    for name in env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"{name!r} is not the name of an environment variable")
    return env


def _variable(value: Any) -> str | None:
    if isinstance(value, dict | list):
        raise ValueError("expected text or a number; quote a value that has { or [")
    if isinstance(value, float):
        return repr(value)  # as it was written: `9.0` names a GPU architecture, and `9` none
    return None if value is None else as_text(value)


Value = Annotated[Any, AfterValidator(_with_files)]
Args = Annotated[dict[str, Value], BeforeValidator(_flag_names)]
Config = dict[str, Value]
Command = tuple[Value, ...]
_Variable = Annotated[
    str | None, PlainValidator(_variable, json_schema_input_type=str | float | bool | None)
]
Env = Annotated[dict[str, _Variable], AfterValidator(_variable_names)]


def as_plain(value: Any) -> Any:
    """Pass-through data as JSON-like data, with each file as its absolute path."""
    if isinstance(value, File):
        return str(value.file)
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    return value


def as_text(value: Any) -> str:
    """One value as one argument."""
    plain = as_plain(value)
    if isinstance(plain, float) and plain.is_integer():
        plain = int(plain)
    return str(plain) if isinstance(plain, str) else json.dumps(plain, separators=(",", ":"))


def as_flags(args: Mapping[str, Any]) -> list[str]:
    """`args` as arguments. A name that begins with one dash, such as `-ngl`, keeps it."""
    flags = []
    for name, value in args.items():
        flag = name if name.startswith("-") else f"--{name}"
        if value is True:
            flags.append(flag)
        elif value is False:
            flags.append(f"--no-{name.lstrip('-')}")
        else:
            flags += [flag, *map(as_text, value if isinstance(value, list) else [value])]
    return flags


def files_in(value: Any) -> list[File]:
    """Every file that pass-through data or a settings model names."""
    if isinstance(value, File):
        return [value]
    if hasattr(value, "model_fields_set"):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [file for item in value for file in files_in(item)]
    return []


def refuse_managed(args: Mapping[str, Any], managed: Mapping[str, str], key: str) -> None:
    """Refuses flags that infersweep sets itself. `managed` maps a flag to what to do instead."""
    advice = {plain_name(flag): instead for flag, instead in managed.items()}
    for name in args:
        plain = plain_name(name)
        if instead := advice.get(plain) or advice.get(plain.removeprefix("no-")):
            raise SettingError(f"{key}.{name}", f"infersweep sets this flag itself; {instead}")


def args_identity(args: Mapping[str, Any]) -> Any:
    """Flags count as the text that the program gets, so `"64"` is `64`."""
    flags = {}
    for name, value in args.items():
        flag = plain_name(name)
        if value is False:
            flag, value = f"no-{flag}", True
        flags[flag] = _as_sent(value[0] if isinstance(value, list) and len(value) == 1 else value)
    return identity_of(flags)


def command_identity(command: Command) -> Any:
    return identity_of(_as_sent(list(command)))


def _as_sent(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_sent(item) for item in value]
    return as_text(value) if type(value) in (int, float) else value


def plain_name(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-")
