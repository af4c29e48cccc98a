"""Drives the real commands in a project folder, as a user would."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import infersweep
from infersweep.cli.init import create_project

QUICK = {
    "server": {"engine": "sim", "args": {"ttft-ms": 5, "tpot-ms": 1}},
    "load": {"input_tokens": 8, "output_tokens": 4, "requests": 4, "warmup": 0},
}
# Each point takes about half a second, so that a test can step in between two.
UNHURRIED = {**QUICK, "server": {"engine": "sim", "args": {"ttft-ms": 120, "tpot-ms": 1}}}


def sim_in_docker(daemon):
    """A `server` that runs the simulator in the test image, which has nothing of ours."""
    libraries = [str(Path(module.__path__[0]).parent) for module in (infersweep, psutil)]
    mounts = [*daemon.python_mounts, *(f"{path}:{path}:ro" for path in libraries)]
    return {
        "engine": "command",
        "model": "sim",
        "command": ["python", "-m", "infersweep.launch.simulator", "--port", "{port}"],
        "env": {"PYTHONPATH": ":".join(libraries)},
        "runtime": {"kind": "docker", "image": daemon.image, "gpus": "none", "mounts": mounts},
    }


def eventually(condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return outcome


class Project:
    """Its default experiment is `exp`. `inside` is a test cluster to run commands in."""

    def __init__(self, root, inside=None):
        self.root, self.inside = root, inside
        self.variables = {}

    def configure(self, **site):
        site = {"experiments": ["experiments/exp.yaml"], **site}
        (self.root / "config/config.yaml").write_text(json.dumps(site))

    def write(self, experiment=QUICK, name="exp", **changes):
        path = self.root / f"config/experiments/{name}.yaml"
        text = experiment if isinstance(experiment, str) else json.dumps(experiment | changes)
        path.write_text(text)
        return path

    def start(self, *argv, **options):
        env = {**(self.inside.env if self.inside else os.environ), **self.variables}
        env |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}",
            "TEST_PROJECT": str(self.root),  # inherited, so it marks all that the command starts
            "COLUMNS": "160",
        }
        command = self.inside.command(argv) if self.inside else list(map(str, argv))
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=env,
            stdin=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            **streams,
        )

    def run(self, *argv, code=0, **options):
        """What the command prints. It must exit with `code`, and show no traceback."""
        with self.start(*argv, **options) as process:
            try:
                output, _ = process.communicate(timeout=500)
            finally:
                process.kill()
        assert process.returncode == code, output
        assert "Traceback" not in output, output
        return output

    @contextmanager
    def running(self, *argv):
        with (self.root / "running.log").open("w") as log:
            process = self.start(*argv, stdout=log)
            try:
                yield process
            finally:
                process.kill()
                process.wait()
                print((self.root / "running.log").read_text())

    def status(self, *options):
        return json.loads(self.run("infersweep", "status", "--json", *options, stderr=None))

    def files(self, category="points", name="exp"):
        folder = self.root / "results" / name / category
        return {path.stem: path.read_bytes() for path in sorted(folder.glob("*.json"))}

    def records(self, category="points", name="exp"):
        return [json.loads(content) for content in self.files(category, name).values()]

    def launches(self, name="exp"):
        return sorted(path.name for path in (self.root / "results" / name).glob("launches/*"))

    def processes(self, word=""):
        """The live processes that our commands started, with `word` in their command line."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                has_word = word in " ".join(process.cmdline())
                if has_word and process.environ().get("TEST_PROJECT") == str(self.root):
                    found.append(process)
        return found


def new_project(root, inside=None, **site):
    create_project(root)
    made = Project(root, inside)
    made.configure(**site)
    made.write()
    return made


@pytest.fixture
def project(tmp_path):
    made = new_project(tmp_path / "pro ject é")
    yield made
    for process in made.processes():
        with suppress(psutil.Error):
            process.kill()
