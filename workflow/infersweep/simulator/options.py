"""The simulator's flags, which an experiment sets through `server.args`."""

import argparse
import math
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from typing import NoReturn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _amount(text: str) -> float:
    try:
        if 0 <= (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is 0 or more, not {text!r}")


def _positive(text: str) -> float:
    if value := _amount(text):
        return value
    raise argparse.ArgumentTypeError("expected a number above 0")


def _count(text: str) -> int:
    if text.isdecimal() and int(text):
        return int(text)
    raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")


# flag -> (type, default); docs/engines.md says what each means
MODEL_FLAGS = {
    "ttft-ms": (_amount, 20),
    "prefill-ms-per-token": (_amount, 0.02),
    "tpot-ms": (_amount, 5),
    "tpot-ms-per-seq": (_amount, 0.1),
    "max-num-seqs": (_count, 64),
    "max-model-len": (_count, 32768),
    "image-tokens": (_count, 256),
    "speedup": (_positive, 1),
    "noise": (_amount, 0),
    "seed": (int, None),
    "startup-s": (_amount, 0),
    "reject-every": (_count, None),
    "exit-after": (_count, None),
    "hang-after": (_count, None),
}


@cache
def _parser() -> _Parser:
    parser = _Parser(prog="infersweep.launch.simulator", allow_abbrev=False, add_help=False)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--model", default="sim")
    parser.add_argument("--role", choices=["prefill", "decode", "router"])
    parser.add_argument("--prefill", nargs="+", action="extend", default=[])
    parser.add_argument("--decode", nargs="+", action="extend", default=[])
    parser.add_argument("--adapters", nargs="+", action="extend", default=[])
    parser.add_argument("--prefix-cache", action=argparse.BooleanOptionalAction, default=True)
    for name, (kind, default) in MODEL_FLAGS.items():
        spellings = dict.fromkeys((f"--{name}", f"--{name.replace('-', '_')}"))
        parser.add_argument(*spellings, type=kind, default=default)  # type: ignore[arg-type]
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Raises ValueError, naming the flag."""
    options, unknown = _parser().parse_known_args(argv)
    if unknown:
        name = unknown[0].lstrip("-")
        known = [*MODEL_FLAGS, "prefix-cache", "adapters"]
        close = get_close_matches(name, known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(known)}"
        raise ValueError(f"sim has no flag {name}; {hint}")
    return options
