"""Names the figures that findings withhold, in few words."""

from collections.abc import Sequence
from functools import cache

from infersweep.model.figures import withheld
from infersweep.model.findings import GPUS, Finding
from infersweep.model.measurement import STATISTICS
from infersweep.model.metric import MIX, STEADY
from infersweep.model.metrics import DISTRIBUTIONS, METRICS


def in_brief(findings: Sequence[Finding]) -> tuple[str, ...]:
    """`ttft_ms` stands for all its statistics, and a figure for its steady twin."""
    return _in_brief(frozenset().union(*(finding.spoils for finding in findings)))


def withheld_words(findings: Sequence[Finding]) -> str:
    """Each finding that spoils some figure, with those figures."""
    return " ".join(
        f"Withheld: {', '.join(names)}. {finding}"
        for finding in findings
        if (names := in_brief([finding]))
    )


@cache
def _in_brief(spoils: frozenset[str]) -> tuple[str, ...]:
    gone = withheld([Finding(code="", message="", figures=sorted(spoils))])
    names: dict[str, None] = {}
    for name, metric in METRICS.items():
        # What is worked out from another figure goes without saying, once that one is named.
        is_derived = metric.made_from or metric.needs or metric.rests_on is None
        is_twin = name.startswith(STEADY) and name.removeprefix(STEADY) in gone
        follows = any(
            base != metric.source and base in names for base in metric.rests_on or ()
        ) or (GPUS in (metric.rests_on or ()) and "output_tokens_per_s" in gone)
        if name in gone and not (is_derived or is_twin or follows):
            stem = name.rpartition(".")[0]
            is_whole = metric.source in DISTRIBUTIONS and all(
                f"{stem}.{statistic}" in gone for statistic in STATISTICS
            )
            names[stem if is_whole else name] = None
    derived = [
        name for name in gone if not name.startswith((STEADY, MIX)) and METRICS[name].made_from
    ]
    lone = [name for name in derived if not any(n.startswith(METRICS[name].source) for n in names)]
    return (*names, *lone)
