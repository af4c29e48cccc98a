"""A group of charts under one heading."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from infersweep.report.charts.drawing import Spec, draw

Item = TypeVar("Item")


@dataclass(frozen=True)
class Chart:
    file: str  # from the experiment's folder
    title: str
    view: str  # the part of the sweep that it shows
    svg: str
    shown_in: tuple[int, ...]  # the page's choices under which it stands; empty for all
    narrow: str  # a wide chart, as it is drawn for a phone

    @property
    def wide(self) -> bool:
        return bool(self.narrow)


@dataclass
class Section:
    key: str
    title: str
    notes: list[str]
    stamp: str  # printed in each chart, since an SVG travels without its page
    charts: list[Chart] = field(default_factory=list)

    @property
    def views(self) -> list[str]:
        return list({chart.view: None for chart in self.charts if chart.view})

    def add(
        self,
        spec: Spec | None,
        title: str,
        view: str = "",
        shown_in: tuple[int, ...] = (),
        narrow: Spec | None = None,
    ) -> None:
        if spec:
            name = f"{self.key}-{len(self.charts) + 1}"
            subtitle = " · ".join(filter(None, [self.stamp, view]))
            svg = draw(spec, title, subtitle, name)
            small = draw(narrow, title, subtitle, f"{name}-narrow") if narrow else ""
            self.charts.append(Chart(f"charts/{name}.svg", title, view, svg, shown_in, small))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def some(self, items: Sequence[Item], most: int, noun: str) -> Sequence[Item]:
        if len(items) > most:
            self.note(f"Charted: {most} of {len(items):,} {noun}. The table of points has all.")
        return evenly(items, most)


def evenly(items: Sequence[Item], most: int) -> Sequence[Item]:
    """At most so many, spread evenly from the first to the last."""
    if len(items) <= most:
        return items
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]
