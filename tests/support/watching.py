"""Stand-ins for what observers watch."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from infersweep.config.observe import Observe
from infersweep.engines import METRIC_NAMES
from infersweep.launch.process import Allocation, Process
from infersweep.model.observations import SERIES_FILE
from infersweep.observers import Watch, WatchedLaunch


@dataclass
class Started:
    """As much of a handle as observers use."""

    process: Process
    own: list[int] = field(default_factory=list)

    def pids(self):
        return self.own


def started(name="server", pids=(), **fields):
    return Started(Process(name, ("serve",), **fields), list(pids))


def watch(folder, observe, *, handles=(), metrics_urls=None, allocation=None, **more):
    """A watch with only the observers that `observe` turns on, sampling quickly."""
    quiet = {"metrics": False, "processes": False, "gpu": False, "interval_s": 0.02}
    launch = WatchedLaunch(
        Observe.model_validate(quiet | observe),
        folder,
        handles=handles,
        metrics_urls=metrics_urls or {},
        allocation=allocation or Allocation(),
        metric_names=METRIC_NAMES,
        **more,
    )
    return Watch(launch)


def series(folder):
    plots = json.loads((folder / SERIES_FILE).read_text())
    return {(plot["name"], plot["source"]): plot for plot in plots}


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


@contextmanager
def python_running(code):
    """Yields a process once it has printed a line. It should end when its input does."""
    argv = [sys.executable, "-S", "-u", "-c", code]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        try:
            child.stdout.readline()
            yield child
        finally:
            child.kill()


@contextmanager
def http_server(answer):
    """Yields the URL of a server on which `answer(handler)` serves every GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer(self)

        def reply(self, status, body=b"", headers=None):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **(headers or {})}.items():
                if value is not None:
                    self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
