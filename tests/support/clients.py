"""For tests of the clients that run as processes: sessions, jobs, a server that takes notes."""

import json
import os
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from infersweep.config.runtime import HOST, VenvRuntime
from infersweep.launch.deployment import Deployment, Probe
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.ports import free_ports
from infersweep.launch.process import Allocation, Process
from infersweep.launch.serving import serve
from infersweep.load.apis import APIS
from infersweep.load.client import LoadJob
from infersweep.runtimes import open_session
from support.experiments import settings
from support.needs import real_env
from support.scripts import PYTHON_HEADER

FIXTURES = Path(__file__).parents[1] / "fixtures" / "clients"


def host_session(**options):
    return open_session(HOST, Allocation(), **options)


def real_session(name, **options):
    return open_session(VenvRuntime(kind="venv", path=real_env(name)), Allocation(), **options)


def stand_in(folder, monkeypatch, program, script):
    """Puts a Python script on the PATH as `program`, beside this very `python`."""
    file = folder / "bin" / program
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"{PYTHON_HEADER}{script}\n")
    file.chmod(0o755)
    ahead = [str(file.parent), str(Path(sys.executable).parent)]
    monkeypatch.setenv("PATH", os.pathsep.join([*ahead, os.environ["PATH"]]))


def job(target, folder, load, repeat=1, tokenizer="words", **more):
    folder.mkdir(exist_ok=True)
    return LoadJob(settings(load=load).load, repeat, tokenizer, target, folder, **more)


def after(argv, flag):
    return argv[argv.index(flag) + 1]


class NotingServer(ThreadingHTTPServer):
    """Counts words as tokens. Its first token comes after `ttft_s`, and the rest 10 ms apart."""

    request_queue_size = 128
    ttft_s = 0.0
    most_tokens = 10**6
    status = 200  # or a function of the request's number

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.keys, self.resets = [], set(), 0
        self.counting = threading.Lock()

    @property
    def prompts(self):
        return [_prompt(body) for body in self.bodies]


def _prompt(body):
    text = body["messages"][-1]["content"] if "messages" in body else body["prompt"]
    return text if isinstance(text, str) else text[0]["text"]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer(404, {})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/reset":
            server.resets += 1
            return self.answer(200, {})
        with server.counting:
            server.bodies.append(body)
            number = len(server.bodies)
        server.keys.add(key := self.headers["Authorization"])
        status = server.status(number) if callable(server.status) else server.status
        if status != 200:
            return self.answer(status, {"error": {"message": f"refused {key}"}})
        time.sleep(server.ttft_s)
        return self.generate(body)

    def generate(self, body):
        count = min(
            body.get("max_tokens") or body["max_completion_tokens"], self.server.most_tokens
        )
        usage = {"prompt_tokens": len(_prompt(body).split()), "completion_tokens": count}
        kind = "chat.completion.chunk" if "messages" in body else "text_completion"

        def chunk(text, reason):
            content = {"delta": {"content": text}} if "messages" in body else {"text": text}
            return {"object": kind, "choices": [{"index": 0, **content, "finish_reason": reason}]}

        if not body["stream"]:
            return self.answer(200, {**chunk(" la" * count, "length"), "usage": usage})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for left in reversed(range(count)):
            self.event(json.dumps(chunk(" la", None if left else "length")))
            time.sleep(0.01 * bool(left))
        if body.get("stream_options"):
            self.event(json.dumps({"object": kind, "choices": [], "usage": usage}))
        return self.event("[DONE]")

    def event(self, text):
        self.wfile.write(f"data: {text}\n\n".encode())

    def answer(self, status, content):
        data = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def noting_server():
    with NotingServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def real_llamacpp(folder):
    """Yields the endpoint of llama.cpp with SmolLM2."""
    (port,) = free_ports(1)
    model = real_env("llamacpp") / "smollm.gguf"
    argv = ("llama-server", "-m", str(model), "--port", str(port), "-t", "1", "-c", "1024")
    url = f"http://127.0.0.1:{port}"
    deployment = Deployment(
        Endpoint(url, "smollm"),
        (Process("server", (*argv, "-np", "2", "--offline", "--no-ui")),),
        probes=(Probe("server", f"{url}/health"),),
    )
    with (
        real_session("llamacpp") as session,
        serve(deployment, session, folder, 300, APIS.values()) as serving,
    ):
        yield serving.endpoint
