"""Asks a starting server whether it works. Health checks pass long before generation does."""

import http.client
import json
import threading
import time
from types import TracebackType
from typing import Any, Self
from urllib.parse import urlsplit

from infersweep.launch.deployment import Deployment
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.simulator import FINGERPRINT

# A server that we didn't start should be up already, so it isn't waited for as long.
EXTERNAL_PATIENCE_S = 10
_PROBE_TIMEOUT_S = 10


class Readiness:
    """Probes on a thread, so that its caller notices at once when the server exits."""

    def __init__(self, deployment: Deployment, timeout_s: float) -> None:
        self.deployment, self.timeout_s = deployment, timeout_s
        self.waiting_for = "the server"
        self.problem = "no answer yet"
        self.is_simulator = False
        self.refused = False  # waiting longer won't help
        self._ready, self._given_up = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._probe_until_ready, daemon=True).start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._given_up.set()

    def wait(self, seconds: float) -> bool:
        return self._ready.wait(seconds)

    def _probe_until_ready(self) -> None:
        began, pending = time.monotonic(), list(self.deployment.probes)
        endpoint = self.deployment.endpoint
        while not self._given_up.is_set():
            status = None
            try:
                while pending:
                    self.waiting_for = pending[0].process
                    status, text = _ask(endpoint, pending[0].url, None, _PROBE_TIMEOUT_S)
                    if status != 200 or not (pending[0].accepts or _anything)(text):
                        break
                    pending.pop(0)
                else:
                    if not self.deployment.answers_lone_request:
                        self._ready.set()
                        return
                    self.waiting_for = "the server"
                    status, text = self._generate(endpoint)
                    if _is_generation(status, text):
                        self.is_simulator = FINGERPRINT in text
                        self._ready.set()
                        return
                self.problem = f"HTTP {status}: {' '.join(text.split())[:300]}"
            except (OSError, ValueError, http.client.HTTPException) as error:
                self.problem = str(error) or type(error).__name__
            waited = time.monotonic() - began
            is_external = not self.deployment.processes
            if status in (401, 403):
                self.problem += "; name the variable that holds the key in load.api_key_env"
            self.refused = status in (401, 403) or (
                is_external and status != 503 and waited > EXTERNAL_PATIENCE_S
            )
            self._given_up.wait(min(0.02 + waited / 20, 1))

    def _generate(self, endpoint: Endpoint) -> tuple[int, str]:
        """Either API will do: some servers have only one."""
        asks: dict[str, dict[str, Any]] = {
            "completions": {"prompt": "Hello"},
            "chat/completions": {"messages": [{"role": "user", "content": "Hello"}]},
        }
        replies = []
        for path, ask in asks.items():
            body = {"model": endpoint.model, **ask, "max_tokens": 2, "temperature": 0}
            replies.append(_ask(endpoint, f"{endpoint.url}/v1/{path}", body, self.timeout_s))
            if _is_generation(*replies[-1]):
                return replies[-1]
        return replies[0]


def _anything(_: str) -> bool:
    return True


def _ask(endpoint: Endpoint, url: str, body: Any, timeout_s: float) -> tuple[int, str]:
    # http.client knows nothing of proxy variables, which must not catch this traffic.
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.hostname or "", parts.port, timeout=timeout_s)
    headers = {"Content-Type": "application/json"}
    if endpoint.api_key:
        headers["Authorization"] = f"Bearer {endpoint.api_key}"
    try:
        method, content = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, parts._replace(scheme="", netloc="").geturl(), content, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode(errors="replace")
    finally:
        connection.close()


def _is_generation(status: int, text: str) -> bool:
    """Some servers stream whatever they are asked."""
    events = [line[5:] for line in text.splitlines() if line.startswith("data:")] or [text]
    try:
        replies = [json.loads(event) for event in events if event.strip() != "[DONE]"]
        failed = any(reply.get("error") for reply in replies)
        return status == 200 and not failed and any(reply.get("choices") for reply in replies)
    except (ValueError, AttributeError):
        return False
