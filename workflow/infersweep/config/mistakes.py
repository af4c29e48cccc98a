"""Turns what validation finds into messages with a file, a line, a key and a way out."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from infersweep.config.document import YamlTable
from infersweep.config.experiment import ExperimentSettings, PointSettings
from infersweep.errors import SettingError, UsageError
from infersweep.secrecy import redact

Model = TypeVar("Model", bound=BaseModel)
MOST_SHOWN = 20


class Mistakes:
    """Gathers messages, so that one run names all that is wrong. Each stands once."""

    def __init__(self) -> None:
        self.messages: dict[str, None] = {}

    def add(self, error: UsageError | str) -> None:
        self.messages.update(dict.fromkeys(str(error).splitlines()))

    def raise_any(self) -> None:
        if lines := list(self.messages):
            more = [f"... and {len(lines) - MOST_SHOWN} more"] * (len(lines) > MOST_SHOWN)
            raise UsageError("\n".join(lines[:MOST_SHOWN] + more))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word.casefold(), folded, n=1)
    return f"; did you mean {folded[close[0]]}?" if close else ""


def validate(
    model: type[Model], table: YamlTable, file: object, context: Any = None, *, known: Any = None
) -> Model:
    """`known` holds parts of the table that were validated before."""
    try:
        return model.model_validate({**table, **(known or {})}, context=context)
    except ValidationError as error:
        messages = [_explain(detail, model, table, file) for detail in error.errors()]
        raise UsageError("\n".join(dict.fromkeys(messages))) from None


def located(error: SettingError, table: YamlTable | None, file: object) -> str:
    return f"{origin_of(table, error.key.split('.')) or file}: {error}"


def origin_of(table: Any, keys: Sequence[Any]) -> object | None:
    """Where the key was written or, if it wasn't, its nearest parent."""
    origin = None
    for key in keys:
        if isinstance(table, YamlTable) and key in table:
            origin, table = table.origins[key], table[key]
        elif isinstance(table, list) and isinstance(key, int) and key < len(table):
            table = table[key]
    return origin


def _explain(detail: ErrorDetails, model: type[BaseModel], table: YamlTable, file: object) -> str:
    keys, owner = _follow(model, detail["loc"])
    kind, given = detail["type"], detail["input"]
    if kind.startswith("union_tag"):
        keys.append("kind")
    if kind == "extra_forbidden":
        problem = "unknown key" + _advice(str(keys[-1]), owner, model)
    elif kind in ("missing", "union_tag_not_found"):
        problem = "this key is required"
    elif kind in ("literal_error", "union_tag_invalid"):
        context = detail["ctx"]
        expected = str(context.get("expected") or context["expected_tags"]).replace("'", "")
        word = str(context.get("tag", given))
        choices = expected.replace(" or ", ", ").split(", ")
        shown = "nothing" if given is None else repr(word)
        problem = f"expected {expected}, not {shown}{did_you_mean(word, choices)}"
    elif kind == "value_error":
        problem = detail["msg"].removeprefix("Value error, ")
    elif kind in ("model_type", "dict_type", "model_attributes_type"):
        form = "such as {p99: 500}" if keys[:1] == ["slo"] and keys[1:] else "of `key: value`"
        problem = f"expected a mapping {form}, not {_shown(given, keys)}"
    elif kind in ("tuple_type", "list_type"):
        problem = f"expected a list, such as [a, b], not {_shown(given, keys)}"
    else:
        problem = detail["msg"].replace("Input should", "should").split(", unable to")[0]
        problem += f", not {_shown(given, keys)}"
        if isinstance(given, list):
            problem += "; to try several values, put them under `sweep`"
    path = ".".join(map(str, keys))
    if path.endswith("_tokens.min") or path.endswith("_tokens.max"):
        path = path if isinstance(_at(table, keys[:-1]), dict) else path[:-4]
    return f"{origin_of(table, keys) or file}: {path + ': ' if path else ''}{problem}"


def _at(table: Any, keys: Sequence[Any]) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _shown(given: Any, keys: Sequence[Any]) -> str:
    if isinstance(given, dict | list):
        return "a mapping" if isinstance(given, dict) else "a list"
    name = str(keys[-1]) if keys else ""
    return "nothing" if given is None else repr(redact({name: given})[name])[:60]


def models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for part in get_args(annotation) for model in models_in(part)]


def _follow(model: type[BaseModel], loc: Sequence[Any]) -> tuple[list[Any], type[BaseModel]]:
    """The keys as a user wrote them, without pydantic's union tags, and the last one's model."""
    keys: list[Any] = []
    owner, candidates = model, [model]
    for key in loc:
        if len(candidates) > 1:
            tagged = [m for m in candidates if key in get_args(m.model_fields["kind"].annotation)]
            candidates = tagged or candidates[:1]
            continue
        if key == "[key]" or (not candidates and str(key).startswith(("list[", "dict[", "str"))):
            continue
        keys.append(key)
        if candidates:
            owner = candidates[0]
            if field := owner.model_fields.get(key):
                candidates = models_in(field.annotation)
    return keys, owner


def _advice(key: str, owner: type[BaseModel], root: type[BaseModel]) -> str:
    if "." in key:
        section, _, rest = key.partition(".")
        return (
            f"; dotted paths are for variants and axes, so here write `{section}: {{{rest}: ...}}`"
        )
    homes = [
        f"{section}.{key}"
        for section, field in root.model_fields.items()
        if any(key in model.model_fields for model in models_in(field.annotation))
    ]
    if homes:
        return f"; did you mean {homes[0]}?"
    if key in root.model_fields:
        return "; it belongs at the top level"
    if hint := did_you_mean(key, owner.model_fields):
        return hint
    if "args" in owner.model_fields:
        return "; a program's own flags go under `args`"
    beside = ExperimentSettings.model_fields if owner is PointSettings else ()
    return f"; the keys here are {', '.join([*owner.model_fields, *beside])}"
