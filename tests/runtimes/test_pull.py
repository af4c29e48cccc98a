"""A real daemon pulls from a small registry on loopback."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from infersweep.errors import MeasurementError
from infersweep.runtimes import local_image_digest, prepare_runtime

pytestmark = pytest.mark.docker
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture
def registry(docker_daemon):
    """Its address, and the digest of its one image, `tiny`."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("zeros")
        entry.size = 3_000_000
        tar.addfile(entry, io.BytesIO(bytes(entry.size)))
    layer = gzip.compress(archive.getvalue(), compresslevel=0)
    root = {"type": "layers", "diff_ids": [digest(archive.getvalue())]}
    machine = docker_daemon.client.version()["Arch"]
    config = json.dumps({"architecture": machine, "os": "linux", "rootfs": root}).encode()

    def entry_for(kind, blob):
        media = f"application/vnd.docker.{kind}"
        return {"mediaType": media, "size": len(blob), "digest": digest(blob)}

    manifest = json.dumps(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": entry_for("container.image.v1+json", config),
            "layers": [entry_for("image.rootfs.diff.tar.gzip", layer)],
        }
    ).encode()
    pages = {f"/v2/tiny/blobs/{digest(blob)}": blob for blob in (config, layer)} | {"/v2/": b"{}"}
    pages |= {f"/v2/tiny/manifests/{name}": manifest for name in ("latest", digest(manifest))}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in pages else 404)
            self.send_header("Content-Type", MANIFEST)
            self.send_header("Content-Length", str(len(pages.get(self.path, b""))))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(pages.get(self.path, b""))

        def send_error(self, *_):  # the daemon tries TLS first
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        def handle(self):
            if self.rfile.peek(1)[:1] == b"\x16":
                self.send_error()
            else:
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", digest(manifest)
        server.shutdown()


def test_an_image_is_pulled_once_with_progress_and_known_by_digest(busybox, place_of, registry):
    address, expected = registry
    runtime = place_of(kind="docker", image=f"{address}/tiny").runtime
    assert local_image_digest(runtime) is None
    said = []
    prepare_runtime(runtime, said.append)
    assert any(line.endswith(" MB") and "of 1 layers" in line for line in said), said
    assert local_image_digest(runtime) == expected
    said.clear()
    prepare_runtime(runtime, said.append)
    assert said == []


def test_an_unknown_image_is_named(busybox, place_of, registry):
    with pytest.raises(MeasurementError, match=r"Can't pull .*/absent.*Check the name"):
        place_of(kind="docker", image=f"{registry[0]}/absent").run("true")
