"""Feeds scripted bytes to an API's reader."""

from infersweep.load.apis import APIS
from support.mock_server import sse


def chunked(pieces, headers=b""):
    head = b"HTTP/1.1 200 OK\r\n%bTransfer-Encoding: chunked\r\n\r\n" % headers
    return [head, *(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces), b"0\r\n\r\n"]


def parse(reads, stream=True, api="chat"):
    """Read number N arrives at N seconds."""
    reply = APIS[api].reply(stream)
    for number, data in enumerate(reads):
        reply.now = float(number)
        reply.feed(data)
    reply.close()
    return reply


def parse_events(*events, api="chat"):
    """Event number N, from 1, arrives at N seconds."""
    return parse(chunked(map(sse, events)), api=api)


def whole(status, body, stream=True, api="chat", headers=b""):
    head = b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n" % (status, headers, len(body))
    return parse([head, body], stream, api)
