"""How results are judged. Changing any of this measures nothing, except a search's new probes."""

from typing import Literal, Self

from pydantic import model_validator

from infersweep.config.base import NonNegative, Positive, Settings, Share, setting

Statistic = Literal["mean", "p50", "p90", "p95", "p99", "max"]


class Compare(Settings):
    metric: str = setting("output_tokens_per_s", "The primary metric, such as `ttft_ms.p50`.")
    threshold: Share = setting(0.02, "The smallest difference that matters.")


class AccuracyGate(Settings):
    min: Share | None = setting(None, "The lowest score allowed.")
    max_drop: Share | None = setting(None, "The largest drop allowed from the baseline's score.")


class Gate(Settings):
    fail_on: tuple[Literal["worse", "better", "same", "inconclusive"], ...] = setting(
        ("worse",), "The verdicts that make the run exit with 3."
    )
    accuracy: AccuracyGate | None = setting(None, "Limits on accuracy scores.")


class Slo(Settings):
    """Limits in milliseconds, each at a percentile: `ttft_ms: {p99: 2000}`."""

    ttft_ms: dict[Statistic, Positive] = setting({}, "On the time to the first token.")
    tpot_ms: dict[Statistic, Positive] = setting({}, "On the time per output token.")
    e2e_ms: dict[Statistic, Positive] = setting({}, "On the whole request.")

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not (self.ttft_ms or self.tpot_ms or self.e2e_ms):
            raise ValueError("give a limit on ttft_ms, tpot_ms or e2e_ms")
        return self


class Cost(Settings):
    gpu_hour: NonNegative = setting(..., "The price of one GPU for one hour.")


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
