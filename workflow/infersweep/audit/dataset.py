"""A finding that offline points share with the others. Planning imports this, so it is light."""

from infersweep.model.findings import Finding, Problem
from infersweep.model.settings import WorkloadFacts


def rows_ran_out(facts: WorkloadFacts) -> Finding | None:
    """From `Workload.facts`."""
    if not facts.get("rows_reused"):
        return None
    return Problem.FEW_SAMPLES.found(
        f"The dataset has only {facts['rows_usable']} usable rows, so rows were used again "
        f"{facts['rows_reused']} times.",
        "Use a larger one for more variety.",
    )
