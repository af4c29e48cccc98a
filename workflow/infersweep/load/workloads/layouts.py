"""Tells from a row's columns what it holds: a text, a trace's lengths, a time and a session."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from infersweep.config.datasets import Columns, DatasetFormat
from infersweep.load.workloads.cells import (
    as_count,
    as_data,
    as_number,
    date_ms,
    is_empty,
    plain_name,
)
from infersweep.load.workloads.rows import MESSAGE_KEYS, PROMPT_KEYS

TRACES: tuple[DatasetFormat, ...] = ("mooncake", "bailian", "agent", "trace")
_LENGTH_KEYS = ("output_tokens", "output_length", "max_tokens", "max_completion_tokens")
# As Mooncake's, Azure's and BurstGPT's traces, and OpenAI's usage, name them.
_TRACE_INPUT = ("input_tokens", "input_length", "contexttokens", "request_tokens", "prompt_tokens")
_TRACE_OUTPUT = (*_LENGTH_KEYS, "generatedtokens", "response_tokens", "completion_tokens")
_HOLD_A_PROMPT = {*MESSAGE_KEYS, *PROMPT_KEYS, "input_length", "instruction"}
_KNOWN = {*_HOLD_A_PROMPT, *_TRACE_INPUT, "body"}
_EPOCH_S = (1e9, 1e10)  # the years 2001 to 2286
_plain = lru_cache(maxsize=1024)(plain_name)


def requests_in(value: Any) -> Iterator[Any]:
    """The rows of one JSON value, which may be a whole table or a session."""
    if not isinstance(value, dict):
        yield value
    elif isinstance(value.get("data"), list) and not _KNOWN & value.keys():
        for item in value["data"]:
            yield from requests_in(item)
    elif turns := _turns_in(value):  # aiperf's sessions
        session = object()
        for number, turn in enumerate(turns):
            start = {"timestamp": value["timestamp"]} if "timestamp" in value and not number else {}
            yield start | turn | {"session": session}
    elif value and all(isinstance(cells, dict) and "0" in cells for cells in value.values()):
        for label in next(iter(value.values())):  # a frame, as pandas saves it by default
            yield {name: cells.get(label) for name, cells in value.items()}
    else:
        yield value


def _turns_in(value: dict[str, Any]) -> list[dict[str, Any]]:
    if _KNOWN & value.keys():
        return []
    if isinstance(payloads := value.get("payloads"), list):
        return [{"payload": each} for each in payloads]
    turns = value.get("turns")
    return [each for each in turns if isinstance(each, dict)] if isinstance(turns, list) else []


def is_header(cells: Sequence[str], columns: Columns | None) -> bool:
    named = {plain_name(name) for name in vars(columns).values() if name} if columns else _KNOWN
    return not named.isdisjoint(map(plain_name, cells))


class Fields:
    """One row. `named` has its values by their plain names, and by the keys of `load.columns`."""

    def __init__(self, raw: Any, columns: Columns | None) -> None:
        if not isinstance(raw, dict):
            key = "prompt" if isinstance(raw, str) else "messages"
            raw = {key: raw} if isinstance(raw, str | list) else {}
        self.raw: dict[str, Any] = raw
        outer = {_plain(name): value for name, value in raw.items()} | raw
        self.inner = _request_in(outer)
        self.outer = outer
        self.named = dict(outer if self.inner is None else self.inner)
        self.given: dict[str, Any] = {}  # what `columns` names, of what this row has
        for key, name in vars(columns).items() if columns else ():
            if name and (found := _found(outer, name) or _found(self.named, name)):
                self.given[key] = found[0]
        self._take_prompt()

    def _take_prompt(self) -> None:
        if "reply" in self.given:
            self.named["completion"] = self.given["reply"]
        if "prompt" not in self.given:
            return
        prompt = self.given["prompt"]
        data = as_data(prompt)
        if isinstance(data, dict) and {"messages", "prompt", "input"} & data.keys():
            self.inner, self.named = data, dict(data)
            return
        is_chat = isinstance(data, list) and any(
            isinstance(each, dict) and {"role", "from"} & each.keys() for each in data
        )
        for key in (*MESSAGE_KEYS, *PROMPT_KEYS, "instruction"):
            self.named.pop(key, None)
        text = str(prompt) if isinstance(prompt, int | float) else prompt
        self.named |= {"messages": data} if is_chat else {"prompt": text}

    @property
    def format(self) -> DatasetFormat | None:
        named = self.named
        if "input_tokens" in self.given and "prompt" not in self.given:
            return "trace"
        if "conversations" in named or "conversation" in named:
            return "sharegpt"
        if "messages" in named:
            return "openai"
        if any(key in named for key in (*PROMPT_KEYS, "instruction")):
            return "prompts"
        if "input_length" in named:
            return "bailian" if "parent_chat_id" in named else "mooncake"
        if isinstance(named.get("requests"), list):
            return "agent"
        return "trace" if any(key in named for key in _TRACE_INPUT) else None

    @property
    def url(self) -> Any:
        """What a batch file or a log says of the API that its request is for."""
        if self.inner is None:
            return None
        return "/v1/messages" if _is_anthropics_batch(self.outer) else self.outer.get("url")

    @property
    def input_tokens(self) -> int:
        return self._count("input_tokens", _TRACE_INPUT)

    def output_tokens(self, layout: DatasetFormat | None) -> int:
        return self._count("output_tokens", _TRACE_OUTPUT if layout in TRACES else _LENGTH_KEYS)

    def _count(self, key: str, names: Sequence[str]) -> int:
        if key in self.given:
            return as_count(self.given[key], key)
        if "input_length" in self.named and key == "input_tokens":
            names = ["input_length"]
        counts = (as_count(self.named[name], name) for name in names if name in self.named)
        return next(filter(None, counts), 0)

    @property
    def has_mooncake_keys(self) -> bool:
        """aiperf extends Mooncake's rows with text, whole requests and sessions."""
        return not {"input_length", "text_input", "payload", "delay"}.isdisjoint(self.outer)

    def session(self, layout: DatasetFormat | None, is_whole: bool = False) -> object | None:
        """What the rows of one session have in common."""
        value = self.given.get("session")
        # A chat dump's `session_id` is only a label, since each of its rows stands by itself.
        if "session" not in self.given and (layout in TRACES or is_whole or self.has_mooncake_keys):
            value = self.outer.get("session_id", self.outer.get("session"))
        if type(self.outer.get("session")) is object:
            return self.outer["session"]  # type: ignore[no-any-return]
        return None if is_empty(value) else str(value).strip()

    @property
    def pause_s(self) -> float | None:
        """Raises ValueError."""
        if is_empty(delay := self.outer.get("delay")):
            return None
        if (delay_ms := as_number(delay)) is None or delay_ms < 0:
            raise ValueError(f"delay is {str(delay)[:40]!r}, and should be milliseconds")
        return delay_ms / 1e3

    def time_ms(self, layout: DatasetFormat | None) -> float | None:
        """Raises ValueError for a time that can't be read, or whose unit is unknown."""
        is_named = "time_s" in self.given or "time_ms" in self.given
        source = self.given if is_named else self.outer
        key = next((key for key in ("time_s", "time_ms", "timestamp") if key in source), None)
        if key is None or is_empty(value := source[key]):
            return None
        if (number := as_number(value)) is None:
            return date_ms(value)
        if key != "timestamp":
            return number * (1e3 if key == "time_s" else 1)
        if layout == "bailian" or "request_tokens" in self.outer or is_epoch_s(number):
            return number * 1e3
        if self.has_mooncake_keys or is_epoch_s(number / 1e3):
            return number
        raise ValueError(
            "`timestamp` may be in seconds or in milliseconds; say which, as in "
            "`columns: {time_s: timestamp}`"
        )

    @property
    def blocks(self) -> list[int] | None:
        """None if they are no list of numbers."""
        listed = as_data(self.named.get("hash_ids")) or []
        ids = [as_number(block) for block in listed] if isinstance(listed, list) else [None]
        return None if None in ids else [int(block or 0) % 2**63 for block in ids]


def _request_in(row: dict[str, Any]) -> dict[str, Any] | None:
    """Batch files have it under `body` or `params`, and TensorRT-LLM's datasets under `input`."""
    held = [row.get("body"), row.get("input")]
    if _is_anthropics_batch(row):
        held.append(row["params"])
    if _HOLD_A_PROMPT.isdisjoint(row):  # beside a prompt, these would be mere notes
        held += [as_data(row.get(key)) for key in ("body", "payload", "request")]
    return next((each for each in held if isinstance(each, dict)), None)


def _is_anthropics_batch(row: dict[str, Any]) -> bool:
    return "custom_id" in row and "params" in row and _HOLD_A_PROMPT.isdisjoint(row)


def is_epoch_s(number: float) -> bool:
    return _EPOCH_S[0] <= number < _EPOCH_S[1]


def _found(fields: dict[str, Any], name: str) -> list[Any]:
    """The value under that name or dotted path, as a list that is empty if there is none."""
    for key in (name, _plain(name)):
        if key in fields:
            return [fields[key]]
    first, dot, rest = name.partition(".")
    inner = as_data(fields.get(first)) if dot else None
    return _found(inner, rest) if isinstance(inner, dict) else []
