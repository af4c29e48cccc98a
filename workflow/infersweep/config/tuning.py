"""`tune` and `demand`. Neither counts in an id: they choose among points, and read them."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from infersweep.config.base import Count, Positive, Settings, setting


class TuningBudget(Settings):
    """What a tuning may spend over all its runs, with starts, failed starts and confirmation."""

    gpu_hours: Positive | None = setting(None, "A server without GPUs counts as one.")
    hours: Positive | None = setting(None, "The time of all trials together.")
    launches: Count | None = setting(None, "How often a server may be started.")

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not (self.gpu_hours or self.hours or self.launches):
            raise ValueError("give gpu_hours, hours or launches")
        return self


class Tune(Settings):
    """Measures only those of the sweep's points that are worth their cost, and names a winner."""

    metric: str | None = setting(None, "What to make best; by default `compare.metric`.")
    budget: TuningBudget | None = setting(None, "Without one, it ends when more won't pay.")
    over: tuple[str, ...] | None = setting(
        None,
        "The axes to choose among, and `variants`. By default the variants, the load's level and "
        "every axis that sets no other `load` key. Other axes are scenarios.",
    )
    repeats: Annotated[Count, Field(ge=2)] = setting(
        3, "The most pairs of fresh repeats that confirm a winner."
    )
    parallel: Count = setting(2, "On a cluster: how many trials may run at once.")
    stop_early: bool = setting(True, "Stop a trial that has clearly lost.")


class Demand(Settings):
    """The traffic to be served within `slo`. The report says how many replicas that takes."""

    requests_per_s: Positive | None = setting(None, "Requests like those of `load`.")
    output_tokens_per_s: Positive | None = setting(None, "In place of `requests_per_s`.")

    @model_validator(mode="after")
    def _one_amount(self) -> Self:
        if (self.requests_per_s is None) == (self.output_tokens_per_s is None):
            raise ValueError("give one of requests_per_s and output_tokens_per_s")
        return self

    @property
    def metric(self) -> str:
        return "requests_per_s" if self.requests_per_s else "output_tokens_per_s"

    @property
    def amount(self) -> float:
        return self.requests_per_s or self.output_tokens_per_s or 0
