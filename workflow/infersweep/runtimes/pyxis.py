"""A named Enroot container on each node of a Slurm job, through the Pyxis plugin."""

import atexit
import hashlib
import itertools
import json
import math
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from infersweep.config.runtime import Install, PyxisRuntime
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.model_cache import cache_variables
from infersweep.launch.process import Allocation, Process, Slot
from infersweep.runtimes import containers, image_cache, keeper, steps
from infersweep.runtimes.guarded import Invocation
from infersweep.runtimes.runner import Runner, Say, wanted_overrides
from infersweep.runtimes.session import GuardedSession, tail
from infersweep.schedulers.srun import once_on_each, srun_environment

_BUILD = ("python3", "scripts/build_wheel.py", "--use_ccache", "--clean")
_PIP_INSTALL = ("python3", "-m", "pip", "install")
# A container serves all launches of its job, since making one and installing into it take long.
_ready: set[str] = set()
# A step that joins a running container gets that one's mounts, so open sessions don't share one.
_in_use: set[str] = set()
_built: set[str] = set()


class PyxisRunner(Runner[PyxisRuntime]):
    _number = 0

    def check(self, key: str, nodes: int) -> None:
        if not self.scheduler.runs_steps:
            problem = (
                f"Pyxis is part of Slurm, and can't run under the {self.scheduler.name} profile"
            )
            raise SettingError(f"{key}.kind", f"{problem}; use the slurm profile, or `docker`")
        containers.check_mounts(self.settings, key, any_options=True)

    def unmet_needs(self, program: str | None) -> list[str]:
        found = containers.missing_image_file(self.settings.image)
        install = self.settings.install
        if install and install.repo and not install.repo.path.is_dir():
            found.append(f"{install.repo.path} does not exist. Correct `runtime.install.repo`.")
        with suppress(OSError, subprocess.TimeoutExpired):
            usage = subprocess.run(["srun", "--help"], capture_output=True, timeout=60).stdout
            if b"--container-image" not in usage:
                found.append(
                    "This Slurm has no Pyxis plugin: `srun --help` lists no --container-image."
                    " Ask for it to be installed, or use `apptainer`."
                )
        return found

    def image_digest(self) -> str | None:
        return containers.image_file_digest(Path(self._image))

    def prepare(self, say: Say) -> None:
        if not containers.is_file(image := self.settings.image):
            uri = image if "://" in image else f"docker://{image}"
            image_cache.fetch(
                image,
                image_cache.cached_file(image, ".sqsh"),
                lambda file: ("enroot", "import", "--output", str(file), uri),
                say,
                must=False,
            )

    @property
    def _image(self) -> str:
        cached = image_cache.cached_file(self.settings.image, ".sqsh")
        return str(cached) if cached.exists() else self.settings.image.source

    @contextmanager
    def opened(self, session: GuardedSession, say: Say) -> Iterator[None]:
        self._number = next(n for n in itertools.count() if self._name(n) not in _in_use)
        name = self._name(self._number)
        _in_use.add(name)
        try:
            if name not in _ready:
                atexit.register(_remove, name, self.allocation)
                self._set_up(session, say)
                _ready.add(name)
            session.image_digest = self.image_digest()
            yield
        finally:
            _in_use.remove(name)

    def command(self, process: Process, workdir: Path | None = None) -> Invocation:
        changes = {**cache_variables(), **wanted_overrides(process)}
        flags = self._flags(really=True) + ([f"--container-workdir={workdir}"] if workdir else [])
        hidden = containers.host_variables()
        return keeper.in_image(
            steps.command(self.allocation, process, changes, flags, for_srun=hidden)
        )

    def shown(self, process: Process) -> tuple[str, ...]:
        return steps.argv(self.allocation, process, self._flags(really=False))

    def _set_up(self, session: GuardedSession, say: Say) -> None:
        everywhere = tuple(Slot(node) for node in range(len(self.allocation.nodes)))
        install = self.settings.install

        def run(doing: str, process: Process, workdir: Path | None = None) -> None:
            say(doing)
            process = replace(process, stop_grace_s=1)
            status, printed = session.run(process, math.inf, self.command(process, workdir))
            if status != 0:
                message = f"{doing} failed, with exit status {status}."
                raise MeasurementError("container_failed", message, tail(printed))

        create = Process("create", ("true",), slots=everywhere)
        run(f"Creating a container from {self.settings.image} on each node", create)
        if install is None:
            return
        source = _source(install)
        if install.build and self._name(0) not in _built:
            wanted = install.cuda_architectures
            build = Process(
                "build", (*_BUILD, *(["--cuda_architectures", wanted] if wanted else []))
            )
            run(f"Building {source} on one node", build, source)
            _built.add(self._name(0))

        def pip(doing: str, *flags: str) -> None:
            argv = (*_PIP_INSTALL, *flags, str(source))
            run(f"{doing} {source} on each node", Process("install", argv, slots=everywhere))

        if install.wheel:  # unless forced, pip keeps an image's own build of the same version
            pip("Installing", "--force-reinstall", "--no-deps")
            pip("Installing the dependencies of")
        else:
            pip("Installing", "-e")

    def _name(self, number: int) -> str:
        content = json.dumps(self.settings.identity(), sort_keys=True)
        digest = hashlib.sha256(content.encode()).hexdigest()[:8]
        return f"infersweep-{self.allocation.job or 'JOB'}-{digest}-{number}"

    def _flags(self, *, really: bool) -> list[str]:
        install = self.settings.install
        visible = [*self.visible, *([_source(install)] if install else [])]
        mounts = containers.mounts_for(self.settings, visible, really=really)
        return [
            f"--container-image={self._image}",
            f"--container-name={self._name(self._number)}",
            f"--container-mounts={containers.joined(mounts)}",
            "--no-container-mount-home",  # or the user's own packages would hide the image's
            "--container-writable",  # with no home, an engine's compile caches go in the container
        ]


def _source(install: Install) -> Path:
    if install.wheel:
        return install.wheel.file
    assert install.repo
    return install.repo.path


def _remove(name: str, allocation: Allocation) -> None:
    """Pyxis does so only where the site has set `container_scope=job`, which changes the name."""
    step = once_on_each(str(allocation.job), [node.name for node in allocation.nodes])
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(
            [*step, "enroot", "remove", "--force", f"pyxis_{name}"],
            env=srun_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=300,
        )
