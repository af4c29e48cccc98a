"""Brings the rows of every dataset format into one shape."""

import math
import unicodedata
from typing import Any

from msgspec import Struct

from infersweep.config.datasets import DatasetFormat
from infersweep.load.workloads.tokenizer import Tokenizer

_USER = frozenset({"human", "user", "prompter"})
_ASSISTANT = frozenset({"gpt", "assistant", "chatgpt", "bing", "bard", "model", "bot"})
_SYSTEM = frozenset({"system", "developer"})
_PROMPT_KEYS = ("prompt", "text", "text_input", "question")
_REPLY_KEYS = ("completion", "response", "answer", "output")
_LENGTH_KEYS = ("output_tokens", "output_length", "max_tokens", "max_completion_tokens")


class Exchange(Struct, array_like=True):
    text: str
    input_tokens: int
    output_tokens: int  # 0: the row doesn't say


class Row(Struct, array_like=True):
    exchanges: list[Exchange]
    system: str = ""  # its tokens count in the first exchange
    # A trace's row has no text, but these:
    timestamp_ms: float | None = None
    blocks: list[int] = []


def format_of(raw: Any) -> DatasetFormat | None:
    raw = _fields(raw)
    if "conversations" in raw or "conversation" in raw:
        return "sharegpt"
    if "messages" in raw:
        return "openai"
    if any(key in raw for key in _PROMPT_KEYS):
        return "prompts"
    return "mooncake" if "input_length" in raw else None


def as_row(raw: Any, layout: DatasetFormat, tokenizer: Tokenizer) -> Row | None:
    """None for a row that holds no prompt."""
    raw = _fields(raw)
    stated = next(filter(None, (_count(raw.get(key)) for key in _LENGTH_KEYS)), 0)
    if layout == "mooncake":
        return _trace_row(raw, stated)
    if layout == "prompts":
        said = [("user", _first_text(raw, _PROMPT_KEYS)), ("gpt", _first_text(raw, _REPLY_KEYS))]
    else:
        listed = raw.get("conversations") or raw.get("conversation") or raw.get("messages")
        said = _messages(listed if isinstance(listed, list) else [])
    if not (pairs := _pairs(said)):
        return None
    exchanges = [
        Exchange(text, tokenizer.count(text), stated or tokenizer.count(reply))
        for text, reply in pairs
    ]
    system = next((text for role, text in said if role in _SYSTEM), _text(raw.get("system")))
    exchanges[0].input_tokens += tokenizer.count(system)
    return Row(exchanges, system)


def _fields(raw: Any) -> dict[str, Any]:
    if isinstance(raw, str):
        return {"prompt": raw}
    if isinstance(raw, list):
        return {"messages": raw}
    if not isinstance(raw, dict):
        return {}
    # OpenAI's batch files have the request under `body`, and TensorRT-LLM's datasets under `input`.
    return next((raw[key] for key in ("body", "input") if isinstance(raw.get(key), dict)), raw)


def _messages(listed: list[Any]) -> list[tuple[str, str]]:
    return [
        (_role(item), _first_text(item, ("value", "content")))
        for item in listed
        if isinstance(item, dict)
    ]


def _role(message: dict[str, Any]) -> str:
    written = str(message.get("from") or message.get("role"))
    return unicodedata.normalize("NFKC", written).strip(" \t.:").lower()


def _pairs(said: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each user's message with the reply to it. Only the last may have none."""
    pairs, question = [], ""
    for role, text in said:
        if role in _USER:
            question = text
        elif role in _ASSISTANT and question and text:
            pairs.append((question, text))
            question = ""
    return [*pairs, (question, "")] if question else pairs


def _trace_row(raw: dict[str, Any], output_tokens: int) -> Row | None:
    input_tokens, blocks = _count(raw.get("input_length")), raw.get("hash_ids") or []
    if not input_tokens or not isinstance(blocks, list):
        return None
    ids = [_number(block) for block in blocks]
    if None in ids:
        return None
    exchange = Exchange("", input_tokens, output_tokens)
    whole = [int(block) % 2**63 for block in ids if block is not None]
    return Row([exchange], timestamp_ms=_number(raw.get("timestamp")), blocks=whole)


def _first_text(raw: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next(filter(None, (_text(raw.get(key)) for key in keys)), "")


def _text(value: Any) -> str:
    if isinstance(value, list):  # OpenAI's content parts
        value = "\n".join(_text(part.get("text")) for part in value if isinstance(part, dict))
    # Half of a surrogate pair is valid JSON, but no tokenizer or server takes it.
    return value.encode(errors="replace").decode().strip() if isinstance(value, str) else ""


def _number(value: Any) -> float | None:
    if type(value) is int:
        return value
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _count(value: Any) -> int:
    number = _number(value)
    return int(number) if number and 0 < number < 2**31 else 0
