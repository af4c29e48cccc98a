"""Which figures are withheld and why, which rest on few requests, and where steady ones differ."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from infersweep.analysis.grid import Cell, Point, requests_needed, scenario_name
from infersweep.analysis.study import Study
from infersweep.model.findings import Finding
from infersweep.model.metric import steady_name
from infersweep.model.metrics import METRICS
from infersweep.model.withholding import in_brief
from infersweep.report.table import Marked, Row, Table, number_columns, text_columns
from infersweep.report.wording import ABSENT, figure
from infersweep.terminal import counted, listed

WITHHELD = Marked("withheld", "withheld")
_STEADY_APART = 0.05
_BESIDE_STEADY = ("output_tokens_per_s", "ttft_ms.p50", "ttft_ms.p90", "ttft_ms.p99", "tpot_ms.p50")


def point_figure(point: Point, name: str) -> str | Marked:
    return WITHHELD if name in point.withheld else figure(point.values.get(name), name)


def mean_figure(cell: Cell, name: str) -> str | Marked:
    """A mean says how many repeats it rests on, if some have the figure withheld."""
    mean = cell.mean(name)
    if not cell.withheld(name):
        return figure(mean, name)
    if mean is None:
        return WITHHELD
    return f"{figure(mean, name)} ({len(cell.values(name))} of {len(cell.points)})"


def figures_note(points: Sequence[Point], names: Iterable[str], *, are_means: bool = False) -> str:
    """What a table of these figures must add."""
    names = list(names)
    doubted = (point for point in points if point.withheld)
    codes = {p.withheld[name].code: None for p in doubted for name in names if name in p.withheld}
    notes = [f"Figures are withheld for {listed(codes)}."] if codes else []
    if codes and are_means:
        notes.append('"(2 of 3)" marks a mean whose other repeats have the figure withheld.')
    return " ".join([*notes, *few_requests(points, names)])


def few_requests(points: Sequence[Point], names: Iterable[str]) -> Iterator[str]:
    by_need: dict[int, tuple[list[str], dict[str, int]]] = {}
    for name in filter(requests_needed, names):
        if counts := {p.entry.name: n for p in points if (n := p.too_few_requests(name))}:
            labels, all_counts = by_need.setdefault(requests_needed(name), ([], {}))
            labels.append(METRICS[name].label)
            all_counts |= counts
    for needed, (labels, counts) in by_need.items():
        yield (
            f"{listed(labels)} rest{'s' * (len(labels) == 1)} on too few requests in "
            f"{counted(len(counts), 'point')}: as few as {min(counts.values())}, "
            f"where {needed} are needed."
        )


def withheld_groups(study: Study) -> dict[str, list[tuple[Point, Finding]]]:
    """By code, the points that keep some figures and lose others."""
    groups: dict[str, list[tuple[Point, Finding]]] = {}
    for point in study.measured:
        if point.valid and point.withheld:
            for code, finding in {each.code: each for each in point.withheld.values()}.items():
                groups.setdefault(code, []).append((point, finding))
    return groups


def spoiled_by(group: Sequence[tuple[Point, Finding]]) -> str:
    findings = [finding for _, finding in group]
    differ = any(finding.spoils != findings[0].spoils for finding in findings)
    return "some of " * differ + listed(in_brief(findings), 8)


def withheld_table(study: Study) -> Table:
    def row(code: str, group: list[tuple[Point, Finding]]) -> Row:
        variants = Counter(point.entry.variant for point, _ in group)
        where = listed(f"{count:,} of {variant}" for variant, count in variants.items())
        return [Marked(code, "withheld"), spoiled_by(group), where, group[0][1].message]

    columns = text_columns("finding", "withheld", "points", "why, in the first of them")
    rows = [row(code, group) for code, group in withheld_groups(study).items()]
    return Table(
        "Withheld figures", columns, rows, "The other figures of these points are trusted."
    )


def is_steady_apart(whole: float | None, steady: float | None) -> bool:
    """Whether a steady figure is over 5% from the whole run's, or stands in for a withheld one."""
    return steady is not None and (whole is None or abs(steady - whole) > _STEADY_APART * whole)


def steady_apart(cell: Cell, name: str) -> float | None:
    steady = cell.mean(steady_name(name))
    return steady if is_steady_apart(cell.mean(name), steady) else None


def steady_table(study: Study, most: int) -> Table:
    wanted = dict.fromkeys([study.metric.name, *_BESIDE_STEADY])
    names = [name for name in wanted if steady_name(name) in study.present]
    cells = (cell for row in study.grid.values() for cell in row.values())
    found = [(cell, {name: steady_apart(cell, name) for name in names}) for cell in cells]
    names = [name for name in names if any(apart[name] is not None for _, apart in found)]

    def beside(cell: Cell, name: str, steady: float | None) -> str:
        whole = mean_figure(cell, name)
        if steady is None:
            return "" if whole == ABSENT else str(whole)
        return f"{whole} → {figure(steady, name)}"

    rows = (
        [cell.variant, scenario_name(cell.scenario), *(beside(cell, n, apart[n]) for n in names)]
        for cell, apart in found
        if any(steady is not None for steady in apart.values())
    )
    titles = (METRICS[name].heading or METRICS[name].label for name in names)
    columns = [*text_columns("variant", "scenario"), *number_columns(*titles)]
    note = (
        "Whole run → steady, where they differ by over 5%. The steady figures leave out the "
        "opening wave and the drain."
    )
    return Table.cut("Whole-run and steady figures", columns, rows, most, note)
