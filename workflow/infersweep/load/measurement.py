"""What a client returns. A value that was not measured is None, never 0."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from infersweep.launch.observation import Finding

# In a point's folder; see `samples.SCHEMA`.
SAMPLES_FILE = "samples.parquet"


class Figures(BaseModel):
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


class Metrics(Figures):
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


class RanCommand(BaseModel):
    """A command as it really ran, without secrets."""

    name: str
    argv: list[str]
    env: dict[str, str | None] = Field(default_factory=dict)
    nodes: list[str] = Field(default_factory=list)


class Measurement(BaseModel):
    requests: Requests
    metrics: Metrics
    findings: list[Finding] = Field(default_factory=list)
    # What was really sent: tokenizer, a digest of the prompts, rows skipped or reused, the cache
    # policy, and where the token counts came from.
    workload: dict[str, Any] = Field(default_factory=dict)
    commands: list[RanCommand] = Field(default_factory=list)
    client_version: str | None = None
