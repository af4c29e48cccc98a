"""Private, real Slurm and Ray clusters and a Docker daemon, as session fixtures. They need root.

The daemons run in a host session, so they end even if pytest is killed.
"""

import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from infersweep.config.runtime import HOST
from infersweep.launch.process import Allocation, Process
from infersweep.runtimes import open_session
from support.needs import ROOT, real_env

HERE = Path(__file__).parent
START_TIMEOUT_S = 300
MODELS = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"))


class Service:
    script = ""
    verb = "run"

    def __init__(self, state, session):
        self.state = state
        self._session = session

    @property
    def env(self):
        """The whole environment for `command`: this process's, and what the service adds."""
        return {**os.environ, **self.variables}

    @property
    def variables(self):
        return {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def command(self, argv):
        """Runs `argv` in the service's namespace. It execs, so the process id is argv's own."""
        return ["env", f"STATE={self.state}", str(HERE / self.script), self.verb, *map(str, argv)]

    def run(self, *argv, timeout=300, **options):
        """What `argv` prints; it must succeed."""
        options = {"env": self.env, "stdin": subprocess.DEVNULL, **options}
        done = subprocess.run(
            self.command(argv), capture_output=True, text=True, timeout=timeout, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _start(self, verb, is_ready, grace_s=1):
        log = self.state / f"{verb}-{time.monotonic_ns()}.log"
        env = {**self.variables, "STATE": str(self.state)}
        process = Process(verb, (str(HERE / self.script), verb), env, stop_grace_s=grace_s)
        handle = self._session.start(process, log)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not is_ready(log):
            is_coming = handle.poll() is None and time.monotonic() < deadline
            assert is_coming, f"{self.script} did not come up:\n{log.read_text()[-3000:]}"
            time.sleep(0.1)
        return handle


class SlurmCluster(Service):
    """Slurm 24.11, or the machine's own if INFERSWEEP_TEST names `slurm-installed`.

    Nodes n1 to n4, at 127.0.0.11 to 127.0.0.14, have 4 GPUs each. The partitions are `gpu`, which
    is the default, and the hidden `quiet`. Commands run as root; see `SlurmUser`.
    """

    script = "slurm-cluster"

    @property
    def variables(self):
        installed = "slurm-installed" in os.environ.get("INFERSWEEP_TEST", "").split(",")
        needed = (sys.base_prefix, ROOT, MODELS, Path.home() / ".local/share/uv/python")
        return super().variables | {
            "SLURM_ROOT": "" if installed else str(real_env("slurm").resolve()),
            "READABLE": ":".join(os.path.realpath(path) for path in needed),
        }

    @property
    def srun(self):
        """Shell text for use outside the namespace.

        Its steps number their GPUs as the node does, like those of a site without cgroups.
        """
        prolog = f"--task-prolog={self.state}/number-as-the-node"
        return shlex.join(self.command(["/usr/bin/srun", prolog]))

    def start(self):
        self._start("serve", lambda _: (self.state / "ready").exists(), grace_s=20)


class SlurmUser(Service):
    """An ordinary user of a running `SlurmCluster`, in a shell that has `module load cuda`.

    It can't enter pytest's folders, so its projects go in `new_folder()`.
    """

    script = "slurm-cluster"
    verb = "run-as-user"

    def __init__(self, cluster):
        super().__init__(cluster.state, None)
        self.home = cluster.state / "home"

    @property
    def variables(self):
        return super().variables | {
            "HOME": str(self.home),
            "HF_HOME": str(MODELS),
            "INFERSWEEP_CACHE": str(self.home / "cache"),
            "INFERSWEEP_LOCK_DIR": str(self.home),
            "PATH": f"{self.state / 'bin'}{os.pathsep}{super().variables['PATH']}",
        }

    def new_folder(self):
        """It becomes the user's, with all in it, whenever a command runs in or below it."""
        return Path(tempfile.mkdtemp(dir=self.home))


class RayCluster(Service):
    """A head at 127.0.0.2 and a worker at 127.0.0.3, with 2 GPUs and 2 CPUs each."""

    script = "ray-cluster"
    api = "http://127.0.0.1:8265"  # inside `command`

    def start(self):
        self._start("head", _ray_has_started)
        self.start_worker()

    def start_worker(self):
        self._worker = self._start("worker", _ray_has_started)

    def kill_worker(self):
        """As a power cut would. Call `start_worker` afterwards, for the other tests."""
        pids = self._worker.pids()
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        self._worker.stop()


class AutoscalingRay(Service):
    """A head with no GPU. Ray's own autoscaler starts workers with 2 GPUs, on this machine."""

    script = "ray-cluster"

    def start(self):
        self._start("autoscaling", _ray_has_started)


def _ray_has_started(log):
    return "runtime started" in log.read_text()


class DockerDaemon(Service):
    """Holds `image`: BusyBox, and a `python` that works once `python_mounts` are mounted."""

    script = "docker-daemon"
    image = "infersweep-test:latest"

    @property
    def variables(self):
        return {"DOCKER_HOST": f"unix://{self.state}/docker.sock"}

    @property
    def python_mounts(self):
        folders = {"/usr", "/lib", "/lib64", os.path.realpath(sys.base_prefix)}
        return [f"{folder}:{folder}:ro" for folder in sorted(folders) if Path(folder).exists()]

    def command(self, argv):
        return ["env", f"DOCKER_HOST={self.variables['DOCKER_HOST']}", *map(str, argv)]

    def start(self):
        import docker

        def answers(_):
            with suppress(docker.errors.DockerException):
                self.client = docker.DockerClient(self.variables["DOCKER_HOST"], timeout=120)
                return True
            return False

        self._start("serve", answers, grace_s=20)
        repository, tag = self.image.split(":")
        self.client.api.import_image_from_data(
            busybox_root(), repository, tag, changes=["ENV PATH=/bin"]
        )

    def containers(self):
        """The ids of all containers, running or not."""
        return [container["Id"] for container in self.client.api.containers(all=True)]


def busybox_root():
    busybox = shutil.which("busybox")
    assert busybox, "install busybox-static"
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    links = {name: "busybox" for name in applets if name != "busybox"}
    links["python"] = links["python3"] = os.path.realpath(sys.executable)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(os.path.realpath(busybox), "bin/busybox")
        for name, target in links.items():
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
        folder = tarfile.TarInfo("tmp")
        folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(folder)
    return archive.getvalue()


@contextmanager
def running(kind):
    state = Path(tempfile.mkdtemp(prefix="is", dir="/tmp"))  # sockets need short paths
    try:
        with open_session(HOST, Allocation()) as session:
            service = kind(state, session)
            service.start()
            yield service
    finally:
        shutil.rmtree(state, ignore_errors=True)


@pytest.fixture(scope="session")
def slurm_cluster():
    with running(SlurmCluster) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def slurm_user(slurm_cluster):
    return SlurmUser(slurm_cluster)


@pytest.fixture(scope="session")
def ray_cluster():
    with running(RayCluster) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def docker_daemon():
    with running(DockerDaemon) as daemon:
        yield daemon
