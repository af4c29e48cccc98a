"""An OpenAI-style server on loopback whose every reply is scripted by the test."""

import json
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

DONE = "[DONE]"


def token(text=" a", finish=None):
    return {"choices": [{"index": 0, "text": text, "finish_reason": finish}]}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def usage(prompt, completion, **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, **more}
    return {"choices": [], "usage": counts}


def sse(event):
    if isinstance(event, bytes):
        return event
    text = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    return f"data: {text}\n\n".encode()


def prompt_of(body):
    """The words or token ids of a request."""
    if "messages" in body:
        return [word for message in body["messages"] for word in message["content"].split()]
    return body["prompt"].split() if isinstance(body["prompt"], str) else body["prompt"]


class Call:
    """One request, and the means to answer it."""

    def __init__(self, connection, path, headers, body):
        self.connection, self.path, self.headers, self.body = connection, path, headers, body
        self.number = None  # from 0, in the order of arrival
        self.arrived = time.monotonic()

    def usage(self, completion=None, **more):
        return usage(len(prompt_of(self.body)), completion or self.body["max_tokens"], **more)

    def stream(self, *steps, end=True):
        """A step is an event, raw bytes, or seconds to wait."""
        self.connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for step in steps:
            if isinstance(step, float):
                time.sleep(step)
            else:
                self.connection.sendall(b"%x\r\n%b\r\n" % (len(sse(step)), sse(step)))
        if end:
            self.connection.sendall(b"0\r\n\r\n")

    def whole(self, content, status=200):
        body = json.dumps(content).encode()
        head = b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
        self.connection.sendall(head + body)

    def hang_up(self):
        self.connection.shutdown(socket.SHUT_RDWR)


def well(call):
    """Answers as a healthy server does. Its words are `r<number>`."""
    if not call.path.endswith("completions"):
        return call.whole({})
    word, count = f" r{call.number}", call.body["max_tokens"]
    if not call.body["stream"]:
        choice = {"message": {"content": word * count}, "finish_reason": "length"}
        return call.whole({**call.usage(), "choices": [choice]})
    chunk = delta(content=word) if "messages" in call.body else token(word)
    return call.stream(*[chunk] * count, token("", "length"), call.usage(), DONE)


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            connection = self.request
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.server.tls:
                connection = self.server.tls.wrap_socket(connection, server_side=True)
            with connection, connection.makefile("rb") as reader:
                with suppress(TimeoutError):
                    while self._serve_one(connection, reader):
                        pass
                connection.shutdown(socket.SHUT_WR)

    def _serve_one(self, connection, reader):
        connection.settimeout(self.server.idle_close_s)
        if not (line := reader.readline()):
            return False
        connection.settimeout(None)
        headers = {}
        while field := reader.readline().decode().strip():
            name, _, value = field.partition(": ")
            headers[name.lower()] = value
        body = json.loads(reader.read(int(headers.get("content-length", 0))) or "{}")
        call = Call(connection, line.split()[1].decode(), headers, body)
        call.is_http_1_0 = line.rstrip().endswith(b"1.0")
        with self.server.lock:
            call.number = len(self.server.calls)
            self.server.calls.append(call)
        self.server.answer(call)
        return True


class MockServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, answer, tls, idle_close_s, at):
        super().__init__(at, _Handler)
        self.answer, self.tls, self.idle_close_s = answer, tls, idle_close_s
        self.url = f"{'https' if tls else 'http'}://{at[0]}:{self.server_address[1]}"
        self.calls, self.connections, self.lock = [], 0, threading.Lock()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    @property
    def bodies(self):
        return [call.body for call in self.calls if call.path.endswith("completions")]

    @property
    def prompts(self):
        return [tuple(prompt_of(body)) for body in self.bodies]


@contextmanager
def mock_server(answer=well, tls=None, idle_close_s=None, at=("127.0.0.1", 0)):
    with MockServer(answer, tls, idle_close_s, at) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
