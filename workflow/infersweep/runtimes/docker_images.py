"""Talks to the Docker daemon about images."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from infersweep.errors import MeasurementError
from infersweep.runtimes.runner import Say

if TYPE_CHECKING:
    from docker import APIClient

_PROGRESS_EVERY_S = 5


@contextmanager
def daemon(timeout_s: int = 600) -> Iterator["APIClient"]:
    """Turns the SDK's errors into MeasurementError."""
    from docker.errors import APIError, DockerException

    from infersweep.runtimes.docker_relay import connect

    try:
        with connect(timeout_s) as api:
            yield api
    except APIError as error:
        raise MeasurementError("container_failed", f"Docker: {error.explanation}") from error
    except (DockerException, OSError) as error:
        where = os.environ.get("DOCKER_HOST") or "/var/run/docker.sock"
        if "Permission denied" in str(error):
            message = f"You may not use the Docker daemon at {where}. Join the `docker` group."
        else:
            message = f"No Docker daemon answers at {where}. Start one, or set DOCKER_HOST."
        raise MeasurementError("missing_runtime", message) from error


def inspect(api: "APIClient", image: str) -> dict[str, Any] | None:
    from docker.errors import NotFound

    try:
        return _details(api, image)
    except NotFound:
        return None


def _details(api: "APIClient", image: str) -> dict[str, Any]:
    return dict(api.inspect_image(image))  # type: ignore[no-untyped-call]


def digest_of(details: dict[str, Any]) -> str:
    """The registry's digest, which can be pulled again; for an image built here, its id."""
    pulled = sorted(name.rpartition("@")[2] for name in details.get("RepoDigests") or ())
    return str(pulled[0] if pulled else details["Id"])


def fetch(api: "APIClient", image: str, say: Say) -> dict[str, Any]:
    """An image that is here is never pulled again, so a moving tag can't change a sweep."""
    from docker.errors import APIError

    if details := inspect(api, image):
        return details
    say(f"Pulling {image}")
    try:
        report_pull(image, api.pull(image, stream=True, decode=True), say)
    except APIError as error:
        raise _pull_failure(image, error.explanation) from error
    return _details(api, image)


def report_pull(image: str, events: Iterable[dict[str, Any]], say: Say) -> None:
    sizes: dict[str, int] = {}
    received: dict[str, int] = {}
    layers: dict[str, bool] = {}  # whether each is complete
    said_at = -float("inf")
    for event in events:
        if "error" in event:  # the daemon has answered 200 by now
            raise _pull_failure(image, event["error"])
        status, layer = event.get("status", ""), event.get("id")
        if layer is None or status.startswith("Pulling from"):
            continue
        layers[layer] = status in ("Pull complete", "Already exists")
        if status == "Downloading":
            received[layer] = event["progressDetail"].get("current", 0)
            sizes[layer] = event["progressDetail"].get("total", 0)
        elif status == "Download complete":
            received[layer] = sizes.get(layer, 0)
        if received and time.monotonic() - said_at >= _PROGRESS_EVERY_S:
            said_at = time.monotonic()
            done = f"{sum(layers.values())} of {len(layers)} layers"
            say(f"Pulling {image}: {done}, {sum(received.values()) / 1e6:,.0f} MB")
    say(f"Pulled {image}")


def _pull_failure(image: str, why: str | None) -> MeasurementError:
    remedy = "Check the name, and `docker login` if the image is private."
    return MeasurementError("pull_failed", f"Can't pull {image}: {why}. {remedy}")
