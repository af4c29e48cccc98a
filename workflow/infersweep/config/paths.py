"""Settings that name files. A relative path starts at the file that it was written in."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, model_validator
from pydantic_core import core_schema

from infersweep.config.base import Settings, setting
from infersweep.config.document import Text
from infersweep.disk import file_sha256

# The serialisation context under which settings can be read back on another machine.
FREEZING = {"freezing": True}


def absolute(written: str | Path) -> Path:
    folder = written.folder if isinstance(written, Text) else Path.cwd()
    return Path(os.path.normpath(folder / Path(written).expanduser()))


def digest_of(path: Path) -> str:
    try:
        return file_sha256(path)
    except OSError as error:
        raise ValueError(f"can't read {path}: {error.strerror}") from None


class File(Settings):
    """A file whose content, not its place, counts in the id."""

    file: Path = setting(..., "The file's path.")
    sha256: str = setting("", "Its digest, filled in when the experiment is read.")

    @model_validator(mode="before")
    @classmethod
    def _read(cls, value: Any) -> Any:
        fields = {"file": value} if isinstance(value, str | Path) else value
        if not isinstance(fields, dict) or not isinstance(fields.get("file"), str | Path):
            return fields
        path = absolute(fields["file"])
        # A digest that a user typed is not trusted; one from a frozen block is.
        frozen = "sha256" in fields and not isinstance(fields["file"], Text)
        return {**fields, "file": path, "sha256": fields["sha256"] if frozen else digest_of(path)}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        return {"type": "string", "description": "A file; its content counts in the id."}

    def identity(self) -> Any:
        return {"sha256": self.sha256}


class Location(str):
    """A name or path that counts in the id as it was written: a model, an environment."""

    path: Path

    @classmethod
    def of(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, dict) and value.keys() == {"written", "path"}:
            written, path = value["written"], Path(value["path"])
        elif isinstance(value, str | Path) and str(value).strip():
            written, path = str(value), absolute(value)
        else:
            raise ValueError("expected a name or a path")
        location = cls(written)
        location.path = path
        return location

    @property
    def source(self) -> str:
        """The absolute path if that is what was meant, else the name, such as a hub's."""
        is_path = self.startswith(("./", "../", "~", "/")) or self.path.exists()
        return str(self.path) if is_path else str(self)

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, __: GetCoreSchemaHandler) -> Any:
        def dump(location: Any, info: core_schema.SerializationInfo) -> Any:
            if info.context == FREEZING:
                return {"written": str(location), "path": str(location.path)}
            return str(location)

        return core_schema.no_info_plain_validator_function(
            cls.of,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(dump, info_arg=True),
        )
