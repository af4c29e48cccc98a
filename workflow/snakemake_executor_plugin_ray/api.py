"""The few calls of Ray's job and state APIs that are needed.

They go over HTTP with the standard library: importing Ray takes seconds, and every Snakemake
call imports this plugin.
"""

import json
import os
import re
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ACTIVE = ("PENDING", "RUNNING")
GATHERS = "gathers"  # among the wildcards of a job that only waits for another's nodes
_WILDCARD = "wildcard."
_TIMEOUT_S = 30


class RayError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class RayNode:
    id: str
    gpus: float


@dataclass(frozen=True)
class RayJob:
    id: str
    status: str
    message: str
    wildcards: Mapping[str, str]

    @property
    def queued(self) -> bool:
        return self.status == "PENDING" or GATHERS in self.wildcards


def default_address() -> str:
    for name in ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"):
        if (address := os.environ.get(name, "")).startswith(("http://", "https://")):
            return address
    return "http://127.0.0.1:8265"


class RayApi:
    def __init__(self, address: str) -> None:
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")

    def live_nodes(self) -> list[RayNode]:
        nodes = self._call("GET", "/api/v0/nodes?limit=10000")["data"]["result"]["result"]
        return [
            RayNode(node["node_id"], node["resources_total"].get("GPU", 0))
            for node in nodes
            if node["state"] == "ALIVE"
        ]

    def version(self) -> str:
        return str(self._call("GET", "/api/version")["ray_version"])

    def autoscales(self) -> bool:
        """An autoscaler names its types of node. Without one, each node's id is its type."""
        status = self._call("GET", "/api/cluster_status?format=1")["data"]["clusterStatus"]
        types = re.findall(r"^ \d+ (\S+)$", status.partition("Pending:")[0], re.MULTILINE)
        return bool(types) and not any(re.fullmatch(r"node_[0-9a-f]+", name) for name in types)

    def submit(
        self,
        job: str,
        command: str,
        gpus: int,
        env: Mapping[str, str],
        wildcards: Mapping[str, str],
        node: RayNode | None = None,
    ) -> None:
        body: dict[str, Any] = {
            "submission_id": job,
            "entrypoint": command,
            "entrypoint_num_gpus": gpus,
            "runtime_env": {"env_vars": env},
            "metadata": {_WILDCARD + name: value for name, value in wildcards.items()},
        }
        if node:
            body["entrypoint_label_selector"] = {"ray.io/node-id": node.id}
        self._call("POST", "/api/jobs/", body)

    def job(self, job: str) -> RayJob:
        return _job(self._call("GET", f"/api/jobs/{job}"))

    def active_jobs(self) -> list[RayJob]:
        submitted = [job for job in self._call("GET", "/api/jobs/") if job.get("submission_id")]
        return [_job(job) for job in submitted if job["status"] in ACTIVE]

    def stop(self, job: str) -> None:
        self._call("POST", f"/api/jobs/{job}/stop")

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        headers = {"Content-Type": "application/json"}
        if token := _token():
            headers["Authorization"] = f"Bearer {token}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.address + path, data, headers, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=_TIMEOUT_S) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            why = error.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RayError(
                f"Ray at {self.address} answers {error.code}: {why}", error.code
            ) from None
        except (OSError, ValueError) as error:
            why = getattr(error, "reason", str(error))
            raise RayError(f"Ray can't be reached at {self.address}: {why}") from None


def _token() -> str | None:
    """From where Ray's own clients look."""
    if os.environ.get("RAY_AUTH_MODE") == "disabled":
        return None
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    return os.environ.get("RAY_AUTH_TOKEN") or (file.read_text().strip() if file.exists() else None)


def _job(fields: Mapping[str, Any]) -> RayJob:
    metadata = fields.get("metadata") or {}
    wildcards = {
        k.removeprefix(_WILDCARD): v for k, v in metadata.items() if k.startswith(_WILDCARD)
    }
    return RayJob(fields["submission_id"], fields["status"], fields.get("message") or "", wildcards)
