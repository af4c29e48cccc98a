"""Asks a running server for its model, its API and the request fields that it takes."""

import http.client
import json
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from infersweep.config.load import Load
from infersweep.errors import MeasurementError, SettingError, UsageError
from infersweep.launch.endpoint import Endpoint, advice_on, ask
from infersweep.load.apis import APIS
from infersweep.load.apis.probes import headers_of
from infersweep.load.apis.reply import Reply
from infersweep.load.asking import refusal_in, reply_to, server_counts
from infersweep.load.workloads.tokenizer import SERVER, WORDS, open_tokenizer

_LIST_TIMEOUT_S = 10
_MOST_NAMED = 8
_WAITS_S = (1, 2, 4)
_TRIED_APIS = ("chat", "completions", "embeddings", "rerank", "responses", "messages")
# A model that is free to stop answers this in far fewer tokens than it is asked for.
_PROMPT, _TOKENS = "Say hello.", 32
_BAD_REQUEST = ("http_400", "http_422")
# What a strict server may want, by the key of `load` that it changes.
_CONCESSIONS = {
    "ignore_eos": "The server refuses ignore_eos, so replies may end early.",
    "max_tokens_field": "The server wants max_completion_tokens.",
    "temperature": "The server refuses a temperature, so its own is used.",
}


@dataclass
class Discovery:
    """The settings that a server turned out to need, by their dotted paths."""

    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def discover(endpoint: Endpoint, load: Load, given: Collection[str]) -> Discovery:
    """`given` are the paths that the user has set, which stay. Raises UsageError."""
    found = Discovery()
    # A path without /v1 may be all that stands before the APIs, or only a gateway's prefix.
    places = [endpoint]
    if "server.api_path" not in given and endpoint.url.count("/") > 2:
        places.append(replace(endpoint, api_path=""))
    try:
        if "server.model" not in given:
            places = [_with_model(places, load, found)]
            found.settings["server.model"] = places[0].model
        place, load = _working_request(places, load, given, found)
        if place.api_path != endpoint.api_path:
            found.settings["server.api_path"] = place.api_path
        if "load.tokenizer" not in given and load.dataset == "random":
            found.settings["load.tokenizer"] = _tokenizer(place, load, found)
    except MeasurementError as error:
        raise UsageError(str(error)) from None
    return found


def _with_model(places: list[Endpoint], load: Load, found: Discovery) -> Endpoint:
    refusals = []
    for place in places:
        address, headers = place.address("/models"), place.headers(headers_of(load, place.api_key))
        try:
            status, text = ask(address, None, headers, _LIST_TIMEOUT_S)
        except (OSError, http.client.HTTPException) as error:
            raise UsageError(f"{place.url} doesn't answer ({error})") from None
        if names := _model_names(text) if status == 200 else []:
            if len(names) > 1 and not load.model:
                others = ", ".join(names[1:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
                found.notes.append(f"Measuring {names[0]}. --model picks another: {others}")
            return replace(place, model=names[0])
        said = f"HTTP {status}: {' '.join(text.split())[:200]}".removesuffix(": ")
        asked = address.partition("?")[0]
        remedy = f"{asked} was asked; check that path, or name the model with --model"
        is_missing = status in (200, 400, 404, 405)
        refusals.append(
            f"({said}); {remedy if is_missing else advice_on(status, address) or remedy}"
        )
    raise UsageError(f"the server lists no model {refusals[0]}")


def _model_names(text: str) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):
        page = json.loads(text)
        return [str(each["id"]) for each in (page if isinstance(page, list) else page["data"])]
    return []


def _working_request(
    places: list[Endpoint], load: Load, given: Collection[str], found: Discovery
) -> tuple[Endpoint, Load]:
    refusals = []
    for place in places:
        for name in [load.endpoint] if "load.endpoint" in given else _TRIED_APIS:
            for changes, conceded in _variations(load, name, given):
                tried = load.model_copy(update=changes)
                reply = _patient_reply(tried, place)
                if not reply.error:
                    found.settings["load.endpoint"] = name
                    for key in conceded:
                        found.notes.append(_CONCESSIONS[key])
                        found.settings |= _setting(key, changes)
                    if tried.ignore_eos and "load.ignore_eos" not in given and _ended_early(reply):
                        found.settings["load.ignore_eos"] = False
                        found.notes.append(
                            "The server ignores ignore_eos, so replies may end early."
                        )
                    return place, tried
                refusals.append((reply.error[0] == "http_404", refusal_in(reply, tried, place)))
                if reply.error[0] in ("http_401", "http_403", "http_429"):
                    raise UsageError(f"the server refused a request ({refusals[-1][1]})")
                if reply.error[0] not in _BAD_REQUEST:
                    break
    # An API that is there and refuses says more than one that isn't.
    raise UsageError(f"the server refused a request ({min(refusals, key=lambda r: r[0])[1]})")


def _patient_reply(load: Load, place: Endpoint) -> Reply:
    """A rate limit that is reached for a moment says nothing of what the server takes."""
    for wait_s in _WAITS_S:
        reply = reply_to(_PROMPT, _TOKENS, load, place)
        if not reply.error or reply.error[0] != "http_429":
            return reply
        time.sleep(wait_s)
    return reply_to(_PROMPT, _TOKENS, load, place)


def _variations(
    load: Load, name: str, given: Collection[str]
) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    """Changes to the load, each with what it concedes; the fewest concessions first."""
    api = APIS[name]
    usual: dict[str, Any] = {"endpoint": name}
    if "load.ignore_eos" not in given or not api.generates:
        usual["ignore_eos"] = Load.model_validate({"endpoint": name}).ignore_eos
    possible: dict[str, dict[str, Any]] = {}
    if usual.get("ignore_eos"):
        possible["ignore_eos"] = {"ignore_eos": False}
    if "max_completion_tokens" in api.length_fields:
        possible["max_tokens_field"] = {"max_tokens_field": "max_completion_tokens"}
    if api.generates:
        possible["temperature"] = {"extra_body": {**load.extra_body, "temperature": None}}
    free = [key for key in possible if f"load.{key}" not in given]
    for count in range(len(free) + 1):
        for keys in combinations(free, count):
            yield usual | {k: v for key in keys for k, v in possible[key].items()}, keys


def _setting(key: str, changes: dict[str, Any]) -> dict[str, Any]:
    if key == "temperature":
        return {"load.extra_body.temperature": None}
    return {f"load.{key}": changes[key]}


def _ended_early(reply: Reply) -> bool:
    tokens = reply.usage and reply.usage.completion_tokens
    return tokens < _TOKENS if tokens else reply.finish_reason == "stop"


def _tokenizer(endpoint: Endpoint, load: Load, found: Discovery) -> str:
    with suppress(SettingError):
        server_counts(load, endpoint)
        return SERVER
    with suppress(SettingError):
        open_tokenizer(name := load.model or endpoint.model)
        return name
    found.notes.append(
        "The server counts no tokens, and its model names no tokenizer, so a word is taken for a "
        "token. --set load.tokenizer=NAME gives true lengths."
    )
    return WORDS
