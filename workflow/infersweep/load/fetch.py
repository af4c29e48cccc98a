"""Downloads a named dataset: once, resumably, and only ever the bytes that its digest names."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from rich.console import Console

from infersweep.config.datasets import Dataset
from infersweep.disk import file_sha256, locked
from infersweep.errors import UsageError

if TYPE_CHECKING:
    import httpx

RETRY_PAUSES_S = (1.0, 2.0, 4.0, 8.0)  # between tries that bring nothing new
_HUB = "https://huggingface.co"
_TIMEOUT_S = 60
_LINE_EVERY_S = 10

ShowProgress = Callable[[int, int | None], None]  # bytes so far, and in all


class _BreakError(Exception):
    """The transfer broke off in a way that another try may mend."""


def fetch(dataset: Dataset, console: Console | None = None) -> None:
    """Returns once `dataset.path` holds the right bytes. Raises UsageError."""
    console = console or Console(stderr=True)
    try:
        if not dataset.path.exists() and dataset.url:
            dataset.path.parent.mkdir(parents=True, exist_ok=True)
            with _locked(dataset, console):
                if not dataset.path.exists():
                    _download(dataset, dataset.url, console)
        digest = file_sha256(dataset.path)
    except OSError as error:
        where = error.filename or dataset.path
        raise UsageError(f"dataset {dataset.name}: {where}: {error.strerror or error}") from None
    if digest != dataset.sha256:
        remedy = "Delete it, to have it fetched again" if dataset.url else "Run again"
        raise UsageError(
            f"dataset {dataset.name}: {dataset.path} has changed: its SHA-256 is {digest}, "
            f"not {dataset.sha256}. {remedy}."
        )


@contextmanager
def _locked(dataset: Dataset, console: Console) -> Iterator[None]:
    path = _beside(dataset, "lock")
    waiting = f"Waiting for another run, which is fetching {dataset.name}"
    with locked(path, lambda: _say(console, waiting)):
        yield
        # Once the dataset is there, whoever locks this file or a new one has nothing to write.
        path.unlink(missing_ok=True)


def _download(dataset: Dataset, url: str, console: Console) -> None:
    partial = _beside(dataset, "partial")
    inherited = partial.exists() and partial.stat().st_size > 0
    _say(console, f"Fetching {dataset.name} from {_shown(url)}")
    with partial.open("ab") as file, _progress(dataset.name, console) as show:
        _transfer(dataset, url, file, show)
        file.flush()
        os.fsync(file.fileno())
        size = file.tell()
    if (digest := file_sha256(partial)) == dataset.sha256:
        partial.replace(dataset.path)
        _say(console, f"Fetched and verified {dataset.name} ({_mb(size)})")
        return
    partial.unlink()
    if inherited:
        _say(console, f"What an earlier run left of {dataset.name} was damaged; starting afresh")
        _download(dataset, url, console)
        return
    raise UsageError(
        f"dataset {dataset.name}: {_shown(url)} gave {size} bytes with the SHA-256 {digest}, not "
        f"{dataset.sha256}. They were discarded. Check its `url` and `sha256` in datasets.yaml."
    )


def _transfer(dataset: Dataset, url: str, file: BinaryIO, show: ShowProgress) -> None:
    import httpx

    if _is_hub(url):
        url = _hub() + url.removeprefix(_HUB)
    furthest, pauses = file.tell(), iter(RETRY_PAUSES_S)
    while not dataset.bytes or file.tell() != dataset.bytes:
        try:
            with httpx.stream(
                "GET",
                url,
                headers=_headers(url, file.tell()),
                follow_redirects=True,  # httpx drops the token on the way to another host
                timeout=_TIMEOUT_S,
            ) as reply:
                _receive(dataset, reply, file, show)
            return
        except (httpx.UnsupportedProtocol, httpx.InvalidURL, ValueError, ImportError) as error:
            raise _failure(dataset, f"its address, or a proxy's, is unusable ({error})") from None
        except (httpx.HTTPError, _BreakError) as error:
            if file.tell() > furthest:
                furthest, pauses = file.tell(), iter(RETRY_PAUSES_S)
            if (pause_s := next(pauses, None)) is None:
                kept = f"; the next run resumes after {_mb(file.tell())}" if file.tell() else ""
                raise _failure(dataset, f"{str(error) or type(error).__name__}{kept}") from None
            time.sleep(pause_s)


def _receive(dataset: Dataset, reply: "httpx.Response", file: BinaryIO, show: ShowProgress) -> None:
    status = reply.status_code
    if status == 416 and file.tell():  # nothing lies beyond what we have; the digest will tell
        return
    if status in (408, 429) or status >= 500:
        raise _BreakError(f"it answered {status}")
    if status not in (200, 206):
        gated = status in (401, 403) and _is_hub(dataset.url or "")
        hint = (
            "; if it is gated, accept its terms and set HF_TOKEN, or run `hf auth login`"
            if gated
            else ""
        )
        raise _failure(dataset, f"it answered {status}{hint}")

    span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", ""))
    start = int(span[1]) if span and status == 206 else 0  # a server may ignore Range
    if start > file.tell():
        file.seek(file.truncate(0))
        raise _BreakError("it sent another part than the one asked for")
    file.seek(file.truncate(start))
    total = _announced_size(reply, span)
    if total and dataset.bytes and total != dataset.bytes:
        raise _failure(dataset, f"it has {total} bytes, where datasets.yaml says {dataset.bytes}")
    total = total or dataset.bytes
    _check_space(dataset, (total or 0) - start)
    show(start, total)
    for chunk in reply.iter_bytes():
        file.write(chunk)
        show(file.tell(), total)
        if total and file.tell() > total:
            file.truncate(0)
            raise _failure(dataset, f"it sent more than the {total} bytes expected")
    if total and file.tell() < total:
        raise _BreakError(f"it ended after {file.tell()} of {total} bytes")


def _announced_size(reply: "httpx.Response", span: re.Match[str] | None) -> int | None:
    if reply.headers.get("Content-Encoding", "identity") != "identity":
        return None
    size = span[2] if span else reply.headers.get("Content-Length", "")
    return int(size) if size.isdecimal() else None


def _headers(url: str, have: int) -> dict[str, str]:
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
    from huggingface_hub import get_token

    if url.startswith(f"{_hub()}/") and (token := get_token()):
        headers["Authorization"] = f"Bearer {token}"
    return headers


def _hub() -> str:
    return (os.environ.get("HF_ENDPOINT") or _HUB).rstrip("/")


def _is_hub(url: str) -> bool:
    return url.startswith(f"{_HUB}/")


def _check_space(dataset: Dataset, needed: int) -> None:
    if needed > (free := shutil.disk_usage(dataset.path.parent).free):
        raise UsageError(
            f"dataset {dataset.name} needs {_mb(needed)} more in {dataset.path.parent}, which has "
            f"{_mb(free)} free. Make room there."
        )


@contextmanager
def _progress(name: str, console: Console) -> Iterator[ShowProgress]:
    if console.is_terminal:
        from rich import progress

        columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
        with progress.Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task(name)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    due = 0.0

    def print_line(done: int, total: int | None) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LINE_EVERY_S
            _say(console, f"{name}: {_mb(done)}" + (f" of {_mb(total)}" if total else ""))

    yield print_line


def _failure(dataset: Dataset, why: str) -> UsageError:
    return UsageError(
        f"dataset {dataset.name} can't be fetched from {_shown(dataset.url or '')}: {why}. Check "
        f"the address and the network, or put the file at {dataset.path} yourself."
    )


def _shown(url: str) -> str:
    """Without the login and the query, which may hold a secret."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)


def _beside(dataset: Dataset, ending: str) -> Path:
    return dataset.path.with_name(f".{dataset.path.name}.{ending}")


def _say(console: Console, line: str) -> None:
    console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _mb(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
