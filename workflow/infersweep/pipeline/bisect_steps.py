"""The launches of `bisect`. Each is an ordinary run of the experiment, with one value set."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

from infersweep.analysis.bisection import Launch
from infersweep.analysis.grid import Point, scenario_name
from infersweep.analysis.runs import plain_value
from infersweep.analysis.study import Study
from infersweep.config.document import parse
from infersweep.config.history import check_counts_in_id
from infersweep.errors import ExitCode, UsageError
from infersweep.model.metrics import METRICS
from infersweep.pipeline.child import RunCall, run_in_child
from infersweep.pipeline.ledger import Ledger
from infersweep.pipeline.planning import plan
from infersweep.pipeline.selection import current_results
from infersweep.plan.targets import Experiment
from infersweep.report.point_tables import cause_of
from infersweep.store.bisections import note_bisected
from infersweep.store.results import Results


def split_over(option: str) -> tuple[str, list[str]]:
    """`PATH=V,V` as the path, and each value as it was typed."""
    path, equals, text = option.partition("=")
    if not equals:
        raise UsageError("--over: expected PATH=V,V,..., such as server.build=a1,b2,c3")
    try:
        check_counts_in_id(path)
    except ValueError as error:
        raise UsageError(f"--over: {error}") from None
    text = text if text.startswith("[") else f"[{text}]"
    values = parse(text, f"--over {path}", Path.cwd(), numbered=False)
    if not isinstance(values, list) or len(values) < 2:
        raise UsageError(f"--over {path}: give two values or more, from a good one to a bad one")
    nodes = YAML(typ="safe", pure=True).compose(text).value
    return path, [text[node.start_mark.index : node.end_mark.index] for node in nodes]


class Steps:
    """Plans every value at once, so that a mistake in one is found before anything starts."""

    def __init__(self, call: RunCall, over: str, log: Callable[[str], object]) -> None:
        self.path, self._written = split_over(over)
        self._call, self._log = call, log
        self.problems: dict[int, str] = {}  # by place, why its first launch gave no figure
        self.simulated = False
        self.names: dict[Hashable, str] = {}  # of the scenarios
        self.values: list[Any] = []
        seen: dict[str, str] = {}
        for place, written in enumerate(self._written):
            self.experiment = self._planned(place, 1)
            target = self.experiment.targets[0]
            if (twin := seen.get(target.id)) is not None:
                raise UsageError(f"--over {self.path}: {twin} and {written} are the same point")
            seen[target.id] = written
            self.values.append(plain_value(target.settings.model_dump(mode="json"), self.path))
        self.metric = METRICS[self.experiment.options.compare.metric]

    @property
    def respelt(self) -> list[str]:
        """The values that are read as numbers and lose a digit, as a version such as 1.10 would."""
        pairs = zip(self._written, self.values, strict=True)
        return [
            written for written, value in pairs if type(value) is float and written != str(value)
        ]

    def launch(self, place: int, repeat: int) -> Launch:
        experiment, call = self._planned(place, repeat), self._call_for(place, repeat)
        before = results = current_results(experiment, call.request)
        absent = [e for e in before.entries if e.repeat == repeat and not e.record]
        # What stopped an end may have been mended since. Nothing works without the ends.
        is_end = place in (0, len(self.values) - 1)
        retry = not self._call.skip_failed or (is_end and repeat == 1)
        if absent and (retry or all(entry.status == "missing" for entry in absent)):
            note_bisected(before.folder, (entry.name for entry in absent))
            if refusal := self._measure(replace(call, skip_failed=not retry), is_end):
                self.problems.setdefault(place, refusal)
                return {}
            results = current_results(experiment, call.request)
        figures = self._figures(results, repeat)
        if not figures and repeat == 1:
            causes = (cause_of(entry) for entry in results.entries)
            self.problems[place] = next(filter(None, causes), f"it has no {self.metric.name}")
        return figures

    def typical(self, launch: Launch) -> float | None:
        """A launch's figure, as the geometric mean over its scenarios."""
        return math.exp(self.metric.sign * fmean(launch.values())) if launch else None

    def _measure(self, call: RunCall, is_end: bool) -> str | None:
        """Returns why the run refused this value, such as an image that can't be pulled."""
        try:
            code = run_in_child(call, self._log)
        except UsageError as error:
            if is_end or Ledger(call.request.results).is_taken():
                raise
            return str(error)
        if code not in (ExitCode.OK, ExitCode.POINT_FAILED):
            raise UsageError("a step's run was ended from outside; the same command goes on")
        return None

    def _figures(self, results: Results, repeat: int) -> Launch:
        sign, figures = self.metric.sign, {}
        for row in Study(results).compared.values():
            for point in (p for cell in row.values() for p in cell.valid):
                if point.entry.repeat == repeat and point.values.get(self.metric.name, 0) > 0:
                    figures[self._key(point)] = sign * math.log(point.values[self.metric.name])
                    self.simulated |= point.record.simulated
        return figures

    def _key(self, point: Point) -> Hashable:
        scenario = tuple(label for label in point.scenario if label[0] != self.path)
        key = point.entry.variant, scenario, point.record.origin
        variant = f"{point.entry.variant}, " * (len(self.experiment.variants) > 1)
        self.names[key] = variant + scenario_name(scenario)
        return key

    def _call_for(self, place: int, repeat: int) -> RunCall:
        own = [f"{self.path}={self._written[place]}", f"repeats={repeat}"]
        return replace(self._call, sets=[*self._call.sets, *own, "gate=null", "accuracy=null"])

    def _planned(self, place: int, repeat: int) -> Experiment:
        planned = plan(self._call_for(place, repeat).request)
        if len(planned.experiments) > 1 or planned.passed_over:
            raise UsageError("bisect takes one experiment; name its file")
        return planned.experiments[0]
