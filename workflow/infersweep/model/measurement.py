"""A point's stored figures. A value that was not measured is None, never 0."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

# In a point's folder; see `samples.SCHEMA`.
SAMPLES_FILE = "samples.parquet"

Statistic = Literal["mean", "p50", "p90", "p95", "p99", "max"]
STATISTICS: tuple[Statistic, ...] = get_args(Statistic)
# What became of a request that offered tools, or asked for JSON. `unchecked`: its schema is broken.
ReplyCheck = Literal[
    "valid_call", "malformed_call", "no_call", "valid_json", "invalid_json", "unchecked"
]


def _optional() -> Any:
    """A figure that only some workloads have, and that the others don't store."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Figures(BaseModel, defer_build=True):
    model_config = ConfigDict(allow_inf_nan=False)


class Distribution(Figures):
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float | None = None


class Requests(Figures):
    attempted: int | None = None
    succeeded: int | None = None
    failed: int | None = None
    errors: dict[str, int] = Field(default_factory=dict)  # by kind
    checked: dict[str, int] | None = _optional()  # by `ReplyCheck`


class Metrics(Figures):
    """The fields are the first format's. Any other distribution in the table is stored too."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Distribution]

    duration_s: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    requests_per_s: float | None = None
    output_tokens_per_s: float | None = None
    total_tokens_per_s: float | None = None
    ttft_ms: Distribution = Field(default_factory=Distribution)
    tpot_ms: Distribution = Field(default_factory=Distribution)
    itl_ms: Distribution = Field(default_factory=Distribution)
    e2e_ms: Distribution = Field(default_factory=Distribution)
    first_answer_ms: Distribution = Field(default_factory=Distribution)  # after any reasoning
    send_lag_ms: Distribution = Field(default_factory=Distribution)  # under a rate
    client_lag_ms: Distribution = Field(default_factory=Distribution)  # the client's own
    achieved_rate: float | None = None  # requests sent per second, under a rate
    cacheable_share: float | None = _optional()
    cached_share: float | None = _optional()

    def distribution(self, name: str) -> Distribution:
        return getattr(self, name, None) or Distribution()

    def work_out_rates(self, succeeded: int | None, total_tokens: int | None = None) -> None:
        """`total_tokens` is for a source that doesn't split it into prompt and output."""
        if self.input_tokens is not None and self.output_tokens is not None:
            total_tokens = self.input_tokens + self.output_tokens
        amounts = {
            "requests_per_s": succeeded,
            "output_tokens_per_s": self.output_tokens,
            "total_tokens_per_s": total_tokens,
        }
        for name, amount in amounts.items():
            if amount is not None and self.duration_s:
                setattr(self, name, amount / self.duration_s)


class RanCommand(BaseModel, defer_build=True):
    """A command as it really ran, without secrets."""

    name: str
    argv: list[str]
    env: dict[str, str | None] = Field(default_factory=dict)
    nodes: list[str] = Field(default_factory=list)
