"""The many ways in which servers word an error, and the reason why a reply ended."""

import json
import re
from typing import Any

_MESSAGE_KEYS = ("error", "errors", "message", "error_message", "detail", "msg", "exception")
_LABEL_KEYS = ("type", "object", "event", "status")
# A name with a dot is one of the Responses API's, where a tool may fail and the reply go on.
_ERROR_NAME = re.compile("[^.]*(error|exception|fail|abort|cancel)[^.]*", re.IGNORECASE)
_CUT_OFF = re.compile(
    "error|exception|fail|abort|cancel|interrupt|timed?_?out|insufficient|overload"
    "|filter|refus|safety|block|guardrail|sensitive|prohibit|recitation",
    re.IGNORECASE,
)
_FINISH_REASONS = {
    **dict.fromkeys(("max_tokens", "max_output_tokens", "max_length"), "length"),
    **dict.fromkeys(("end_turn", "stop_sequence", "eos", "eos_token", "completed"), "stop"),
    **dict.fromkeys(("tool_use", "function_call"), "tool_calls"),
}


def finish_reason_of(said: str) -> str:
    """`length`, `stop` or `tool_calls`, or else the server's own word."""
    return _FINISH_REASONS.get(said.lower(), said.lower())


def was_cut_off(finish_reason: str) -> bool:
    return bool(_CUT_OFF.search(finish_reason))


def names_an_error(kind_of_event: str) -> bool:
    return bool(kind_of_event and _ERROR_NAME.fullmatch(kind_of_event))


def error_in(data: bytes) -> str | None:
    """The message of an event that holds no result, if it tells of an error."""
    try:
        event = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    if not isinstance(event, dict):
        return None
    labels = [label for key in _LABEL_KEYS if isinstance(label := event.get(key), str)]
    codes = [event.get(key) for key in ("code", "status", "status_code", "statusCode")]
    is_error = (
        event.get("error")
        or any(map(names_an_error, labels))
        or any(isinstance(code, int) and code >= 400 for code in codes)
        # A heartbeat may have a message too, but it says what it is.
        or (not labels and any(event.get(key) for key in _MESSAGE_KEYS))
    )
    return message_of(event) if is_error else None


def message_in(body: bytes | bytearray) -> str:
    text = body.decode(errors="replace").strip()
    try:
        return message_of(json.loads(text))
    except (ValueError, RecursionError):
        return text


def message_of(error: Any) -> str:
    if isinstance(error, list) and len(error) == 1:
        return message_of(error[0])
    if isinstance(error, dict) and "loc" not in error:  # FastAPI's `loc` names the field at fault
        for key in _MESSAGE_KEYS:
            if isinstance(error.get(key), str | dict | list) and error[key]:
                return message_of(error[key])
    text = error if isinstance(error, str) else json.dumps(error)
    return text.encode(errors="replace").decode()
