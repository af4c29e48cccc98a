"""What the client does with a server outside the load: finds its address, empties its cache."""

import http.client
import socket
import time
from urllib.parse import urlsplit

from infersweep.errors import MeasurementError
from infersweep.launch.endpoint import Endpoint
from infersweep.load.clients.builtin.bodies import headers
from infersweep.load.clients.builtin.connection import tls_context
from infersweep.load.clients.builtin.messages import Address

_TIMEOUT_S = 10
_RESET_TRIES = 3  # SGLang refuses while it still counts a request as running


def find_address(endpoint: Endpoint) -> Address:
    """Looks the name up once, so that no request waits for that."""
    url = urlsplit(endpoint.url)
    secure = url.scheme == "https"
    port = url.port or (443 if secure else 80)
    try:
        found = socket.getaddrinfo(url.hostname, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise MeasurementError("connect", f"can't find {url.hostname}: {error.strerror}") from None
    name = url.hostname if secure else None
    addresses = [Address(int(entry[0]), str(entry[4][0]), port, name) for entry in found]
    # `localhost` often has two addresses, of which a server listens on one.
    return next(filter(_answers, addresses[:-1]), addresses[-1])


def reset_cache(endpoint: Endpoint) -> bool:
    """False if the server has no way to, or refuses."""
    if not (path := endpoint.dialect.reset_cache_path):
        return False
    for attempt in range(_RESET_TRIES):
        time.sleep(0.1 * attempt)
        if _post(endpoint, path):
            return True
    return False


def _answers(address: Address) -> bool:
    try:
        socket.create_connection((address.host, address.port), _TIMEOUT_S).close()
    except OSError:
        return False
    return True


def _post(endpoint: Endpoint, path: str) -> bool:
    url = urlsplit(endpoint.url)
    host = url.netloc.rpartition("@")[2]
    connection = (
        http.client.HTTPSConnection(host, timeout=_TIMEOUT_S, context=tls_context())
        if url.scheme == "https"
        else http.client.HTTPConnection(host, timeout=_TIMEOUT_S)
    )
    try:
        connection.request("POST", url.path + path, b"{}", headers(endpoint))
        response = connection.getresponse()
        refused = b'"success":false' in response.read().replace(b" ", b"")
        return response.status == 200 and not refused
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
