"""What an outside client saw of each request, and its translation into samples."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

_STATUS_OF = {status.phrase: status.value for status in HTTPStatus}
_STATUS_OF |= {"Unprocessable Entity": 422, "Unprocessable Content": 422}


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str
    input_tokens: int
    output_tokens: int
    fingerprint: bytes = b""


@dataclass(frozen=True)
class ReportedRequest:
    """Moments are seconds on the client's clock; `*_after_s` count from `sent_s`."""

    sent_s: float | None
    prompt_number: int | None = None  # its place in the prompts file, where the tool tells
    turn: int | None = None
    scheduled_s: float | None = None
    first_token_after_s: float | None = None
    first_answer_after_s: float | None = None
    last_token_after_s: float | None = None
    ended_after_s: float | None = None
    chunk_gaps_ms: Sequence[float] | None = None
    asked_input_tokens: int | None = None
    asked_output_tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    tokens_estimated: bool | None = None
    finish_reason: str | None = None
    error: str | None = None
    error_message: str | None = None

    def asking(self, prompt: Prompt) -> "ReportedRequest":
        return replace(
            self,
            asked_input_tokens=prompt.input_tokens,
            asked_output_tokens=prompt.output_tokens,
            turn=1,
        )


def failure(message: str, status: int | None = None) -> dict[str, Any]:
    """The error fields of a reply, from an HTTP reason or the traceback that clients store."""
    lines = message.strip().splitlines() or ["the client gave no reason"]
    text = lines[-1] if lines[0].startswith("Traceback") else " ".join(lines)
    status = status or _STATUS_OF.get(text.partition(":")[0])
    if status and status >= 400:
        kind = f"http_{status}"
    elif re.search(r"Timeout|timed out", text):
        kind = "timeout"
    elif re.search(r"ClientPayloadError|TransferEncodingError", text):
        kind = "truncated"
    elif re.search(r"Disconnected|ClientOSError|ConnectionReset", text):
        kind = "disconnected"
    elif "Connect" in text:
        kind = "connect"
    elif "error in the stream" in text:
        kind = "server_error"
    else:
        kind = "protocol"
    return {"error": kind, "error_message": text[:500]}


def as_samples(replies: Sequence[ReportedRequest], timeout_s: float = math.inf) -> "pa.Table":
    import pyarrow as pa

    from infersweep.model.samples import SCHEMA

    moments = (at for reply in replies for at in (reply.sent_s, reply.scheduled_s))
    origin = min((at for at in moments if at is not None), default=0)
    return pa.Table.from_pylist([_row(reply, origin, timeout_s) for reply in replies], SCHEMA)


def _row(reply: ReportedRequest, origin: float, timeout_s: float) -> dict[str, Any]:
    sent = None if reply.sent_s is None else reply.sent_s - origin
    row = {**vars(reply), "sent_s": sent}
    if reply.scheduled_s is not None:
        row["scheduled_s"] = reply.scheduled_s - origin
    for moment in ("first_token", "first_answer", "last_token", "ended"):
        after = row.pop(f"{moment}_after_s")
        row[f"{moment}_s"] = None if sent is None or after is None else sent + after
    # Most of these clients have no time limit that can be set.
    took = reply.ended_after_s or reply.last_token_after_s or 0
    if not reply.error and took > timeout_s:
        row.update(error="timeout", error_message=f"took {took:.1f} s of {timeout_s:g} s allowed")
    if row["error"]:
        row.update(input_tokens=None, output_tokens=None, chunk_gaps_ms=None)
    return row
