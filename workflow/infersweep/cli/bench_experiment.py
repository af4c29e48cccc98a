"""The experiment that `bench` makes of its options and of what the server says."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ruamel.yaml import YAML

from infersweep.config.document import Origin, YamlTable, parse
from infersweep.config.experiment import PointSettings
from infersweep.config.headers import header_secrets
from infersweep.config.load import AMOUNTS
from infersweep.config.overrides import leaves, nest, overlay
from infersweep.disk import write_atomically
from infersweep.engines.external import check_url, endpoint_at
from infersweep.errors import SettingError, UsageError
from infersweep.load.apis import APIS
from infersweep.load.discovery import discover
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.preflight import check_variables
from infersweep.plan.expand import expand
from infersweep.plan.targets import BENCH
from infersweep.secrecy import known_secrets, redact, scrub
from infersweep.store.locks import WORK_FOLDER
from infersweep.terminal import plain_console, print_error

_STREAMS = "1,8,64"
_OUTPUT_TOKENS = 64
_RATE_FOR_S = 20
_SEEDS = 1 << 31


class BenchExperiment:
    def __init__(
        self, url: str, model: str | None, amounts: Mapping[str, str | None], request: RunOptions
    ) -> None:
        self._request = request
        self._settings, self._axes = YamlTable(), YamlTable()  # by dotted path
        self._given = {path for path, _, _ in leaves(nest(request.sets))}
        self._put("server.engine", "external")
        for path, value in _address(url).items():
            self._put(path, value, "URL")
        self._put("server.model", model or "unknown", "--model" if model else BENCH)
        if not (amounts["concurrency"] or amounts["rate"] or self._sets("concurrency rate replay")):
            amounts = {**amounts, "concurrency": _STREAMS}
        for key, text in amounts.items():
            self._put_amount(key, text)
        if not self._sets("output_tokens dataset mix"):
            self._put("load.output_tokens", _OUTPUT_TOKENS)
        if self._sets("rate") and not self._sets(" ".join(AMOUNTS)):
            self._put("load.duration_s", _RATE_FOR_S)

    def ask_server(self, *, may_fail: bool) -> None:
        settings = self._first_point()  # so that a mistake is told before any request is sent
        check_variables(settings.load)
        load = settings.load.parts[0]
        given = self._given | ({"load.endpoint"} if settings.load.mix else set())
        endpoint = endpoint_at(settings.server, load)
        try:
            found = discover(endpoint, load, given)
        except UsageError as error:
            keys = {"api_key": [endpoint.api_key, *header_secrets(load.headers)]}
            problem = scrub(redact(str(error)), known_secrets(keys, self._request.sets))
            if not may_fail:
                raise UsageError(problem) from None
            print_error(f"the settings below are unchecked: {problem}")
            return
        for path, value in found.settings.items():
            self._put(path, value)
        for note in found.notes:
            plain_console(stderr=True).print(note, style="yellow")
        if not self._first_point().load.generates:
            self._settings.pop("load.output_tokens", None)

    def as_yaml(self) -> str:
        table = overlay(self._table(self._settings), nest(self._request.sets))
        yaml, text = YAML(typ="safe"), StringIO()
        yaml.default_flow_style = None
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        yaml.dump(redact(json.loads(json.dumps(table))), text)
        return text.getvalue()

    def as_request(self) -> RunOptions:
        """The address may hold a secret, so it goes beside the file, as `--set` does."""
        settings, sets = self._settings.copy(), self._request.sets.copy()
        if "server.url" not in sets:
            sets.put("server.url", settings["server.url"], Origin("URL"))
        del settings["server.url"]
        # The server may still hold the last run's prompts in its cache.
        settings.put("load.seed", secrets.randbelow(_SEEDS), Origin(BENCH))
        file = self._request.results / WORK_FOLDER / f"{BENCH}.yaml"
        write_atomically(file, json.dumps(self._table(settings), indent=1, ensure_ascii=False))
        redo = ("all",) if self._sets("seed") else ()
        return replace(self._request, experiments=(str(file),), sets=sets, redo=redo)

    def _sets(self, keys: str) -> bool:
        """Whether the user has set any of these keys of `load`."""
        return any(
            f"{path}.".startswith(f"load.{k}.") for k in keys.split() for path in self._given
        )

    def _put(self, path: str, value: Any, source: str = BENCH) -> None:
        self._settings.put(path, value, Origin(source))
        if source != BENCH:
            self._given.add(path)

    def _put_amount(self, key: str, text: str | None) -> None:
        if text is None:
            return
        option, path = f"--{key.replace('_', '-')}", f"load.{key}"
        values = parse(f"[{text}]", option, Path.cwd(), numbered=False)
        if len(values) == 1 and key.endswith("tokens"):
            self._put(path, values[0], option)
        else:
            self._axes.put(path, values, Origin(option))
            self._given.add(path)

    def _table(self, settings: YamlTable) -> YamlTable:
        table = YamlTable()
        table.put("name", BENCH, Origin(BENCH))
        table = overlay(table, nest(settings))
        if self._axes:
            table.put("sweep", self._axes, Origin(BENCH))
        return table

    def _first_point(self) -> PointSettings:
        request = self._request
        experiment = expand(self._table(self._settings), Path(BENCH), request.site, request.sets)
        return experiment.targets[0].settings


def _address(url: str) -> dict[str, str]:
    """People paste any address that they have: with no scheme, or with an API's whole path."""
    address, mark, query = (url if "://" in url else f"http://{url}").partition("?")
    address, settings = address.rstrip("/"), {}
    try:
        path = urlsplit(address).path
        for name, api in sorted(APIS.items(), key=lambda named: -len(named[1].path)):
            if path.endswith(api.path):
                address, settings["load.endpoint"] = address.removesuffix(path), name
                if (before := path.removesuffix(api.path)).endswith("/v1"):
                    address += before
                else:
                    settings["server.api_path"] = before
                break
        check_url(address + mark + query)
    except ValueError:
        raise UsageError("URL: expected an address such as http://127.0.0.1:8000") from None
    except SettingError as error:
        raise UsageError(f"URL: {error.problem}") from None
    return {"server.url": address + mark + query, **settings}
