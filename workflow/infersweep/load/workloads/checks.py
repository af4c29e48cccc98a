"""What a load's settings alone tell. Planning imports this, so it is light."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from infersweep.config.load import CLASS_KEYS, Load
from infersweep.errors import SettingError
from infersweep.load.apis import APIS
from infersweep.model.settings import LoadView

_MOST_GROUPS = 1_000_000
_MOST_IMAGE_BYTES = 1 << 28  # in one request


def planned_requests(load: Load | LoadView) -> int | None:
    """None if the server's speed or a trace decides."""
    if load.rate and load.duration_s:
        return max(1, math.ceil(round(load.rate * load.duration_s, 9)))
    return load.request_count


def is_endless(load: Load) -> bool:
    """Whether the server's speed alone decides how many requests are sent."""
    return bool(load.duration_s) and not load.is_paced


def check_workload(load: Load) -> None:
    """Raises SettingError for settings that contradict each other. Reads no file."""
    if not load.mix:
        for key, problem in _problems(load):
            raise SettingError(f"load.{key}", problem)
    elif load.replay:
        raise SettingError("load.replay", "a mix is dealt by its weights, so give it a rate")
    total, requests = sum(own.weight for own in load.mix.values()), planned_requests(load)
    for name, part in load.classes.items():
        with in_class(name):
            check_workload(part)
        if requests and round(requests * load.mix[name].weight / total, 9) < 1:
            raise SettingError(
                f"load.mix.{name}.weight", f"its share of {requests} requests is none; send more"
            )


@contextmanager
def in_class(name: str | None) -> Iterator[None]:
    """Has an error about one of a class's keys name that class."""
    try:
        yield
    except SettingError as error:
        key = error.key.removeprefix("load.")
        if name is None or key.partition(".")[0] not in CLASS_KEYS:
            raise
        raise SettingError(f"load.mix.{name}.{key}", error.problem) from None


def _problems(load: Load) -> list[tuple[str, str]]:
    is_random = load.dataset == "random"
    lengths = filter(None, (load.input_tokens, load.warmup.input_tokens))
    shortest = min((length.min for length in lengths), default=None)
    images = load.images
    changes = {
        "input_tokens": load.input_tokens,
        "warmup.input_tokens": load.warmup.input_tokens,
        "prefix_tokens": load.prefix_tokens,
        "turns": load.turns > 1,
        "images": images,
    }
    rules = [
        (load.replay and is_random, "replay", "needs a trace as load.dataset"),
        (load.replay and load.rate, "rate", "a replayed trace has its own times; use replay_speed"),
        (load.replay_speed != 1 and is_random, "replay_speed", "needs a trace as load.dataset"),
        (is_random and load.columns, "columns", "needs a file as load.dataset"),
        (is_random and load.whole_requests, "whole_requests", "needs a file as load.dataset"),
        *(
            (
                load.whole_requests and is_set,
                key,
                "whole requests go as they are; remove this",
            )
            for key, is_set in changes.items()
        ),
        (is_random and load.think_time_s and load.turns == 1, "think_time_s", "needs load.turns"),
        (load.prefix_groups > 1 and not load.prefix_tokens, "prefix_groups", "needs prefix_tokens"),
        (load.prefix_groups > _MOST_GROUPS, "prefix_groups", f"the limit is {_MOST_GROUPS:,}"),
        (
            images and not APIS[load.endpoint].takes_images,
            "images",
            f"`{load.endpoint}` takes no images; set load.endpoint: chat",
        ),
        (
            images and 3 * images.count * images.width * images.height > _MOST_IMAGE_BYTES,
            "images",
            f"the images of one request may have {_MOST_IMAGE_BYTES >> 20} MB at most",
        ),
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
            load.prefix_cache == "warm" and is_endless(load),
            "prefix_cache",
            "`warm` sends each prompt beforehand, so it needs `requests`, `rounds` or a rate",
        ),
    ]
    return [(key, problem) for broken, key, problem in rules if broken]
