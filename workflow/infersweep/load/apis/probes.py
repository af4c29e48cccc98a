"""The requests by which readiness learns whether a server works, made as a load makes its own."""

from dataclasses import dataclass

from infersweep.config.headers import headers_to_send
from infersweep.config.load import Load
from infersweep.config.passthrough import as_plain
from infersweep.launch.endpoint import Endpoint
from infersweep.load.apis import APIS
from infersweep.load.apis.api import Api, Body

_REASONING_ROOM = 16  # some servers refuse a reasoning model a lower `max_completion_tokens`


def headers_of(load: Load, api_key: str | None, api: Api | None = None) -> dict[str, str]:
    """Those that the API and the load add to an endpoint's. Raises SettingError."""
    return (api or APIS[load.endpoint]).headers(api_key) | headers_to_send(load.headers)


def fields_of(load: Load, endpoint: Endpoint) -> Body:
    """What all of the load's bodies hold. A null in `load.extra_body` removes a field."""
    fields = APIS[load.endpoint].shared_fields(load, endpoint) | as_plain(load.extra_body)
    return {key: item for key, item in fields.items() if item is not None}


@dataclass
class LoadProbe:
    api: Api
    load: Load
    path: str
    with_extra_body: bool = False

    def headers(self, api_key: str | None) -> dict[str, str]:
        return headers_of(self.load, api_key, self.api)

    def probe_body(self, model: str) -> Body:
        load, body = self.load, self.api.probe_body(model)
        if (
            load.max_tokens_field != "max_tokens"
            and load.max_tokens_field in self.api.length_fields
        ):
            del body["max_tokens"]
            body[load.max_tokens_field] = _REASONING_ROOM
        if not self.with_extra_body:
            return body
        extra = {key: as_plain(item) for key, item in load.extra_body.items() if item is not None}
        return {**body, "model": load.model or model, **extra}

    def answers_probe(self, event: Body) -> bool:
        return self.api.answers_probe(event)


def probes_of(load: Load, is_ours: bool) -> list[LoadProbe]:
    """The load's own API comes first.

    An answer from another shows that waiting won't help, and a launch's other points may use that
    one. Someone else's server is spared most of them.
    """
    own = APIS[load.endpoint]
    probes = [LoadProbe(own, load, own.path)]
    if load.extra_body or load.model:
        probes.append(LoadProbe(own, load, own.path, with_extra_body=True))
    others = APIS.values() if is_ours else (APIS["completions"], APIS["chat"])
    return probes + [LoadProbe(api, load, api.path) for api in others if api is not own]
