"""Finds the addresses of a server's name once, so that no request waits for that."""

import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from infersweep.errors import MeasurementError
from infersweep.load.builtin.messages import Address

_CONNECT_TIMEOUT_S = 3


def find_addresses(url: str) -> list[Address]:
    """Those that answer, of one family: the same servers often have addresses in both."""
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    port = parts.port or (443 if secure else 80)
    try:
        found = socket.getaddrinfo(parts.hostname, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise MeasurementError(
            "connect", f"can't find {parts.hostname}: {error.strerror}"
        ) from None
    name = parts.hostname if secure else None
    families = {str(entry[4][0]): int(entry[0]) for entry in found}
    addresses = [Address(family, host, port, name) for host, family in families.items()]
    if len(addresses) == 1:
        return addresses
    with ThreadPoolExecutor(len(addresses)) as threads:
        answering = list(filter(None, threads.map(_if_it_answers, addresses))) or addresses[-1:]
    return [address for address in answering if address.family == answering[0].family]


def _if_it_answers(address: Address) -> Address | None:
    try:
        socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT_S).close()
    except OSError:
        return None
    return address
