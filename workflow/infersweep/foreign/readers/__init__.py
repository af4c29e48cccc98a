"""Readers of other tools' result files. The format is told from the content."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infersweep.foreign.readers import aiperf, guidellm, inferencex, sglang, vllm
from infersweep.foreign.readers.documents import Unreadable, documents_in
from infersweep.foreign.readers.run import ForeignRun, Refused

# In this order, since SGLang's files have most of vLLM's keys.
_READERS = (
    (guidellm.matches, guidellm.read),
    (sglang.matches, sglang.read),
    (vllm.matches_serve, vllm.read_serve),
    (vllm.matches_throughput, vllm.read_throughput),
    (aiperf.matches, aiperf.read),
    (inferencex.matches, inferencex.read),
)
_TOOLS = "vllm bench serve, vllm bench throughput, SGLang, aiperf, GuideLLM or InferenceX"


def runs_in(file: Path) -> Iterator[tuple[str, ForeignRun | Refused]]:
    """Each run in a file, or why it is refused, with its place: `FILE` or `FILE, run 2`."""
    try:
        documents = aiperf.joined(documents_in(file), file)
    except Refused as refusal:
        yield str(file), refusal
        return
    parts = [part for document in documents for part in guidellm.split(document)]
    outcomes = [_read(part) for part in parts]
    problems = {str(outcome) if isinstance(outcome, Refused) else None for outcome in outcomes}
    if len(outcomes) == 1 or (len(problems) == 1 and None not in problems):
        yield str(file), outcomes[0]
    else:
        yield from ((f"{file}, run {number}", run) for number, run in enumerate(outcomes, 1))


def _read(document: Any) -> ForeignRun | Refused:
    if isinstance(document, Unreadable):
        return Refused(document.problem)
    for matches, read in _READERS:
        if isinstance(document, dict) and matches(document):
            try:
                return read(document).checked()
            except Refused as refusal:
                return refusal
    return Refused(f"not a result of {_TOOLS}")
