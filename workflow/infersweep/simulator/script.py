"""What the simulated model says to a request: words, JSON that fits a schema, or a tool call."""

import json
from dataclasses import dataclass
from typing import Any

WORD = " the"
_DEEPEST = 8
_PLAIN_VALUES = {"string": "the", "integer": 1, "number": 1, "boolean": True, "null": None}


@dataclass(frozen=True)
class Script:
    tokens: int
    pieces: list[str] | None = None  # one for each token; None if each is `WORD`
    tool: str | None = None  # the pieces are this tool's arguments

    @property
    def text(self) -> str:
        return "".join(self.pieces) if self.pieces else WORD * self.tokens


def script_for(request: dict[str, Any], tokens: int) -> Script:
    """It calls a tool whenever it may."""
    tools = [tool.get("function", tool) for tool in request.get("tools") or ()]
    choice = request.get("tool_choice") or "auto"
    choice = {"type": choice} if isinstance(choice, str) else choice
    if (tools := [tool for tool in tools if "name" in tool]) and choice.get("type") != "none":
        named = choice.get("function", choice).get("name")
        tool = next((each for each in tools if each["name"] == named), tools[0])
        schema = tool.get("parameters") or tool.get("input_schema") or {}
        return Script(tokens, _cut(_example({**schema, "type": "object"}), tokens), tool["name"])
    wanted = request.get("response_format") or (request.get("text") or {}).get("format") or {}
    if wanted.get("type") in ("json_schema", "json_object"):
        schema = wanted.get("json_schema", wanted).get("schema") or {}
        return Script(tokens, _cut(_example(schema), tokens))
    return Script(tokens)


def _example(schema: Any, depth: int = 0) -> Any:
    """A value of the right shape. It heeds no references, patterns or bounds."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return None
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _example(choices[0], depth + 1)
    kind = schema.get("type", "object")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "array":
        return [_example(schema.get("items"), depth + 1)] * schema.get("minItems", 0)
    if kind in _PLAIN_VALUES:
        return _PLAIN_VALUES[kind]
    properties = schema.get("properties") or {}
    return {name: _example(properties.get(name), depth + 1) for name in schema.get("required", ())}


def _cut(value: Any, count: int) -> list[str]:
    text = json.dumps(value).ljust(count)
    edges = [len(text) * number // count for number in range(count + 1)]
    return [text[edges[number] : edges[number + 1]] for number in range(count)]
