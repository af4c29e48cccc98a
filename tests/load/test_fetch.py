import gzip
import hashlib
import io
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from rich.console import Console

from infersweep.config.datasets import Dataset
from infersweep.errors import UsageError
from infersweep.load import fetch as fetching
from infersweep.load.fetch import fetch
from support.watching import http_server, wait_for

CONTENT = random.Random(0).randbytes(300_000)


@pytest.fixture(autouse=True)
def no_pauses_or_proxies(monkeypatch):
    monkeypatch.setattr(fetching, "RETRY_PAUSES_S", (0,))
    monkeypatch.setenv("no_proxy", "*")


class Origin:
    """Serves `content`, breaking each reply off after `at_most` bytes."""

    def __init__(self, content=CONTENT, at_most=None, ranges=True):
        self.content, self.at_most, self.ranges = content, at_most, ranges
        self.asked = []

    def __call__(self, request):
        self.asked.append(request.headers["Range"])
        size, start = len(self.content), 0
        if self.ranges and request.headers["Range"]:
            start = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        if start >= size:
            return request.reply(416)
        span = f"bytes {start}-{size - 1}/{size}" if start else None
        headers = {"Content-Length": size - start, "Content-Range": span}
        return request.reply(206 if start else 200, self.content[start:][: self.at_most], headers)


def named(folder, url, size=None):
    digest = hashlib.sha256(CONTENT).hexdigest()
    return Dataset(name="chats", path=folder / "data" / "chats", sha256=digest, url=url, bytes=size)


def leave_partial(dataset, content):
    dataset.path.parent.mkdir()
    dataset.path.with_name(".chats.partial").write_bytes(content)


def test_a_dataset_is_fetched_once_with_plain_progress(tmp_path):
    origin, shown = Origin(), io.StringIO()
    with http_server(origin) as url:
        dataset = named(tmp_path, url)
        for _ in range(2):
            fetch(dataset, Console(file=shown, force_terminal=False))
    assert (dataset.path.read_bytes(), origin.asked) == (CONTENT, [None])
    assert list(dataset.path.parent.iterdir()) == [dataset.path]
    assert "chats: 0.0 MB of 0.3 MB\n" in shown.getvalue()
    assert "\x1b" not in shown.getvalue()


def test_a_terminal_gets_a_bar(tmp_path):
    shown = io.StringIO()
    with http_server(Origin()) as url:
        console = Console(file=shown, force_terminal=True, force_interactive=True, _environ={})
        fetch(named(tmp_path, url), console)
    assert "300.0/300.0 kB" in shown.getvalue()


def test_a_transfer_goes_on_after_every_break(tmp_path):
    origin = Origin(at_most=100_000)
    with http_server(origin) as url:
        fetch(dataset := named(tmp_path, url, len(CONTENT)))
    assert origin.asked == [None, "bytes=100000-", "bytes=200000-"]
    assert dataset.path.read_bytes() == CONTENT


@pytest.mark.parametrize("ranges", [True, False])
def test_the_next_run_completes_what_a_failed_one_left(tmp_path, ranges):
    origin = Origin(at_most=100_000, ranges=False)
    with http_server(origin) as url:
        dataset = named(tmp_path, url)
        with pytest.raises(UsageError, match=r"resumes after 0\.1 MB"):
            fetch(dataset)
        assert not dataset.path.exists()
        origin.at_most, origin.ranges, origin.asked = None, ranges, []
        fetch(dataset)
    assert (dataset.path.read_bytes(), origin.asked) == (CONTENT, ["bytes=100000-"])


@pytest.mark.parametrize("size", [None, len(CONTENT)])
@pytest.mark.parametrize(
    "left", [CONTENT, b"damaged", CONTENT + b"more"], ids=["whole", "damaged", "too long"]
)
def test_whatever_was_left_behind_the_result_is_right(tmp_path, left, size):
    with http_server(Origin()) as url:
        leave_partial(dataset := named(tmp_path, url, size), left)
        fetch(dataset)
    assert dataset.path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("content", "size", "cause"),
    [
        (CONTENT[:-1] + bytes([CONTENT[-1] ^ 1]), None, "with the SHA-256"),
        (b"<html>Log in</html>", len(CONTENT), "it has 19 bytes"),
    ],
    ids=["one byte differs", "a login page"],
)
def test_a_wrong_download_is_an_error_and_is_not_kept(tmp_path, content, size, cause):
    with http_server(Origin(content)) as url, pytest.raises(UsageError, match=cause):
        fetch(dataset := named(tmp_path, url, size))
    assert not dataset.path.exists()
    assert not any(file.stat().st_size for file in dataset.path.parent.iterdir())


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (403, 1), (503, 2)])
def test_a_refusal_is_named_without_the_secrets_in_the_address(tmp_path, capsys, status, tries):
    asked = []
    with http_server(lambda request: (asked.append(1), request.reply(status))) as url:
        secret_url = url.replace("//", "//me:dummy-password@") + "/f?signature=dummy-signature"
        with pytest.raises(UsageError, match=f"answered {status}") as raised:
            fetch(named(tmp_path, secret_url))
    assert len(asked) == tries
    assert "dummy-" not in str(raised.value) + capsys.readouterr().err


def test_a_redirect_to_a_compressed_reply_is_followed(tmp_path):
    packed = gzip.compress(CONTENT)
    with (
        http_server(
            lambda request: request.reply(200, packed, {"Content-Encoding": "gzip"})
        ) as cdn,
        http_server(lambda request: request.reply(302, headers={"Location": cdn})) as url,
    ):
        fetch(dataset := named(tmp_path, url, len(CONTENT)))
    assert dataset.path.read_bytes() == CONTENT


def test_a_full_disk_is_found_before_the_download(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with http_server(Origin()) as url, pytest.raises(UsageError, match=r"needs 0\.3 MB more"):
        fetch(named(tmp_path, url))


def test_a_file_that_is_there_is_verified_and_left_alone(tmp_path):
    origin = Origin()
    with http_server(origin) as url:
        dataset = named(tmp_path, url)
        dataset.path.parent.mkdir()
        dataset.path.write_bytes(b"edited")
        with pytest.raises(UsageError, match="Delete it"):
            fetch(dataset)
    assert (dataset.path.read_bytes(), origin.asked) == (b"edited", [])


def test_a_plain_file_that_went_missing_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        fetch(named(tmp_path, None))


def test_two_runs_at_once_share_one_download(tmp_path):
    origin, shown = Origin(), io.StringIO()

    def answer_once_the_other_waits(request):
        wait_for(lambda: "Waiting for another run" in shown.getvalue())
        origin(request)

    with http_server(answer_once_the_other_waits) as url, ThreadPoolExecutor(2) as pool:
        dataset = named(tmp_path, url)
        list(pool.map(lambda _: fetch(dataset, Console(file=shown)), range(2)))
    assert (dataset.path.read_bytes(), origin.asked) == (CONTENT, [None])


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://huggingface.co/datasets/a/b", "Bearer hf_dummy"),
        ("http://huggingface.co/datasets/a/b", None),
        ("https://huggingface.co.example.invalid/b", None),
    ],
)
def test_the_hubs_token_goes_to_the_hub_alone(tmp_path, monkeypatch, url, sent):
    tokens = []

    def answer_in_process(_transport, request):
        tokens.append(request.headers.get("Authorization"))
        if request.url.host == "cdn.example.invalid":
            return httpx.Response(200, stream=httpx.ByteStream(CONTENT))
        return httpx.Response(302, headers={"Location": "https://cdn.example.invalid/b"})

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer_in_process)
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    fetch(named(tmp_path, url))
    assert tokens == [sent, None]


def test_a_mirror_of_the_hub_is_asked_with_the_token_of_a_login(tmp_path, monkeypatch):
    asked = []

    def answer_in_process(_transport, request):
        asked.append((str(request.url), request.headers.get("Authorization")))
        return httpx.Response(200, stream=httpx.ByteStream(CONTENT))

    (tmp_path / "token").write_text("hf_saved\n")
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer_in_process)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("HF_ENDPOINT", "https://mirror.example.invalid/")
    fetch(named(tmp_path, "https://huggingface.co/datasets/a/b"))
    assert asked == [("https://mirror.example.invalid/datasets/a/b", "Bearer hf_saved")]
