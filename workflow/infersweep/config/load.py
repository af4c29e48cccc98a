"""`load`: the requests that are sent, and how."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    create_model,
    model_serializer,
    model_validator,
)

from infersweep.config.base import (
    Affects,
    Count,
    CountOrZero,
    NonNegative,
    Positive,
    Settings,
    Share,
    identity_of,
    setting,
)
from infersweep.config.datasets import Catalog, Columns, Dataset
from infersweep.config.headers import Headers, headers_identity
from infersweep.config.judging import Slo
from infersweep.config.passthrough import Config
from infersweep.config.paths import Location
from infersweep.config.runtime import HOST, Runtime
from infersweep.config.server import Program
from infersweep.model.settings import (
    DEFAULT_MAX_ERROR_RATE,
    DEFAULT_MAX_TEMPLATE_TOKENS,
    POOLING_ENDPOINTS,
    LoadRules,
)

ClientName = Literal["builtin", "vllm-bench", "sglang", "aiperf", "trtllm", "offline"]
AMOUNTS = ("requests", "rounds", "duration_s")
LEVELS = ("load.rate", "load.replay_speed", "load.concurrency")  # how heavy a load is
# What may go with a level, as in rows that give each concurrency its number of requests.
WITH_LEVEL = (*(f"load.{key}" for key in AMOUNTS), "load.warmup")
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


class Pause(Length):
    """Seconds, or `{min, max}` for pauses drawn evenly between the two."""

    min: NonNegative = setting(..., "The shortest.")  # type: ignore[assignment]
    max: NonNegative = setting(..., "The longest.")  # type: ignore[assignment]


class Images(Settings):
    """Generated PNG images of noise, which differ in each request."""

    count: Annotated[Count, Field(le=64)] = setting(1, "How many each request has.")
    width: Annotated[Count, Field(le=8192)] = setting(512, "In pixels.")
    height: Annotated[Count, Field(le=8192)] = setting(512, "In pixels.")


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


def _called_for_by_api(endpoint: Any, given: set[str]) -> dict[str, Any]:
    if endpoint in POOLING_ENDPOINTS:  # these keys mean nothing where nothing is generated
        return {"output_tokens": None, "stream": False, "ignore_eos": False}
    # Anthropic's API has no such field, and refuses one that it doesn't know.
    return {"ignore_eos": False} if endpoint == "messages" and "ignore_eos" not in given else {}


def _dataset(value: Any, info: ValidationInfo) -> Any:
    if value == "random":
        return "random"
    if isinstance(value, str):
        return ((info.context or {}).get("catalog") or Catalog()).find(value)
    if isinstance(value, Dataset) or type(value) is dict:  # a frozen block's, never a user's
        return Dataset.model_validate(value)
    raise ValueError("expected `random`, a name in datasets.yaml or a file")


def _is_on(written: Any) -> bool:
    return str(written).lower() in ("true", "yes", "on", "1")


def _shaping(default: Any, description: str) -> Any:
    """Declares a key that shapes the requests, or their pace."""
    return setting(default, description, affects=Affects.PROMPTS | Affects.WORK)


class _LoadKeys(Program):
    client: ClientName = setting(
        "builtin", "The program that applies the load.", affects=Affects.WORK | Affects.LAUNCH
    )
    runtime: Runtime | None = setting(
        None, "Where an outside client runs; by default the host.", affects=Affects.LAUNCH
    )
    script: str | None = setting(
        None, "`offline`: the path of an old `benchmark_throughput.py`.", affects=Affects.LAUNCH
    )
    dataset: Annotated[
        Literal["random"] | Dataset,
        PlainValidator(_dataset, json_schema_input_type=str),
        PlainSerializer(lambda dataset: dataset, return_type=Any),
    ] = _shaping("random", "`random`, a name in datasets.yaml, or a file.")
    columns: Columns | None = _shaping(
        None, "Names the dataset's columns, if its layout is unknown."
    )
    whole_requests: bool = _shaping(False, "Each row is a request's body, and is sent as it is.")
    tokenizer: Location | None = setting(
        None, "By default the model's; `server` and `words` need no download.", affects=Affects.WORK
    )
    input_tokens: Length | None = _shaping(None, "Prompt length: the dataset's, or 128 if random.")
    output_tokens: Length | None = _shaping(None, "Output length: the dataset's, or 128 if random.")
    prefix_tokens: CountOrZero = _shaping(0, "How many of each prompt's tokens all prompts share.")
    prefix_groups: Count = _shaping(1, "How many different prefixes of `prefix_tokens` there are.")
    images: Images | None = _shaping(None, "Generated images, sent with each request.")
    batch_size: Annotated[Count, Field(le=4096)] = _shaping(
        1, "`embeddings` and `rerank`: the texts or documents in each request."
    )
    max_context_tokens: Count | None = _shaping(
        None, "Leave out a dataset's rows whose prompt and output together are longer."
    )
    verbatim: bool = _shaping(
        False, "Send a dataset's prompts without the opening tag that keeps the cache cold."
    )
    turns: Count = _shaping(1, "The most turns per conversation; real replies are carried forward.")
    think_time_s: Pause | None = _shaping(
        None, "The pause between a conversation's turns; by default a trace's own, or none."
    )
    replay: bool = _shaping(False, "Send a trace's requests at the trace's own times.")
    replay_speed: Positive = _shaping(1, "How many times faster to replay times and pauses.")
    concurrency: Count | None = _shaping(None, "Streams; 1 by default. Under a rate, their cap.")
    concurrency_per: Literal["decode"] | None = setting(
        None, "Multiply `concurrency` by the number of decode workers.", in_id=False
    )
    rate: Positive | None = _shaping(None, "Requests per second, whatever the replies do.")
    arrival: Literal["poisson", "constant", "gamma"] = _shaping("poisson", "Spacing under a rate.")
    burstiness: Positive = _shaping(1, "The shape of `gamma` arrivals; below 1 is burstier.")
    requests: Count | None = _shaping(None, "How many requests to send.")
    rounds: Count | None = _shaping(None, "Requests per stream; 10 if no amount is given.")
    duration_s: Positive | None = _shaping(None, "Send requests for this long.")
    endpoint: Literal["completions", "chat", "responses", "messages", "embeddings", "rerank"] = (
        _shaping("completions", "The API to call. `messages` is Anthropic's.")
    )
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = setting(
        "max_tokens",
        "`completions` and `chat`: the field that holds the output length.",
        affects=Affects.PROMPTS,
    )
    model: str | None = setting(
        None, "The served model to load, where there are several.", affects=Affects.WORK
    )
    stream: bool = _shaping(True, "Stream the replies. Without it there is no TTFT, TPOT or ITL.")
    ignore_eos: bool = _shaping(True, "Make every reply as long as was asked.")
    temperature: NonNegative = _shaping(0, "Sent with every request.")
    extra_body: Config = _shaping({}, "More fields for every request.")
    headers: Headers = setting(
        {}, "More HTTP headers. A value `{env: NAME}` is a secret.", affects=Affects.PROMPTS
    )
    seed: CountOrZero = _shaping(0, "Picks other prompts and arrival times.")
    warmup: Warmup = _shaping(Warmup(), "Requests sent before the measurement.")
    prefix_cache: Literal["cold", "warm"] = _shaping("cold", "`warm` sends each prompt beforehand.")
    max_error_rate: Share = setting(
        DEFAULT_MAX_ERROR_RATE, "With more failed requests, a point is invalid.", in_id=False
    )
    max_template_tokens: CountOrZero = setting(
        DEFAULT_MAX_TEMPLATE_TOKENS,
        "`chat`: if the server's template adds more to a prompt, the point is invalid.",
        in_id=False,
    )
    workers: Count | None = setting(
        None, "The built-in client's processes; by default as load and cores call for.", in_id=False
    )
    api_key_env: str | None = setting(None, "The variable that holds the API key.", in_id=False)
    request_timeout_s: Positive = setting(600, "The time limit of one request.", in_id=False)


# What a class of a mix may set for itself. The pace, the amount and the client are the load's.
CLASS_KEYS = (
    "dataset", "columns", "whole_requests", "tokenizer", "input_tokens", "output_tokens",
    "prefix_tokens", "prefix_groups", "images", "max_context_tokens", "verbatim", "turns",
    "think_time_s", "replay_speed", "endpoint", "max_tokens_field", "model", "stream", "ignore_eos",
    "temperature", "extra_body", "headers", "batch_size",
)  # fmt: skip

if TYPE_CHECKING:
    _ClassKeys = Settings
else:
    _ClassKeys = create_model(
        "_ClassKeys",
        __base__=Settings,
        **{
            key: (field.annotation, field)
            for key, field in _LoadKeys.model_fields.items()
            if key in CLASS_KEYS
        },
    )


class MixClass(_ClassKeys):
    """One class of a mix. A key that it leaves out has the value that `load` gives it."""

    weight: Positive = setting(1, "Its share of the requests is this, over the sum of the weights.")
    slo: Slo | None = setting(None, "Its own limits, in place of the point's `slo`.", in_id=False)

    @model_serializer(mode="wrap")
    def _without_inherited(self, dump: SerializerFunctionWrapHandler) -> Any:
        kept = self.model_fields_set | {"weight"}
        return {key: value for key, value in dump(self).items() if key in kept}


class Load(_LoadKeys, LoadRules):
    mix: dict[str, MixClass] = _shaping({}, "Named classes of requests, which are sent together.")

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, value: Any) -> Any:
        """Defaults that depend on other keys are written out, so that they count in the id."""
        if not isinstance(value, dict):
            return value
        filled = cls._filled(value)
        if not (isinstance(mix := value.get("mix"), dict) and mix):
            return filled
        # A default that follows from one class's dataset or API is that class's alone.
        classes = dict(mix)
        for name, own in mix.items():
            if not re.fullmatch(r"[A-Za-z0-9][\w-]*", str(name), re.ASCII):
                raise ValueError(f"name the class {name!r} with letters, digits, - and _ alone")
            if isinstance(own, dict):
                merged = {**value, **own}
                resolved = cls._filled(merged)
                added = [key for key in CLASS_KEYS if resolved.get(key) is not merged.get(key)]
                classes[name] = {**own, **{key: resolved[key] for key in added}}
        shared = {key: item for key, item in filled.items() if key not in CLASS_KEYS}
        return {**value, **shared, "mix": classes}

    @classmethod
    def _filled(cls, value: dict[str, Any]) -> dict[str, Any]:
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
        filled |= _called_for_by_api(value.get("endpoint"), given)
        if _is_on(value.get("whole_requests")) and "ignore_eos" not in given:
            filled["ignore_eos"] = False  # a tool call that can't end is no tool call
        if (
            "rate" not in given
            and not _is_on(value.get("replay"))
            and value.get("client") != "offline"
        ):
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
    def generates(self) -> bool:
        return any(part.endpoint not in POOLING_ENDPOINTS for part in self.parts)

    @property
    def classes(self) -> dict[str, "Load"]:
        """Each class of a mix as a load of its own, in the order of their names."""
        return {
            name: self.model_copy(
                update={key: getattr(own, key) for key in CLASS_KEYS if key in own.model_fields_set}
                | {"mix": {}}
            )
            for name, own in sorted(self.mix.items())
        }

    @property
    def parts(self) -> list["Load"]:
        """The classes of a mix, or else this load alone."""
        return list(self.classes.values()) if self.mix else [self]

    @property
    def datasets(self) -> list[Dataset]:
        return [part.dataset for part in self.parts if isinstance(part.dataset, Dataset)]

    @property
    def class_slos(self) -> dict[str, Slo]:
        return {name: own.slo for name, own in self.mix.items() if own.slo}

    def identity(self) -> Any:
        parts = super().identity()
        if parts.pop("rounds", None):
            parts["requests"] = self.request_count
        if self.runtime == HOST:
            del parts["runtime"]
        if parts.pop("headers", None) and (plain := identity_of(headers_identity(self.headers))):
            parts["headers"] = plain
        if self.mix:  # a key counts the same, whether a class inherits it or sets it
            parts = {key: part for key, part in parts.items() if key not in CLASS_KEYS}
            parts["mix"] = {
                name: {key: part for key, part in load.identity().items() if key in CLASS_KEYS}
                | {"weight": identity_of(self.mix[name].weight)}
                for name, load in self.classes.items()
            }
        return parts
