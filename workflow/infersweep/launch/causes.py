"""Finds the first cause of a failure in a server's logs, which tend to end in its echoes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.errors import TERMINAL_CODE, Cause, MeasurementError

TAIL_LINES = 25
_MOST_BYTES = 4 << 20
_LONGEST_LINE = 600

# What loggers, launchers and ranks put before a line: (Worker pid=7) ERROR 12-27 06:00 [core.py:9]
_PREFIX = re.compile(r"^(\s*(\([^)]*pid=[^)]*\)|\[[^]]*\]:?|ERROR( \d[\d:. -]*)?|\d+:(?= )))* ?")
_HARMLESS = re.compile(r"\b(DEBUG|INFO|WARN|WARNING)\b|\w+Warning:|\[[IW]\]")
_ERROR = re.compile(r"^([\w.]*(Error|Exception)(: |$)|(\S+ ){0,3}?(error|Error|fatal)( \w+)*: )")
_CHAINED = re.compile(r"^(The above exception was the direct|During handling of the above)")
_ECHO = re.compile(r"(?i)see (root cause|stack trace)|^srun: error|^slurmstepd: error: \*")


@dataclass(frozen=True)
class KnownError:
    cause: Cause
    pattern: str  # a regular expression, looked for in each line
    remedy: str  # names the setting to change


OUT_OF_GPU_MEMORY = r"OutOfMemoryError|(CUDA|HIP)( error:)? out of memory"
# From the libraries that all engines share. An engine's own are tried first.
SHARED_ERRORS = (
    KnownError(
        Cause.MEMORY, OUT_OF_GPU_MEMORY, "Give the server more GPUs, or a smaller model or batch"
    ),
    KnownError(
        Cause.HOST_MEMORY,
        r"oom[-_]kill event|: Out Of Memory|^MemoryError|DefaultCPUAllocator: can't allocate",
        "The machine's own memory ran out; under Slurm, raise `slurm.mem_mb`",
    ),
    KnownError(
        Cause.GATED_MODEL,
        r"GatedRepoError|(access|accessing) (a )?gated repo",
        "Ask for access on the model's page, then run `hf auth login` or export HF_TOKEN",
    ),
    KnownError(
        Cause.MISSING_MODEL,
        r"RepositoryNotFoundError|LocalEntryNotFoundError|is not a local folder and is not a valid"
        r"|Repo id must (be in the form|use alphanumeric)",
        "Check `server.model`; a private model needs `hf auth login` or HF_TOKEN",
    ),
    KnownError(
        Cause.MISSING_TOOLKIT,
        r"Could not find nvcc|nvcc: (command )?not found|compiler and CUDA toolkit headers are",
        "The engine compiles kernels as it starts; set CUDA_HOME in `server.env` to a CUDA 13 "
        "toolkit, or load one in `slurm.setup`",
    ),
    KnownError(
        Cause.UNKNOWN_FLAG,
        r"unrecognized arguments: |No such option|error: ambiguous option",
        "Remove or correct that flag in `server.args`; this release of the engine lacks it",
    ),
)


def log_tail(log: Path) -> str:
    return "\n".join([line for line in _read(log, most=16_384) if line.strip()][-TAIL_LINES:])


def explained(
    kind: str, message: str, logs: Mapping[Path, int], known: Sequence[KnownError]
) -> MeasurementError:
    """Adds the first cause. Each log is read from its offset, and the first is the likeliest."""
    texts = {log: list(_worrying(_read(log, start))) for log, start in logs.items()}
    for log, lines in texts.items():
        if found := _recognized(lines, known):
            line, error = found
            where = "" if log == next(iter(logs)) else f" in {log.name}"
            message += f". First cause{where}: {_sentence(line)} {error.remedy}"
            return MeasurementError(kind, message, log_tail(log), log=log, cause=error.cause)
    for log, lines in texts.items():
        if raised := _first_error(lines):
            message += f". First error in {log.name}: {_sentence(raised).removesuffix('.')}"
            return MeasurementError(kind, message, log_tail(log), log=log)
    first = next(iter(logs), None)
    return MeasurementError(kind, message, log_tail(first) if first else None, log=first)


def with_remedy(error: MeasurementError, known: Sequence[KnownError]) -> MeasurementError:
    """For an error that quotes the server's own refusal of a request."""
    if error.cause or not (found := _recognized([str(error)], known)):
        return error
    remedied = error.reworded(f"{str(error).rstrip('.')}. {found[1].remedy}")
    remedied.cause = found[1].cause
    return remedied


def logged_caveats(logs: Iterable[Path], caveats: Mapping[str, str]) -> list[str]:
    texts = ["\n".join(_read(log)) for log in logs] if caveats else []
    return [caveat for line, caveat in caveats.items() if any(line in text for text in texts)]


def _recognized(lines: Sequence[str], known: Sequence[KnownError]) -> tuple[str, KnownError] | None:
    """The first line that is a known error."""
    patterns = [(re.compile(error.pattern), error) for error in known]
    for line in lines:
        for pattern, error in patterns:
            if pattern.search(line):
                return line, error
    return None


def _first_error(lines: Sequence[str]) -> str | None:
    """Of exceptions that were raised from one another, the last is the one meant for people."""
    found = None
    for number, line in enumerate(lines):
        if not _ERROR.match(line) or _ECHO.search(line):
            continue
        following = lines[number + 1 : number + 4]
        is_heading = line.endswith(":") or " validation error" in line
        found = " ".join([line, *following[:2]]) if is_heading else line
        if not any(map(_CHAINED.match, following)):
            break
    return found


def _worrying(lines: Sequence[str]) -> Iterator[str]:
    """Without prefixes, the source that a traceback quotes, and what the engine got over."""
    quotes_source = False
    for raw in lines:
        plain = TERMINAL_CODE.sub("", raw[: 4 * _LONGEST_LINE])
        line = _PREFIX.sub("", plain)
        is_frame = line.lstrip().startswith('File "')
        quotes_source = is_frame or (quotes_source and line.startswith("   "))
        if line.strip() and not quotes_source and not _HARMLESS.search(plain[:120]):
            yield line.strip()


def _sentence(line: str) -> str:
    line = re.sub(r" \[type=\w+, input_value.*", "", line)  # pydantic quotes all its input
    return f"{line[:_LONGEST_LINE].rstrip('. ')}{'...' if len(line) > _LONGEST_LINE else '.'}"


def _read(log: Path, start: int = 0, most: int = _MOST_BYTES) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(start, log.stat().st_size - most))
            return file.read().decode(errors="replace").splitlines()
    except OSError:
        return []
