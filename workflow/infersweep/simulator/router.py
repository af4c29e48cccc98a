"""Deals requests out to simulated workers in turn: first to a prefill worker, if there are any."""

import asyncio
import itertools
import json
from argparse import Namespace
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from infersweep.simulator.wire import HttpExchange
from infersweep.simulator.wording import WORDINGS
from infersweep.simulator.worker import API_PATHS, LENGTH_FIELDS, model_list


class SimRouter:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.prefill = itertools.cycle(options.prefill)
        self.decode = itertools.cycle(options.decode)

    async def handle(self, exchange: HttpExchange) -> None:
        try:
            await self._route(exchange)
        except ConnectionRefusedError as error:
            exchange.refuse(502, f"a worker is down: {error}")

    async def _route(self, exchange: HttpExchange) -> None:
        if exchange.path in API_PATHS:
            await self._generate(exchange)
        elif exchange.path == "/reset_prefix_cache":
            for url in (*self.options.prefill, *self.options.decode):
                await _whole_reply(url, exchange.path, b"")
            exchange.reply({})
        elif exchange.path == "/v1/models":
            exchange.reply(model_list(self.options))
        elif exchange.path in ("/health", "/metrics"):
            exchange.reply("")
        else:
            exchange.refuse(404, f"no such path: {exchange.path}")

    async def _generate(self, exchange: HttpExchange) -> None:
        body = exchange.body
        if self.options.prefill and exchange.path in WORDINGS:
            request = json.loads(body)
            first = {**request, **dict.fromkeys(LENGTH_FIELDS, 1), "stream": False}
            reply = await _whole_reply(
                next(self.prefill), exchange.path, json.dumps(first).encode()
            )
            if not reply.startswith(b"HTTP/1.1 200"):
                return exchange.writer.write(reply) if reply else exchange.refuse(502, "no prefill")
            body = json.dumps({**request, "prefilled": True}).encode()
        async for piece in _post(next(self.decode), exchange.path, body):
            if exchange.writer.is_closing():
                break
            exchange.writer.write(piece)
        return None


async def _whole_reply(url: str, path: str, body: bytes) -> bytes:
    return b"".join([piece async for piece in _post(url, path, body)])


async def _post(url: str, path: str, body: bytes) -> AsyncIterator[bytes]:
    """The worker's reply as it comes, head and framing included."""
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = f"POST {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    try:
        while piece := await reader.read(1 << 16):
            yield piece
    finally:
        writer.close()
