"""Holds a Docker container, or runs one command in it. It runs as a script, under a guardian.

    docker_relay.py hold             reads the container's description from its stdin
    docker_relay.py exec NAME ARG... passes its stdin in, and the output and exit status out

Being a process of its own, it takes no time from a load, and cleans up after a killed caller.
"""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import docker
from docker.errors import DockerException, NotFound
from docker.utils.socket import frames_iter


def connect(timeout_s: int) -> docker.APIClient:
    api = docker.from_env(timeout=timeout_s).api
    api.trust_env = False  # no proxy stands between us and the daemon
    return api


def _forward_stdin(stream: Any) -> None:
    raw = getattr(stream, "_sock", stream)
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            raw.sendall(data)
        raw.shutdown(socket.SHUT_WR)


def _copy_output(stream: Any) -> None:
    with suppress(OSError):
        for _, data in frames_iter(stream, tty=False):  # type: ignore[no-untyped-call]
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def _hold(api: docker.APIClient, description: dict[str, Any]) -> int:
    """The container's first process ends with its stdin, and then the daemon removes it."""
    container = api.create_container(**description, stdin_open=True)["Id"]
    try:
        stream = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        api.start(container)
        threading.Thread(target=_forward_stdin, args=[stream], daemon=True).start()
        api_wait = api.post(
            f"{api.base_url}/v{api.api_version}/containers/{container}/wait",
            params={"condition": "removed"},
            stream=True,
        )
        _copy_output(stream)
        return int(api_wait.json().get("StatusCode", 1))
    finally:
        with suppress(DockerException):
            api.remove_container(container, v=True, force=True)


def _execute(api: docker.APIClient, container: str, argv: list[str]) -> int:
    execution = api.exec_create(container, argv, stdin=True)["Id"]
    stream = api.exec_start(execution, socket=True)
    threading.Thread(target=_forward_stdin, args=[stream], daemon=True).start()
    _copy_output(stream)
    with suppress(NotFound):
        while (state := api.exec_inspect(execution))["Running"]:
            time.sleep(0.05)
        if state["ExitCode"] is not None:
            return int(state["ExitCode"])
    print(f"The container {container} is gone.")
    return 137


def _read_line() -> bytes:
    line = bytearray()
    while (byte := os.read(0, 1)) not in (b"", b"\n"):  # what follows is the container's
        line += byte
    return bytes(line)


def main() -> int:
    try:
        api = connect(timeout_s=600)
        if sys.argv[1] == "exec":
            return _execute(api, sys.argv[2], sys.argv[3:])
        return _hold(api, json.loads(_read_line()))
    except (DockerException, OSError) as error:
        print(f"Docker: {getattr(error, 'explanation', None) or error}")
        return 125


if __name__ == "__main__":
    sys.exit(main())
