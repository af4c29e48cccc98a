"""One Docker container for each session, in which all its processes run."""

import json
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from infersweep.config.runtime import DockerRuntime
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.model_cache import cache_variables
from infersweep.launch.process import Process
from infersweep.runtimes import containers, docker_images, keeper
from infersweep.runtimes.devices import gpu_overrides, pinned_cpus, require_first_node
from infersweep.runtimes.docker_container import (
    READY,
    ROCM_DEVICES,
    Container,
    given_nvidia_gpus,
)
from infersweep.runtimes.guarded import Invocation
from infersweep.runtimes.runner import Runner, Say, wanted_overrides, with_overrides
from infersweep.runtimes.session import GuardedSession, tail

_RELAY = (sys.executable, "-P", str(Path(__file__).with_name("docker_relay.py")))
_SPAN_NODES = "Use `pyxis` or `apptainer` under the slurm profile."
_NVIDIA_HOOKS = ("nvidia-container-runtime-hook", "nvidia-ctk")
_ROCM_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
_KILLED = 137


class DockerRunner(Runner[DockerRuntime]):
    _name: str
    _container: Container
    _is_rootless = False

    def check(self, key: str, nodes: int) -> None:
        if nodes > 1:
            problem = f"a Docker container holds one node, and this server spans {nodes}"
            raise SettingError(f"{key}.kind", f"{problem}. {_SPAN_NODES}")
        image = self.settings.image
        if image.startswith((".", "~", "/")) or image.endswith((".sif", ".sqsh")) or "://" in image:
            problem = "Docker takes an image's name, such as `vllm/vllm-openai:latest`"
            raise SettingError(f"{key}.image", f"{problem}, not a file or a URL")
        containers.check_mounts(self.settings, key)

    def unmet_needs(self, program: str | None) -> list[str]:
        if not self.scheduler.is_local:  # the daemon that counts is a node's
            return []
        found = containers.missing_sources(self.settings)
        try:
            with docker_images.daemon(timeout_s=60) as api:
                has_nvidia = "nvidia" in api.info().get("Runtimes", {})
        except MeasurementError as error:
            return [*found, str(error)]
        otherwise = "or change `runtime.gpus`."
        if self.settings.gpus == "nvidia" and not (
            has_nvidia or any(map(shutil.which, _NVIDIA_HOOKS))
        ):
            found.append(f"Docker has no NVIDIA Container Toolkit. Install it, {otherwise}")
        if self.settings.gpus == "rocm":
            absent = [device for device in ROCM_DEVICES if not Path(device).exists()]
            found += [f"{path} is missing. Load the amdgpu driver, {otherwise}" for path in absent]
        return found

    def prepare(self, say: Say) -> None:
        if not self.scheduler.is_local:  # the node that gets the job pulls
            return
        try:
            with docker_images.daemon() as api:
                docker_images.fetch(api, self.settings.image, say)
        except MeasurementError as error:
            if error.kind != "missing_runtime":  # `unmet_needs` and the launch both report that
                raise

    def image_digest(self) -> str | None:
        with suppress(MeasurementError), docker_images.daemon(timeout_s=10) as api:
            if details := docker_images.inspect(api, self.settings.image):
                return docker_images.digest_of(details)
        return None

    @contextmanager
    def opened(self, session: GuardedSession, say: Say) -> Iterator[None]:
        if missing := containers.missing_sources(self.settings):
            raise MeasurementError("missing_runtime", " ".join(missing))
        with docker_images.daemon() as api:
            details = docker_images.fetch(api, self.settings.image, say)
            self._is_rootless = "name=rootless" in (api.info().get("SecurityOptions") or ())
        session.image_digest = docker_images.digest_of(details)
        self._name = f"infersweep-{secrets.token_hex(6)}"
        self._container = self._describe(really=True)
        with self._held(session, self._container.for_sdk(self._name, details["Id"])):
            yield

    def command(self, process: Process) -> Invocation:
        require_first_node(process, _SPAN_NODES)
        pinned_cpus(process)
        inherited = self._inherited()
        changes = {**cache_variables(), **wanted_overrides(process)}
        changes |= gpu_overrides(process, with_overrides(inherited, changes))
        tag = keeper.new_tag(process)
        return keeper.in_image(
            Invocation(
                (*_RELAY, "exec", self._name, *keeper.argv(process, tag)),
                os.environ,
                changes,
                shown=self._container.as_command(process),
                keeper_tag=tag,
                keeper_orders=keeper.orders(process, {**inherited, **changes}),
            )
        )

    def shown(self, process: Process) -> tuple[str, ...]:
        return self._describe(really=False).as_command(process)

    def _describe(self, *, really: bool) -> Container:
        is_known = self.settings.gpus == "nvidia" and (really or self.scheduler.is_local)
        return Container(
            self.settings,
            containers.mounts_for(self.settings, self.visible, really=really),
            containers.shared_paths(self.visible, really=really),
            given_nvidia_gpus(self.scheduler) if is_known else None,
            self._is_rootless,
        )

    def _inherited(self) -> dict[str, str]:
        """The variables that downloads need, and those that say which GPUs are ours."""
        gpu_variables = _ROCM_VARIABLES if self.settings.gpus == "rocm" else ()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name.startswith("HF_") or name.lower() in _PROXY_VARIABLES or name in gpu_variables
        }
        return inherited | self._container.gpu_variables | self._container.user_variables

    @contextmanager
    def _held(self, session: GuardedSession, description: dict[str, Any]) -> Iterator[None]:
        holder = Process("container", (*_RELAY, "hold"), stop_grace_s=120)

        def command(orders: str) -> Invocation:
            return Invocation(holder.argv, os.environ, keeper_orders=orders)

        with tempfile.TemporaryDirectory(prefix="infersweep-") as folder:
            log = Path(folder, "container.log")
            handle = session.guard(holder, command(f"{json.dumps(description)}\n"), log)
            try:
                while READY not in log.read_text(errors="replace"):
                    if handle.wait(0.05) is not None:
                        printed = log.read_text(errors="replace").strip()
                        message = f"Can't start a container from {self.settings.image}. {printed}"
                        raise MeasurementError("container_failed", message, tail(printed))
                yield
            finally:
                handle.stop()
                if handle.poll() == _KILLED:  # before it could hand its files back
                    again = {**description, "name": None}
                    session.run(holder, 120, command(f"{json.dumps(again)}\nstop\n"))
