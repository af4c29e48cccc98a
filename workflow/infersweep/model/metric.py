"""What is known of one metric. metrics.py has the table of them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from infersweep.model.findings import DURATION, GPUS, WINDOW

if TYPE_CHECKING:
    from infersweep.model.arrays import Floats
    from infersweep.model.records import PointRecord
    from infersweep.model.samples import Samples

STEADY = "steady."  # before the name of a figure in the steady window
MIX = "mix."  # before a class's name, and then that of one of its figures


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    definition: str
    higher_is_better: bool = True
    # A metric has one of these two, unless it `needs` an SLO or a search, which then gives it.
    of_point: "Callable[[PointRecord], float | None] | None" = None
    of_requests: "Callable[[Samples], Floats] | None" = None  # it has the statistics of these
    pooled: bool = False  # `of_requests` gives any number of values for each request
    needs: Literal["slo", "cost", "search"] | None = None
    made_from: str | None = None  # the stored metric that it is derived from
    heading: str | None = None  # of its column, where the label would be too long
    # Where it stands beside a point's own page: in every table, or only in the widest.
    tables: Literal["all", "wide", "none"] = "all"
    in_tables: tuple[str, ...] = ("p50", "p99")  # of its statistics, those that tables show
    diagnostic: bool = False  # it describes the client, so no server is judged by it
    # It is withheld when one of these is spoiled. With None, any spoiled figure withholds it.
    rests_on: tuple[str, ...] | None = None
    steady: bool = False  # it has a value in the steady window too, as a metric of requests does

    @property
    def title(self) -> str:
        return f"{self.label[0].upper()}{self.label[1:]} ({self.unit})"

    def title_in(self, currency: str) -> str:
        return self.title.replace("(", f"({currency} ") if self.needs == "cost" else self.title

    @property
    def sign(self) -> int:
        """Turns a difference so that above 0 is better."""
        return 1 if self.higher_is_better else -1

    @property
    def scale(self) -> int:
        """From a stored value to one in its unit: shares are stored between 0 and 1."""
        return 100 if self.unit == "%" else 1

    @property
    def source(self) -> str:
        return self.made_from or self.name.removeprefix(STEADY).partition(".")[0]

    def values(self, samples: "Samples") -> "Floats":
        """Of a metric of requests. NaN stands for a value that was not measured."""
        assert self.of_requests
        return self.of_requests(samples)

    def statistic(self, statistic: str) -> "Metric":
        """One statistic of a metric of requests, such as `ttft_ms.p50`."""
        stored = self.name
        return replace(
            self,
            name=f"{stored}.{statistic}",
            label=f"{self.label} {statistic}",
            heading=f"{self.heading or self.label} {statistic} {self.unit}",
            tables=self.tables if statistic in self.in_tables else "none",
            of_point=lambda point: getattr(point.metrics.distribution(stored), statistic),
            of_requests=None,
            rests_on=None if self.rests_on is None else (stored, *self.rests_on),
            steady=True,
        )

    def in_steady_window(self) -> "Metric":
        """The audit works its value out."""
        bases = None if self.rests_on is None else tuple(map(_steady_bases, self.rests_on))
        return replace(
            self,
            name=STEADY + self.name,
            label=f"steady {self.label}",
            heading=f"steady {self.heading or self.label}",
            tables="none",
            of_point=None,
            rests_on=None if bases is None else sum(bases, ()),
            steady=False,
        )

    def of_class(self, name: str) -> "Metric":
        """The same for one class of a mix. The audit works its value out."""
        return replace(
            self,
            name=f"{MIX}{name}.{self.name}",
            label=f"{self.label} of {name}",
            heading=f"{name} {self.heading or self.label}",
            tables="none",
            of_point=None,
            made_from=self.source,
        )

    @property
    def has_classes(self) -> bool:
        """What the GPUs, the server's metrics or a search give can't be split by class."""
        is_of_server = self.needs == "search" or self.name == "speculation_acceptance_rate"
        return not is_of_server and GPUS not in (self.rests_on or ())


def split_class(name: str) -> tuple[str | None, str]:
    """The class of a mix that a figure's name begins with, if any, and the rest of the name."""
    if not name.startswith(MIX):
        return None, name
    _, of_class, figure = name.split(".", 2)
    return of_class, figure


def steady_name(name: str) -> str:
    """Of the same figure in the steady window."""
    figure = split_class(name)[1]
    return name.removesuffix(figure) + STEADY + figure


def _steady_bases(base: str) -> tuple[str, ...]:
    """A fault in a whole metric holds in the window too. One in a single statistic may not."""
    if base == DURATION:
        return (WINDOW,)
    return (STEADY + base,) if "." in base else (base, STEADY + base)
