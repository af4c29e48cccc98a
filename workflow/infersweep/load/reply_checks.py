"""Tells whether a reply is a well-formed call of a tool on offer, or valid against its schema."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from infersweep.load.apis.api import Body
from infersweep.model.measurement import ReplyCheck

_ANY_OBJECT = {"type": "object"}


class ReplyChecks:
    """Remembers what each request asked for, until its reply is there."""

    def __init__(self) -> None:
        self._expected: dict[tuple[int, int], bytes] = {}
        self._distinct: dict[bytes, bytes] = {}

    def expectation(self, body: Body) -> bytes:
        """Empty if the request has no tools and no schema."""
        tools, schema = _tools_in(body), _schema_in(body)
        written = json.dumps([tools, schema]).encode() if tools or schema is not None else b""
        return self._distinct.setdefault(written, written)

    def expect(self, conversation: int, turn: int, expectation: bytes) -> None:
        self._expected[conversation, turn] = expectation

    def outcome(
        self, conversation: int, turn: int, answer: str, calls: Sequence[tuple[str, str]]
    ) -> ReplyCheck:
        """`calls` are names with their arguments."""
        tools, schema = json.loads(self._expected[conversation, turn])
        if calls:
            fits = [name in tools and _fits(text or "{}", tools[name]) for name, text in calls]
            if False in fits:
                return "malformed_call"
            return "unchecked" if None in fits else "valid_call"
        if schema is None:
            return "no_call"
        is_valid = _fits(answer, schema)
        return "unchecked" if is_valid is None else "valid_json" if is_valid else "invalid_json"


def _tools_in(body: Body) -> dict[str, Any]:
    """Each tool's schema by its name, as chat, Responses and Messages requests give them."""
    offered = body.get("tools")
    tools = [_inner(tool, "function") or tool for tool in offered] if type(offered) is list else []
    return {
        str(tool["name"]): tool.get("parameters") or tool.get("input_schema") or _ANY_OBJECT
        for tool in tools
        if isinstance(tool, dict) and "name" in tool
    }


def _schema_in(body: Body) -> Any:
    wanted = (
        _inner(body, "response_format")
        or _inner(_inner(body, "text"), "format")
        or _inner(_inner(body, "output_config"), "format")
        or _inner(body, "output_format")
    )
    if wanted.get("type") in ("json_schema", "json_object"):
        return (_inner(wanted, "json_schema") or wanted).get("schema", _ANY_OBJECT)
    return _inner(_inner(body, "structured_outputs"), "json") or _inner(body, "guided_json") or None


def _inner(fields: Any, key: str) -> Body:
    value = fields.get(key) if isinstance(fields, dict) else None
    return value if isinstance(value, dict) else {}


def _fits(text: str, schema: Any) -> bool | None:
    """None if the schema is itself broken, or refers to one that isn't in the request."""
    import msgspec
    from referencing.exceptions import Unresolvable

    try:
        value = msgspec.json.decode(text)  # which takes no NaN, as JSON doesn't
    except (ValueError, RecursionError):
        return False
    validator = _validator(json.dumps(schema))
    try:
        return None if validator is None else bool(validator.is_valid(value))
    except (Unresolvable, RecursionError):
        return None


@lru_cache(maxsize=4096)
def _validator(written: str) -> Any:
    import jsonschema  # most loads never need it
    from referencing import Registry

    schema = json.loads(written)
    kind = jsonschema.validators.validator_for(schema if isinstance(schema, dict) else {})
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError:
        return None
    return kind(schema, registry=Registry())  # an empty one, so that nothing is fetched
