"""The largest amounts that a load may ask for. More is a slip, and could not be carried out."""

from infersweep.config.load import Load
from infersweep.config.server import MOST_PROCESSES
from infersweep.errors import SettingError

_MOST_REQUESTS = 10_000_000  # the client keeps a sample of each in memory
_MOST_STREAMS = 1_000_000
_MOST_TOKENS = 20_000_000  # in one prompt or reply
_MOST_TURNS = 100_000


def check_limits(load: Load) -> None:
    """Raises SettingError."""
    for part in load.classes.values():
        check_limits(part)
    warmup = load.warmup
    lengths = {
        "input_tokens": load.input_tokens,
        "output_tokens": load.output_tokens,
        "warmup.input_tokens": warmup.input_tokens,
        "warmup.output_tokens": warmup.output_tokens,
    }
    amounts = [
        ("concurrency", load.concurrency, _MOST_STREAMS, "streams"),
        ("rounds" if load.rounds else "requests", load.request_count, _MOST_REQUESTS, "requests"),
        ("duration_s", (load.rate or 0) * (load.duration_s or 0), _MOST_REQUESTS, "requests"),
        ("warmup", warmup.count(load.concurrency), _MOST_REQUESTS, "requests"),
        *((key, each.max if each else 0, _MOST_TOKENS, "tokens") for key, each in lengths.items()),
        ("prefix_tokens", load.prefix_tokens, _MOST_TOKENS, "tokens"),
        ("turns", load.turns, _MOST_TURNS, "turns"),
        ("workers", load.workers, MOST_PROCESSES, "processes"),
    ]
    for key, amount, most, unit in amounts:
        if amount and amount > most:
            raise SettingError(
                f"load.{key}", f"this asks for {amount:,.0f} {unit}, and the limit is {most:,}"
            )
