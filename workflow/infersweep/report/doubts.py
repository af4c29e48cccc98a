"""What a reader must know before believing an answer."""

from collections.abc import Iterator

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.gates import is_blind
from infersweep.analysis.study import Study
from infersweep.config.judging import Gate
from infersweep.model.findings import Finding
from infersweep.report.capacity_table import capacity_doubts
from infersweep.report.trust_tables import few_requests, spoiled_by, withheld_groups
from infersweep.store.staleness import stale_warnings
from infersweep.terminal import counted, listed

_ORIGIN_NOTICES = {
    "simulated": "Simulated: {} from a simulator or mock workers, not from a real model.",
    "imported": "Imported: {} from another tool's result files.",
}


def origin_notices(origins: set[str]) -> list[str]:
    subject = "these figures come" if len(origins) == 1 else "some of these figures come"
    return [text.format(subject) for origin, text in _ORIGIN_NOTICES.items() if origin in origins]


def warnings_of(study: Study) -> list[str]:
    return [
        *_gaps(study),
        *withheld_warnings(study),
        *capacity_doubts(study),
        *thin_percentiles(study),
        *_advice(study),
        *_doubts(study),
    ]


def withheld_warnings(study: Study) -> Iterator[str]:
    for code, group in withheld_groups(study).items():
        yield (
            f"Withheld in {counted(len(group), 'point')}: {spoiled_by(group)}. "
            f"{code}: {group[0][1].message}"
        )


def _advice(study: Study) -> Iterator[str]:
    """The findings that withhold no figure, each once."""
    groups: dict[str, list[Finding]] = {}
    for point in study.measured:
        findings = point.record.validity.findings if point.valid else ()
        for code, finding in {each.code: each for each in findings if not each.spoils}.items():
            groups.setdefault(code, []).append(finding)
    for code, found in groups.items():
        yield f"{code}, in {counted(len(found), 'point')}: {found[0].message}"


def thin_percentiles(study: Study) -> Iterator[str]:
    """Of those that decide something: the primary metric, and the SLO's."""
    slos = {id(slo): slo for point in study.measured if (slo := point.entry.slo)}
    limited = [name for slo in slos.values() for name in slo.limits]
    return few_requests(study.measured, dict.fromkeys([study.metric.name, *limited]))


def _gaps(study: Study) -> Iterator[str]:
    states = ("invalid", "failed", "skipped", "missing")
    if parts := [f"{study.counts[state]:,} {state}" for state in states if study.counts[state]]:
        yield f"Left out of {counted(len(study.results.entries), 'result')}: {listed(parts)}."
    yield from stale_warnings(study.results)
    if corrupt := study.results.corrupt:
        yield f"Unreadable, and counted as missing: {listed(path.name for path in corrupt)}."
    if any(search.record and search.record.at_limit for search in study.results.searches):
        yield "A search met the SLO at its `max`, so the true capacity is higher."
    search, threshold = study.results.options.search, study.results.options.compare.threshold
    if search and search.tolerance > threshold and any(c.verdict for c in study.comparisons):
        yield (
            f"The searches find the load only to within {search.tolerance * 100:g}%, so a smaller "
            "difference can be missed or look that large. Lower search.tolerance to see one."
        )


def _doubts(study: Study) -> Iterator[str]:
    doubts: dict[str, list[str]] = {}
    for comparison in study.comparisons:
        for doubt in doubts_about(comparison, study.results.options.gate):
            doubts.setdefault(doubt, []).append(comparison.variant)
    for doubt, variants in doubts.items():
        yield f"{listed(variants)} against {study.results.baseline}: {doubt}."


def doubts_about(comparison: Comparison, gate: Gate | None) -> Iterator[str]:
    yield from comparison.unlike
    for why, count in comparison.left_out.items():
        yield f"{counted(count, 'pair')} left out, since {why}"
    if comparison.unshared and comparison.overall:
        yield f"{counted(comparison.unshared, 'scenario')} not compared, where only one was run"
    if unpaired := sum(comparison.unpaired.values()):
        yield (
            f"{unpaired:,} of {counted(comparison.pairs, 'pair')} unpaired (not run back to back "
            "on the same nodes), so drift can pass for a difference"
        )
    if comparison.paced and comparison.verdict not in ("better", "worse"):
        yield (
            "under a rate, throughput follows the load until a server falls behind, so it can "
            "hide a slower one; judge by a latency, such as e2e_ms.p50"
        )
    if gate and is_blind(comparison, gate):
        yield "with one repeat the gate can't fail on any change; set `repeats` to 3 or more"
