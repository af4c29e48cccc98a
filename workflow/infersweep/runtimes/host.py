"""The programs on this machine's PATH."""

import os
import shutil
import sys
from pathlib import Path

from infersweep.config.runtime import HostRuntime
from infersweep.errors import MeasurementError
from infersweep.launch.process import Process
from infersweep.runtimes.direct import DirectRunner, search_path
from infersweep.runtimes.runner import Overrides
from infersweep.runtimes.versions import version_in

_OUR_IMPORT_ROOT = Path(__file__).parents[2]


class HostRunner(DirectRunner[HostRuntime]):
    def unmet_needs(self, program: str | None) -> list[str]:
        # A cluster's nodes have a PATH of their own, which set-up lines may add to.
        if program is None or not self.scheduler.is_local:
            return []
        if _find(program, os.environ.get("PATH", os.defpath)):
            return []
        return [_missing(program)]

    def installed_version(self, package: str) -> str | None:
        """The version is known only if PATH says which installation is meant; a shim does not."""
        program = shutil.which(package) or _find("python", os.environ.get("PATH", os.defpath))
        return version_in(Path(program).parents[1], package) if program else None

    def activation(self, process: Process) -> Overrides:
        if process.argv[0] == sys.executable:
            return {}
        changes: dict[str, str | None] = {}
        # Other entries stay: `module load` provides engines that way.
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        foreign = [entry for entry in entries if Path(entry).absolute() != _OUR_IMPORT_ROOT]
        if foreign != entries:
            changes["PYTHONPATH"] = os.pathsep.join(foreign) or None
        if os.environ.get("VIRTUAL_ENV") == sys.prefix:
            changes["VIRTUAL_ENV"] = None
        return changes

    def resolved(self, process: Process, *, must_exist: bool) -> tuple[str, ...]:
        program, *arguments = process.argv
        found = _find(program, search_path(process))
        if found is None and must_exist:
            raise MeasurementError("missing_program", _missing(program))
        return (found or program, *arguments)


def _find(program: str, path: str) -> str | None:
    found = shutil.which(program, path=path)
    if found is None and program == "python":
        found = shutil.which("python3", path=path)
    return found and str(Path(found).absolute())


def _missing(program: str) -> str:
    if os.sep in program:
        return not_executable(program)
    return (
        f"`{program}` is not on PATH. Install it, or name the environment that has it:"
        " `runtime: {kind: venv, path: DIR}`."
    )


def not_executable(path: str) -> str:
    if Path(path).is_file():
        return f"{path} is not executable. Run `chmod +x {path}`."
    return f"There is no program at {path}. Correct the path."
