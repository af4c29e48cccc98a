"""Typed views of what a record stores about its settings and its workload.

A view names the stored settings that readers use. It is more lenient than an experiment's own
models: an imported point knows only some settings, and None stands for one that is unknown.
"""

from typing import TYPE_CHECKING, Any

from msgspec import Struct
from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

StoredLength = int | dict[str, int]  # a number of tokens, or `{min, max}`
DEFAULT_MAX_ERROR_RATE, DEFAULT_MAX_TEMPLATE_TOKENS = 0.01, 96
DATASET_READER = 2  # the first took some traces' times and sessions wrongly
POOLING_ENDPOINTS = ("embeddings", "rerank")  # they read prompts, and generate nothing


class RuntimeView(Struct, frozen=True):
    kind: str | None = None


class RouterView(Struct, frozen=True):
    args: dict[str, Any] = {}


class ServerView(Struct, frozen=True):
    engine: str | None = None
    model: str | None = None
    runtime: RuntimeView = RuntimeView()
    router: RouterView = RouterView()
    roles: Any = None  # set where prefill and decode have workers of their own


class LoadRules:
    """What follows from a load's settings, in an experiment and in a record alike."""

    __slots__ = ()

    if TYPE_CHECKING:  # else pydantic would take them for fields
        client: str | None
        concurrency: int | None
        rate: float | None
        replay: bool
        requests: int | None
        rounds: int | None

    @property
    def request_count(self) -> int | None:
        """None when a duration or a trace decides."""
        return self.rounds * self.concurrency if self.rounds and self.concurrency else self.requests

    @property
    def is_paced(self) -> bool:
        """A schedule sends its requests, whatever the replies do."""
        return bool(self.rate or self.replay)

    @property
    def is_offline(self) -> bool:
        return self.client == "offline"


class LoadView(Struct, LoadRules, frozen=True):
    client: str | None = None
    concurrency: int | None = None
    rate: float | None = None
    replay: bool = False
    requests: int | None = None
    input_tokens: StoredLength | None = None
    output_tokens: StoredLength | None = None
    rounds: int | None = None
    duration_s: float | None = None
    arrival: str | None = None
    burstiness: float | None = None
    dataset: Any = None  # `random`, or what names a file
    endpoint: str | None = None
    turns: int | None = None
    batch_size: int = 1
    prefix_tokens: int | None = None
    prefix_cache: str | None = None
    verbatim: bool | None = None
    ignore_eos: bool | None = None
    whole_requests: bool = False
    images: dict[str, int] | None = None
    mix: dict[str, dict[str, Any]] = {}
    max_error_rate: float = DEFAULT_MAX_ERROR_RATE
    max_template_tokens: int = DEFAULT_MAX_TEMPLATE_TOKENS

    @property
    def generates(self) -> bool:
        endpoints = [own.get("endpoint") or self.endpoint for own in self.mix.values()]
        return any(each not in POOLING_ENDPOINTS for each in endpoints or [self.endpoint])


class SettingsView(Struct, frozen=True):
    hardware: str | None = None
    server: ServerView = ServerView()
    load: LoadView = LoadView()


@with_config(ConfigDict(extra="allow"))
class WorkloadFacts(TypedDict, total=False):
    """What was really sent. A client leaves out what it doesn't know."""

    tokenizer: str
    dataset_format: str
    dataset_reader: int
    history_writer: int  # from 2, later turns hold whole tool calls and no empty message
    classes: dict[str, dict[str, Any]]  # a mix's: each class's facts about its dataset
    rows_cut: dict[str, int]  # the rows that held more than was sent, by what was left out
    rows_usable: int
    rows_skipped: int
    rows_reused: int
    rows_out_of_bounds: int  # left out by an offline benchmark's own limits
    prompts_sha256: str
    prompts_reused: int  # sent to this server before
    prompts_ran_out: bool  # an outside client went round its prompts again
    prefix_cache: str
    cache_reset: bool
    warmup_requests: int
    warmup_failed: int
    request_fields: dict[str, Any]
    temperature: int | float
    min_tokens_sent: bool
    token_counts: str  # who counted
    send_times: str
    workers: int
    clock: str  # `kernel` or `client`
    resent: int
    unsent: int
    gaps_sampled: bool  # the client was behind, and kept the chunk gaps of only some replies
    addresses: dict[str, int]  # the requests sent to each, where the server's name has several
    retry_wait_s: float  # that streams waited in all, because refusals asked them to
    suspended_s: float
    clock_step_s: float
    interrupted_tries: int  # earlier measurements, which were thrown away
    load_observed: bool
    deviations: list[str]  # see `Imported.deviations`
    unlike_metrics: dict[str, str]  # see `Imported.unlike_metrics`
    given_settings: dict[str, Any]  # what `import --set` said
