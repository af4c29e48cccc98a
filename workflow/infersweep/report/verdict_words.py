"""A comparison in a sentence."""

from collections import Counter

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.grid import Scenario, scenario_name
from infersweep.analysis.verdict import MOST_REPEATS_ADVISED
from infersweep.report.wording import change, change_interval, is_too_wide
from infersweep.terminal import counted


def verdict_sentence(comparison: Comparison) -> str:
    if comparison.is_partial or comparison.overall is None:
        return f"{_no_verdict(comparison)}."
    return f"{_claim(comparison)}{_gpus(comparison)}."


def repeats_advice(comparison: Comparison) -> str:
    if comparison.verdict != "inconclusive" or comparison.doubt:
        return ""
    if comparison.repeats_needed:
        return f"about {comparison.repeats_needed} repeats would decide it"
    return f"too near the threshold or too noisy for {MOST_REPEATS_ADVISED} repeats to decide"


def breakage(comparison: Comparison) -> str:
    """Such as `b broke in 3 of 4 scenarios`, or nothing."""
    gaps = comparison.gaps.values()
    broken = Counter(side for gap in gaps if gap.kind == "broke" for side in gap.sides)
    return " and ".join(f"{side} broke{_in(n, comparison)}" for side, n in broken.items())


def _in(count: int, comparison: Comparison) -> str:
    total = len(comparison.gaps.keys() | comparison.scenarios.keys())
    return f" in {count:,} of {counted(total, 'scenario')}" if total > 1 else ""


def _no_verdict(comparison: Comparison) -> str:
    variant, baseline, gaps = comparison.variant, comparison.baseline, comparison.gaps
    unable = f"{variant} can't be compared with {baseline}"
    if not gaps:
        return unable
    why = Counter(gap.why for gap in gaps.values()).most_common(1)[0][0]
    if broke := breakage(comparison):
        return f"No verdict on {variant} against {baseline}: {broke}"
    if comparison.overall is None:
        return f"{unable}, since {why}"
    return f"No verdict: {unable}{_in(len(gaps), comparison)}, since {why}"


def _claim(comparison: Comparison) -> str:
    variant, baseline, overall = comparison.variant, comparison.baseline, comparison.overall
    assert overall
    label, both = comparison.metric.label, f"{variant} against {baseline}"
    effect = f"{label} {change(overall.value)}"
    if overall.verdict is None:
        return f"{both}: {effect}, but one repeat gives no verdict"
    if steady := comparison.steady:
        return (
            f"{both} is inconclusive: {effect} over whole runs, but the steady figures "
            f"contradict that, with {change(steady.value)}"
        )
    gains, losses = comparison.gains, comparison.losses
    if overall.verdict == "inconclusive" and gains and losses:
        gain, loss = _at(gains[0], comparison), _at(losses[0], comparison)
        return f"{both} is a trade-off, and so inconclusive: {label} {gain}, but {loss}"
    if comparison.doubt == "uneven":
        place = _at((losses or gains)[0], comparison)
        return f"{both} is inconclusive: {effect} over all scenarios, but {place}"
    if comparison.doubt == "bounded":
        return f"{both} is inconclusive: {effect}, but one of them met the SLO at the search's max"
    claim = {
        "better": f"{variant} is better than {baseline}",
        "worse": f"{variant} is worse than {baseline}",
        "same": f"{variant} is the same as {baseline}, within {comparison.threshold * 100:g}%",
        "inconclusive": f"{both} is inconclusive",
    }[overall.verdict]
    claim += ", on unlike terms" * bool(comparison.unlike)
    claim += ", with pairs left out" * bool(comparison.missing_pairs)
    interval = f"95% interval {change_interval(overall)}"
    if is_too_wide(overall):
        interval = f"{overall.repeats} repeats are too few for a useful interval"
    claim += f": {effect} ({interval})"
    if against := {"better": losses, "worse": gains}.get(overall.verdict):
        claim += f", but {_at(against[0], comparison)}"
    return f"{claim}, and {broke}" if (broke := breakage(comparison)) else claim


def _at(scenario: Scenario, comparison: Comparison) -> str:
    ratio = comparison.scenarios[scenario][comparison.metric.name]
    return f"{change(ratio.value)} at {scenario_name(scenario)}"


def _gpus(comparison: Comparison) -> str:
    if not (gpus := comparison.gpus):
        return ""
    share = f"{gpus:.3g} times the GPUs" if gpus > 1 else f"{gpus:.0%} of the GPUs"
    ratio = comparison.per_gpu
    per_gpu = (
        f", and its output per GPU is {ratio:.3g} times as high ({change(ratio)})" if ratio else ""
    )
    return f"; {comparison.variant} takes {share}{per_gpu}"
