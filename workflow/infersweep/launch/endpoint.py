"""All that a client learns about what it measures, and what it asks of it beside the load."""

import base64
import http.client
import json
import time
import zlib
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from infersweep import __version__
from infersweep.launch.process import Slot

_RESET_TIMEOUT_S = 10
_RESET_TRIES = 3  # SGLang refuses while it still counts a request as running


@dataclass(frozen=True)
class Dialect:
    """How a server departs from the OpenAI API."""

    takes_token_ids: bool = False  # as a completion's prompt
    # The request fields that make a reply run to its full length.
    full_length_fields: Mapping[str, Any] = field(default_factory=lambda: {"ignore_eos": True})
    takes_min_tokens: bool = False
    reset_cache_path: str | None = None  # a POST here empties the prefix cache


@dataclass(frozen=True)
class Endpoint:
    url: str  # without `api_path`, a query or a closing slash
    model: str  # the name to put in requests, unless `load.model` picks another
    dialect: Dialect = Dialect()
    api_key: str | None = field(default=None, repr=False)
    api_path: str = "/v1"
    query: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        # A key that was read from a file often has a line end.
        object.__setattr__(self, "api_key", self.api_key and "".join(self.api_key.split()))

    def address(self, path: str) -> str:
        """Of one of the APIs."""
        return f"{self.url}{self.api_path}{path}{'?' if self.query else ''}{self.query}"

    def headers(self, more: Mapping[str, str] | None = None) -> dict[str, str]:
        """Those in `more` replace the usual ones, and the later of them the earlier."""
        url = urlsplit(self.url)
        fields = {
            "Host": url.netloc.rpartition("@")[2],
            "User-Agent": f"infersweep/{__version__}",
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",  # a compressor holds tokens back
        }
        if self.api_key:
            fields["Authorization"] = f"Bearer {self.api_key}"
        elif url.username:
            login = unquote(f"{url.username}:{url.password or ''}")
            fields["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        pairs = [*fields.items(), *(more or {}).items()]
        return dict({name.lower(): (name, value) for name, value in pairs}.values())

    def reset_cache(self) -> bool:
        """False if the server has no way to, or refuses."""
        if not (path := self.dialect.reset_cache_path):
            return False
        for attempt in range(_RESET_TRIES):
            time.sleep(0.1 * attempt)
            with suppress(OSError, http.client.HTTPException):
                status, text = ask(self.url + path, {}, self.headers(), _RESET_TIMEOUT_S)
                if status == 200 and '"success":false' not in text.replace(" ", ""):
                    return True
        return False


@dataclass(frozen=True)
class OfflineEngine:
    """An engine that an offline benchmark loads into its own process."""

    flags: tuple[str, ...]  # model, parallel sizes and `server.args`
    env: Mapping[str, str | None]
    slots: tuple[Slot, ...] = (Slot(),)
    cpus: str | None = None


def ask(url: str, body: Any, headers: dict[str, str], timeout_s: float) -> tuple[int, str]:
    """Posts `body` as JSON, or gets the page if it is None. Returns the status and the text.

    A redirect is not followed. Its text names the target.
    """
    # http.client knows nothing of proxy variables, which must not catch this traffic.
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with closing(kind(parts.hostname or "", parts.port, timeout=timeout_s)) as connection:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, request_target(url), content, headers)
        reply = connection.getresponse()
        if 300 <= reply.status < 400 and (target := reply.getheader("Location")):
            return reply.status, f"redirected to {target.partition('?')[0]}"
        data = reply.read()
    if reply.getheader("Content-Encoding", "").lower() in ("gzip", "x-gzip", "deflate"):
        with suppress(zlib.error):
            data = zlib.decompress(data, 32 + zlib.MAX_WBITS)
    return reply.status, data.decode(errors="replace")


def request_target(url: str) -> str:
    """The path and the query, as a request's first line has them."""
    target = urlsplit(url)._replace(scheme="", netloc="").geturl()
    return quote(target, safe="/%:@?&=+,;$!*'()") or "/"


def advice_on(status: int, address: str) -> str:
    """What to change after a refusal whose own words may not tell."""
    if status in (401, 403):
        remedy = "name the variable that holds the key in load.api_key_env, or set load.headers"
    elif 300 <= status < 400:
        remedy = "a redirect isn't followed, so put its target into server.url and server.api_path"
    elif status in (404, 405, 501):
        remedy = "check server.url, server.api_path, load.endpoint and server.model"
    elif status in (400, 422):
        remedy = (
            "check server.model, load.endpoint, load.max_tokens_field, load.ignore_eos, "
            "load.headers and load.extra_body"
        )
    else:
        return ""
    return f"{address.partition('?')[0]} was asked; {remedy}"
