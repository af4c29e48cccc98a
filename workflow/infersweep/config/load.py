"""`load`: the requests that are sent, and how."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from infersweep.config.base import (
    Count,
    CountOrZero,
    NonNegative,
    Positive,
    Settings,
    Share,
    setting,
)
from infersweep.config.datasets import Catalog, Dataset
from infersweep.config.passthrough import Config
from infersweep.config.paths import Location
from infersweep.config.runtime import HOST, Runtime
from infersweep.config.server import Program

ClientName = Literal["builtin", "vllm-bench", "sglang", "aiperf", "trtllm", "offline"]
AMOUNTS = ("requests", "rounds", "duration_s")
DEFAULT_ROUNDS = 10
DEFAULT_RANDOM_TOKENS = 128


class Length(Settings):
    """A number of tokens, or `{min, max}` for lengths drawn evenly between the two."""

    min: Count = setting(..., "The shortest.")
    max: Count = setting(..., "The longest.")

    @model_validator(mode="before")
    @classmethod
    def _exact(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Length) else {"min": value, "max": value}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self

    @model_serializer
    def identity(self) -> Any:
        return self.min if self.min == self.max else {"min": self.min, "max": self.max}

    def __str__(self) -> str:
        return str(self.min) if self.min == self.max else f"{self.min}-{self.max}"


class Warmup(Settings):
    """Requests sent before the measurement. A plain number is `requests`; 0 sends none."""

    requests: CountOrZero | None = setting(None, "How many, in place of `rounds`.")
    rounds: CountOrZero = setting(1, "Requests per stream.")
    input_tokens: Length | None = setting(None, "Their prompt length; by default the load's.")
    output_tokens: Length | None = setting(None, "Their output length; by default the load's.")
    per: Literal["point", "launch"] = setting("point", "Warm up before each of these.")

    @model_validator(mode="before")
    @classmethod
    def _count(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Warmup) else {"requests": value}

    @model_validator(mode="after")
    def _one_amount(self) -> Self:
        if self.requests is not None and self.rounds != 1:
            raise ValueError("give only one of requests and rounds")
        return self

    def identity(self) -> Any:
        return super().identity() if self.count(1) else {"requests": 0}

    def count(self, concurrency: int | None) -> int:
        return self.rounds * (concurrency or 1) if self.requests is None else self.requests


def _dataset(value: Any, info: ValidationInfo) -> Any:
    if value == "random":
        return "random"
    if isinstance(value, str):
        return ((info.context or {}).get("catalog") or Catalog()).find(value)
    if isinstance(value, Dataset) or type(value) is dict:  # a frozen block's, never a user's
        return Dataset.model_validate(value)
    raise ValueError("expected `random`, a name in datasets.yaml or a file")


class Load(Program):
    client: ClientName = setting("builtin", "The program that applies the load.")
    runtime: Runtime | None = setting(None, "Where an outside client runs; by default the host.")
    script: str | None = setting(None, "`offline`: the path of an old `benchmark_throughput.py`.")
    dataset: Annotated[
        Literal["random"] | Dataset,
        PlainValidator(_dataset, json_schema_input_type=str),
        PlainSerializer(lambda dataset: dataset, return_type=Any),
    ] = setting("random", "`random`, a name in datasets.yaml, or a file.")
    tokenizer: Location | None = setting(None, "By default the model's; `words` needs no download.")
    input_tokens: Length | None = setting(None, "Prompt length: the dataset's, or 128 if random.")
    output_tokens: Length | None = setting(None, "Output length: the dataset's, or 128 if random.")
    prefix_tokens: CountOrZero = setting(0, "How many of each prompt's tokens all prompts share.")
    max_context_tokens: Count | None = setting(
        None, "Leave out a dataset's rows whose prompt and output together are longer."
    )
    verbatim: bool = setting(
        False, "Send a dataset's prompts without the opening tag that keeps the cache cold."
    )
    turns: Count = setting(1, "The most turns per conversation; real replies are carried forward.")
    replay: bool = setting(False, "Send a Mooncake trace's requests at the trace's own times.")
    replay_speed: Positive = setting(1, "How many times faster than recorded to replay.")
    concurrency: Count | None = setting(None, "Streams; 1 by default. Under a rate, their cap.")
    concurrency_per: Literal["decode"] | None = setting(
        None, "Multiply `concurrency` by the number of decode workers.", in_id=False
    )
    rate: Positive | None = setting(None, "Requests per second, whatever the replies do.")
    arrival: Literal["poisson", "constant", "gamma"] = setting("poisson", "Spacing under a rate.")
    burstiness: Positive = setting(1, "The shape of `gamma` arrivals; below 1 is burstier.")
    requests: Count | None = setting(None, "How many requests to send.")
    rounds: Count | None = setting(None, "Requests per stream; 10 if no amount is given.")
    duration_s: Positive | None = setting(None, "Send requests for this long.")
    endpoint: Literal["completions", "chat"] = setting("completions", "The API to call.")
    model: str | None = setting(None, "The served model to load, where there are several.")
    stream: bool = setting(True, "Stream the replies. Without it there is no TTFT, TPOT or ITL.")
    ignore_eos: bool = setting(True, "Make every reply as long as was asked.")
    temperature: NonNegative = setting(0, "Sent with every request.")
    extra_body: Config = setting({}, "More fields for every request.")
    seed: CountOrZero = setting(0, "Picks other prompts and arrival times.")
    warmup: Warmup = setting(Warmup(), "Requests sent before the measurement.")
    prefix_cache: Literal["cold", "warm"] = setting("cold", "`warm` sends each prompt beforehand.")
    max_error_rate: Share = setting(
        0.01, "With more failed requests, a point is stored as invalid.", in_id=False
    )
    max_template_tokens: CountOrZero = setting(
        96,
        "`chat`: if the server's template adds more to a prompt, the point is invalid.",
        in_id=False,
    )
    workers: Count | None = setting(
        None, "The built-in client's processes; by default as load and cores call for.", in_id=False
    )
    api_key_env: str | None = setting(None, "The variable that holds the API key.", in_id=False)
    request_timeout_s: Positive = setting(600, "The time limit of one request.", in_id=False)

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, value: Any) -> Any:
        """Defaults that depend on other keys are written out, so that they count in the id."""
        if not isinstance(value, dict):
            return value
        given = {key for key, item in value.items() if item is not None}
        filled = dict(value)
        if str(value.get("rate")).lower() in ("inf", "infinity"):
            filled["rate"] = None
            given.discard("rate")
            if "concurrency" not in given:  # all at once, as in other tools
                if "requests" not in given:
                    raise ValueError("`rate: inf` needs `requests` or `concurrency`")
                filled["concurrency"] = value["requests"]
                given.add("concurrency")
        if value.get("dataset", "random") == "random":
            for key in {"input_tokens", "output_tokens"} - given:
                filled[key] = DEFAULT_RANDOM_TOKENS
        replays = str(value.get("replay")).lower() in ("true", "yes", "on", "1")
        if "rate" not in given and not replays and value.get("client") != "offline":
            if "concurrency" not in given:
                filled["concurrency"] = 1
            if given.isdisjoint(AMOUNTS):
                filled["rounds"] = DEFAULT_ROUNDS
        return filled

    @model_validator(mode="after")
    def _one_amount(self) -> Self:
        amounts = [key for key in AMOUNTS if getattr(self, key) is not None]
        if len(amounts) > 1:
            raise ValueError(f"give only one of {' and '.join(amounts)}")
        if self.rounds and not self.concurrency:
            raise ValueError("`rounds` needs `concurrency`; give `requests` instead")
        if not amounts and not self.replay:
            raise ValueError("say how much to send, with `requests` or `duration_s`")
        return self

    @property
    def request_count(self) -> int | None:
        """None when a duration or a trace decides."""
        return self.rounds * self.concurrency if self.rounds and self.concurrency else self.requests

    def identity(self) -> Any:
        parts = super().identity()
        if parts.pop("rounds", None):
            parts["requests"] = self.request_count
        if self.runtime == HOST:
            del parts["runtime"]
        return parts
