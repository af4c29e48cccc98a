"""How results are judged. Changing any of this measures nothing, except a search's new probes."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import create_model, model_validator

from infersweep.config.base import NonNegative, Positive, Settings, Share, setting
from infersweep.model.judgement import Verdict
from infersweep.model.measurement import Statistic
from infersweep.model.metric import Metric
from infersweep.model.metrics import METRICS, TABLE


class Compare(Settings):
    metric: str = setting("output_tokens_per_s", "The primary metric, such as `ttft_ms.p50`.")
    threshold: Share = setting(0.02, "The smallest difference that matters.")


class AccuracyGate(Settings):
    min: Share | None = setting(None, "The lowest score allowed.")
    max_drop: Share | None = setting(None, "The largest drop allowed from the baseline's score.")


class Gate(Settings):
    fail_on: tuple[Verdict, ...] = setting(
        ("worse",), "The verdicts that make the run exit with 3."
    )
    any_scenario: bool = setting(False, "Also fail if the primary metric is worse in any scenario.")
    accuracy: AccuracyGate | None = setting(None, "Limits on accuracy scores.")
    history: bool = setting(False, "Fail when this run confirms a change for the worse.")


def _limit_on(metric: Metric) -> tuple[Any, Any]:
    if metric.of_requests:
        return dict[Statistic, Positive], setting({}, f"On {metric.label}, in {metric.unit}.")
    bound = "lowest" if metric.higher_is_better else "highest"
    return Positive | None, setting(None, f"The {bound} {metric.label} allowed.")


if TYPE_CHECKING:
    _Limits = Settings
else:  # a key for each metric that a point has by itself
    _Limits = create_model(
        "_Limits",
        __base__=Settings,
        **{each.name: _limit_on(each) for each in TABLE if not (each.needs or each.diagnostic)},
    )


class Slo(_Limits):
    """Limits on metrics. Those on a latency each name a statistic: `ttft_ms: {p99: 2000}`."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not self.limits:
            raise ValueError("give a limit on ttft_ms, tpot_ms, e2e_ms or another metric")
        return self

    @property
    def limits(self) -> dict[str, float]:
        """By figure, such as `ttft_ms.p99`."""
        limits: dict[str, float] = {}
        for name, limit in vars(self).items():
            if isinstance(limit, dict):
                limits |= {f"{name}.{statistic}": value for statistic, value in limit.items()}
            elif limit is not None:
                limits[name] = limit
        return limits

    def __str__(self) -> str:
        """Such as `ttft_ms p99 ≤ 500`."""
        return ", ".join(
            f"{name.replace('.', ' ')} {'≥' if METRICS[name].higher_is_better else '≤'} {limit:g}"
            for name, limit in self.limits.items()
        )


class Cost(Settings):
    gpu_hour: NonNegative = setting(..., "The price of one GPU for one hour.")
    currency: str = setting("USD", "What the price is in. It is only a label.")


class Search(Settings):
    """Finds the highest load that meets `slo`."""

    over: Literal["load.concurrency", "load.rate"] = setting(..., "The setting to raise.")
    min: Positive = setting(..., "The lowest value to try.")
    max: Positive = setting(..., "The highest value to try.")
    tolerance: Share = setting(0.05, "Stop once the answer is known to within this share.")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max")
        if self.over == "load.concurrency" and (self.min % 1 or self.max % 1):
            raise ValueError("a concurrency is a whole number")
        if self.over == "load.rate" and not self.tolerance:
            raise ValueError("a search over a rate needs a tolerance above 0")
        return self
