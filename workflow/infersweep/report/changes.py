"""Old results against new ones, as Markdown for a pull request and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.analysis.gates import comparison_failures
from infersweep.analysis.matching import Matched, match, variant_pairs
from infersweep.analysis.study import Study
from infersweep.config.judging import Gate
from infersweep.errors import UsageError
from infersweep.report.comparison_tables import differences_table, scenarios_table
from infersweep.report.doubts import doubts_about, origin_notices, withheld_warnings
from infersweep.report.exports import as_json, comparison_data
from infersweep.report.templating import Templates
from infersweep.report.verdict_words import repeats_advice, verdict_sentence
from infersweep.store.results import Results
from infersweep.terminal import counted, listed

_MOST_ROWS = 60
_REST = "the output of --json"


@dataclass(frozen=True)
class Changes:
    matches: dict[str, Matched]  # by experiment and variant
    origins: set[str]
    notes: list[str]
    gate: Gate
    dropped: list[str]  # the experiments and variants that only old has

    @property
    def failures(self) -> list[str]:
        failures = [
            f"{title}: {failure}"
            for title, matched in self.matches.items()
            if matched.comparison
            for failure in comparison_failures(matched.comparison, self.gate)
        ]
        if "inconclusive" in self.gate.fail_on:
            unmatched = [title for title, matched in self.matches.items() if not matched.comparison]
            failures += [
                f"{title}: new has nothing to compare" for title in unmatched + self.dropped
            ]
        return failures

    def as_markdown(self, templates: Templates) -> str:
        parts = [_part(title, matched, self.gate) for title, matched in self.matches.items()]
        notices = origin_notices(self.origins)
        return templates.fill("changes.md.j2", changes=self, parts=parts, origin_notices=notices)

    def as_json(self) -> str:
        compared = {title: m.comparison for title, m in self.matches.items() if m.comparison}
        details = {
            title: comparison_data(comparison)
            | {"metric": comparison.metric.name, "threshold": comparison.threshold}
            for title, comparison in compared.items()
        }
        unmatched = {t: {"old": m.only_old, "new": m.only_new} for t, m in self.matches.items()}
        return as_json(
            {
                "simulated": "simulated" in self.origins,
                "imported": "imported" in self.origins,
                "verdicts": {title: comparison.verdict for title, comparison in compared.items()},
                "gate": {"passed": not self.failures, "failures": self.failures},
                "notes": self.notes,
                "unmatched": unmatched,
                "comparisons": details,
            }
        )


def changes_between(
    olds: Sequence[Results], news: Sequence[Results], overrides: dict[str, Any], gate: Gate
) -> Changes:
    """`overrides` replace parts of the new experiment's own `compare`."""
    old_by_name = {results.name: results for results in olds}
    pairs = [(old_by_name[new.name], new) for new in news if new.name in old_by_name]
    dropped = [name for name in old_by_name if name not in {new.name for new in news}]
    if len(olds) == len(news) == 1:
        pairs, notes, dropped = [(olds[0], news[0])], [], []
    else:
        notes = list(_unshared("experiment", list(old_by_name), [new.name for new in news]))
    matches, origins = {}, set[str]()
    for before, after in pairs:
        old, new = Study(before), Study(after)
        origins |= old.origins | new.origins
        variants = variant_pairs(old, new)
        unused = [
            [name for name in results.variants if name not in {pair[side] for pair in variants}]
            for side, results in enumerate((before, after))
        ]
        dropped += (f"{before.name}/{name}" for name in unused[0])
        notes += (f"{after.name}: {note}" for note in _unshared("variant", *unused))
        notes += (f"{after.name}: {note}" for note in _flaws(old, new))
        rule = after.options.compare.model_copy(update=overrides)
        for pair in variants:
            matched = match(old, new, pair, rule)
            title = after.name if matched.name == "default" else f"{after.name}/{matched.name}"
            matches[title] = matched
    if not any(matched.comparison for matched in matches.values()):
        found = [*notes, *(f"{t}: {w}" for t, m in matches.items() for w in _unmatched(m))]
        advice = "Experiments match by name, unless each folder is one experiment's; variants "
        advice += "match by name, and scenarios by their load and their labels."
        raise UsageError("\n".join(["The two folders have nothing to compare.", *found, advice]))
    return Changes(matches, origins, notes, gate, dropped)


def _part(title: str, matched: Matched, gate: Gate) -> dict[str, Any]:
    warnings = list(_unmatched(matched))
    if not (comparison := matched.comparison):
        return {
            "title": title,
            "sentence": "No scenario is in both.",
            "warnings": warnings,
            "tables": [],
        }
    doubts = [*filter(None, [repeats_advice(comparison)]), *doubts_about(comparison, gate)]
    return {
        "title": title,
        "sentence": verdict_sentence(comparison),
        "warnings": [*(f"{doubt[0].upper()}{doubt[1:]}." for doubt in doubts), *warnings],
        "tables": [
            scenarios_table([comparison], _MOST_ROWS, _REST),
            differences_table([comparison], _MOST_ROWS, _REST),
        ],
    }


def _unmatched(matched: Matched) -> Iterator[str]:
    for side, scenarios in (("old", matched.only_old), ("new", matched.only_new)):
        if scenarios:
            names = listed(f"({scenario})" for scenario in scenarios)
            yield f"Not compared, for lack of a single match: {names} in {side}."
    if matched.shared_points:
        points = counted(matched.shared_points, "point")
        yield f"Both folders hold the very same measurement of {points}, which can show no change."
    if matched.spare_repeats:
        yield f"{counted(matched.spare_repeats, 'point')} unused: the other side has fewer repeats."


def _unshared(noun: str, old: list[str], new: list[str]) -> Iterator[str]:
    for side, own, other in (("old", old, new), ("new", new, old)):
        if alone := [name for name in own if name not in other]:
            yield f"Only {side} has the {noun}{'s' * (len(alone) > 1)} {listed(alone)}."


def _flaws(old: Study, new: Study) -> Iterator[str]:
    for side, study in (("old", old), ("new", new)):
        if stale := [entry.stale for entry in study.results.entries if entry.stale]:
            yield f"{side} has {counted(len(stale), 'stale result')} ({stale[0]})."
        yield from (f"{side}: {words}" for words in withheld_warnings(study))
        if corrupt := study.results.corrupt:
            yield f"{side} has unreadable results: {listed(path.name for path in corrupt)}."
