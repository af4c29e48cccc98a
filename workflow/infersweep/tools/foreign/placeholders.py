"""Finds the `<placeholder>` values that a template leaves for its user to fill in."""

import re

from infersweep.config.document import UNSET, YamlTable
from infersweep.config.overrides import nest, value_at
from infersweep.errors import UsageError
from infersweep.tools.foreign.draft import texts_in

PLACEHOLDER = re.compile(r"<[A-Za-z][\w -]*>")
# Elsewhere angle brackets may be meant: a stop token in `args`, a chat template in `config`.
_FILLED_IN = re.compile(
    r"slurm\..*|server\.model|load\.dataset|\w+\.runtime\..*|.*\.load_balancer\.file"
)


def refuse_placeholders(
    experiment: YamlTable, sets: YamlTable | None, source: YamlTable | None = None
) -> None:
    """`source` is the foreign file behind the experiment, whose own keys are then named."""
    sections = experiment.only(("slurm", "server", "load", "accuracy"))
    unfilled = [
        (path, text, origin)
        for path, text, origin in texts_in(sections)
        if PLACEHOLDER.search(text)
        and _FILLED_IN.fullmatch(path)
        and value_at(nest(sets or YamlTable()), path) is UNSET
    ]
    if not unfilled:
        return
    if source is None:
        named = [f"{origin}: {path} is {text}" for path, text, origin in unfilled]
        spare = []
    else:
        needed = {origin for _, _, origin in unfilled}
        used = {origin for _, _, origin in texts_in(sections)}
        found = [item for item in texts_in(source) if PLACEHOLDER.search(item[1])]
        named = [f"{origin}: {key} is {text}" for key, text, origin in found if origin in needed]
        spare = [f"{key} ({text})" for key, text, origin in found if origin not in used]
    lines = [f"{line}; fill it in" for line in named]
    if spare:
        lines.append(
            f"{unfilled[0][2].source}: not used, and may stay unfilled: {', '.join(spare)}"
        )
    raise UsageError("\n".join(lines))
