"""The one table of findings: each doubt that can be raised about a point."""

from collections.abc import Iterable
from enum import Enum
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from infersweep.errors import printable

Printable = Annotated[str, AfterValidator(printable)]  # it may quote a server

# A finding spoils a metric (`ttft_ms`), one figure (`steady.ttft_ms.p99`), or one of these, on
# which other figures rest; see `Metric.rests_on`.
EVERYTHING = "all"
DURATION = "duration_s"
WINDOW = "steady_window"
OUTPUT_TOKENS = "output_tokens"
GPUS = "gpus"

_ALL, _ADVICE = (EVERYTHING,), ()
_TOKEN_TIMES = ("ttft_ms", "first_answer_ms", "tpot_ms", "itl_ms")


class Finding(BaseModel, defer_build=True):
    code: str
    message: Printable  # the cause, then the remedy
    # What it spoils here, where that isn't what its code usually does.
    figures: list[str] | None = Field(default=None, exclude_if=lambda figures: figures is None)

    @property
    def spoils(self) -> frozenset[str]:
        """A code that only a later release knows is taken for the worst."""
        if self.figures is not None:
            return frozenset(self.figures)
        problem = Problem.__members__.get(self.code.upper())
        return problem.spoils if problem else frozenset(_ALL)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Problem(Enum):
    """Each with the figures that it usually spoils, and its usual remedy. Its code is its name."""

    ERRORS = _ALL, "See the server's log; lower the load, or raise load.max_error_rate."
    SHORT_OUTPUTS = (
        _ALL,
        "Raise its context length, or set load.ignore_eos: false to accept shorter replies.",
    )
    LONG_OUTPUTS = _ALL, "Check which field the server takes as the limit of a reply's length."
    PROMPT_LENGTH = (
        _ALL,
        "Set load.tokenizer to the server's own, and check that it doesn't truncate prompts.",
    )
    CLIENT_SATURATED = (
        _ALL,
        "Give it idle cores (load.cpus) and more load.workers, or run it on another machine.",
    )
    LOAD_NOT_REACHED = _ALL, "Give the client more cores and load.workers, or lower the rate."
    WARM_CACHE = _ALL, "Set server.restart: point, or give each point its own load.seed."
    BUSY_GPU = _ALL, "Free the GPU, then measure again with `--redo invalid`."
    INTERRUPTED = _ALL, "Measure again with `--redo invalid`, when the job can run undisturbed."
    PROFILED = _ALL, "For figures to compare, measure again without `observe.profilers`."

    GPU_COUNT = (
        (GPUS,),
        "Correct the parallel sizes, or hide the other GPUs with CUDA_VISIBLE_DEVICES.",
    )
    BUFFERED = (
        _TOKEN_TIMES,
        "Turn off buffering in whatever stands before the server (nginx: `proxy_buffering off`), "
        "and have the server send each token as it is made. A server short of CPU does this too.",
    )
    HIDDEN_TOKENS = (
        ("ttft_ms", "tpot_ms"),
        "Have the server stream its reasoning, or judge by first_answer_ms and e2e_ms.",
    )
    EXTRA_CHUNKS = ("itl_ms",), "Measure the server without the gateway that rewrites its stream."
    MISCOUNTED = (OUTPUT_TOKENS,), "Check how the server, or a gateway before it, counts usage."
    STUCK_REQUESTS = (DURATION,), "Use the steady figures, and see the server's log for the cause."

    OVERLOADED = _ADVICE, "Lower the rate, or add servers."
    TOO_SHORT = _ADVICE, "Send requests for longer."
    BUSY_HOST = _ADVICE, "Stop them, or measure on a machine of your own."
    UNEVEN_ROUTING = _ADVICE, "Choose another policy in server.router.args."
    WARMUP_FAILED = _ADVICE, "See the server's log, and check the lengths in load.warmup."
    TOKENS_ESTIMATED = _ADVICE, "Turn on usage reporting in the server."
    PARTS_LEFT_OUT = _ADVICE, "To send each row as it is, set load.whole_requests: true."
    FEW_SAMPLES = _ADVICE, "Send more requests."
    OBSERVATION = _ADVICE, ""

    def __init__(self, spoils: tuple[str, ...], remedy: str) -> None:
        self.spoils, self.remedy = frozenset(spoils), remedy

    @property
    def code(self) -> str:
        return self.name.lower()

    def found(
        self, cause: str, remedy: str | None = None, spoils: Iterable[str] | None = None
    ) -> Finding:
        """`remedy` and `spoils` are for a case that the usual ones don't fit."""
        advice = self.remedy if remedy is None else remedy
        figures = None if spoils is None else sorted(set(spoils))
        return Finding(code=self.code, message=f"{cause} {advice}".strip(), figures=figures)

    def among(self, findings: Iterable[Finding]) -> bool:
        return any(finding.code == self.code for finding in findings)
