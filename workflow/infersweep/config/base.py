"""What all settings share: strictness, number types, and the part that counts in an id."""

from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from infersweep.secrecy import REDACTED, redact_for_id


class Affects(Flag):
    """What follows from a `load` setting, beside the id."""

    NOTHING = 0
    PROMPTS = auto()  # another value draws other prompts, so that none is found in a cache
    WORK = auto()  # points that differ in it are compared on unlike terms
    LAUNCH = auto()  # points that differ in it get the same prompts, so they share no server


@dataclass(frozen=True)
class _Effects:
    in_id: bool = True
    affects: Affects = Affects.NOTHING


def setting(
    default: Any, description: str, *, in_id: bool = True, affects: Affects = Affects.NOTHING
) -> Any:
    """Declares a key; `...` makes it required.

    Values equal to their default are left out of ids. So a new key changes no id, and a released
    default must never change.
    """
    extra: dict[str, Any] | None = None if in_id else {"x-in-id": False}
    field = Field(default, description=description, json_schema_extra=extra)
    field.metadata.append(_Effects(in_id, affects))
    return field


def _effects(field: FieldInfo) -> _Effects:
    return next((each for each in field.metadata if isinstance(each, _Effects)), _Effects())


def counts_in_id(field: FieldInfo) -> bool:
    return _effects(field).in_id


@cache
def keys_affecting(model: type[BaseModel], what: Affects) -> tuple[str, ...]:
    return tuple(
        key for key, field in model.model_fields.items() if what in _effects(field).affects
    )


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def identity(self) -> Any:
        """What can change a measurement, in one spelling."""
        counted, parts = _defaults_in_id(type(self)), {}
        for name in self.model_fields_set & counted.keys():
            part = identity_of(getattr(self, name))
            if part != counted[name]:
                parts[name] = part
        return parts


@cache
def _defaults_in_id(model: type[Settings]) -> dict[str, Any]:
    return {
        name: PydanticUndefined if field.is_required() else identity_of(field.default)
        for name, field in model.model_fields.items()
        if counts_in_id(field)
    }


def identity_of(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return redact_for_id(str(value))
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, dict):
        parts = redact_for_id({key: identity_of(item) for key, item in value.items()})
        return {key: part for key, part in parts.items() if part != REDACTED}
    if isinstance(value, list | tuple):
        return redact_for_id([identity_of(item) for item in value])
    return value.identity()


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    if isinstance(value, str) and len(value) > 1 and value[0] == "0" and value.isdigit():
        raise ValueError(f"{value} has a leading zero; write numbers without thousands separators")
    if isinstance(value, str) and "e" in value.lower():
        try:
            return float(value)
        except ValueError:
            return value
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
CountOrZero = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_number)]
CpuSet = Annotated[str, Field(pattern=r"^\d+(-\d+)?(,\d+(-\d+)?)*$")]


def whole(value: float) -> float:
    """8 for 8.0, so that a load that was worked out is named as one that was written."""
    return int(value) if value % 1 == 0 else value
