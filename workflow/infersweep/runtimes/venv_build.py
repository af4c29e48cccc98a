"""Builds an environment from a pin file, once for each content and Python version."""

import hashlib
import importlib.util
import math
import platform
import re
import shutil
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from infersweep.config.paths import File
from infersweep.config.runtime import HOST
from infersweep.disk import cache_folder, locked, write_atomically
from infersweep.errors import MeasurementError
from infersweep.launch.process import Process
from infersweep.launch.saved_text import plain_text
from infersweep.runtimes.host import HostRunner
from infersweep.runtimes.pip_settings import pip_settings_for_uv
from infersweep.runtimes.runner import Say
from infersweep.runtimes.session import GuardedSession, tail
from infersweep.secrecy import known_secrets

_BUILT = "infersweep-built"  # written last
_NO_DEPS = re.compile(r"^\s*#\s*infersweep:\s*no-deps\s*$", re.MULTILINE)
_INCLUDE = re.compile(r"^\s*(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)", re.MULTILINE)


def folder_for(pins: File) -> Path:
    python = f"py{sys.version_info.major}.{sys.version_info.minor}-{platform.machine()}"
    return cache_folder() / "envs" / f"{pins.sha256[:16]}-{python}"


def is_built(folder: Path) -> bool:
    """An environment doesn't count as built once its Python has been removed."""
    return (folder / _BUILT).exists() and (folder / "bin" / "python").exists()


def unmet_needs() -> list[str]:
    if _find_uv() or importlib.util.find_spec("ensurepip"):
        return []
    return ["Building an environment needs uv or Python's ensurepip. Run `pip install uv`."]


def build(pins: File, say: Say) -> None:
    folder = folder_for(pins)
    if is_built(folder):
        return
    try:
        with _locked(folder, say) as lock:
            if not is_built(folder):
                _build(pins, folder, lock, say)
    except OSError as error:
        raise _failure(pins, f"{error}. INFERSWEEP_CACHE names the folder to build in.") from error


def _locked(folder: Path, say: Say) -> AbstractContextManager[int]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return locked(Path(f"{folder}.lock"), lambda: say(f"Waiting for another run to build {folder}"))


def _read(pins: File) -> str:
    content = pins.file.read_bytes()
    if hashlib.sha256(content).hexdigest() != pins.sha256:
        raise _failure(pins, "it has changed since the experiment was read. Run again.")
    if pins.file.suffix in (".yaml", ".yml"):
        remedy = "Create it with `micromamba create -p DIR -f FILE`, and set `path: DIR`."
        raise _failure(pins, f"it describes a conda environment. {remedy}")
    text = plain_text(content)
    if not any(line.partition("#")[0].strip() for line in text.splitlines()):
        raise _failure(pins, "it names no package.")
    if included := _INCLUDE.search(text):
        problem = f"it includes {included[1]}, whose content would not count in a point's id."
        raise _failure(pins, f"{problem} Put all pins in one file.")
    return text


def _build(pins: File, folder: Path, lock: int, say: Say) -> None:
    text = _read(pins)
    say(f"Building an environment from {pins.file}, once, in {folder}")
    # Scripts hold their interpreter's path, so an environment can't be built aside and moved.
    shutil.rmtree(folder, ignore_errors=True)
    steps = _steps(pins.file, folder, no_deps=bool(_NO_DEPS.search(text)))
    secrets = known_secrets(text.split(), steps[-1].env)
    # The guardians hold the lock, so a killed build is over before the next one begins.
    session = GuardedSession(HostRunner(HOST).command, secrets, [lock])
    for step in steps:
        status, printed = session.run(step, math.inf)
        if status != 0:
            shutil.rmtree(folder, ignore_errors=True)
            raise _failure(pins, f"the installer exited with {status}.", tail(printed))
    write_atomically(folder / _BUILT, pins.sha256)


def _steps(pins: Path, folder: Path, *, no_deps: bool) -> list[Process]:
    python = str(folder / "bin" / "python")
    what = ("-r", str(pins), *(["--no-deps"] if no_deps else []))
    env: dict[str, str | None] = {"PYTHONPATH": None, "PIP_USER": None, "PIP_TARGET": None}
    create: tuple[str, ...]
    install: tuple[str, ...]
    if uv := _find_uv():
        create = (uv, "venv", "--no-project", "--python", sys.executable, str(folder))
        install = (uv, "pip", "install", "--python", python, "--compile-bytecode", *what)
        flags, variables = pip_settings_for_uv()
        install += flags
        env |= variables
    else:
        create = (sys.executable, "-m", "venv", str(folder))
        install = (python, "-m", "pip", "install", "--no-input", *what)
    return [Process("installer", argv, env, stop_grace_s=2) for argv in (create, install)]


def _find_uv() -> str | None:
    return shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")


def _failure(pins: File, why: str, log_tail: str | None = None) -> MeasurementError:
    message = f"Can't build an environment from {pins.file}: {why}"
    return MeasurementError("build_failed", message, log_tail)
