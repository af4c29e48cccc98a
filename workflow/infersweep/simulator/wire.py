"""Just enough HTTP/1.1 for the simulator."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any


@dataclass(frozen=True)
class HttpExchange:
    path: str
    body: bytes
    writer: asyncio.StreamWriter

    def reply(self, content: Any, status: int = 200) -> None:
        kind = "text/plain" if isinstance(content, str) else "application/json"
        body = (content if isinstance(content, str) else json.dumps(content)).encode()
        self._head(status, f"Content-Type: {kind}\r\nContent-Length: {len(body)}", body)

    def refuse(self, status: int, message: str) -> None:
        self.reply({"error": {"message": message, "code": status}}, status)

    def begin_stream(self) -> None:
        self._head(200, "Content-Type: text/event-stream\r\nTransfer-Encoding: chunked", b"")

    def _head(self, status: int, headers: str, body: bytes) -> None:
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{headers}\r\n\r\n"
        self.writer.write(head.encode() + body)


def event(data: Any, name: str = "") -> bytes:
    """One server-sent event, as one chunk."""
    line = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
    line = f"event: {name}\n".encode() + line if name else line
    return b"%x\r\n%s\r\n" % (len(line), line)


END_OF_BODY = b"0\r\n\r\n"


async def listen(host: str, port: int, handle: Callable[[HttpExchange], Awaitable[None]]) -> None:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError, ValueError):
            keep_alive = True
            while keep_alive:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
                headers = dict(line.lower().partition(":")[::2] for line in lines)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                _, path, _ = first.split()
                await handle(HttpExchange(path.partition("?")[0], body, writer))
                keep_alive = "close" not in headers.get("connection", "")
        writer.close()

    server = await asyncio.start_server(converse, host, port, backlog=8192)
    print(f"simulated server on {host}:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()
