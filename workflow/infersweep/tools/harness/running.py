"""Runs another project's benchmark program, and follows its progress in its log."""

import codecs
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from infersweep.disk import write_atomically
from infersweep.errors import MeasurementError
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.process import Checkpoint, Process, Session
from infersweep.model.measurement import RanCommand
from infersweep.secrecy import redact, scrub

QUIET = {
    "PYTHONUNBUFFERED": "1",  # or the log would tell of the load's start only after its end
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
}
_POLL_S = 0.02
_TAIL_BYTES = 4000
_LONGEST_MARK = 1000
_SHORTEST_SECRET = 6  # blanking a key such as `x` would wreck the files


@dataclass(frozen=True)
class Marks:
    """Patterns in a log. The load begins once all of `begin` have come, in their order."""

    begin: tuple[str, ...]
    end: str


@dataclass(frozen=True)
class Finished:
    command: RanCommand
    log: Path
    saw_load: bool  # its log said when the load began, so the window was opened

    @contextmanager
    def reading(self, result: Path) -> Iterator[None]:
        """Turns a missing or unexpected result file into the point's failure."""
        try:
            yield
        except FileNotFoundError:
            raise self.failure(f"exited with 0 but wrote no {result.name}") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self.failure(
                f"wrote a {result.name} that can't be read ({type(error).__name__}: {error}); "
                "use the release that is pinned in envs/"
            ) from None

    def failure(self, problem: str) -> MeasurementError:
        message = f"{self.command.name} {problem}"
        return MeasurementError("client_crashed", message, tail(self.log), log=self.log)


def environment_for(endpoint: Endpoint) -> dict[str, str | None]:
    """The server's key and no other, and no proxy on the way to it. Downloads keep theirs."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        exempt = ",".join(filter(None, (exempt, urlsplit(endpoint.url).hostname)))
    return {**QUIET, "OPENAI_API_KEY": endpoint.api_key, "no_proxy": exempt, "NO_PROXY": exempt}


def run_to_end(
    process: Process,
    session: Session,
    folder: Path,
    checkpoint: Checkpoint,
    marks: Marks | None = None,
    window: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Finished:
    """Raises MeasurementError unless it exits with 0. Nothing of it is left in either case."""
    log = folder / f"{process.name}.log"
    log.write_bytes(b"")  # an earlier attempt's marks must not count
    follower, saw_load = _Follower(log), False
    awaited = [*marks.begin, marks.end] if marks else []
    handle = session.start(process, log)
    try:
        with ExitStack() as measuring:
            while True:
                status = handle.poll()
                while awaited and follower.finds(awaited[0]):
                    del awaited[0]
                    if len(awaited) == 1:
                        measuring.enter_context(window())
                        saw_load = True
                    elif not awaited:
                        measuring.close()
                if status is not None:
                    break
                checkpoint()
                time.sleep(_POLL_S)
    finally:
        handle.stop()
    command = RanCommand(
        name=process.name, argv=redact(list(handle.argv)), env=redact(dict(handle.env))
    )
    finished = Finished(command, log, saw_load)
    if status != 0:
        raise finished.failure(f"exited with {status}")
    return finished


class _Follower:
    def __init__(self, log: Path) -> None:
        self.log, self.offset, self.unmatched = log, 0, ""
        self.decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def finds(self, pattern: str) -> bool:
        """Whether the pattern has come since the last one that was found."""
        with self.log.open("rb") as file:
            file.seek(self.offset)
            text = self.unmatched + self.decode(file.read())
            self.offset = file.tell()
        found = re.search(pattern, text)
        self.unmatched = text[found.end() :] if found else text[-_LONGEST_MARK:]
        return found is not None


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-30:])


def scrub_files(folder: Path, secrets: Iterable[str | None]) -> None:
    """Programs copy their settings and the server's error messages into their own files."""
    known = [secret for secret in secrets if secret and len(secret) >= _SHORTEST_SECRET]
    for path in folder.rglob("*") if known else ():
        if path.is_file():
            content = path.read_bytes()
            if any(secret.encode() in content for secret in known):
                text = scrub(content.decode(errors="surrogateescape"), known)
                write_atomically(path, text.encode(errors="surrogateescape"))


def package_version(session: Session, package: str) -> str | None:
    """Read from the environment's records, which is far quicker than importing it."""
    script = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"
    for python in ("python", "python3"):
        if printed := (session.output((python, "-c", script, package)) or "").split():
            return printed[-1]
    return None
