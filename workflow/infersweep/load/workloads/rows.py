"""The one shape that the rows of every dataset are brought into, and how text rows get it."""

import unicodedata
from typing import Any

from msgspec import Struct

from infersweep.load.workloads.cells import as_data, as_text
from infersweep.load.workloads.tokenizer import Tokenizer

_USER = frozenset({"human", "user", "prompter"})
_ASSISTANT = frozenset({"gpt", "assistant", "chatgpt", "bing", "bard", "model", "bot"})
_SYSTEM = frozenset({"system", "developer"})
PROMPT_KEYS = ("prompt", "text", "text_input", "question")
_REPLY_KEYS = ("completion", "response", "answer", "output", "reply")
MESSAGE_KEYS = ("conversations", "conversation", "messages")


class Exchange(Struct, array_like=True):
    text: str
    input_tokens: int
    output_tokens: int  # 0: the row doesn't say
    pause_s: float | None = None  # since the reply before it
    time_ms: float | None = None


class Row(Struct, array_like=True):
    exchanges: list[Exchange]
    system: str = ""  # its tokens count in the first exchange
    # A trace's row has no text, but the ids of its blocks. A whole request has one for each part.
    blocks: list[int] = []
    block_tokens: list[int] = []  # of each of a whole request's parts
    body: memoryview | None = None  # a whole request, as JSON
    api: str | None = None  # that it is for
    # Within an agent's session: the request that it follows, and others that it waits for.
    after: int | None = None
    joins: list[int] = []


def text_row(
    fields: dict[str, Any], is_chat: bool, stated: int, tokenizer: Tokenizer
) -> Row | None:
    """None for a row that holds no prompt. `stated` is its output length, if it gives one."""
    if is_chat:
        said = [(_role(each), _first_text(each, ("value", "content"))) for each in _listed(fields)]
    else:
        said = [("user", _prompt(fields)), ("gpt", _first_text(fields, _REPLY_KEYS))]
    if not (pairs := _pairs(said)):
        return None
    exchanges = [
        Exchange(text, tokenizer.count(text), stated or tokenizer.count(reply))
        for text, reply in pairs
    ]
    system = next((text for role, text in said if role in _SYSTEM), as_text(fields.get("system")))
    exchanges[0].input_tokens += tokenizer.count(system)
    return Row(exchanges, system)


def parts_left_out(fields: dict[str, Any]) -> list[str]:
    """What a request holds beyond the text of its first turn."""
    messages = _listed(fields)
    roles = [role for role in map(_role, messages) if role not in _SYSTEM]
    contents = [each["content"] for each in messages if isinstance(each.get("content"), list)]
    kinds = {str(part.get("type")) for parts in contents for part in parts if type(part) is dict}
    found = {
        "tools": fields.get("tools") or fields.get("functions"),
        # A row that ends with a reply is a conversation, and `turns` says how much of it to send.
        "history": "messages" in fields and len(roles) > 1 and roles[-1] not in _ASSISTANT,
        "tool results": {"tool", "function"} & set(roles) or "tool_result" in kinds,
        "images": any("image" in kind for kind in kinds),
        "response_format": fields.get("response_format"),
    }
    return [name for name, is_there in found.items() if is_there]


def _prompt(fields: dict[str, Any]) -> str:
    # Alpaca and Dolly keep the task apart from the text that it is about.
    task = as_text(fields.get("instruction")), _first_text(fields, ("input", "context"))
    return _first_text(fields, PROMPT_KEYS) or "\n\n".join(filter(None, task)) * bool(task[0])


def _listed(fields: dict[str, Any]) -> list[dict[str, Any]]:
    listed = as_data(next(filter(None, map(fields.get, MESSAGE_KEYS)), None))
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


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


def _first_text(fields: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next(filter(None, (as_text(fields.get(key)) for key in keys)), "")
