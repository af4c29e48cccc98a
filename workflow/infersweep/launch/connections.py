"""What the kernel has counted on the connections to a server, whichever client holds them."""

import os
import socket
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

# See sock_diag(7), and `struct tcp_info` in linux/tcp.h.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _ERROR, _DONE = 4, 20, 0x301, 2, 3
_ESTABLISHED, _INFO = 1, 2
_HEADER = struct.Struct("=IH10x")
_SOCKET = struct.Struct("=24x16s28xI")  # its peer's address, and its inode
_ATTRIBUTE = struct.Struct("=HH")
_COUNTS = struct.Struct("=120xQ24xI")  # bytes_acked, data_segs_in


class Traffic(NamedTuple):
    sent_bytes: int
    packets_heard: int


def connections_to(addresses: Collection[str], port: int) -> dict[int, Traffic]:
    """By inode. This process's own, which scrape and probe, are left out. Raises OSError."""
    own, found = _own_sockets(), {}
    for family in (socket.AF_INET, socket.AF_INET6):
        peers = {socket.inet_pton(family, each) for each in addresses if _family(each) == family}
        for reply in _dump(family, port) if peers else ():
            peer, inode = _SOCKET.unpack_from(reply)
            if peer[: 4 if family == socket.AF_INET else 16] in peers:
                found[inode] = _traffic(reply)
    own |= _own_sockets()
    return {inode: each for inode, each in found.items() if f"socket:[{inode}]" not in own}


def _family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _dump(family: int, port: int) -> Iterator[bytes]:
    request = struct.pack("=BBBxI", family, socket.IPPROTO_TCP, 1 << _INFO - 1, 1 << _ESTABLISHED)
    request += struct.pack("!2xH44x", port)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", _HEADER.size + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            replies, start = kernel.recv(1 << 16), 0
            while start < len(replies):
                length, kind = _HEADER.unpack_from(replies, start)
                reply = replies[start + _HEADER.size : start + length]
                if kind in (_DONE, _ERROR):
                    if number := -struct.unpack_from("=i", reply)[0]:
                        raise OSError(number, os.strerror(number))
                    return
                yield reply
                start += _aligned(length)


def _traffic(reply: bytes) -> Traffic:
    start = _SOCKET.size
    while start < len(reply):
        length, kind = _ATTRIBUTE.unpack_from(reply, start)
        if kind == _INFO and length >= _ATTRIBUTE.size + _COUNTS.size:
            acknowledged, packets = _COUNTS.unpack_from(reply, start + _ATTRIBUTE.size)
            return Traffic(max(0, acknowledged - 1), packets)  # the handshake counts as a byte
        start += _aligned(length)
    raise OSError("this kernel keeps no counts for a connection")


def _aligned(length: int) -> int:
    return (length + 3) & ~3


def _own_sockets() -> set[str]:
    links = set()
    for entry in os.scandir("/proc/self/fd"):
        with suppress(OSError):
            links.add(os.readlink(entry.path))  # noqa: PTH115 - far quicker than Path objects
    return links
