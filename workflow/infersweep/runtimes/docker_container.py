"""Describes a Docker container, to the SDK and as the `docker run` that would do the same."""

import errno
import os
import resource
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.config.runtime import DockerRuntime
from infersweep.errors import MeasurementError
from infersweep.launch.model_cache import cache_variables
from infersweep.launch.process import Process
from infersweep.runtimes.containers import Mount
from infersweep.schedulers.scheduler import Scheduler

_KFD, _DRI = Path("/dev/kfd"), Path("/dev/dri")
ROCM_DEVICES = (str(_KFD), str(_DRI))
READY = "container ready"
_GPU_LIMITS = {"memlock": -1, "stack": 64 << 20}  # for pinned memory, as GPU images ask

# The first process. It waits for a line or the end of its stdin, and then gives what root wrote
# in each shared folder to that folder's owner, who is root too under a rootless daemon.
_FIRST_PROCESS = f"""
touch -d "@$0" /dev/.since 2>/dev/null
echo {READY}
head -n 1 >/dev/null
kill -s KILL -1 2>/dev/null
[ -e /dev/.since ] || exit 0
for folder; do
  owner=$(stat -c %u:%g "$folder")
  [ "${{owner%:*}}" = 0 ] ||
    find "$folder" -xdev -user 0 -newer /dev/.since -exec chown -h "$owner" {{}} +
done
exit 0
"""


@dataclass(frozen=True)
class Container:
    settings: DockerRuntime
    mounts: list[Mount]
    shared: list[Path]
    nvidia_gpus: list[str] | None  # None gives all
    is_rootless: bool = False  # the daemon runs as we do, and its containers' root is us

    def for_sdk(self, name: str, image_id: str) -> dict[str, Any]:
        """The arguments of `APIClient.create_container`."""
        host: dict[str, Any] = {
            "AutoRemove": True,
            "NetworkMode": "host",
            "IpcMode": "host",
            "Privileged": self.settings.privileged,
            "LogConfig": {"Type": "none"},
            "Mounts": [
                {
                    "Type": "bind",
                    "Source": str(mount.source),
                    "Target": mount.target,
                    "ReadOnly": mount.options == "ro",
                }
                for mount in self.mounts
            ],
            "Ulimits": [{"Name": n, "Soft": v, "Hard": v} for n, v in self._limits().items()],
        }
        if self._has_nvidia_gpus:
            which = {"DeviceIDs": self.nvidia_gpus} if self.nvidia_gpus else {"Count": -1}
            host["DeviceRequests"] = [{**which, "Capabilities": [["gpu"]]}]
        if self.settings.gpus == "rocm":
            host["Devices"] = [
                {"PathOnHost": device, "PathInContainer": device, "CgroupPermissions": "rwm"}
                for device in _given_rocm_devices()
            ]
        if self._groups:
            host["GroupAdd"] = self._groups
        since = str(int(time.time()) - 1)
        folders = [str(path) for path in self.shared if path.is_dir()]
        return {
            "name": name,
            "image": image_id,
            "user": self._user,
            "entrypoint": ["sh", "-c", _FIRST_PROCESS],
            "command": [since, *folders],
            "labels": {"infersweep": ""},
            "healthcheck": {"Test": ["NONE"]},
            "host_config": host,
        }

    def as_command(self, process: Process) -> tuple[str, ...]:
        """Variables go by name alone, since they may hold secrets."""
        flags = ["--rm", "--network=host", "--ipc=host", f"--user={self._user}", "--entrypoint="]
        flags += [f"--ulimit={name}={value}" for name, value in self._limits().items()]
        if self._has_nvidia_gpus:
            chosen = self.nvidia_gpus
            flags.append(f'--gpus="device={",".join(chosen)}"' if chosen else "--gpus=all")
        if self.settings.gpus == "rocm":
            flags += [f"--device={device}" for device in _given_rocm_devices()]
        flags += [f"--group-add={group}" for group in self._groups]
        if self.settings.privileged:
            flags.append("--privileged")
        flags += [f"--volume={mount}" for mount in self.mounts]
        flags += [f"--env={name}={folder}" for name, folder in cache_variables().items()]
        flags += [f"--env={name}" for name, value in process.env.items() if value is not None]
        if any(slot.gpus is not None for slot in process.slots):
            flags.append("--env=CUDA_VISIBLE_DEVICES")
        return ("docker", "run", *flags, str(self.settings.image), *process.argv)

    @property
    def gpu_variables(self) -> dict[str, str]:
        """A container has only its own GPUs, numbered from 0. A privileged one has the host's."""
        gpus = self.nvidia_gpus
        if gpus is None:
            return {}
        named = gpus if self.settings.privileged else map(str, range(len(gpus)))
        return {"CUDA_VISIBLE_DEVICES": ",".join(named)}

    @property
    def user_variables(self) -> dict[str, str]:
        """The image has no name or home for another user, and torch asks for both."""
        return {} if self._user == "0" else {"USER": "infersweep", "HOME": "/tmp"}

    @property
    def _user(self) -> str:
        """Never the image's own, who could not write to the shared folders."""
        me = "0" if self.is_rootless else f"{os.getuid()}:{os.getgid()}"
        return {"root": "0", "me": me}.get(self.settings.user, self.settings.user)

    @property
    def _groups(self) -> list[str]:
        own = os.getgroups() if self.settings.user == "me" and not self.is_rootless else []
        return [*(_rocm_groups() if self.settings.gpus == "rocm" else []), *map(str, own)]

    @property
    def _has_nvidia_gpus(self) -> bool:
        return self.settings.gpus == "nvidia" and self.nvidia_gpus != []

    def _limits(self) -> dict[str, int]:
        limits = {} if self.settings.gpus == "none" else dict(_GPU_LIMITS)
        for name in limits if self.is_rootless else ():  # it can't give more than we have
            most = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[1]
            if most >= 0 and not 0 <= limits[name] <= most:
                limits[name] = most
        return limits


def given_nvidia_gpus(scheduler: Scheduler) -> list[str] | None:
    """The block's GPUs, as the daemon knows them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [] if scheduler.runs_steps else None
    given = [gpu.strip() for gpu in listed.split(",") if gpu.strip() not in ("", "-1")]
    if not scheduler.runs_steps or not any(gpu.isdigit() for gpu in given):
        return given
    # A job's cgroup numbers its GPUs from 0, and the daemon is outside it.
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        uuids = subprocess.check_output(query, text=True, timeout=120).split()
        return [uuids[int(gpu)] if gpu.isdigit() else gpu for gpu in given]
    except (OSError, subprocess.SubprocessError, IndexError) as error:
        message = f"`nvidia-smi` can't tell which GPUs this job has: {error}."
        raise MeasurementError("container_failed", f"{message} Check `runtime.gpus`.") from error


def _given_rocm_devices() -> tuple[str, ...]:
    """A Slurm job's cgroup bars other jobs' GPUs and numbers the rest from 0; so must Docker."""
    cards = sorted(_DRI.glob("renderD*"))
    ours = [card for card in cards if not _is_barred(card)]
    return ROCM_DEVICES if ours == cards else (str(_KFD), *map(str, ours))


def _is_barred(device: Path) -> bool:
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError as error:
        return error.errno == errno.EPERM  # a missing group gives EACCES, and Docker adds it
    return False


def _rocm_groups() -> list[str]:
    """Groups go by number: an image may lack `render` and `video`, or number them otherwise."""
    groups = set()
    for device in [_KFD, *_DRI.glob("*")]:
        with suppress(OSError):
            groups.add(device.stat().st_gid)
    return [str(group) for group in sorted(groups - {0})]
