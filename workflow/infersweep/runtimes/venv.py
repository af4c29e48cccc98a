"""A virtual or conda environment: one that exists, or one built from a pin file."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from infersweep.config.runtime import VenvRuntime
from infersweep.errors import MeasurementError
from infersweep.launch.process import Process
from infersweep.runtimes import venv_build
from infersweep.runtimes.direct import DirectRunner, search_path
from infersweep.runtimes.host import not_executable
from infersweep.runtimes.runner import Overrides, Say
from infersweep.runtimes.session import GuardedSession
from infersweep.runtimes.versions import version_in

# Programs that only start or watch another, and so may be the machine's own.
_SYSTEM_TOOLS = frozenset(
    {"bash", "sh", "zsh", "env", "nice", "nohup", "setsid", "stdbuf", "timeout", "time", "chrt"}
    | {"taskset", "numactl", "mpirun", "mpiexec", "nvidia-smi", "rocm-smi", "amd-smi"}
    | {"nsys", "ncu", "perf", "bpftrace", "py-spy", "strace", "rocprof", "rocprofv3"}
)


class VenvRunner(DirectRunner[VenvRuntime]):
    @property
    def _prefix(self) -> Path:
        if self.settings.requirements:
            return venv_build.folder_for(self.settings.requirements)
        assert self.settings.path
        return self.settings.path.path

    @property
    def _is_unbuilt(self) -> bool:
        return self.settings.requirements is not None and not venv_build.is_built(self._prefix)

    def unmet_needs(self, program: str | None) -> list[str]:
        if self._is_unbuilt:
            return venv_build.unmet_needs()
        if not (self._prefix / "bin").is_dir():
            return [self._no_environment()]
        if program and not self._find(program, os.environ.get("PATH", os.defpath)):
            return [self._missing(program)]
        return []

    def prepare(self, say: Say) -> None:
        if self.settings.requirements:
            venv_build.build(self.settings.requirements, say)

    def installed_version(self, package: str) -> str | None:
        return None if self._is_unbuilt else version_in(self._prefix, package)

    @contextmanager
    def opened(self, session: GuardedSession, say: Say) -> Iterator[None]:
        self.prepare(say)  # done already, unless the cache is per node
        if not (self._prefix / "bin").is_dir():
            raise MeasurementError("missing_runtime", self._no_environment())
        yield

    def activation(self, process: Process) -> Overrides:
        ours = str(Path(sys.prefix, "bin")) if sys.prefix != sys.base_prefix else None
        rest = [entry for entry in search_path(process).split(os.pathsep) if entry != ours]
        is_conda = (self._prefix / "conda-meta").is_dir()
        return {
            "PATH": os.pathsep.join([str(self._prefix / "bin"), *rest]),
            "VIRTUAL_ENV": None if is_conda else str(self._prefix),
            "CONDA_PREFIX": str(self._prefix) if is_conda else None,
            "PYTHONPATH": None,
            "PYTHONHOME": None,
            "PYTHONNOUSERSITE": "1",
        }

    def resolved(self, process: Process, *, must_exist: bool) -> tuple[str, ...]:
        program, *arguments = process.argv
        found = self._find(program, search_path(process))
        if must_exist and found is None:
            raise MeasurementError("missing_program", self._missing(program))
        if must_exist and program in _SYSTEM_TOOLS:
            self._refuse_the_hosts_copy(arguments, search_path(process))
        is_ours = os.sep not in program and program not in _SYSTEM_TOOLS
        return (found or (str(self._prefix / "bin" / program) if is_ours else program), *arguments)

    def _find(self, program: str, host_path: str) -> str | None:
        found = shutil.which(program, path=self._prefix / "bin")
        if found is None and program in _SYSTEM_TOOLS:
            return shutil.which(program, path=host_path)
        return found

    def _refuse_the_hosts_copy(self, wrapped: Sequence[str], host_path: str) -> None:
        """A wrapper searches all of PATH, and could find another installation of the engine."""
        for word in wrapped:
            if os.sep in word or word in _SYSTEM_TOOLS:
                continue
            if self._find(word, host_path):
                return
            if (found := shutil.which(word, path=host_path)) and _is_python_script(found):
                raise MeasurementError("missing_program", self._missing(word))

    def _no_environment(self) -> str:
        return (
            f"{self._prefix} is no virtual or conda environment: it has no bin folder."
            " Create it, or correct `runtime.path`."
        )

    def _missing(self, program: str) -> str:
        if os.sep in program:
            return not_executable(program)
        if program in _SYSTEM_TOOLS:
            return f"`{program}` is neither in {self._prefix} nor on PATH. Install it."
        pins = self.settings.requirements
        remedy = f"Add its package to {pins.file}" if pins else "Install it there"
        return (
            f"The environment {self._prefix} has no `{program}`. {remedy}, or give the"
            " program's whole path."
        )


def _is_python_script(program: str) -> bool:
    with suppress(OSError), Path(program).open("rb") as file:
        first, second = file.readline(300), file.readline(300)
        # Where Python's path is long or has a space, pip and uv start it through the shell.
        return first.startswith(b"#!") and (b"python" in first or second.startswith(b"'''exec'"))
    return False
