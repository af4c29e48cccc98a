"""What a load's settings alone tell. Planning imports this, so it is light."""

import math

from infersweep.config.load import Load
from infersweep.errors import SettingError


def planned_requests(load: Load) -> int | None:
    """None if the server's speed or a trace decides."""
    if load.rate and load.duration_s:
        return max(1, math.ceil(round(load.rate * load.duration_s, 9)))
    return load.request_count


def check_workload(load: Load) -> None:
    """Raises SettingError for settings that contradict each other. Reads no file."""
    for key, problem in _problems(load):
        raise SettingError(f"load.{key}", problem)


def _problems(load: Load) -> list[tuple[str, str]]:
    is_random = load.dataset == "random"
    lengths = filter(None, (load.input_tokens, load.warmup.input_tokens))
    shortest = min((length.min for length in lengths), default=None)
    rules = [
        (load.replay and is_random, "replay", "needs a Mooncake trace as load.dataset"),
        (load.replay and load.rate, "rate", "a replayed trace has its own times; use replay_speed"),
        (load.replay_speed != 1 and not load.replay, "replay_speed", "needs load.replay: true"),
        (load.arrival != "poisson" and load.replay, "arrival", "a trace has its own times"),
        (load.arrival != "poisson" and not load.rate, "arrival", "needs load.rate"),
        (
            load.burstiness != 1 and load.arrival != "gamma",
            "burstiness",
            "needs load.arrival: gamma",
        ),
        (is_random and load.verbatim, "verbatim", "applies to a dataset, not to random prompts"),
        (
            is_random and load.max_context_tokens,
            "max_context_tokens",
            "picks a dataset's rows; for random prompts, set input_tokens and output_tokens",
        ),
        (
            load.input_tokens and load.max_context_tokens,
            "max_context_tokens",
            "picks rows by their own length, which load.input_tokens replaces; keep one",
        ),
        (
            shortest is not None and load.prefix_tokens >= shortest,
            "prefix_tokens",
            f"is part of each prompt, so it must be below input_tokens ({shortest})",
        ),
        (
            load.prefix_cache == "warm" and load.duration_s and not (load.rate or load.replay),
            "prefix_cache",
            "`warm` sends each prompt beforehand, so it needs `requests`, `rounds` or a rate",
        ),
    ]
    return [(key, problem) for broken, key, problem in rules if broken]
