"""What the clients' checks share. Planning imports this, so it is light."""

from collections.abc import Mapping
from typing import Any

from infersweep.launch.observation import Finding

REUSED_SHARE = 0.02  # with more prompts sent before, a cold point is not cold
CACHEABLE_TOKENS = 4  # shorter prompts repeat by chance, and are too short to gain from it


def as_findings(messages: Mapping[str, str | None]) -> list[Finding]:
    """From code to message, where a check that found nothing has none."""
    return [Finding(code=code, message=message) for code, message in messages.items() if message]


def rows_ran_out(facts: Mapping[str, Any]) -> str | None:
    """A `few_samples` message, from `Workload.facts`."""
    if not facts.get("rows_reused"):
        return None
    return (
        f"The dataset has only {facts['rows_usable']} usable rows, so rows were used again "
        f"{facts['rows_reused']} times. Use a larger one for more variety."
    )
