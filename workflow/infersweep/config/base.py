"""What all settings share: strictness, number types, and the part that counts in an id."""

from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticUndefined

from infersweep.secrecy import REDACTED, redact


def setting(default: Any, description: str, *, in_id: bool = True) -> Any:
    """Declares a key; `...` makes it required.

    Values equal to their default are left out of ids. So a new key changes no id, and a released
    default must never change.
    """
    extra: dict[str, Any] | None = None if in_id else {"x-in-id": False}
    return Field(default, description=description, json_schema_extra=extra)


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
        if not field.json_schema_extra
    }


def identity_of(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return redact(str(value))
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, dict):
        parts = redact({key: identity_of(item) for key, item in value.items()})
        return {key: part for key, part in parts.items() if part != REDACTED}
    if isinstance(value, list | tuple):
        return redact([identity_of(item) for item in value])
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
