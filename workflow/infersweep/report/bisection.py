"""What a bisection found, in words and as data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.analysis.bisection import Conclusion
from infersweep.model.metric import Metric
from infersweep.report.wording import change
from infersweep.terminal import counted, listed


@dataclass(frozen=True)
class BisectionReport:
    path: str
    values: Sequence[Any]
    metric: Metric
    verdict: Conclusion
    repeats: Sequence[int]  # by place
    problems: Mapping[int, str]  # by place, why a value was passed over
    scenarios: Sequence[str]
    simulated: bool

    def sentences(self) -> list[str]:
        lines = [self._answer()]
        whole, shift = self.verdict.whole_shift, self.verdict.shift
        if self.verdict.outcome == "found" and whole and shift and shift / whole < 2 / 3:
            lines.append(
                f"From end to end it is {self._change(whole)}, so other values account for more."
            )
        lines += [f"Passed over {self.values[at]}: {why}" for at, why in self.problems.items()]
        lines += ["These figures are simulated."] * self.simulated
        tried = sum(map(bool, self.repeats))
        return [*lines, f"It rests on {counted(sum(self.repeats), 'launch')} of {tried} values."]

    def data(self) -> dict[str, Any]:
        verdict = self.verdict
        is_found = verdict.outcome == "found"
        return {
            "over": self.path,
            "metric": self.metric.name,
            "outcome": verdict.outcome,
            "first_bad": self._value(verdict.bad) if is_found else None,
            "last_good": self._value(verdict.good) if self._candidates else None,
            "candidates": self._candidates,
            "ratio": self._ratio(verdict.shift),
            "ends_ratio": self._ratio(verdict.whole_shift),
            "scenarios": list(self.scenarios),
            "simulated": self.simulated,
            "launches": sum(self.repeats),
            "steps": [
                {"value": value, "launches": count, "passed_over": self.problems.get(at)}
                for at, (value, count) in enumerate(zip(self.values, self.repeats, strict=True))
                if count
            ],
            "message": " ".join(self.sentences()),
        }

    def _answer(self) -> str:
        verdict, name = self.verdict, self.metric.name
        good, bad = self._value(verdict.good), self._value(verdict.bad)
        if verdict.shift is None:
            if verdict.whole_shift is None:
                return "Can't tell: no two values near the ends gave a figure in one scenario."
            why = "an end gave no figure" if self.problems else "raise --max-repeats"
            whole = self._change(verdict.whole_shift)
            return f"Can't tell whether the ends differ ({name} {whole}): {why}."
        step = f"{name} {self._change(verdict.shift)} from {good} to {bad}"
        if verdict.outcome == "same":
            return f"The ends don't differ: {step}."
        if verdict.outcome == "better":
            return f"The last value is better than the first, so none is bad: {step}."
        step += f" ({listed(self.scenarios, 4)})" * (list(self.scenarios) != ["all"])
        if verdict.outcome == "found":
            return f"The first bad {self.path} is {bad}: {step}."
        among = listed(map(str, self._candidates), 8)
        return f"Can't tell which {self.path} is the first bad one. It is among {among}: {step}."

    @property
    def _candidates(self) -> list[Any]:
        good, bad = self.verdict.good, self.verdict.bad
        if good is None or bad is None or self.verdict.outcome in ("same", "better"):
            return []
        return list(self.values[good + 1 : bad + 1])

    def _value(self, place: int | None) -> Any:
        return None if place is None else self.values[place]

    def _ratio(self, shift: float | None) -> float | None:
        return None if shift is None else round(math.exp(self.metric.sign * shift), 6)

    def _change(self, shift: float) -> str:
        return change(self._ratio(shift) or 1)
