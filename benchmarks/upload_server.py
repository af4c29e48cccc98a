"""A streaming server for large_bodies.py. It throws each body away, and knows when it came.

    python benchmarks/upload_server.py

It prints its port. GET /truth gives the means of the requests since the last such call.
"""

import heapq
import json
import re
import selectors
import socket
import struct
import time
from contextlib import suppress
from itertools import count
from statistics import fmean

TTFT_S, ITL_S, TOKENS = 0.3, 0.1, 25
_SO_TIMESTAMPNS = 35
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def _chunk(event):
    text = (
        event if isinstance(event, str) else json.dumps({"object": "chat.completion.chunk"} | event)
    )
    return b"%x\r\ndata: %b\n\n\r\n" % (len(text) + 8, text.encode())


_TOKEN = _chunk({"choices": [{"index": 0, "delta": {"content": " a"}}]})
_USAGE = {"prompt_tokens": 1, "completion_tokens": TOKENS, "total_tokens": TOKENS + 1}
_END = _chunk({"choices": [], "usage": _USAGE}) + _chunk("[DONE]") + b"0\r\n\r\n"


class UploadServer:
    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.waiting = selectors.DefaultSelector()
        self.waiting.register(self.listener, selectors.EVENT_READ)
        self.sink = bytearray(1 << 20)
        self.uploads = {}  # by connection: when its first byte came, and how many are to come
        self.beats, self.order, self.seen = [], count(), []

    def serve(self):
        while True:
            wait_s = max(0, self.beats[0][0] - time.time()) if self.beats else None
            for key, _ in self.waiting.select(wait_s):
                if key.fileobj is self.listener:
                    self.waiting.register(self.listener.accept()[0], selectors.EVENT_READ)
                    continue
                try:
                    self._read(key.fileobj)
                except (ConnectionError, EOFError):
                    self.waiting.unregister(key.fileobj).fileobj.close()
            while self.beats and self.beats[0][0] <= time.time():
                with suppress(OSError):
                    self._beat(*heapq.heappop(self.beats))

    def _read(self, peer):
        if peer in self.uploads:
            began, missing = self.uploads.pop(peer)
            if not (got := peer.recv_into(self.sink, min(missing, len(self.sink)))):
                raise EOFError
            missing -= got
        else:
            data, stamps, _, _ = peer.recvmsg(2048, 64)
            if not data:
                raise EOFError
            if data.startswith(b"GET"):
                return self._tell(peer)
            seconds, nanoseconds = struct.unpack("ll", stamps[0][2])  # by the kernel
            began, (head, _, body) = seconds + nanoseconds * 1e-9, data.partition(b"\r\n\r\n")
            missing = int(re.search(rb"(?i)content-length: *(\d+)", head)[1]) - len(body)
        if missing:
            self.uploads[peer] = began, missing
        else:
            now = time.time()
            heapq.heappush(self.beats, (now + TTFT_S, next(self.order), peer, 1, (began, now)))
        return None

    def _beat(self, due, order, peer, number, upload):
        if number == 1:
            self.seen.append((upload[1] - upload[0], time.time() - upload[0]))
        peer.sendall(_HEAD * (number == 1) + _TOKEN + _END * (number == TOKENS))
        if number < TOKENS:
            heapq.heappush(self.beats, (due + ITL_S, order, peer, number + 1, upload))

    def _tell(self, peer):
        means = [fmean(column) * 1e3 for column in zip(*self.seen, strict=True)]
        truth = dict(zip(("upload_ms", "ttft_ms"), means, strict=False))
        body, self.seen = json.dumps(truth | {"requests": len(self.seen)}).encode(), []
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


if __name__ == "__main__":
    server = UploadServer()
    print(server.listener.getsockname()[1], flush=True)
    server.serve()
