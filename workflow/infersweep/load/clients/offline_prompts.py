"""A dataset's rows as the ShareGPT file that vLLM's offline benchmark reads.

Left to itself, the benchmark takes a conversation's first two messages whatever their roles, and
repeats rows silently. With just the rows to run, the totals that it must report are known.
"""

from dataclasses import dataclass, field
from typing import Any

from infersweep.config.load import Load
from infersweep.errors import SettingError
from infersweep.load.workloads.workload import Workload

# The benchmark drops the rows outside these bounds.
_SHORTEST, _LONGEST_PROMPT, _LONGEST_ROW = 4, 1024, 2048


@dataclass
class Chosen:
    rows: list[dict[str, Any]] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    notes: dict[str, Any] = field(default_factory=dict)


def choose_conversations(load: Load, tokenizer: str, repeat: int = 1) -> Chosen:
    """Raises SettingError if no row is within the benchmark's bounds."""
    workload = Workload(load.model_copy(update={"requests": None}), tokenizer, repeat)
    assert workload.dataset is not None
    if workload.is_trace:
        raise SettingError("load.dataset", "`offline` needs text, and this is a trace")
    counter, chosen = workload.tokenizer, Chosen()
    special = len(counter.opening_ids) + len(counter.closing_ids)
    for drawn, conversation in enumerate(workload.measured(), 1):
        (turn,) = conversation.turns
        inputs, outputs = turn.input_tokens or 0, turn.output_tokens
        is_short = inputs < _SHORTEST or (outputs < _SHORTEST and not load.output_tokens)
        if not (is_short or inputs > _LONGEST_PROMPT or inputs + outputs > _LONGEST_ROW):
            # Of a reply, only its length is used.
            reply = "-" if load.output_tokens else counter.fit("", outputs - special)
            said = [{"from": "human", "value": turn.prompt}, {"from": "gpt", "value": reply}]
            chosen.rows.append({"conversations": said})
            chosen.input_tokens += inputs
            chosen.output_tokens += outputs
        if len(chosen.rows) == load.requests:
            break
        if not chosen.rows and drawn >= workload.dataset.rows_read:
            raise SettingError(
                "load.dataset",
                f"`offline` runs prompts of {_SHORTEST} to {_LONGEST_PROMPT} tokens, at most "
                f"{_LONGEST_ROW} with their output, and no row fits; lower load.output_tokens, or "
                "use random prompts",
            )
    chosen.notes = {
        **workload.facts(drawn),
        "tokenizer": tokenizer,
        "rows_out_of_bounds": drawn - len(chosen.rows),
    }
    return chosen
