"""Reads a coding agent's session, as Weka's traces record it, with its sub-agents."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from infersweep.load.workloads.rows import Exchange, Row

_Tokens = Annotated[int, Meta(ge=0, lt=2**31)]


class _Entry(Struct):
    """A request, or a sub-agent with requests of its own. Times are seconds."""

    t: float = 0
    input_tokens: _Tokens = field(name="in", default=0)
    out: _Tokens = 0
    hash_ids: list[int] = []
    api_time: float | None = None
    think_time: float | None = None
    duration_ms: float | None = None
    requests: "list[_Entry] | None" = None

    @property
    def end(self) -> float:
        return self.t + (self.api_time or 0)


class AgentTrace(Struct):
    requests: list[_Entry]
    block_size: Annotated[int, Meta(ge=1, le=1 << 20)] = 64
    hash_id_scope: str = "local"  # an id means nothing in another session

    @classmethod
    def of(cls, raw: Any) -> "AgentTrace":
        """Raises ValueError."""
        return msgspec.convert(raw, cls, strict=False)

    def rows(self) -> list[Row]:
        rows: list[Row] = []
        _add_agent(self.requests, rows, None, 0)
        return rows


def _add_agent(entries: list[_Entry], rows: list[Row], after: int | None, lead_s: float) -> None:
    """The agent's first request comes `lead_s` after the reply to the row `after`."""
    last: _Entry | None = None
    running: list[tuple[float, int]] = []  # sub-agents: when each ended, and its last row
    for entry in entries:
        gap_s = max(0.0, entry.t - last.end) if last else lead_s
        if entry.requests is not None:
            before = len(rows)
            _add_agent(entry.requests, rows, after, gap_s)
            # One with no duration ran in the background, and nothing waited for it.
            if len(rows) > before and entry.duration_ms is not None:
                running.append((entry.t + entry.duration_ms / 1e3, len(rows) - 1))
        elif entry.input_tokens:
            pause_s = gap_s if entry.think_time is None or not last else max(0.0, entry.think_time)
            exchange = Exchange("", entry.input_tokens, max(1, entry.out), pause_s)
            blocks = [block % 2**63 for block in entry.hash_ids]
            joins = [row for ended, row in running if ended <= entry.t]
            running = [each for each in running if each[1] not in joins]
            rows.append(Row([exchange], blocks=blocks, after=after, joins=joins))
            last, after = entry, len(rows) - 1
