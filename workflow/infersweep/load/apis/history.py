"""What a reply leaves in the next turn's history, in a form that strict servers take."""

import json

from infersweep.load.apis.reply import Reply, ToolCall

_NOTHING_SAID = "..."
_OTHER_RESULT = "ok"


def what_was_said(reply: Reply) -> str:
    """Never blank. Reasoning stands in for an answer that the length limit cut off."""
    texts = (reply.answer.decode(), reply.reasoning.decode())
    return next((text for text in texts if text.strip()), _NOTHING_SAID)


def answered_calls(reply: Reply, text: str) -> list[tuple[ToolCall, str]]:
    """Each call with its tool's answer. The next turn's text answers the last."""
    calls = [
        # Mistral's models take only ids of nine letters and digits.
        ToolCall(call.id or f"call{number:05}", call.name or "tool", _as_object(call.arguments))
        for number, call in enumerate(reply.tool_calls)
    ]
    return [(call, text if call is calls[-1] else _OTHER_RESULT) for call in calls]


def _as_object(arguments: str) -> str:
    """Servers parse the arguments in a history, also those that a length limit cut short."""
    try:
        if isinstance(json.loads(arguments), dict):
            return arguments
    except (ValueError, RecursionError):
        pass
    return json.dumps({"text": arguments} if arguments else {}, ensure_ascii=False)
