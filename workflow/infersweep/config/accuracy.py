"""`accuracy`: lm-eval against the live server, after the load."""

from typing import Annotated, Literal

from pydantic import Field

from infersweep.config.base import Count, Positive, setting
from infersweep.config.passthrough import Config
from infersweep.config.runtime import HOST, Runtime
from infersweep.config.server import Program


class Accuracy(Program):
    tasks: Annotated[tuple[str, ...], Field(min_length=1)] = setting(..., "lm-eval's tasks.")
    runtime: Runtime = setting(HOST, "Where lm-eval runs.")
    model: Literal["local-completions", "local-chat-completions"] = setting(
        "local-completions", "lm-eval's model type."
    )
    model_args: Config = setting({}, "More of lm-eval's `--model_args`.")
    limit: Count | None = setting(None, "Score only this many examples of each task.")
    timeout_s: Positive | None = setting(None, "The time limit.", in_id=False)
