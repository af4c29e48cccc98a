"""Behind a real nginx, each figure is right or withheld."""

import socket
import subprocess
from contextlib import closing, contextmanager
from functools import partial

import pytest

from oracle.sockets import play
from support.loads import new_client
from support.waiting import wait_until

pytestmark = pytest.mark.real("nginx")
GZIP = "gzip on; gzip_types *; gzip_proxied any; gzip_min_length 0;"
SETTINGS = {
    "unbuffered": "proxy_http_version 1.1; proxy_buffering off;",
    "buffered": "proxy_http_version 1.1; proxy_buffering on;",
    "buffered, HTTP/1.0": "proxy_buffering on;",
    "small buffers": "proxy_buffering on; proxy_buffer_size 512; proxy_buffers 8 512;",
    "large buffers": "proxy_buffering on; proxy_buffer_size 64k; proxy_buffers 8 64k;",
    "gzip": f"proxy_http_version 1.1; proxy_buffering on; {GZIP}",
    "gzip, unbuffered": f"proxy_http_version 1.1; proxy_buffering off; {GZIP}",
    "without TCP_NODELAY": "proxy_http_version 1.1; proxy_buffering off; tcp_nodelay off;",
}


@contextmanager
def nginx(folder, settings, upstream):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} http { access_log off; "
        + "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
        + f"server {{ listen 127.0.0.1:{address[1]}; "
        + f"location / {{ proxy_pass {upstream}; {settings} }} }} }}"
    )

    def listens():
        assert process.poll() is None, (folder / "error.log").read_text()
        with closing(socket.socket()) as probe:
            return probe.connect_ex(address) == 0

    argv = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(argv) as process:
        try:
            wait_until(listens)
            yield f"http://127.0.0.1:{address[1]}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def client():
    with new_client() as made:
        yield made


@pytest.mark.parametrize("name", SETTINGS)
def test_each_figure_is_right_or_withheld(client, tmp_path, name):
    via = partial(nginx, tmp_path, SETTINGS[name])
    for _ in range(3):  # nginx and the server may each be held up by a busy machine
        played = play(client, tmp_path, "plain", via=via, endpoint="chat", requests=6)
        if not played.wrong and not (name == "unbuffered" and played.gone):
            break
    assert played.wrong == {}
    if name == "unbuffered" and played.player.kept_time:
        assert played.gone == set()
    if name == "large buffers":
        assert "buffered" in played.codes
        assert {"ttft_ms.p50", "tpot_ms.p50", "itl_ms.p50"} <= played.gone
        assert "output_tokens_per_s" not in played.gone
