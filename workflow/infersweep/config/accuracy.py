"""`accuracy`: lm-eval against the live server, after the load."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from infersweep.config.base import Count, Positive, setting
from infersweep.config.passthrough import Config
from infersweep.config.paths import File
from infersweep.config.runtime import HOST, Runtime
from infersweep.config.server import Program


class Accuracy(Program):
    tasks: Annotated[tuple[str, ...], Field(min_length=1)] = setting(..., "lm-eval's tasks.")
    task_files: tuple[File, ...] = setting(
        (), "The YAML, data and Python files of your own tasks; their content counts in the id."
    )
    metric: str | None = setting(
        None, "The main score, as `METRIC` or `METRIC,FILTER`; by default each task's first."
    )
    runtime: Runtime = setting(HOST, "Where lm-eval runs.")
    model: Literal["local-completions", "local-chat-completions"] = setting(
        "local-completions", "lm-eval's model type."
    )
    model_args: Config = setting({}, "More of lm-eval's `--model_args`.")
    limit: Count | None = setting(None, "Score only this many examples of each task.")
    timeout_s: Positive | None = setting(None, "The time limit.", in_id=False)

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [listed.file.name for listed in self.task_files]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"two of `task_files` are called {twice[0]}; rename one")
        return self

    def identity(self) -> Any:
        parts = super().identity()
        for key in parts.keys() & {"tasks", "task_files"}:
            parts[key] = sorted(parts[key], key=str)
        return parts
