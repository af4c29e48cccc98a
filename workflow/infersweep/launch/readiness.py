"""Asks a starting server whether it works. Health checks pass long before generation does."""

import http.client
import json
import threading
import time
from collections.abc import Collection
from typing import Any, Protocol, Self

from infersweep.launch.deployment import Deployment
from infersweep.launch.endpoint import Endpoint, advice_on, ask
from infersweep.simulator import FINGERPRINT

# A server that we didn't start should be up already, so it isn't waited for as long.
EXTERNAL_PATIENCE_S = 10
_PROBE_TIMEOUT_S = 10


class ProbedApi(Protocol):
    """What readiness needs of an API."""

    path: str

    def headers(self, api_key: str | None) -> dict[str, str]: ...
    def probe_body(self, model: str) -> dict[str, Any]: ...
    def answers_probe(self, event: dict[str, Any]) -> bool: ...


class Readiness:
    """Probes on a thread, so that its caller notices at once when the server exits."""

    def __init__(self, deployment: Deployment, apis: Collection[ProbedApi], timeout_s: float):
        self.deployment, self.apis, self.timeout_s = deployment, apis, timeout_s
        self.waiting_for = "the server"
        self.problem = "no answer yet"
        self.is_simulator = False
        self.working_api: ProbedApi | None = None
        self.probe_s = 0.0  # how long its answer took
        self.refused = False  # waiting longer won't help
        self._ready, self._given_up = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._probe_until_ready, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._given_up.set()

    def wait(self, seconds: float) -> bool:
        return self._ready.wait(seconds)

    def _probe_until_ready(self) -> None:
        began, pending = time.monotonic(), list(self.deployment.probes)
        endpoint, is_external = self.deployment.endpoint, not self.deployment.processes
        while not self._given_up.is_set():
            status = None
            try:
                while pending:
                    self.waiting_for = pending[0].process
                    url = pending[0].url
                    status, text = ask(url, None, _for_any_host(endpoint), _PROBE_TIMEOUT_S)
                    if status != 200 or (pending[0].accepts and not pending[0].accepts(text)):
                        break
                    pending.pop(0)
                else:
                    if not self.deployment.answers_lone_request:
                        self._ready.set()
                        return
                    self.waiting_for = "the server"
                    works, url, status, text = self._try_apis(endpoint)
                    if works:
                        self.is_simulator = FINGERPRINT in text
                        self._ready.set()
                        return
                said = " ".join(text.split())[:300]
                self.problem = f"HTTP {status}: {said}" if said else f"HTTP {status}"
                if (is_external or status in (401, 403)) and (advice := advice_on(status, url)):
                    self.problem += f"; {advice}"
            except (OSError, ValueError, http.client.HTTPException) as error:
                self.problem = str(error) or type(error).__name__
                if is_external:
                    self.problem += f"; {endpoint.url} was asked; check server.url"
            waited = time.monotonic() - began
            self.refused = status in (401, 403) or (
                is_external and status != 503 and waited > EXTERNAL_PATIENCE_S
            )
            # Someone else's server may count its requests.
            self._given_up.wait(min(0.02 + waited / (2 if is_external else 20), 1))

    def _try_apis(self, endpoint: Endpoint) -> tuple[bool, str, int, str]:
        """Any one will do: some servers have only one. If none works, the first one's reply."""
        refusals = []
        for api in self.apis:
            url, headers = (
                endpoint.address(api.path),
                endpoint.headers(api.headers(endpoint.api_key)),
            )
            began = time.monotonic()
            status, text = ask(url, api.probe_body(endpoint.model), headers, self.timeout_s)
            if _is_answer(api, status, text):
                self.working_api, self.probe_s = api, time.monotonic() - began
                return True, url, status, text
            refusals.append((False, url, status, text))
        return refusals[0]


def _for_any_host(endpoint: Endpoint) -> dict[str, str]:
    return {name: value for name, value in endpoint.headers().items() if name != "Host"}


def _is_answer(api: ProbedApi, status: int, text: str) -> bool:
    """Some servers stream whatever they are asked."""
    events = [line[5:] for line in text.splitlines() if line.startswith("data:")] or [text]
    try:
        replies = [json.loads(event) for event in events if event.strip() != "[DONE]"]
        if replies and isinstance(replies[0], list):  # as some rerankers answer
            replies = replies[0]
        failed = any(reply.get("error") for reply in replies)
        return status == 200 and not failed and any(map(api.answers_probe, replies))
    except (ValueError, AttributeError, TypeError):
        return False
