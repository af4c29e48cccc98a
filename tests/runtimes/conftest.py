import random
from contextlib import suppress
from dataclasses import dataclass

import psutil
import pytest
from pydantic import TypeAdapter

from infersweep.config.runtime import Runtime
from infersweep.launch.process import Allocation, Node, Process
from infersweep.runtimes import open_session
from support.apptainer import PYTHON_MOUNTS, apptainer_path, sandbox_image
from support.waiting import wait_until


@dataclass
class Place:
    """A runtime, and where it runs."""

    runtime: Runtime
    allocation: Allocation
    folder: object

    def open(self, **options):
        return open_session(self.runtime, self.allocation, **{"visible": [self.folder], **options})

    def run(self, *argv, **fields):
        """The exit status and the log."""
        with self.open() as session:
            handle = session.start(Process("p", argv, **fields), self.folder / "p.log")
            wait_until(lambda: handle.poll() is not None)
        printed = handle.log.read_text()
        handle.log.unlink()
        return handle.poll(), printed


class Sleepers:
    """Processes that the tests can find by a duration that no others sleep for."""

    def __init__(self):
        self.duration = str(random.SystemRandom().randrange(10**8, 10**9))
        self.sleep = f"sleep {self.duration}"

    def alive(self):
        found = psutil.process_iter(["cmdline"])
        return [p for p in found if p.info["cmdline"] == ["sleep", self.duration]]

    def wait_for(self, count):
        wait_until(lambda: len(self.alive()) == count)


@pytest.fixture
def sleepers():
    ours = Sleepers()
    yield ours
    for process in ours.alive():
        with suppress(psutil.Error):
            process.kill()


@pytest.fixture(autouse=True)
def no_gpus_or_model_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.mktemp("models")))
    for name in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)


@pytest.fixture
def place_of(tmp_path):
    def make(allocation=None, **settings):
        runtime = TypeAdapter(Runtime).validate_python(settings)
        return Place(runtime, allocation or Allocation(), tmp_path)

    return make


@pytest.fixture
def host(place_of):
    return place_of(kind="host")


@pytest.fixture
def busybox(docker_daemon, place_of, monkeypatch):
    """A container with no Python in it."""
    monkeypatch.setenv("DOCKER_HOST", docker_daemon.env["DOCKER_HOST"])
    return place_of(kind="docker", image=docker_daemon.image, gpus="none")


@pytest.fixture
def docker(busybox, docker_daemon, place_of):
    mounts = docker_daemon.python_mounts
    return place_of(kind="docker", image=docker_daemon.image, gpus="none", mounts=mounts)


@pytest.fixture
def real_apptainer(place_of, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PATH", apptainer_path())
    # As for an ordinary user. For root it would ask for every capability, which a VM may lack.
    monkeypatch.setenv("APPTAINER_NO_PRIVS", "1")
    image = sandbox_image(tmp_path_factory.mktemp("image"))
    return place_of(kind="apptainer", image=str(image), gpus="none", mounts=PYTHON_MOUNTS)


@pytest.fixture
def real_srun(slurm_cluster):
    return slurm_cluster.srun


@pytest.fixture
def job(slurm_cluster, real_srun, on_path):
    """An allocation of two nodes. Another job holds GPU 0 of the second, so ours differ."""
    salloc = ("salloc", "--no-shell", "--mem=100M", "--job-name=held")

    def hold(*flags):
        slurm_cluster.run(*salloc, *flags)
        return max(slurm_cluster.run("squeue", "-h", "-n", "held", "-o", "%i").split(), key=int)

    other = hold("--nodelist=n2", "--gres=gpu:1")
    ours = hold("--nodelist=n1,n2", "--gres=gpu:3", "--ntasks-per-node=4")
    on_path("srun", f'exec {real_srun} "$@"')
    yield Allocation("slurm", (Node("n1", "127.0.0.11"), Node("n2", "127.0.0.12")), ours)
    slurm_cluster.run("scancel", other, ours)


@pytest.fixture
def step(job, place_of):
    return place_of(job, kind="host")
